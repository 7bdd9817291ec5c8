/* Tells DeepSeek's FP8 and FP4 from the other quantizations in which safetensors models are
 * published. */
#ifndef DSV4_RANK_MODEL_LOAD_QUANTIZATION_H
#define DSV4_RANK_MODEL_LOAD_QUANTIZATION_H

#include <jansson.h>

#include "io/weights/tensors.h"

/* A config's quantization_config, or NULL. */
const json_t *dsv4_quantization_config(const json_t *config);

/* "fp4" or "fp8", in a config that has passed the check below. NULL if it does not say. */
const char *dsv4_declared_expert_dtype(const json_t *config);

/* Refuses any other quantization by name. */
dsv4_status dsv4_check_quantization(const json_t *config, dsv4_error *err);

/* For a model whose tensors were refused. If their names are those of another quantization, which
 * the config has not declared, that becomes the message. */
void dsv4_explain_by_quantization(const dsv4_tensors *tensors, dsv4_error *err);

/* For the routed experts of the model, but not its drafter's. */
bool dsv4_declares_nvfp4(const json_t *config);

#endif
