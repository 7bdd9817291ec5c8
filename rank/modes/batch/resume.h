/* OUT.resume, which says what job an output belongs to, and holds a checksum of each of its lines
 * and the replies that have no line yet. A save replaces it as a whole, and between saves checksums
 * are appended. docs/formats.md has the format. */
#ifndef DSV4_RANK_MODES_BATCH_RESUME_H
#define DSV4_RANK_MODES_BATCH_RESUME_H

#include <jansson.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/sha256.h"
#include "io/file.h"
#include "rank/api/record.h"

typedef struct {
    size_t index, choice;
    dsv4_reply_record record;
} dsv4_saved_reply;

enum { DSV4_CHECKSUM_DIGITS = 16 };

typedef struct {
    dsv4_path path;
    json_t *job;           /* as it was saved; NULL if there is no file */
    bool is_version_1;     /* then it has no checksums, and its replies are left out */
    dsv4_buffer checksums; /* of the output's first lines, in hexadecimal */
    dsv4_buffer saved;     /* of dsv4_saved_reply, by rising index and choice */
    size_t passed;         /* so many of those are of no more use */
    dsv4_buffer draft;     /* the next file's replies */
    FILE *appended;        /* the file as it was last saved, once a checksum has been added */
} dsv4_resume;

/* Refuses a file that is no resume file, or a newer one. With `afresh`, any other is deleted.
 * Damaged replies are left out, with a warning. The caller frees `out`, zero-initialised, whether
 * or not this succeeds. */
dsv4_status dsv4_resume_open(const char *output_path, bool afresh, size_t vocabulary,
                             dsv4_resume *out, dsv4_error *err);
void dsv4_resume_free(dsv4_resume *resume);

/* ---- the output's lines, each with its newline ---- */

size_t dsv4_resume_line_count(const dsv4_resume *resume);
bool dsv4_resume_has_line(const dsv4_resume *resume, size_t number, const char *line, size_t size);

/* Both add the next line's checksum. The first leaves the file to the next save. The second needs
 * a save before it, and comes before the line is ended, so that a kill leaves no line without. */
dsv4_status dsv4_resume_add_line(dsv4_resume *resume, const char *line, size_t size,
                                 dsv4_error *err);
dsv4_status dsv4_resume_append_line(dsv4_resume *resume, const dsv4_digest *line, dsv4_error *err);
dsv4_status dsv4_resume_sync(dsv4_resume *resume, dsv4_error *err);

/* Forgets the lines after the first `count`. */
void dsv4_resume_keep_lines(dsv4_resume *resume, size_t count);

/* ---- replies ---- */

size_t dsv4_resume_reply_count(const dsv4_resume *resume);

/* Calls must come by rising index and choice. The record is valid until the next; NULL if none was
 * saved. */
const dsv4_reply_record *dsv4_resume_find(dsv4_resume *resume, size_t index, size_t choice);

/* The first starts the next file, and the second adds a reply to it, in the same order. */
void dsv4_resume_begin(dsv4_resume *resume);
dsv4_status dsv4_resume_add(dsv4_resume *resume, const dsv4_saved_reply *reply, dsv4_error *err);

/* Writes `job`, the checksums, the added replies, and the saved ones from request `unread` on. */
dsv4_status dsv4_resume_save(dsv4_resume *resume, const json_t *job, size_t lines, size_t unread,
                             dsv4_error *err);

#endif
