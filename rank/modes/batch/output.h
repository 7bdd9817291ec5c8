/* The file of answers. It only ever grows by whole lines, so what a kill or a full disk leaves is a
 * start of the finished file. */
#ifndef DSV4_RANK_MODES_BATCH_OUTPUT_H
#define DSV4_RANK_MODES_BATCH_OUTPUT_H

#include <stdio.h>

#include "rank/modes/batch/input.h"
#include "rank/modes/batch/resume.h"

typedef struct {
    const char *path;     /* borrowed */
    FILE *file;           /* read through this, and written through its descriptor */
    bool created;         /* by this run */
    size_t lines, errors; /* the first includes the second */
    off_t bytes;          /* of those lines; until `cut`, the file may have more */
    size_t read_lines;    /* by dsv4_batch_output_read */
    bool unsynced;
    dsv4_buffer line;
} dsv4_batch_output;

/* Creates the file if need be, and locks it against other jobs. The caller closes `out`,
 * zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_batch_output_open(const char *path, dsv4_batch_output *out, dsv4_error *err);
void dsv4_batch_output_close(dsv4_batch_output *output);

/* Counts the whole lines that `resume` has checksums for, and refuses any line that was edited or
 * does not answer its request. A resume file of version 1 gets the checksums. It takes the input's
 * requests from the start. */
dsv4_status dsv4_batch_output_survey(dsv4_batch_output *output, dsv4_batch_input *input,
                                     dsv4_resume *resume, dsv4_error *err);

/* Puts a line that the survey counted in output->line. The numbers, from 0, must rise, and nothing
 * may have been appended yet. */
dsv4_status dsv4_batch_output_read(dsv4_batch_output *output, size_t number, dsv4_error *err);

/* Removes what follows the whole lines. */
dsv4_status dsv4_batch_output_cut(dsv4_batch_output *output, dsv4_error *err);

/* Both append a line, whose checksum goes to `resume`. `message` is borrowed. */
dsv4_status dsv4_batch_output_answer(dsv4_batch_output *output, dsv4_resume *resume,
                                     const dsv4_envelope *envelope, const dsv4_request *request,
                                     dsv4_error *err);
dsv4_status dsv4_batch_output_refuse(dsv4_batch_output *output, dsv4_resume *resume,
                                     const dsv4_envelope *envelope, int status, json_t *message,
                                     dsv4_error *err);

/* Also fails if the file has been deleted or replaced. */
dsv4_status dsv4_batch_output_sync(dsv4_batch_output *output, dsv4_error *err);

#endif
