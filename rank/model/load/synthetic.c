#include "rank/model/load/synthetic.h"

#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "io/json_build.h"

enum { ACTIVE_EXPERTS = 6, MOST_SOURCES = 8 };

typedef struct {
    int layers, experts, vocabulary, hidden, expert_size;
    int heads, head_size, query_rank, out_groups, out_rank, index_heads, index_topk;
    double route_scale;
    int opening_ratio; /* of the first two layers */
    bool v41;
} preset;

/* In the order of DSV4_SYNTHETIC_NAMES. The last is no release: it has a layer for every rank that
 * a real model can use, and each takes about a megabyte. */
static const struct {
    const char *name;
    preset sizes;
} PRESETS[] = {
    {"v4-flash", {43, 256, 129280, 4096, 2048, 64, 512, 1024, 8, 1024, 64, 512, 1.5}},
    {"v4-pro", {61, 384, 129280, 7168, 3072, 128, 512, 1536, 16, 1024, 64, 1024, 2.5, 128}},
    {"v41-flash", {40, 384, 129280, 5120, 2304, 64, 512, 1280, 8, 1024, 32, 512, 1.5, 0, true}},
    {"v4-mini", {64, 8, 1024, 256, 128, 4, 128, 128, 2, 128, 2, 16, 1.5}},
};

/* V4.1-Flash's layers of each kind. A 0 ends a list. */
static const int ENTRY_SOURCES[MOST_SOURCES] = {2, 8, 14, 20};
static const int TOPK_SOURCES[MOST_SOURCES] = {2, 8, 14, 20, 24, 28, 32, 36};
static const int ENGRAM_LAYERS[MOST_SOURCES] = {1, 14};
static const int ENGRAM_ROWS[MOST_SOURCES] = {384006168, 384016682};
enum { DECODER_START = 20 };

static int ratio_of(const preset *p, int layer)
{
    if (layer < 2)
        return p->opening_ratio;
    if (p->v41)
        return layer < DECODER_START ? 2 : 1;
    return layer % 2 == 0 ? 4 : 128;
}

static json_t *describe_layers(const preset *p)
{
    json_t *ratios = json_array();
    for (int layer = 0; layer < p->layers; layer++)
        ratios = dsv4_with_item(ratios, json_integer(ratio_of(p, layer)));
    return json_pack(
        "{s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:f, s:o, s:i, s:i, s:i, "
        "s:i, s:i, s:i, s:f, s:f, s:i, s:i, s:i, s:{s:i, s:i}}",
        "num_hidden_layers", p->layers, "n_routed_experts", p->experts, "vocab_size", p->vocabulary,
        "hidden_size", p->hidden, "moe_intermediate_size", p->expert_size, "num_attention_heads",
        p->heads, "head_dim", p->head_size, "q_lora_rank", p->query_rank, "o_groups", p->out_groups,
        "o_lora_rank", p->out_rank, "index_n_heads", p->index_heads, "index_topk", p->index_topk,
        "routed_scaling_factor", p->route_scale, "compress_ratios", ratios, "num_experts_per_tok",
        ACTIVE_EXPERTS, "num_hash_layers", p->v41 ? 0 : 3, "qk_rope_head_dim", 64, "index_head_dim",
        128, "sliding_window", 128, "hc_sinkhorn_iters", 20, "hc_eps", 1e-6, "rms_norm_eps",
        p->v41 ? 1e-20 : 1e-6, "max_position_embeddings", 1 << 20, "rope_theta", 10000,
        "compress_rope_theta", 160000, "rope_scaling", "factor", 16,
        "original_max_position_embeddings", 1 << 16);
}

/* The values that go with those of `layers` that the model still has. */
static json_t *kept(const preset *p, const int *layers, const int *values)
{
    json_t *list = json_array();
    for (size_t i = 0; i < MOST_SOURCES && layers[i] > 0 && layers[i] < p->layers; i++)
        list = dsv4_with_item(list, json_integer(values[i]));
    return list;
}

static json_t *describe_v41(const preset *p)
{
    json_t *sharing = json_pack(
        "{s:o, s:o, s:i, s:i, s:i, s:o, s:o, s:i, s:i, s:i, s:i, s:i, s:i}", "kv_source_layer_ids",
        kept(p, ENTRY_SOURCES, ENTRY_SOURCES), "index_source_layer_ids",
        kept(p, TOPK_SOURCES, TOPK_SOURCES), "candidate_source_layer_id",
        p->layers > DECODER_START ? DECODER_START : -1, "candidate_topk_blocks", 2048,
        "candidate_block_size", 8, "engram_layer_ids", kept(p, ENGRAM_LAYERS, ENGRAM_LAYERS),
        "engram_num_embeddings", kept(p, ENGRAM_LAYERS, ENGRAM_ROWS), "engram_max_ngram_size", 4,
        "engram_vocab_size", 16000000, "engram_n_heads", 8, "engram_head_dim", 256,
        "engram_pad_token_id", 2, "engram_compressed_vocab_size", 99092);
    return json_pack("{s:o}", "text_config", dsv4_with_keys(describe_layers(p), sharing));
}

static json_t *describe(const preset *p)
{
    json_t *config = p->v41 ? describe_v41(p) : describe_layers(p);
    config =
        dsv4_with_key(config, "model_type", json_string(p->v41 ? "deepseek_v41" : "deepseek_v4"));
    return dsv4_with_key(config, "quantization_config",
                         json_pack("{s:s, s:s}", "quant_method", "fp8", "scale_fmt", "ue8m0"));
}

dsv4_status dsv4_synthetic_check(const dsv4_synthetic *choice, const char *path, dsv4_error *err)
{
    if (choice->name && path)
        return DSV4_REFUSE(err, "give -m or --synthetic, not both");
    if (!choice->name && (choice->layers || choice->experts))
        return DSV4_REFUSE(err, "--layers and --experts cut down a --synthetic model only");
    return DSV4_OK;
}

dsv4_status dsv4_synthetic_config(const dsv4_synthetic *choice, json_t **out, dsv4_error *err)
{
    *out = NULL;
    size_t index = 0;
    while (index < DSV4_COUNT(PRESETS) && strcmp(PRESETS[index].name, choice->name) != 0)
        index++;
    if (index == DSV4_COUNT(PRESETS))
        return DSV4_REFUSE(err, "--synthetic takes " DSV4_SYNTHETIC_NAMES ", not '%s'",
                           choice->name);

    preset p = PRESETS[index].sizes;
    if (choice->layers > p.layers)
        return DSV4_REFUSE(err, "--layers %" PRId64 " is more than the %d of %s", choice->layers,
                           p.layers, choice->name);
    if (choice->experts && (choice->experts < ACTIVE_EXPERTS || choice->experts > p.experts))
        return DSV4_REFUSE(err, "--experts must be from %d, which a token uses, to the %d of %s",
                           ACTIVE_EXPERTS, p.experts, choice->name);
    p.layers = choice->layers ? (int)choice->layers : p.layers;
    p.experts = choice->experts ? (int)choice->experts : p.experts;
    *out = describe(&p);
    return *out ? DSV4_OK : DSV4_NO_MEMORY(err);
}
