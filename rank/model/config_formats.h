/* Reading a model's description from each file format. */
#ifndef DSV4_RANK_MODEL_CONFIG_FORMATS_H
#define DSV4_RANK_MODEL_CONFIG_FORMATS_H

#include <jansson.h>

#include "io/gguf.h"
#include "rank/model/config.h"

#define DSV4_GGUF_ARCHITECTURE "deepseek4"

/* Reads config.json as DeepSeek ships it, or as transformers saves it. */
dsv4_status dsv4_config_from_json(const json_t *json, dsv4_config *out, dsv4_error *err);

/* Reads the keys of a GGUF model's first file. `tensors` is sealed, and holds every part's. */
dsv4_status dsv4_config_from_gguf(const dsv4_gguf *gguf, const dsv4_tensors *tensors,
                                  dsv4_config *out, dsv4_error *err);

#endif
