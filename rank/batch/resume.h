/* OUT.resume, which says what job an output belongs to and holds the replies that have no line in
 * it yet. It is replaced as a whole. docs/batch.md has the format. */
#ifndef DSV4_RANK_BATCH_RESUME_H
#define DSV4_RANK_BATCH_RESUME_H

#include <jansson.h>

#include "base/buffer.h"
#include "io/file.h"
#include "rank/request/record.h"

typedef struct {
    size_t index, choice;
    dsv4_reply_record record;
} dsv4_saved_reply;

typedef struct {
    dsv4_path path;
    json_t *job;       /* as it was saved; NULL if there is no file */
    dsv4_buffer saved; /* of dsv4_saved_reply, by rising index and choice */
    size_t passed;     /* so many of those are of no more use */
    dsv4_buffer draft; /* the next file's replies */
} dsv4_resume;

/* With `afresh`, an old file is deleted. Damaged replies are left out, with a warning. The caller
 * frees `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_resume_open(const char *output_path, bool afresh, size_t vocabulary,
                             dsv4_resume *out, dsv4_error *err);
void dsv4_resume_free(dsv4_resume *resume);

size_t dsv4_resume_reply_count(const dsv4_resume *resume);

/* Calls must come by rising index and choice. The record is valid until the next; NULL if none was
 * saved. */
const dsv4_reply_record *dsv4_resume_find(dsv4_resume *resume, size_t index, size_t choice);

/* The first starts the next file, and the second adds a reply to it, in the same order. */
void dsv4_resume_begin(dsv4_resume *resume);
dsv4_status dsv4_resume_add(dsv4_resume *resume, const dsv4_saved_reply *reply, dsv4_error *err);

/* Writes `job`, the added replies, and the saved ones from request `unread` on. */
dsv4_status dsv4_resume_save(dsv4_resume *resume, const json_t *job, size_t lines, size_t unread,
                             dsv4_error *err);

#endif
