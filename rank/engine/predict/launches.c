#include "rank/engine/predict/launches.h"

#include "kernels/cuda/space.h"
#include "rank/model/kv_cache/sharing.h"

enum { EMBEDDING = 1, LAYER = 16, KEYS = 2, ENGRAM = 2, HEAD = 2 };
/* For each batch of rows. */
enum { ATTENTION = 2, SCORES = 2, TOP_K = 1 };

/* Scores are left out only where no position in the context could need them. */
static size_t indexer_launches(const dsv4_config *config, size_t context, size_t layer)
{
    const dsv4_shape *shape = &config->shape;
    size_t keys = 0;
    for (size_t l = 0; l < config->layer_count; l++)
        if (config->layers[l].indexed)
            keys = dsv4_max(keys, context / config->layers[l].ratio);
    if (dsv4_sharing_at(config, layer).candidates)
        keys = dsv4_min(keys, shape->candidate_blocks * shape->candidate_size);
    return keys > shape->index_topk ? SCORES + TOP_K : TOP_K;
}

size_t dsv4_layer_launches(const dsv4_config *config, size_t context, size_t layer, size_t rows)
{
    if (layer == config->layer_count)
        return rows > 0 ? HEAD : 0;
    const dsv4_layer_config *l = &config->layers[layer];
    size_t once = LAYER, per_batch = ATTENTION;
    once += layer == 0 ? EMBEDDING : 0;
    once += l->makes_compressed_kv && config->traits.keys_from_entries ? KEYS : 0;
    once += l->engram_rows > 0 ? ENGRAM : 0;
    per_batch += l->makes_topk ? indexer_launches(config, context, layer) : 0;
    return once + per_batch * dsv4_ceil_div(rows, DSV4_CUDA_ROW_BATCH);
}
