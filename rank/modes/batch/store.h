/* All that a batch keeps on disk: the output, its resume data and the HDF5 file. Nothing that an
 * earlier run stored is changed before dsv4_store_begin has succeeded. */
#ifndef DSV4_RANK_MODES_BATCH_STORE_H
#define DSV4_RANK_MODES_BATCH_STORE_H

#include "io/store/results_file.h"
#include "io/weights/weight_digests.h"
#include "rank/modes/batch/activations.h"
#include "rank/modes/batch/output.h"
#include "rank/modes/batch/resume.h"

/* A request that has been read and is not stored yet. */
typedef struct dsv4_entry {
    dsv4_request request; /* empty if it was refused */
    dsv4_envelope envelope;
    json_t *refusal; /* the message, or NULL */
    bool has_failed; /* it was taken, but met logits that cannot be drawn from */
    dsv4_request_tracks tracks;
    struct dsv4_entry *next;
} dsv4_entry;

typedef struct {
    const char *input, *output, *model, *h5; /* paths, borrowed; the last may be NULL */
    bool allow_mixed;
    const dsv4_fingerprint *fingerprint; /* borrowed by dsv4_store_open */
    dsv4_activations *activations;       /* borrowed; NULL if there are none */
} dsv4_store_options;

typedef struct {
    dsv4_store_options options;
    dsv4_batch_input *input;
    json_t *manifest;
    dsv4_batch_output output;
    dsv4_resume resume;
    dsv4_results_file *h5; /* or NULL */
    char job[65];          /* the manifest's id, and what is captured */
    size_t unmatched;      /* rows of `h5` that this run left empty, as their lines say otherwise */
    size_t done;           /* of the input's requests, from its first */
} dsv4_store;

/* For paths that have been checked. Locks the output, and refuses one that is another job's. It
 * borrows `input` and takes over `manifest`. The caller closes `out`, zero-initialised, whether or
 * not this succeeds. */
dsv4_status dsv4_store_open(dsv4_store_options options, dsv4_batch_input *input, json_t *manifest,
                            size_t vocabulary, dsv4_store *out, dsv4_error *err);
void dsv4_store_close(dsv4_store *store);

/* Once the arithmetic is known. Leaves the input at the first request that is not done. */
dsv4_status dsv4_store_begin(dsv4_store *store, const char *arithmetic, dsv4_error *err);

/* Stores the next request, which is finished or refused. After a failure of any of these the store
 * may only be closed, and a later run resumes from what is on disk. */
dsv4_status dsv4_store_put(dsv4_store *store, const dsv4_entry *entry, dsv4_error *err);
dsv4_status dsv4_store_sync(dsv4_store *store, dsv4_error *err);

/* Syncs, and saves the replies of the entries that follow the stored ones. */
dsv4_status dsv4_store_save(dsv4_store *store, const dsv4_entry *entries, dsv4_error *err);

/* Brings the HDF5 file up to date, if there is one. */
dsv4_status dsv4_store_publish(dsv4_store *store, dsv4_error *err);

#endif
