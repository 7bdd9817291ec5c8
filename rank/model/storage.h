/* The types in which a release stores its tensors, for when only its config.json is at hand. */
#ifndef DSV4_RANK_MODEL_STORAGE_H
#define DSV4_RANK_MODEL_STORAGE_H

#include <jansson.h>

#include "base/dtype.h"
#include "base/error.h"
#include "kernels/shape.h"

typedef struct {
    dsv4_dtype plain; /* of what is never quantized */
    dsv4_dtype dense, dense_scales;
    dsv4_dtype experts, expert_scales; /* the routed ones */
} dsv4_storage;

/* Refuses a quantization that dsv4 does not read, or that does not suit `shape`. */
dsv4_status dsv4_storage_from_json(const json_t *json, const dsv4_shape *shape, dsv4_storage *out,
                                   dsv4_error *err);

/* `name` is the tensor's in DeepSeek's releases. */
dsv4_dtype dsv4_stored_type(const dsv4_storage *storage, const char *name);

#endif
