/* The exact tail, which spares a long prompt nearly half its work in V4.1.
 *
 * The layers after the last that makes entries remember nothing but their windows, and each reaches
 * back a window's length. So a token that is far enough before any whose logits or KV cache are
 * wanted can be *shallow*: it stops once it has made its last entry and key. The *deep* tokens that
 * follow begin with stale windows, whose effect has died out by the end of the tail. */
#ifndef DSV4_RANK_MODEL_KV_CACHE_TAIL_H
#define DSV4_RANK_MODEL_KV_CACHE_TAIL_H

#include "rank/model/config.h"

/* The layer in which shallow tokens stop. */
static inline size_t dsv4_last_source(const dsv4_config *config)
{
    size_t layer = config->layer_count - 1;
    while (layer > 0 && !config->layers[layer].makes_compressed_kv)
        layer--;
    return layer;
}

/* How many deep tokens end with right logits and KV. 0 if no token may be shallow: the tail is
 * too short for a drafter that reads what leaves the last layer. */
static inline size_t dsv4_exact_tail(const dsv4_config *config)
{
    const size_t layers = config->layer_count - dsv4_last_source(config);
    return config->traits.taps_inputs ? 1 + layers * (config->shape.window - 1) : 0;
}

/* How many tokens from `position` on can be shallow, if a sequence is to be exact once it has
 * `length` tokens: the last one's logits, and the KV cache that later ones read. */
static inline size_t dsv4_shallow_tokens(size_t tail, size_t position, size_t length)
{
    return tail > 0 && position + tail < length ? length - tail - position : 0;
}

#endif
