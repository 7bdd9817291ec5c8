#include "io/weights/weight_digests.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* Stored fingerprints depend on the first two. */
enum { SAMPLE_BYTES = 64 << 10, WINDOW_BYTES = 4 << 10, READERS = 32 };

/* Hashes the first SAMPLE_BYTES of every `spacing` times as many. */
static dsv4_status hash_range(const dsv4_weight_file *file, uint64_t first, uint64_t end,
                              uint64_t spacing, dsv4_sha256 *hash, dsv4_error *err)
{
    uint8_t sample[SAMPLE_BYTES];
    for (uint64_t at = first; at < end; at += spacing * SAMPLE_BYTES) {
        const size_t bytes = dsv4_min(SAMPLE_BYTES, end - at);
        DSV4_TRY(dsv4_file_read(file, at, bytes, sample, err));
        dsv4_sha256_add(hash, sample, bytes);
    }
    return DSV4_OK;
}

uint64_t dsv4_sample_spacing(const dsv4_tensors *set, size_t most_bytes)
{
    uint64_t bytes = 0;
    for (const dsv4_weight_file *file = set->files; file; file = file->next)
        bytes += file->size;
    return dsv4_ceil_div(bytes, most_bytes);
}

dsv4_status dsv4_hash_file_samples(const dsv4_weight_file *file, uint64_t spacing,
                                   dsv4_sha256 *hash, dsv4_error *err)
{
    dsv4_sha256_add(hash, &file->size, sizeof file->size);
    DSV4_TRY(hash_range(file, 0, file->header_bytes, 1, hash, err));
    return spacing > 0 ? hash_range(file, file->header_bytes, file->size, spacing, hash, err)
                       : DSV4_OK;
}

/* ---- every tensor ---- */

static dsv4_status hash_tensor(const dsv4_tensor *tensor, dsv4_sha256 *hash, dsv4_error *err)
{
    const uint64_t count = tensor->dimensions == 3 ? dsv4_max(tensor->shape[0], 1) : 1;
    const uint64_t bytes = tensor->bytes / count;
    if (tensor->dimensions == 1 || bytes <= SAMPLE_BYTES)
        return hash_range(tensor->file, tensor->offset, tensor->offset + tensor->bytes, 1, hash,
                          err);
    for (uint64_t matrix = 0; matrix < count; matrix++)
        for (uint64_t half = 0; half <= 2; half++) {
            const uint64_t at = tensor->offset + matrix * bytes + (bytes - WINDOW_BYTES) * half / 2;
            DSV4_TRY(hash_range(tensor->file, at, at + WINDOW_BYTES, 1, hash, err));
        }
    return DSV4_OK;
}

typedef struct {
    const dsv4_tensor *tensor;
    dsv4_digest digest;
} task;

typedef struct {
    task *tasks;
    size_t count;
    atomic_size_t next;
    atomic_int status; /* the reader that first sets it writes `err` */
    dsv4_error *err;
} task_queue;

static void *run_tasks(void *context)
{
    task_queue *queue = context;
    for (size_t i; queue->status == DSV4_OK && (i = queue->next++) < queue->count;) {
        dsv4_error err;
        dsv4_sha256 hash = dsv4_sha256_start();
        dsv4_status status = hash_tensor(queue->tasks[i].tensor, &hash, &err);
        if (status == DSV4_OK)
            status = dsv4_sha256_finish(&hash, &queue->tasks[i].digest, &err);
        dsv4_sha256_abandon(&hash);
        if (status != DSV4_OK &&
            atomic_compare_exchange_strong(&queue->status, &(int){DSV4_OK}, status))
            *queue->err = err;
    }
    return NULL;
}

/* The caller is a reader too, so a thread that cannot be started only costs time. */
static void run_on_readers(task_queue *queue, size_t readers)
{
    pthread_t threads[READERS];
    size_t started = 0;
    while (started + 1 < readers && pthread_create(&threads[started], NULL, run_tasks, queue) == 0)
        started++;
    run_tasks(queue);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

dsv4_status dsv4_hash_file_tensors(const dsv4_tensors *set, const dsv4_weight_file *file,
                                   dsv4_sha256 *hash, dsv4_error *err)
{
    const dsv4_tensor *all = (const dsv4_tensor *)set->list.data;
    const size_t count = dsv4_tensor_count(set);
    task_queue queue = {calloc(count + 1, sizeof(task)), .err = err};
    if (!queue.tasks)
        return DSV4_NO_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        if (all[i].file == file)
            queue.tasks[queue.count++].tensor = &all[i];

    /* One tensor's end and the next one's start would set off the read-ahead. */
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_RANDOM);
    run_on_readers(&queue, dsv4_min(READERS, dsv4_ceil_div(file->size, 4 << 20)));
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_NORMAL);

    for (size_t i = 0; i < queue.count; i++)
        dsv4_sha256_add(hash, &queue.tasks[i].digest, sizeof(dsv4_digest));
    free(queue.tasks);
    return (dsv4_status)queue.status;
}

void dsv4_name_changed_file(const dsv4_file_tags *now, const char *earlier, dsv4_error *err)
{
    const size_t digits = strlen(now->hex);
    if (!now->set || !earlier || strlen(earlier) != digits)
        return;
    const dsv4_weight_file *file = now->set->files, *changed = NULL;
    size_t count = 0;
    for (size_t at = 0; at < digits; at += DSV4_TAG_DIGITS, file = file->next)
        if (memcmp(now->hex + at, earlier + at, DSV4_TAG_DIGITS) != 0) {
            changed = file;
            count++;
        }
    if (changed)
        dsv4_error_append(err, " (%s differs%s)", changed->path, count > 1 ? ", among others" : "");
}
