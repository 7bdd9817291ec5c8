#include "rank/model/load/config_reader.h"

#include <math.h>

/* No tensor's size vouches for these counts, yet each row of a step gets room for them. */
enum { MOST_TOPK = 1 << 16 };

size_t dsv4_config_whole(dsv4_config_reader *reader, dsv4_config_number number, size_t least,
                         size_t most)
{
    const double value = number.value;
    if (value == floor(value) && value >= (double)least && value <= (double)most)
        return (size_t)value;
    if (number.present)
        DSV4_CONFIG_REFUSE(reader, "%s must be a whole number from %zu to %zu", number.key, least,
                           most);
    else
        DSV4_CONFIG_REFUSE(reader, "%s is missing", number.key);
    return least;
}

double dsv4_config_real(dsv4_config_reader *reader, dsv4_config_number number, double least,
                        double fallback)
{
    if (!number.present && !isnan(fallback))
        return fallback;
    if (number.value >= least && number.value <= 1e30)
        return number.value;
    if (number.present)
        DSV4_CONFIG_REFUSE(reader, "%s must be a number from %g to 1e30", number.key, least);
    else
        DSV4_CONFIG_REFUSE(reader, "%s is missing", number.key);
    return least;
}

static size_t whole(dsv4_config_reader *r, const char *json, const char *gguf, size_t least,
                    size_t most)
{
    return dsv4_config_whole(r, r->find(r, (dsv4_config_key){json, gguf}), least, most);
}

static size_t size(dsv4_config_reader *r, const char *json, const char *gguf, size_t most)
{
    return whole(r, json, gguf, 1, most);
}

static float real(dsv4_config_reader *r, const char *json, const char *gguf)
{
    return (float)dsv4_config_real(r, r->find(r, (dsv4_config_key){json, gguf}), 0, NAN);
}

void dsv4_config_read_sizes(dsv4_config_reader *reader, dsv4_config *config)
{
    const size_t large = DSV4_LARGEST_SIZE;
    dsv4_shape *s = &config->shape;
    s->hidden = size(reader, "hidden_size", "embedding_length", large);
    s->heads = size(reader, "num_attention_heads", "attention.head_count", large);
    s->head_size = size(reader, "head_dim", "attention.key_length", DSV4_MAX_HEAD_SIZE);
    s->query_rank = size(reader, "q_lora_rank", "attention.q_lora_rank", large);
    s->out_groups = size(reader, "o_groups", "attention.output_group_count", 1024);
    s->out_rank = size(reader, "o_lora_rank", "attention.output_lora_rank", large);
    s->window = size(reader, "sliding_window", "attention.sliding_window", large);
    s->index_heads = size(reader, "index_n_heads", "attention.indexer.head_count", large);
    s->index_size =
        size(reader, "index_head_dim", "attention.indexer.key_length", DSV4_MAX_HEAD_SIZE);
    s->index_topk = size(reader, "index_topk", "attention.indexer.top_k", MOST_TOPK);
    s->experts = size(reader, "n_routed_experts", "expert_count", DSV4_MAX_EXPERTS);
    s->active_experts = size(reader, "num_experts_per_tok", "expert_used_count", DSV4_MAX_EXPERTS);
    s->expert_size = size(reader, "moe_intermediate_size", "expert_feed_forward_length", large);
    s->sinkhorn_iterations =
        size(reader, "hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", 1000);
    s->norm_eps = real(reader, "rms_norm_eps", "attention.layer_norm_rms_epsilon");
    s->mix_eps = real(reader, "hc_eps", "hyper_connection.epsilon");
    s->route_scale = real(reader, "routed_scaling_factor", "expert_weights_scale");
    config->context = size(reader, "max_position_embeddings", "context_length", 1 << 30);
}

void dsv4_config_read_candidates(dsv4_config_reader *reader, dsv4_config_number layer,
                                 dsv4_layer_list *source, dsv4_shape *shape)
{
    if (!layer.present || layer.value < 0)
        return;
    source->layers[source->count++] = dsv4_config_whole(reader, layer, 0, DSV4_MAX_LAYERS - 1);
    shape->candidate_blocks = size(reader, "candidate_topk_blocks",
                                   "attention.indexer.candidate_top_k_blocks", MOST_TOPK);
    shape->candidate_size = size(reader, "candidate_block_size",
                                 "attention.indexer.candidate_block_size", DSV4_LARGEST_SIZE);
}

void dsv4_config_read_engram(dsv4_config_reader *reader, dsv4_config *config)
{
    dsv4_engram_config *engram = &config->engram;
    engram->ngram = whole(reader, "engram_max_ngram_size", "ple.ngram_size", 2, DSV4_MAX_NGRAM);
    engram->heads = size(reader, "engram_n_heads", "ple.heads_per_ngram", DSV4_MAX_ENGRAM_HEADS);
    engram->row_size =
        size(reader, "engram_head_dim", "embedding_length_per_layer_input", DSV4_MAX_HEAD_SIZE);
    engram->pad_token = (int32_t)whole(reader, "engram_pad_token_id", "engram.pad_token_id", 0,
                                       config->shape.vocabulary - 1);
}
