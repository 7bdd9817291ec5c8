#include "rank/model/gguf_names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *released, *usual, *early;
} spellings;

static const spellings OUTSIDE_LAYERS[] = {
    {"embed.weight", "token_embd.weight"},
    {"hc_head_fn", "output_hc_fn.weight", "hc_head_fn.weight"},
    {"hc_head_base", "output_hc_base.weight", "hc_head_base.weight"},
    {"hc_head_scale", "output_hc_scale.weight", "hc_head_scale.weight"},
    {"norm.weight", "output_norm.weight"},
    {"head.weight", "output.weight"},
    {0},
};

/* After "layers.N." and "blk.N.". */
static const spellings IN_LAYER[] = {
    {"hc_attn_fn", "hc_attn_fn.weight"},
    {"hc_attn_base", "hc_attn_base.weight"},
    {"hc_attn_scale", "hc_attn_scale.weight"},
    {"attn_norm.weight", "attn_norm.weight"},
    {"attn.wq_a.weight", "attn_q_a.weight"},
    {"attn.q_norm.weight", "attn_q_a_norm.weight"},
    {"attn.wq_b.weight", "attn_q_b.weight"},
    {"attn.wkv.weight", "attn_kv.weight", "attn_kv_latent.weight"},
    {"attn.kv_norm.weight", "attn_kv_a_norm.weight"},
    {"attn.attn_sink", "attn_sinks.weight"},
    {"attn.wo_a.weight", "attn_output_a.weight"},
    {"attn.wo_b.weight", "attn_output_b.weight"},

    {"attn.compressor.wkv.weight", "attn_compressor_kv.weight", "attn_compress_kv.weight"},
    {"attn.compressor.wgate.weight", "attn_compressor_gate.weight", "attn_compress_gate.weight"},
    {"attn.compressor.ape", "attn_compressor_ape.weight", "attn_compress_ape.weight"},
    {"attn.compressor.norm.weight", "attn_compressor_norm.weight", "attn_compress_norm.weight"},

    {"attn.indexer.wq_b.weight", "indexer.attn_q_b.weight"},
    {"attn.indexer.weights_proj.weight", "indexer.proj.weight"},
    {"attn.indexer.compressor.wkv.weight", "indexer_compressor_kv.weight",
     "indexer.compress_kv.weight"},
    {"attn.indexer.compressor.wgate.weight", "indexer_compressor_gate.weight",
     "indexer.compress_gate.weight"},
    {"attn.indexer.compressor.ape", "indexer_compressor_ape.weight", "indexer.compress_ape.weight"},
    {"attn.indexer.compressor.norm.weight", "indexer_compressor_norm.weight",
     "indexer.compress_norm.weight"},

    {"hc_ffn_fn", "hc_ffn_fn.weight"},
    {"hc_ffn_base", "hc_ffn_base.weight"},
    {"hc_ffn_scale", "hc_ffn_scale.weight"},
    {"ffn_norm.weight", "ffn_norm.weight"},
    {"ffn.gate.weight", "ffn_gate_inp.weight"},
    {"ffn.gate.tid2eid", "ffn_gate_tid2eid.weight"},
    {"ffn.gate.bias", "exp_probs_b.bias", "exp_probs_b.weight"},
    {"ffn.shared_experts.w1.weight", "ffn_gate_shexp.weight"},
    {"ffn.shared_experts.w3.weight", "ffn_up_shexp.weight"},
    {"ffn.shared_experts.w2.weight", "ffn_down_shexp.weight"},
    {0},
};

/* After "layers.N.ffn.experts.E." and "blk.N.". */
static const spellings IN_EXPERT[] = {
    {"w1.weight", "ffn_gate_exps.weight"},
    {"w3.weight", "ffn_up_exps.weight"},
    {"w2.weight", "ffn_down_exps.weight"},
    {0},
};

/* Moves *name past `prefix`, a number and a dot, if it starts with them. */
static bool take_numbered(const char **name, const char *prefix, size_t *number)
{
    const size_t length = strlen(prefix);
    if (strncmp(*name, prefix, length) != 0 || !isdigit((unsigned char)(*name)[length]))
        return false;
    char *end;
    *number = strtoul(*name + length, &end, 10);
    if (*end != '.')
        return false;
    *name = end + 1;
    return true;
}

bool dsv4_gguf_name_for(const char *released, dsv4_gguf_name *out)
{
    *out = (dsv4_gguf_name){0};
    const spellings *row = OUTSIDE_LAYERS;
    char prefix[32] = "";
    size_t layer;
    if (take_numbered(&released, "layers.", &layer)) {
        snprintf(prefix, sizeof prefix, "blk.%zu.", layer);
        out->stacked = take_numbered(&released, "ffn.experts.", &out->expert);
        row = out->stacked ? IN_EXPERT : IN_LAYER;
    }
    while (row->released && strcmp(row->released, released) != 0)
        row++;
    if (!row->released)
        return false;
    snprintf(out->usual, sizeof out->usual, "%s%s", prefix, row->usual);
    snprintf(out->early, sizeof out->early, "%s%s", prefix, row->early ? row->early : row->usual);
    return true;
}
