/* The types in which a release stores its tensors, for when only its config.json is at hand. */
#ifndef DSV4_RANK_MODEL_LOAD_STORAGE_H
#define DSV4_RANK_MODEL_LOAD_STORAGE_H

#include <jansson.h>
#include <stdbool.h>

#include "base/dtype.h"
#include "base/error.h"
#include "kernels/shape.h"

typedef struct {
    dsv4_dtype plain; /* of what is never quantized */
    dsv4_dtype dense, dense_scales;
    dsv4_dtype experts, expert_scales; /* the routed ones */
    bool has_nvfp4;                    /* in their place, but for the drafter's */
    bool experts_are_assumed; /* to be FP4, as in the first releases, whose configs do not say */
} dsv4_storage;

/* Of a config that has been read. Refuses a quantization that does not suit `shape`. */
dsv4_status dsv4_storage_from_json(const json_t *json, const dsv4_shape *shape, dsv4_storage *out,
                                   dsv4_error *err);
void dsv4_storage_use_fp8_experts(dsv4_storage *storage);

/* `name` is the tensor's in DeepSeek's releases. */
dsv4_dtype dsv4_stored_type(const dsv4_storage *storage, const char *name);

#endif
