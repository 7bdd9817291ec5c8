/* All that decides a batch's output, as a JSON object: "input" and "model" (digests), "settings"
 * (by flag), and "arithmetic" (the ids that it has run under, in order). */
#ifndef DSV4_RANK_BATCH_MANIFEST_H
#define DSV4_RANK_BATCH_MANIFEST_H

#include "rank/batch/input.h"
#include "rank/request/completion.h"

/* It has no arithmetic yet. The caller releases *out, which is NULL on failure. */
dsv4_status dsv4_manifest_make(const dsv4_batch_input *input, dsv4_shard shard,
                               const dsv4_digest *model, const dsv4_service *service, json_t **out,
                               dsv4_error *err);

/* Refuses any difference from the earlier job but its arithmetic, which `now` takes over. */
dsv4_status dsv4_manifest_continue(json_t *now, const json_t *earlier, const char *output_path,
                                   dsv4_error *err);

/* Refuses a change of arithmetic unless it is allowed. */
dsv4_status dsv4_manifest_run_under(json_t *manifest, const char *arithmetic, bool allow_mixed,
                                    const char *output_path, dsv4_error *err);

#endif
