/* A batch job's token ids and log-probabilities in HDF5, in the layout of docs/formats.md.
 * HDF5 does not survive a kill, so requests go to PATH.journal and the file is built from that.
 * PATH is always either absent or readable. */
#ifndef DSV4_IO_STORE_RESULTS_FILE_H
#define DSV4_IO_STORE_RESULTS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    uint64_t seed;
    const char *finish_reason; /* "stop", "length" or "tool_calls" */
    const int32_t *tokens;     /* [count] */
    const double *logprobs;    /* [count]; may hold -inf */
    size_t count;
} dsv4_choice_record;

typedef struct {
    uint64_t index;        /* among the input's requests, from 0 */
    const char *custom_id; /* NULL if the line had none */
    size_t custom_id_size;
    int status; /* 200, or else it has no prompt and no choices */
    const int32_t *prompt;
    size_t prompt_count;
    const dsv4_choice_record *choices;
    size_t choice_count;
    const double *prompt_logprobs; /* [prompt_count], the first NAN; or NULL */
} dsv4_request_record;

/* A dataset of activations, with a row of [height][width] for a token, or of [width]. */
typedef struct {
    char name[32];        /* GROUP/NUMBER */
    bool has_integers;    /* int32, and not float32 */
    size_t height, width; /* the first may be 0 */
} dsv4_track_dataset;

typedef struct {
    const dsv4_track_dataset *at;
    size_t count;
} dsv4_track_datasets;

/* Whole rows for one of them. */
typedef struct {
    size_t track;
    const void *bytes;
    size_t size;
} dsv4_track_rows_record;

typedef struct {
    const char *job; /* hex digest of all that decides the results */
    const char *model, *model_fingerprint, *input_sha256;
    const char *settings; /* JSON text */
    const char *arithmetic;
    uint64_t requests; /* how many the finished job has */
} dsv4_provenance;

typedef struct dsv4_results_file dsv4_results_file;

/* Refuses a path that cannot be written or is in use, and a file or journal that is not ours, is
 * newer or is another job's; these are left alone. A finished file needs no writing, so it opens
 * in a read-only folder too. It borrows `tracks`. The caller closes *out, which is NULL on failure.
 */
dsv4_status dsv4_results_file_open(const char *path, const char *job, dsv4_track_datasets tracks,
                                   dsv4_results_file **out, dsv4_error *err);

/* The requests that it holds, from earlier runs too. After a crash that may be more than were
 * synced, and after damage or the loss of the journal fewer. */
size_t dsv4_results_file_count(const dsv4_results_file *file);

/* Refuses it unless its indices count up from `first`, and there are at most `most`. */
dsv4_status dsv4_results_file_expect(const dsv4_results_file *file, uint64_t first, size_t most,
                                     dsv4_error *err);

/* Once, after that check. Drops all that follows the first `count` requests, unless the file is
 * finished. */
dsv4_status dsv4_results_file_keep(dsv4_results_file *file, size_t count, dsv4_error *err);

/* Each index must be above the last. A failure adds nothing, and the call may be repeated. */
dsv4_status dsv4_results_file_append(dsv4_results_file *file, const dsv4_request_record *record,
                                     dsv4_error *err);

/* They belong to the next request, and count only once that has been appended. */
dsv4_status dsv4_results_file_append_rows(dsv4_results_file *file,
                                          const dsv4_track_rows_record *rows, dsv4_error *err);

dsv4_status dsv4_results_file_sync(dsv4_results_file *file, dsv4_error *err);

/* Syncs, and replaces PATH with a file of all the requests so far. If they are all of the job's,
 * the file is finished: the journal is removed, and later calls leave the file as it is.
 * A failure keeps the journal and leaves no draft. */
dsv4_status dsv4_results_file_publish(dsv4_results_file *file, const dsv4_provenance *provenance,
                                      dsv4_error *err);

/* It neither syncs nor publishes. A journal without requests is removed. NULL is allowed. */
void dsv4_results_file_close(dsv4_results_file *file);

#endif
