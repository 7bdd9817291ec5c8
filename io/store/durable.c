#include "io/store/durable.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40, MARKED_BYTES = 256 };

bool dsv4_write_all(int descriptor, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written < 0 && errno == EINTR)
            continue;
        if (written == 0)
            errno = ENOSPC;
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

/* NFS may report a failed write only at the close. An earlier failure keeps its errno. */
static bool close_after(int descriptor, bool succeeded)
{
    const int cause = errno;
    const bool closed = close(descriptor) == 0;
    if (!succeeded)
        errno = cause;
    return succeeded && closed;
}

bool dsv4_has_name(int descriptor, const char *path)
{
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static bool sync_path(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    /* EINVAL: this file system has nothing to sync. */
    return descriptor >= 0 && close_after(descriptor, fsync(descriptor) == 0 || errno == EINVAL);
}

bool dsv4_sync_folder_of(const char *path)
{
    dsv4_path copy;
    if (snprintf(copy.text, sizeof copy.text, "%s", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    return sync_path(dirname(copy.text));
}

/* Unlike realpath, it also follows a link to a file that is yet to be made. */
static dsv4_status follow_links(dsv4_path *path, dsv4_error *err)
{
    for (int links = 0; links < MOST_LINKS; links++) {
        dsv4_path target = {0}, link = *path;
        if (readlink(link.text, target.text, sizeof target.text - 1) < 0)
            return DSV4_OK;
        if (target.text[0] == '/')
            *path = target;
        else
            DSV4_TRY(dsv4_path_join(dirname(link.text), target.text, path, err));
    }
    return DSV4_REFUSE(err, "cannot write %s: %s", path->text, strerror(ELOOP));
}

dsv4_status dsv4_draft_name(const char *path, dsv4_draft *out, dsv4_error *err)
{
    struct stat info;
    if (!path[0] || (stat(path, &info) == 0 && !S_ISREG(info.st_mode)))
        return DSV4_REFUSE(err, "cannot write '%s': it is not a regular file", path);
    out->is_open = false;
    snprintf(out->path.text, sizeof out->path.text, "%s", path);
    DSV4_TRY(follow_links(&out->path, err));
    if (snprintf(out->partial.text, PATH_MAX, "%s" DSV4_DRAFT_SUFFIX, out->path.text) >= PATH_MAX)
        return DSV4_REFUSE(err, "the path is too long: %s", path);
    return DSV4_OK;
}

/* False only if another holds the lock: some file systems have none. It is not flock's kind, which
 * HDF5 may take, and unlike a process's lock it outlasts the closing of HDF5's descriptor. */
static bool try_lock(int descriptor)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(descriptor, F_OFD_SETLK, &whole) == 0 || (errno != EAGAIN && errno != EACCES);
}

/* False if it is a running job's. A stale draft is never written through. */
static bool remove_stale(const char *partial)
{
    const int descriptor = open(partial, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    const bool is_stale =
        descriptor < 0 || (try_lock(descriptor) && dsv4_has_name(descriptor, partial));
    if (is_stale)
        unlink(partial);
    if (descriptor >= 0)
        close(descriptor);
    return is_stale;
}

static dsv4_status taken(const dsv4_draft *draft, dsv4_error *err)
{
    return DSV4_FAIL(err, "another job is writing %s; wait for it, or choose another name",
                     draft->path.text);
}

static dsv4_status take_descriptor(dsv4_draft *draft, int descriptor, dsv4_error *err)
{
    draft->descriptor = descriptor;
    draft->is_open = descriptor >= 0;
    if (draft->is_open)
        return DSV4_OK;
    return DSV4_FAIL(err, "cannot create %s: %s",
                     errno == EEXIST ? draft->partial.text : draft->path.text, strerror(errno));
}

dsv4_status dsv4_draft_create(dsv4_draft *draft, dsv4_error *err)
{
    const char *partial = draft->partial.text;
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    int descriptor = open(partial, flags, 0666);
    if (descriptor < 0 && errno == EEXIST) {
        if (!remove_stale(partial))
            return taken(draft, err);
        descriptor = open(partial, flags, 0666);
    }
    if (descriptor >= 0 && !try_lock(descriptor)) {
        close(descriptor);
        return taken(draft, err);
    }
    return take_descriptor(draft, descriptor, err);
}

dsv4_status dsv4_draft_create_private(dsv4_draft *draft, dsv4_error *err)
{
    char *partial = draft->partial.text;
    if (snprintf(partial, PATH_MAX, "%s.XXXXXX.partial", draft->path.text) >= PATH_MAX)
        return DSV4_REFUSE(err, "the path is too long: %s", draft->path.text);
    return take_descriptor(draft, mkostemps(partial, (int)strlen(".partial"), O_CLOEXEC), err);
}

static dsv4_status write_failure(const dsv4_draft *draft, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot write %s: %s", draft->path.text, strerror(errno));
}

dsv4_status dsv4_draft_commit(dsv4_draft *draft, dsv4_error *err)
{
    if (fsync(draft->descriptor) != 0 && errno != EINVAL)
        return write_failure(draft, err);
    if (!dsv4_has_name(draft->descriptor, draft->partial.text))
        return DSV4_FAIL(err, "%s was deleted or replaced while it was written",
                         draft->partial.text);
    if (rename(draft->partial.text, draft->path.text) != 0)
        return write_failure(draft, err);
    draft->is_open = false;
    return close(draft->descriptor) == 0 && dsv4_sync_folder_of(draft->path.text)
               ? DSV4_OK
               : write_failure(draft, err);
}

void dsv4_draft_close(dsv4_draft *draft)
{
    if (!draft->is_open)
        return;
    if (dsv4_has_name(draft->descriptor, draft->partial.text))
        unlink(draft->partial.text);
    close(draft->descriptor);
    draft->is_open = false;
}

dsv4_status dsv4_replace_file(const char *path, const void *bytes, size_t size, dsv4_error *err)
{
    dsv4_draft draft;
    DSV4_TRY(dsv4_draft_name(path, &draft, err));
    DSV4_TRY(dsv4_draft_create(&draft, err));
    const dsv4_status status = dsv4_write_all(draft.descriptor, bytes, size)
                                   ? dsv4_draft_commit(&draft, err)
                                   : write_failure(&draft, err);
    dsv4_draft_close(&draft);
    return status;
}

static dsv4_status try_creating(const char *path, dsv4_status (*create)(dsv4_draft *, dsv4_error *),
                                dsv4_error *err)
{
    dsv4_draft draft;
    DSV4_TRY(dsv4_draft_name(path, &draft, err));
    if (create(&draft, err) != DSV4_OK)
        return DSV4_BAD_INPUT;
    dsv4_draft_close(&draft);
    return DSV4_OK;
}

dsv4_status dsv4_check_draft(const char *path, dsv4_error *err)
{
    return try_creating(path, dsv4_draft_create, err);
}

dsv4_status dsv4_check_writable(const char *path, dsv4_error *err)
{
    return try_creating(path, dsv4_draft_create_private, err);
}

dsv4_status dsv4_check_replaceable(const char *path, const char *format,
                                   bool (*has_format)(const char *path, const char *format),
                                   dsv4_error *err)
{
    DSV4_TRY(dsv4_check_draft(path, err));
    struct stat info;
    if (stat(path, &info) != 0 || info.st_size == 0 || has_format(path, format))
        return DSV4_OK;
    return DSV4_REFUSE(err, "%s exists and is no %s file; delete it or choose another name", path,
                       format);
}

bool dsv4_text_has_format(const char *path, const char *format)
{
    char start[MARKED_BYTES];
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const ssize_t size = read(descriptor, start, sizeof start);
    close(descriptor);
    char quoted[MARKED_BYTES];
    snprintf(quoted, sizeof quoted, "\"%s\"", format);
    return size > 0 && (start[0] == '{' || start[0] == '<') &&
           memmem(start, (size_t)size, quoted, strlen(quoted));
}

dsv4_status dsv4_make_folder(const char *path, mode_t mode, dsv4_error *err)
{
    dsv4_path parent;
    snprintf(parent.text, sizeof parent.text, "%s", path);
    for (char *slash = parent.text; (slash = strchr(slash, '/')); slash++) {
        if (!slash[strspn(slash, "/")])
            break;
        *slash = '\0';
        mkdir(parent.text, 0777); /* the last one tells of any failure */
        *slash = '/';
    }
    struct stat info;
    if (mkdir(path, mode) == 0 ||
        (errno == EEXIST && stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        return DSV4_OK;
    return DSV4_REFUSE(err, "cannot create the folder %s: %s", path, strerror(errno));
}
