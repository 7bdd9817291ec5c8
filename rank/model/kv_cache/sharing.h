/* What the layers after a cut need of those before it, beside the streams. */
#ifndef DSV4_RANK_MODEL_KV_CACHE_SHARING_H
#define DSV4_RANK_MODEL_KV_CACHE_SHARING_H

#include "rank/model/config.h"

typedef struct {
    bool entries, keys, topk_indices, candidates;
    size_t ratio; /* of those entries and keys */
} dsv4_sharing;

/* At the cut before `layer`. */
static inline dsv4_sharing dsv4_sharing_at(const dsv4_config *config, size_t layer)
{
    dsv4_sharing needs = {0};
    bool has_candidates = false, topk_replaced = false;
    for (size_t l = 0; l < layer; l++)
        has_candidates |= config->layers[l].makes_candidates;
    for (size_t l = layer; l < config->layer_count && !config->layers[l].makes_compressed_kv; l++) {
        const dsv4_layer_config *reader = &config->layers[l];
        if (reader->ratio == 0)
            continue;
        topk_replaced |= reader->makes_topk;
        needs.entries = true;
        needs.keys |= reader->makes_topk;
        needs.topk_indices |= reader->indexed && !topk_replaced;
        needs.ratio = reader->ratio;
    }
    needs.candidates = needs.keys && has_candidates;
    return needs;
}

#endif
