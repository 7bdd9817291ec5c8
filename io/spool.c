#include "io/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "io/store/durable.h"

typedef struct {
    const char *name, *folder;
    int descriptor;
    size_t size, limit;
} spool;

static dsv4_status write_failure(const spool *copy, dsv4_error *err)
{
    return DSV4_FAIL(err,
                     "cannot copy %s to a temporary file in %s: %s; set TMPDIR to a folder with "
                     "room, or give a UTF-8 file by its path",
                     copy->name, copy->folder, strerror(errno));
}

static dsv4_status add(void *context, const char *bytes, size_t size, dsv4_error *err)
{
    spool *copy = context;
    char limit[DSV4_AMOUNT_BYTES];
    if (size > copy->limit - copy->size)
        return DSV4_REFUSE(err, "%s has not ended after %s; save it to a file and give its path",
                           copy->name, dsv4_bytes_text((double)copy->limit, limit));
    copy->size += size;
    return dsv4_write_all(copy->descriptor, bytes, size) ? DSV4_OK : write_failure(copy, err);
}

dsv4_status dsv4_spool(dsv4_stream *stream, size_t limit, int *out, dsv4_error *err)
{
    *out = -1;
    const char *folder = getenv("TMPDIR");
    spool copy = {
        .name = stream->name, .folder = folder && folder[0] ? folder : "/tmp", .limit = limit};
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(copy.folder, "dsv4-input-XXXXXX", &path, err));
    copy.descriptor = mkostemp(path.text, O_CLOEXEC);
    if (copy.descriptor < 0)
        return write_failure(&copy, err);
    unlink(path.text);

    const dsv4_status status = dsv4_stream_decode(stream, add, &copy, err);
    if (status == DSV4_OK)
        *out = copy.descriptor;
    else
        close(copy.descriptor);
    return status;
}
