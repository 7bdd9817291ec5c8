#include "rank/job/identity.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLE_BYTES = 32 << 10, MOST_SAMPLES = 128 };

dsv4_status dsv4_agree_on_command(dsv4_comm *comm, const char *command, dsv4_error *err)
{
    char mine[64] = "", first[sizeof mine];
    snprintf(mine, sizeof mine, "%s of dsv4 %s", command, DSV4_VERSION);
    memcpy(first, mine, sizeof mine);
    DSV4_TRY(dsv4_comm_broadcast(comm, first, sizeof first, err));
    if (strcmp(mine, first) != 0)
        return DSV4_REFUSE(err, "this rank runs %s, but rank 0 runs %s", mine, first);
    return DSV4_OK;
}

/* Whether this rank's digest equals rank 0's. */
static dsv4_status same_as_first(dsv4_comm *comm, const dsv4_digest *mine, bool *same,
                                 dsv4_error *err)
{
    dsv4_digest first = *mine;
    DSV4_TRY(dsv4_comm_broadcast(comm, &first, sizeof first, err));
    *same = memcmp(&first, mine, sizeof first) == 0;
    return DSV4_OK;
}

static dsv4_status true_everywhere(dsv4_comm *comm, bool *flag, dsv4_error *err)
{
    bool all[DSV4_MAX_LAYERS];
    DSV4_TRY(dsv4_comm_gather(comm, flag, sizeof *flag, all, err));
    for (size_t rank = 0; dsv4_comm_rank(comm) == 0 && rank < dsv4_comm_size(comm); rank++)
        *flag = *flag && all[rank];
    return dsv4_comm_broadcast(comm, flag, sizeof *flag, err);
}

static dsv4_status require_same(dsv4_comm *comm, const dsv4_digest *mine, const char *what,
                                const char *where, dsv4_error *err)
{
    bool same;
    DSV4_TRY(same_as_first(comm, mine, &same, err));
    if (same)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "the ranks see different model files: %s%s here differs from rank 0's on "
                       "%s; give every rank the same copy of the model",
                       what, where, dsv4_comm_host(comm, 0));
}

/* Hashes evenly spread samples of a range, which cover it if it is small enough. */
static dsv4_status hash_range(const dsv4_weight_file *file, uint64_t first, uint64_t end,
                              size_t most_samples, dsv4_sha256 *hash, dsv4_error *err)
{
    uint8_t sample[SAMPLE_BYTES];
    const uint64_t stride = dsv4_max(SAMPLE_BYTES, (end - first) / most_samples);
    for (uint64_t at = first; at < end; at += stride) {
        const size_t bytes = dsv4_min(SAMPLE_BYTES, end - at);
        DSV4_TRY(dsv4_file_read(file, at, bytes, sample, err));
        dsv4_sha256_add(hash, sample, bytes);
    }
    return DSV4_OK;
}

static dsv4_status compare_file(dsv4_comm *comm, const dsv4_weight_file *file, bool with_contents,
                                dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_digest digest;
    dsv4_sha256_add(&hash, &file->size, sizeof file->size);
    dsv4_status status = hash_range(file, 0, file->header_bytes, SIZE_MAX, &hash, err);
    if (status == DSV4_OK && with_contents)
        status = hash_range(file, dsv4_min(file->header_bytes, file->size), file->size,
                            MOST_SAMPLES, &hash, err);
    if (status == DSV4_OK)
        status = dsv4_sha256_finish(&hash, &digest, err);
    dsv4_sha256_abandon(&hash);
    return status == DSV4_OK ? require_same(comm, &digest, "", file->path, err) : status;
}

/* A digest of how many files there are and, with stamps, of which files on disk they are. */
static dsv4_status digest_listing(const dsv4_tensors *tensors, bool with_stamps, dsv4_digest *out,
                                  dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    for (const dsv4_weight_file *file = tensors->files; file; file = file->next) {
        const struct stat *s = &file->stat;
        const int64_t stamp[] = {(int64_t)s->st_ino, s->st_mtim.tv_sec, s->st_mtim.tv_nsec,
                                 s->st_ctim.tv_sec, s->st_ctim.tv_nsec};
        dsv4_sha256_add(&hash, "file", 4);
        if (with_stamps)
            dsv4_sha256_add(&hash, stamp, sizeof stamp);
    }
    return dsv4_sha256_finish(&hash, out, err);
}

dsv4_status dsv4_agree_on_model(dsv4_comm *comm, const dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    if (dsv4_comm_size(comm) == 1)
        return DSV4_OK;
    const char *path = checkpoint->path.text;
    dsv4_digest listing;
    DSV4_TRY(require_same(comm, &checkpoint->config_digest, "the config in ", path, err));
    DSV4_TRY(digest_listing(&checkpoint->tensors, false, &listing, err));
    DSV4_TRY(require_same(comm, &listing, "the number of files in ", path, err));

    /* On a shared file system they are the very same files, and no rank reads another's tensors. */
    bool shared;
    DSV4_TRY(digest_listing(&checkpoint->tensors, true, &listing, err));
    DSV4_TRY(same_as_first(comm, &listing, &shared, err));
    DSV4_TRY(true_everywhere(comm, &shared, err));
    for (const dsv4_weight_file *file = checkpoint->tensors.files; file; file = file->next)
        DSV4_TRY(compare_file(comm, file, !shared, err));
    return DSV4_OK;
}
