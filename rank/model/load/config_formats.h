/* Reading a model's description from each file format. `out` borrows nothing, and is of no use
 * after a refusal, which names the key but not the file. */
#ifndef DSV4_RANK_MODEL_LOAD_CONFIG_FORMATS_H
#define DSV4_RANK_MODEL_LOAD_CONFIG_FORMATS_H

#include <jansson.h>

#include "io/weights/gguf.h"
#include "rank/model/load/config_v41.h"

#define DSV4_GGUF_V4 "deepseek4"
#define DSV4_GGUF_V41 "deepseek41"

static inline const char *dsv4_gguf_architecture(const dsv4_config *config)
{
    return dsv4_is_v41(config) ? DSV4_GGUF_V41 : DSV4_GGUF_V4;
}

/* The object that holds the language model's keys: V4.1 nests it, beside the vision tower's. */
static inline const json_t *dsv4_text_config(const json_t *json)
{
    const json_t *nested = json_object_get(json, "text_config");
    return json_is_object(nested) ? nested : json;
}

/* Reads config.json as DeepSeek ships it, or as transformers saves it. */
dsv4_status dsv4_config_from_json(const json_t *json, dsv4_config *out, dsv4_error *err);

/* Reads the keys of a GGUF model's first file. `tensors` is sealed, and holds every part's. */
dsv4_status dsv4_config_from_gguf(const dsv4_gguf *gguf, const dsv4_tensors *tensors,
                                  dsv4_config *out, dsv4_error *err);

#endif
