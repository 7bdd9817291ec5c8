#include "rank/model/load/gguf_names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *released, *usual, *other;
    const char *unprefixed;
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
    {"attn.indexer.wk.weight", "indexer.attn_k.weight"},
    {"attn.indexer.k_norm.weight", "indexer.k_norm.weight"},
    {"attn.indexer.compressor.wkv.weight", "indexer_compressor_kv.weight",
     "indexer.compress_kv.weight"},
    {"attn.indexer.compressor.wgate.weight", "indexer_compressor_gate.weight",
     "indexer.compress_gate.weight"},
    {"attn.indexer.compressor.ape", "indexer_compressor_ape.weight", "indexer.compress_ape.weight"},
    {"attn.indexer.compressor.norm.weight", "indexer_compressor_norm.weight",
     "indexer.compress_norm.weight"},

    {"engram.wkv.weight", "engram_kv.weight"},
    {"engram.gate", "engram_gate.weight"}, /* the product of a release's q_weight and k_weight */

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

/* After "mtp.N.", beside those of a layer. */
static const spellings IN_DRAFTER[] = {
    {"hc_head_fn", "hc_head_fn.weight", NULL, "output_hc_fn.weight"},
    {"hc_head_base", "hc_head_base.weight", NULL, "output_hc_base.weight"},
    {"hc_head_scale", "hc_head_scale.weight", NULL, "output_hc_scale.weight"},
    {"norm.weight", "nextn.shared_head_norm.weight", "norm.weight", "output_norm.weight"},
    {"enorm.weight", "nextn.enorm.weight", "enorm.weight"},
    {"hnorm.weight", "nextn.hnorm.weight", "hnorm.weight"},
    {"e_proj.weight", "e_proj.weight"},
    {"h_proj.weight", "h_proj.weight"},
    {"eh_proj.weight", "nextn.eh_proj.weight"},
    {"main_proj.weight", NULL, NULL, "fc.weight"},
    {"main_norm.weight", NULL, NULL, "enc.output_norm.weight"},
    {"markov_head.markov_w1.weight", NULL, NULL, "markov_w1.weight"},
    {"markov_head.markov_w2.weight", NULL, NULL, "markov_w2.weight"},
    {"confidence_head.proj.weight", NULL, NULL, "conf_proj.weight"},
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

static const spellings *look_up(const spellings *row, const char *released)
{
    while (row->released && strcmp(row->released, released) != 0)
        row++;
    return row->released ? row : NULL;
}

bool dsv4_gguf_name_for(const char *released, dsv4_gguf_blocks drafter, dsv4_gguf_name *out)
{
    *out = (dsv4_gguf_name){0};
    const spellings *row = look_up(OUTSIDE_LAYERS, released);
    char prefix[32] = "";
    size_t layer;
    const bool drafts = drafter.prefix && take_numbered(&released, "mtp.", &layer);
    if (drafts || take_numbered(&released, "layers.", &layer)) {
        snprintf(prefix, sizeof prefix, "%s%zu.", drafts ? drafter.prefix : "blk.",
                 layer + (drafts ? drafter.first : 0));
        out->stacked = take_numbered(&released, "ffn.experts.", &out->expert);
        row = look_up(out->stacked ? IN_EXPERT : IN_LAYER, released);
    }
    if (!row && drafts)
        row = look_up(IN_DRAFTER, released);
    if (!row)
        return false;
    const char *const names[] = {row->usual, row->other, row->unprefixed};
    for (size_t i = 0, count = 0; i < 3; i++)
        if (names[i])
            snprintf(out->spellings[count++], sizeof *out->spellings, "%s%s", i < 2 ? prefix : "",
                     names[i]);
    return true;
}
