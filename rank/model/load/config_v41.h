/* V4.1's pattern of layers: which are legal, whatever the file format, and what each layer does. */
#ifndef DSV4_RANK_MODEL_LOAD_CONFIG_V41_H
#define DSV4_RANK_MODEL_LOAD_CONFIG_V41_H

#include "rank/model/config.h"

/* So that no table's size in bytes overflows. */
#define DSV4_MOST_ENGRAM_ROWS ((size_t)1 << 40)

typedef struct {
    const char *key; /* for messages */
    size_t count, layers[DSV4_MAX_LAYERS];
} dsv4_layer_list;

/* As a file has it. */
typedef struct {
    const char *ratios_key;
    size_t ratios[DSV4_MAX_LAYERS];
    dsv4_layer_list entry_sources, topk_sources, candidate_source, engram;
    uint64_t engram_rows[DSV4_MAX_LAYERS]; /* in the order of `engram` */
} dsv4_v41_pattern;

/* Sets the traits, the layers and shape.engram_width of a config that has everything else. */
dsv4_status dsv4_config_apply_v41(const dsv4_v41_pattern *pattern, dsv4_config *config,
                                  dsv4_error *err);

/* For what the two versions' files spell differently. The forward pass asks for a trait. */
static inline bool dsv4_is_v41(const dsv4_config *config)
{
    return config->traits.carries_pre;
}

#endif
