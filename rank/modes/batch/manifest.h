/* All that decides a batch's output, as a JSON object: "input" and "model" (digests), "settings"
 * (by flag), and "arithmetic" (the ids that it has run under, in order). With them go "model_files"
 * (for messages), "id" (a digest of the job as it began, which ties its HDF5 file to it), and
 * "migrated" if it began under format version 1. */
#ifndef DSV4_RANK_MODES_BATCH_MANIFEST_H
#define DSV4_RANK_MODES_BATCH_MANIFEST_H

#include "io/weights/weight_digests.h"
#include "rank/api/admission.h"
#include "rank/modes/batch/input.h"

/* It has no arithmetic and no id yet. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_manifest_make(const dsv4_batch_input *input, dsv4_shard shard,
                               const dsv4_fingerprint *model, const dsv4_api_config *config,
                               json_t **out, dsv4_error *err);

/* Brings a manifest of format version 1 up to date. It gets `model`'s fingerprint if it has the one
 * that version 1 took of that model. */
dsv4_status dsv4_manifest_migrate(json_t *manifest, const dsv4_fingerprint *model, dsv4_error *err);

/* Refuses any difference from the earlier job but its arithmetic and id, which `now` then takes
 * over. */
dsv4_status dsv4_manifest_continue(json_t *now, const json_t *earlier,
                                   const dsv4_fingerprint *model, const char *output_path,
                                   dsv4_error *err);

/* Refuses a change of arithmetic unless it is allowed. A new job gets its id. */
dsv4_status dsv4_manifest_run_under(json_t *manifest, const char *arithmetic, bool allow_mixed,
                                    const char *output_path, dsv4_error *err);

bool dsv4_manifest_is_migrated(const json_t *manifest);

/* Whether a request that an earlier run finished would come out the same now. */
bool dsv4_manifest_is_repeatable(const json_t *manifest);

#endif
