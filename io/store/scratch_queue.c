#include "io/store/scratch_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "io/store/durable.h"

static dsv4_status failure(const dsv4_scratch_queue *queue, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot use a temporary file beside %s: %s", queue->beside,
                     strerror(errno));
}

dsv4_status dsv4_scratch_queue_open(const char *beside, dsv4_scratch_queue *out, dsv4_error *err)
{
    *out = (dsv4_scratch_queue){beside};
    for (; out->open_count < DSV4_COUNT(out->files); out->open_count++) {
        dsv4_path path;
        snprintf(path.text, sizeof path.text, "%s.XXXXXX", beside);
        out->files[out->open_count].descriptor = mkostemp(path.text, O_CLOEXEC);
        if (out->files[out->open_count].descriptor < 0)
            return failure(out, err);
        unlink(path.text);
    }
    return DSV4_OK;
}

void dsv4_scratch_queue_close(dsv4_scratch_queue *queue)
{
    while (queue->open_count > 0)
        close(queue->files[--queue->open_count].descriptor);
}

dsv4_scratch_room dsv4_scratch_take(dsv4_scratch_queue *queue, uint64_t bytes)
{
    if (queue->files[1 - queue->filling].users == 0)
        queue->filling = 1 - queue->filling;
    const dsv4_scratch_room room = {queue->filling, queue->files[queue->filling].size};
    queue->files[room.file].size += bytes;
    queue->files[room.file].users++;
    return room;
}

dsv4_status dsv4_scratch_give_back(dsv4_scratch_queue *queue, dsv4_scratch_room room,
                                   dsv4_error *err)
{
    if (--queue->files[room.file].users > 0)
        return DSV4_OK;
    queue->files[room.file].size = 0;
    return ftruncate(queue->files[room.file].descriptor, 0) == 0 ? DSV4_OK : failure(queue, err);
}

dsv4_status dsv4_scratch_write(const dsv4_scratch_queue *queue, dsv4_scratch_room room,
                               uint64_t offset, const void *bytes, size_t size, dsv4_error *err)
{
    const int descriptor = queue->files[room.file].descriptor;
    const bool is_written = lseek(descriptor, (off_t)(room.start + offset), SEEK_SET) >= 0 &&
                            dsv4_write_all(descriptor, bytes, size);
    return is_written ? DSV4_OK : failure(queue, err);
}

dsv4_status dsv4_scratch_read(const dsv4_scratch_queue *queue, dsv4_scratch_room room,
                              uint64_t offset, void *bytes, size_t size, dsv4_error *err)
{
    errno = EIO; /* if it is short */
    const ssize_t got =
        pread(queue->files[room.file].descriptor, bytes, size, (off_t)(room.start + offset));
    return got == (ssize_t)size ? DSV4_OK : failure(queue, err);
}
