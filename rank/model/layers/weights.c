#include "rank/model/layers/weights.h"

#include <stdio.h>

#include "base/log.h"
#include "rank/model/layers/engram.h"
#include "rank/model/load/config_formats.h"
#include "rank/model/load/quantization.h"

#define ENTER(loader, ...) snprintf((loader)->prefix, sizeof(loader)->prefix, __VA_ARGS__)

/* Tensor shards divide a dense matrix, and perhaps a small one. */
static dsv4_matrix dense(dsv4_loader *loader, const char *name, size_t rows, size_t cols)
{
    return dsv4_load_part(loader, name, rows, cols, DSV4_USE_WHOLE, DSV4_SHARD_ROWS);
}

static dsv4_matrix small(dsv4_loader *loader, const char *name, size_t rows, size_t cols)
{
    return loader->sharding.repeats_small
               ? dsv4_load_matrix(loader, name, rows, cols, DSV4_USE_WHOLE)
               : dense(loader, name, rows, cols);
}

static dsv4_matrix by_groups(dsv4_loader *loader, const char *name, size_t rows, size_t cols)
{
    return dsv4_load_part(loader, name, rows, cols, DSV4_USE_WHOLE,
                          rows / loader->checkpoint->config.shape.out_groups);
}

/* The prefix is entered up to its "fn", "base" and "scale". The norm is left to the caller. */
static dsv4_mixer load_mixer(dsv4_loader *loader, size_t coefficients, size_t scales)
{
    dsv4_mixer mixer = {0};
    mixer.fn =
        dsv4_load_matrix(loader, "fn", coefficients,
                         DSV4_STREAMS * loader->checkpoint->config.shape.hidden, DSV4_USE_WHOLE);
    mixer.base = dsv4_load_vector(loader, "base", coefficients);
    mixer.scale = dsv4_load_vector(loader, "scale", scales);
    return mixer;
}

static dsv4_mixer load_sublayer_mixer(dsv4_loader *loader, const char *block, const char *sublayer)
{
    ENTER(loader, "%s.hc_%s_", block, sublayer);
    dsv4_mixer mixer = load_mixer(loader, DSV4_MIX_SIZE, 3);
    ENTER(loader, "%s.%s_", block, sublayer);
    mixer.norm = dsv4_load_vector(loader, "norm.weight", loader->checkpoint->config.shape.hidden);
    return mixer;
}

static dsv4_compressor_weights load_compressor(dsv4_loader *loader, const dsv4_layer_config *layer,
                                               size_t size)
{
    const dsv4_config *config = &loader->checkpoint->config;
    const size_t hidden = config->shape.hidden;
    const size_t width = dsv4_groups_overlap(&config->traits, layer) ? 2 * size : size;
    dsv4_compressor_weights w = {.values = small(loader, "compressor.wkv.weight", width, hidden)};
    if (dsv4_pools(&config->traits, layer))
        w.scores = small(loader, "compressor.wgate.weight", width, hidden);
    if (!config->traits.plain_compressors)
        w.position_bias = dsv4_load_table(loader, "compressor.ape", layer->ratio, width);
    w.norm = dsv4_load_vector(loader, "compressor.norm.weight", size);
    return w;
}

static dsv4_compressor_weights load_key_compressor(dsv4_loader *loader,
                                                   const dsv4_layer_config *layer)
{
    const dsv4_config *config = &loader->checkpoint->config;
    const dsv4_shape *s = &config->shape;
    if (!config->traits.keys_from_entries)
        return load_compressor(loader, layer, s->index_size);
    dsv4_compressor_weights w = {.values = small(loader, "wk.weight", s->index_size, s->head_size)};
    w.norm = dsv4_load_vector(loader, "k_norm.weight", s->index_size);
    return w;
}

static dsv4_attention_weights load_attention(dsv4_loader *loader, const char *block,
                                             const dsv4_layer_config *layer)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    const size_t all_heads = s->heads * s->head_size, all_groups = s->out_groups * s->out_rank;
    dsv4_attention_weights w = {.mixer = load_sublayer_mixer(loader, block, "attn")};

    ENTER(loader, "%s.attn.", block);
    w.query_down = small(loader, "wq_a.weight", s->query_rank, s->hidden);
    w.query_norm = dsv4_load_vector(loader, "q_norm.weight", s->query_rank);
    w.query_up = by_groups(loader, "wq_b.weight", all_heads, s->query_rank);
    w.key_value = small(loader, "wkv.weight", s->head_size, s->hidden);
    w.key_value_norm = dsv4_load_vector(loader, "kv_norm.weight", s->head_size);
    w.sink = dsv4_load_vector(loader, "attn_sink", s->heads);
    w.out_down = by_groups(loader, "wo_a.weight", all_groups, all_heads / s->out_groups);
    w.out_up = dense(loader, "wo_b.weight", s->hidden, all_groups);
    if (layer->makes_compressed_kv)
        w.compressor = load_compressor(loader, layer, s->head_size);
    ENTER(loader, "%s.attn.indexer.", block);
    if (layer->makes_compressed_kv && layer->indexed)
        w.key_compressor = load_key_compressor(loader, layer);
    if (layer->makes_topk) {
        w.index_queries =
            small(loader, "wq_b.weight", s->index_heads * s->index_size, s->query_rank);
        w.index_weights = small(loader, "weights_proj.weight", s->index_heads, s->hidden);
    }
    return w;
}

static dsv4_expert load_expert(dsv4_loader *loader, dsv4_use use)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    dsv4_expert expert;
    expert.gate =
        dsv4_load_part(loader, "w1.weight", s->expert_size, s->hidden, use, DSV4_SHARD_ROWS);
    expert.up =
        dsv4_load_part(loader, "w3.weight", s->expert_size, s->hidden, use, DSV4_SHARD_ROWS);
    expert.down =
        dsv4_load_part(loader, "w2.weight", s->hidden, s->expert_size, use, DSV4_SHARD_ROWS);
    return expert;
}

typedef struct {
    size_t routed, active;
    dsv4_expert *room; /* for routed + 1, or NULL when only measuring */
} expert_plan;

/* A config that stands alone can claim a million experts at no cost, so one is measured for all. */
static void load_routed_experts(dsv4_loader *loader, const char *block, expert_plan experts)
{
    const dsv4_checkpoint *checkpoint = loader->checkpoint;
    const bool assumed = checkpoint->config_only && !checkpoint->drafter_names.prefix;
    loader->others_alike = assumed && !loader->backend ? experts.routed - 1 : 0;
    const size_t count = experts.routed - loader->others_alike;
    for (size_t e = 0; e < count && loader->status == DSV4_OK; e++) {
        ENTER(loader, "%s.ffn.experts.%zu.", block, e);
        const dsv4_expert expert = load_expert(loader, DSV4_USE_IF_ROUTED);
        if (experts.room)
            experts.room[e] = expert;
    }
    loader->others_alike = 0;
}

static dsv4_mixture_weights load_mixture(dsv4_loader *loader, const char *block,
                                         const dsv4_layer_config *layer, expert_plan experts)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    dsv4_mixture_weights w = {.mixer = load_sublayer_mixer(loader, block, "ffn"),
                              .experts = experts.room,
                              .active_experts = experts.active};

    ENTER(loader, "%s.ffn.gate.", block);
    w.router = small(loader, "weight", experts.routed, s->hidden);
    if (layer->hash_routed)
        w.token_table =
            dsv4_load_indices(loader, "tid2eid", s->vocabulary, experts.active, experts.routed);
    else
        w.bias = dsv4_load_vector(loader, "bias", experts.routed);

    load_routed_experts(loader, block, experts);
    ENTER(loader, "%s.ffn.shared_experts.", block);
    const dsv4_expert shared = load_expert(loader, DSV4_USE_WHOLE);
    if (w.experts)
        w.experts[experts.routed] = shared;
    w.resident_experts =
        dsv4_load_copy(loader, w.experts, (experts.routed + 1) * sizeof *w.experts);
    return w;
}

static dsv4_layer_weights load_block(dsv4_loader *loader, const char *family, size_t number,
                                     const dsv4_layer_config *layer, expert_plan experts)
{
    char block[16];
    snprintf(block, sizeof block, "%s.%zu", family, number);
    dsv4_layer_weights w = {.attention = load_attention(loader, block, layer)};
    w.mixture = load_mixture(loader, block, layer, experts);
    return w;
}

static dsv4_engram_weights load_engram(dsv4_loader *loader, size_t layer)
{
    const dsv4_checkpoint *checkpoint = loader->checkpoint;
    const dsv4_shape *s = &checkpoint->config.shape;
    ENTER(loader, "layers.%zu.engram.", layer);
    dsv4_engram_weights w = {
        dense(loader, "wkv.weight", (DSV4_STREAMS + 1) * s->hidden, s->engram_width)};
    w.gate = checkpoint->format == DSV4_FORMAT_GGUF
                 ? dsv4_load_table(loader, "gate", DSV4_STREAMS, s->hidden)
                 : dsv4_load_table_product(loader, "q_weight", "k_weight", DSV4_STREAMS, s->hidden);
    uint64_t table_bytes = 0;
    if (loader->status == DSV4_OK)
        loader->status = dsv4_engram_measure(checkpoint, layer, &table_bytes, loader->err);
    loader->sizes.bytes[DSV4_USE_IN_FILE] += table_bytes;
    return w;
}

dsv4_layer_weights dsv4_load_layer(dsv4_loader *loader, size_t layer, dsv4_expert *experts)
{
    const dsv4_config *config = &loader->checkpoint->config;
    const expert_plan plan = {config->shape.experts, config->shape.active_experts, experts};
    dsv4_layer_weights w = load_block(loader, "layers", layer, &config->layers[layer], plan);
    if (config->layers[layer].engram_rows > 0)
        w.engram = load_engram(loader, layer);
    return w;
}

dsv4_matrix dsv4_load_embedding(dsv4_loader *loader)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    if (loader->sharding.shard > 0)
        return (dsv4_matrix){0};
    ENTER(loader, "embed.");
    return dsv4_load_matrix(loader, "weight", s->vocabulary, s->hidden, DSV4_USE_ONE_ROW);
}

static dsv4_mixer load_head_mixer(dsv4_loader *loader, const char *owner)
{
    ENTER(loader, "%shc_head_", owner);
    dsv4_mixer mixer = {0};
    if (!loader->checkpoint->config.traits.carries_pre)
        mixer = load_mixer(loader, DSV4_STREAMS, 1);
    ENTER(loader, "%s", owner);
    mixer.norm = dsv4_load_vector(loader, "norm.weight", loader->checkpoint->config.shape.hidden);
    return mixer;
}

dsv4_head_weights dsv4_load_head(dsv4_loader *loader)
{
    const dsv4_shape *s = &loader->checkpoint->config.shape;
    dsv4_head_weights w = {.mixer = load_head_mixer(loader, "")};
    w.output = dense(loader, "head.weight", s->vocabulary, s->hidden);
    return w;
}

static void load_mtp_inputs(dsv4_loader *loader, dsv4_drafter_weights *w)
{
    const size_t hidden = loader->checkpoint->config.shape.hidden;
    dsv4_matrix halves[2] = {0};
    if (dsv4_checkpoint_find(loader->checkpoint, "mtp.0.eh_proj.weight").tensor) {
        dsv4_load_halves(loader, "eh_proj.weight", hidden, hidden, halves);
    } else {
        halves[0] = dense(loader, "e_proj.weight", hidden, hidden);
        halves[1] = dense(loader, "h_proj.weight", hidden, hidden);
    }
    w->from_token = halves[0];
    w->from_stream = halves[1];
    w->token_norm = dsv4_load_vector(loader, "enorm.weight", hidden);
    w->stream_norm = dsv4_load_vector(loader, "hnorm.weight", hidden);
}

/* The prefix is the last block's. */
static void load_dspark_ends(dsv4_loader *loader, dsv4_drafter_weights *w)
{
    const dsv4_config *config = &loader->checkpoint->config;
    const size_t hidden = config->shape.hidden, vocabulary = config->shape.vocabulary;
    const size_t rank = config->drafter.markov_rank;
    w->markov_in = dsv4_load_matrix(loader, "markov_head.markov_w1.weight", vocabulary, rank,
                                    DSV4_USE_ONE_ROW);
    w->markov_out = dense(loader, "markov_head.markov_w2.weight", vocabulary, rank);
    w->confidence = dense(loader, "confidence_head.proj.weight", 1, hidden + rank);
    ENTER(loader, "mtp.0.");
    w->from_taps = dense(loader, "main_proj.weight", hidden, config->drafter.tap_count * hidden);
    w->tap_norm = dsv4_load_vector(loader, "main_norm.weight", hidden);
}

dsv4_drafter_weights dsv4_load_drafter(dsv4_loader *loader, dsv4_expert *experts)
{
    const dsv4_config *config = &loader->checkpoint->config;
    dsv4_drafter_weights w = {0};
    for (size_t i = 0; i < config->drafter.blocks; i++) {
        const size_t routed = config->drafter.experts;
        const expert_plan plan = {routed, config->drafter.active_experts,
                                  experts ? experts + i * (routed + 1) : NULL};
        w.blocks[i] = load_block(loader, "mtp", i, &(dsv4_layer_config){0}, plan);
    }
    char last[32];
    snprintf(last, sizeof last, "mtp.%zu.", config->drafter.blocks - 1);
    w.mixer = load_head_mixer(loader, last);
    (config->drafter.kind == DSV4_MTP ? load_mtp_inputs : load_dspark_ends)(loader, &w);
    return w;
}

static const dsv4_tensor *find_in_layer(const dsv4_checkpoint *checkpoint, size_t layer,
                                        const char *part)
{
    char name[64];
    snprintf(name, sizeof name, "layers.%zu.%s", layer, part);
    return dsv4_checkpoint_find(checkpoint, name).tensor;
}

static const dsv4_tensor *first_unused_tensor(const dsv4_checkpoint *checkpoint)
{
    const dsv4_config *config = &checkpoint->config;
    const dsv4_tensor *unused = NULL;
    for (size_t l = 0; !unused && l < config->layer_count; l++) {
        if (!config->layers[l].makes_compressed_kv)
            unused = find_in_layer(checkpoint, l, "attn.compressor.wkv.weight");
        if (!unused && !config->layers[l].makes_topk)
            unused = find_in_layer(checkpoint, l, "attn.indexer.wq_b.weight");
    }
    return unused ? unused
                  : find_in_layer(checkpoint, config->layer_count + config->draft_layers,
                                  "attn.wkv.weight");
}

/* Cutting a model down through its config is legal, but more often a mistake. */
static void warn_of_unused_tensors(const dsv4_checkpoint *checkpoint)
{
    const dsv4_tensor *tensor = first_unused_tensor(checkpoint);
    if (tensor)
        dsv4_log("warning: the config has no use for tensor %s; does it belong to these weights?",
                 tensor->name);
}

/* A model that skipped an Engram layer would run, and be wrong. */
static dsv4_status check_engram_is_listed(const dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    for (size_t l = 0; l < checkpoint->config.layer_count; l++)
        if (!checkpoint->config.layers[l].engram_rows &&
            find_in_layer(checkpoint, l, "engram.wkv.weight"))
            return DSV4_REFUSE(err, "layer %zu in %s has Engram tensors, but is not in %s", l,
                               checkpoint->path.text,
                               checkpoint->format == DSV4_FORMAT_GGUF ? DSV4_GGUF_V41 ".ple.layers"
                                                                      : "engram_layer_ids");
    return DSV4_OK;
}

static dsv4_weight_sizes take_sizes(dsv4_loader *loader)
{
    const dsv4_weight_sizes sizes = loader->sizes;
    loader->sizes = (dsv4_weight_sizes){0};
    return sizes;
}

dsv4_status dsv4_measure_shard(const dsv4_checkpoint *checkpoint, dsv4_sharding sharding,
                               dsv4_model_sizes *out, dsv4_error *err)
{
    const dsv4_config *config = &checkpoint->config;
    dsv4_loader loader = {.checkpoint = checkpoint, .sharding = sharding, .err = err};
    *out = (dsv4_model_sizes){.layer_count = config->layer_count, .sharding = sharding};
    out->routed_share = (double)config->shape.active_experts / (double)config->shape.experts;
    dsv4_load_embedding(&loader);
    out->embedding = take_sizes(&loader);
    for (size_t l = 0; l < config->layer_count; l++) {
        dsv4_load_layer(&loader, l, NULL);
        out->layers[l] = take_sizes(&loader);
    }
    dsv4_load_head(&loader);
    out->head = take_sizes(&loader);
    return loader.status;
}

dsv4_status dsv4_measure_model(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *out,
                               dsv4_error *err)
{
    DSV4_TRY(check_engram_is_listed(checkpoint, err));
    const dsv4_status status = dsv4_measure_shard(checkpoint, (dsv4_sharding){0}, out, err);
    if (status == DSV4_OK)
        warn_of_unused_tensors(checkpoint);
    else if (status == DSV4_BAD_INPUT && checkpoint->format == DSV4_FORMAT_SAFETENSORS)
        dsv4_explain_by_quantization(&checkpoint->tensors, err);
    return status;
}

void dsv4_take_census(const dsv4_checkpoint *checkpoint, dsv4_census out[DSV4_MAX_LAYERS + 1])
{
    for (size_t l = 0; l <= checkpoint->config.layer_count; l++) {
        dsv4_error never;
        dsv4_loader loader = {.checkpoint = checkpoint, .err = &never};
        if (l < checkpoint->config.layer_count)
            dsv4_load_layer(&loader, l, NULL);
        else
            dsv4_load_head(&loader);
        out[l] = loader.census;
    }
}

dsv4_status dsv4_measure_drafter(const dsv4_checkpoint *checkpoint, dsv4_model_sizes *sizes,
                                 dsv4_error *err)
{
    dsv4_loader loader = {.checkpoint = checkpoint, .sharding = sizes->sharding, .err = err};
    dsv4_load_drafter(&loader, NULL);
    sizes->drafter = loader.sizes;
    return loader.status;
}
