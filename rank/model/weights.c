#include "rank/model/weights.h"

#include <stdio.h>

#include "base/log.h"

#define ENTER(loader, ...) snprintf((loader)->prefix, sizeof(loader)->prefix, __VA_ARGS__)

static dsv4_matrix dense(dsv4_loader *loader, const char *name, size_t rows, size_t cols)
{
    return dsv4_load_matrix(loader, name, rows, cols, DSV4_USE_WHOLE);
}

/* The prefix is entered up to its "fn", "base" and "scale". The norm is left to the caller. */
static dsv4_mixer load_mixer(dsv4_loader *loader, size_t coefficients, size_t scales)
{
    dsv4_mixer mixer = {0};
    mixer.fn =
        dense(loader, "fn", coefficients, DSV4_STREAMS * loader->checkpoint->config.shape.hidden);
    mixer.base = dsv4_load_vector(loader, "base", coefficients);
    mixer.scale = dsv4_load_vector(loader, "scale", scales);
    return mixer;
}

static dsv4_mixer load_sublayer_mixer(dsv4_loader *loader, size_t layer, const char *sublayer)
{
    ENTER(loader, "layers.%zu.hc_%s_", layer, sublayer);
    dsv4_mixer mixer = load_mixer(loader, DSV4_MIX_SIZE, 3);
    ENTER(loader, "layers.%zu.%s_", layer, sublayer);
    mixer.norm = dsv4_load_vector(loader, "norm.weight", loader->checkpoint->config.shape.hidden);
    return mixer;
}

static dsv4_compressor_weights load_compressor(dsv4_loader *loader, const dsv4_layer_config *layer,
                                               size_t size)
{
    const size_t hidden = loader->checkpoint->config.shape.hidden;
    const size_t width = layer->indexed ? 2 * size : size;
    dsv4_compressor_weights w;
    w.values = dense(loader, "compressor.wkv.weight", width, hidden);
    w.scores = dense(loader, "compressor.wgate.weight", width, hidden);
    w.position_bias = dsv4_load_table(loader, "compressor.ape", layer->ratio, width);
    w.norm = dsv4_load_vector(loader, "compressor.norm.weight", size);
    return w;
}

static dsv4_attention_weights load_attention(dsv4_loader *loader, size_t l)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    const dsv4_layer_config *layer = &loader->checkpoint->config.layers[l];
    const size_t all_heads = s->heads * s->head_size, all_groups = s->out_groups * s->out_rank;
    dsv4_attention_weights w = {.mixer = load_sublayer_mixer(loader, l, "attn")};

    ENTER(loader, "layers.%zu.attn.", l);
    w.query_down = dense(loader, "wq_a.weight", s->query_rank, s->hidden);
    w.query_norm = dsv4_load_vector(loader, "q_norm.weight", s->query_rank);
    w.query_up = dense(loader, "wq_b.weight", all_heads, s->query_rank);
    w.key_value = dense(loader, "wkv.weight", s->head_size, s->hidden);
    w.key_value_norm = dsv4_load_vector(loader, "kv_norm.weight", s->head_size);
    w.sink = dsv4_load_vector(loader, "attn_sink", s->heads);
    w.out_down = dense(loader, "wo_a.weight", all_groups, all_heads / s->out_groups);
    w.out_up = dense(loader, "wo_b.weight", s->hidden, all_groups);
    if (layer->ratio > 0)
        w.compressor = load_compressor(loader, layer, s->head_size);
    if (layer->indexed) {
        ENTER(loader, "layers.%zu.attn.indexer.", l);
        w.key_compressor = load_compressor(loader, layer, s->index_size);
        w.index_queries =
            dense(loader, "wq_b.weight", s->index_heads * s->index_size, s->query_rank);
        w.index_weights = dense(loader, "weights_proj.weight", s->index_heads, s->hidden);
    }
    return w;
}

static dsv4_expert load_expert(dsv4_loader *loader, dsv4_use use)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    dsv4_expert expert;
    expert.gate = dsv4_load_matrix(loader, "w1.weight", s->expert_size, s->hidden, use);
    expert.up = dsv4_load_matrix(loader, "w3.weight", s->expert_size, s->hidden, use);
    expert.down = dsv4_load_matrix(loader, "w2.weight", s->hidden, s->expert_size, use);
    return expert;
}

static dsv4_mixture_weights load_mixture(dsv4_loader *loader, size_t l, dsv4_expert *experts)
{
    const dsv4_config *config = &loader->checkpoint->config;
    const dsv4_shape *s = &config->shape;
    dsv4_mixture_weights w = {.mixer = load_sublayer_mixer(loader, l, "ffn"), .experts = experts};

    ENTER(loader, "layers.%zu.ffn.gate.", l);
    w.router = dense(loader, "weight", s->experts, s->hidden);
    if (config->layers[l].hash_routed)
        w.token_table =
            dsv4_load_indices(loader, "tid2eid", s->vocabulary, s->active_experts, s->experts);
    else
        w.bias = dsv4_load_vector(loader, "bias", s->experts);

    for (size_t e = 0; e <= s->experts; e++) {
        const bool routed = e < s->experts;
        if (routed)
            ENTER(loader, "layers.%zu.ffn.experts.%zu.", l, e);
        else
            ENTER(loader, "layers.%zu.ffn.shared_experts.", l);
        const dsv4_expert expert =
            load_expert(loader, routed ? DSV4_USE_IF_ROUTED : DSV4_USE_WHOLE);
        if (experts)
            experts[e] = expert;
    }
    w.resident_experts = dsv4_load_copy(loader, experts, (s->experts + 1) * sizeof *experts);
    return w;
}

dsv4_layer_weights dsv4_load_layer(dsv4_loader *loader, size_t layer, dsv4_expert *experts)
{
    dsv4_layer_weights w;
    w.attention = load_attention(loader, layer);
    w.mixture = load_mixture(loader, layer, experts);
    return w;
}

dsv4_matrix dsv4_load_embedding(dsv4_loader *loader)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    ENTER(loader, "embed.");
    return dsv4_load_matrix(loader, "weight", s->vocabulary, s->hidden, DSV4_USE_ONE_ROW);
}

dsv4_head_weights dsv4_load_head(dsv4_loader *loader)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    ENTER(loader, "hc_head_");
    dsv4_head_weights w = {.mixer = load_mixer(loader, DSV4_STREAMS, 1)};
    ENTER(loader, "norm.");
    w.mixer.norm = dsv4_load_vector(loader, "weight", s->hidden);
    ENTER(loader, "head.");
    w.output = dense(loader, "weight", s->vocabulary, s->hidden);
    return w;
}

/* Cutting a model down through its config is legal, but more often a mistake. */
static void warn_of_unused_tensors(const dsv4_checkpoint *checkpoint)
{
    const dsv4_config *config = &checkpoint->config;
    for (size_t l = 0; l <= config->layer_count; l++) {
        const bool beyond = l == config->layer_count;
        const char *unused = beyond                         ? "attn.wkv.weight"
                             : config->layers[l].ratio == 0 ? "attn.compressor.wkv.weight"
                                                            : NULL;
        if (!unused)
            continue;
        char name[64];
        snprintf(name, sizeof name, "layers.%zu.%s", beyond ? l + config->draft_layers : l, unused);
        const dsv4_tensor *tensor = dsv4_checkpoint_find(checkpoint, name).tensor;
        if (tensor) {
            dsv4_log("warning: the config has no use for tensor %s; does it belong to these "
                     "weights?",
                     tensor->name);
            return;
        }
    }
}

static dsv4_weight_sizes take_sizes(dsv4_loader *loader)
{
    const dsv4_weight_sizes sizes = loader->sizes;
    loader->sizes = (dsv4_weight_sizes){0};
    return sizes;
}

dsv4_status dsv4_measure_model(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *out,
                               dsv4_error *err)
{
    const dsv4_config *config = &checkpoint->config;
    dsv4_loader loader = {.checkpoint = checkpoint, .err = err};
    *out = (dsv4_model_sizes){.layer_count = config->layer_count};
    out->routed_share = (double)config->shape.active_experts / (double)config->shape.experts;
    dsv4_load_embedding(&loader);
    out->embedding = take_sizes(&loader);
    for (size_t l = 0; l < config->layer_count; l++) {
        dsv4_load_layer(&loader, l, NULL);
        out->layers[l] = take_sizes(&loader);
    }
    dsv4_load_head(&loader);
    out->head = take_sizes(&loader);
    if (loader.status == DSV4_OK)
        warn_of_unused_tensors(checkpoint);
    return loader.status;
}
