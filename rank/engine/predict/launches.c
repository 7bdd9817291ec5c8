#include "rank/engine/predict/launches.h"

#include "kernels/cuda/space.h"
#include "rank/model/kv_cache/sharing.h"

/* With few rows: two mixes, five products, the experts' two, and attention. */
enum { FUSED_LAYER = 10, EMBEDDING = 1, KEYS = 2, ENGRAM = 2, HEAD = 2 };
/* With more: Sinkhorn's iteration twice, the caches twice, the norm and the routing. */
enum { UNFUSED = 6, DENSE_PRODUCTS = 5 };

/* Queries are left out only where no position in the context could need scores. */
static size_t indexer_launches(const dsv4_config *config, size_t context, size_t layer)
{
    const dsv4_shape *shape = &config->shape;
    size_t keys = 0;
    for (size_t l = 0; l < config->layer_count; l++)
        if (config->layers[l].indexed)
            keys = dsv4_max(keys, context / config->layers[l].ratio);
    if (dsv4_sharing_at(config, layer).candidates)
        keys = dsv4_min(keys, shape->candidate_blocks * shape->candidate_size);
    return keys > shape->index_topk ? 2 : 1;
}

size_t dsv4_layer_launches(const dsv4_config *config, size_t context, size_t layer, size_t rows)
{
    /* A product of many rows first rounds its input. */
    const size_t many = rows > DSV4_CUDA_FEW_ROWS;
    const dsv4_shape *s = &config->shape;
    if (layer == config->layer_count)
        return rows > 0 ? HEAD + many : 0;
    const dsv4_layer_config *l = &config->layers[layer];
    /* A layer ends within the next one's first launch, if that is its mix. */
    size_t count = FUSED_LAYER;
    count += layer + 1 == config->layer_count || l[1].engram_rows > 0;
    count += many * (UNFUSED + DENSE_PRODUCTS);
    count += rows * s->active_experts / s->experts > DSV4_CUDA_FEW_ROWS;
    count += layer == 0 ? EMBEDDING : 0;
    count += l->makes_compressed_kv && config->traits.keys_from_entries ? KEYS + many : 0;
    count += l->engram_rows > 0 ? ENGRAM + many : 0;
    if (l->makes_topk)
        count +=
            indexer_launches(config, context, layer) * dsv4_ceil_div(rows, DSV4_CUDA_ROW_BATCH);
    return count;
}
