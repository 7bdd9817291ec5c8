#include "rank/model/layers/layer.h"

/* What has no outputs to divide is divided by rows, if there are enough to be worth a gather. */
enum { LEAST_DIVIDED_ROWS = 9 };

typedef struct {
    dsv4_partition parts;
    dsv4_part own;
} divided_rows;

static divided_rows divide_rows(const dsv4_backend *backend, size_t rows, bool is_worth_it)
{
    const dsv4_partition parts =
        dsv4_divide(rows, 1, is_worth_it && rows >= LEAST_DIVIDED_ROWS ? backend->shards : 1);
    return (divided_rows){parts, parts.shards > 0 ? dsv4_part_of(parts, backend->shard)
                                                  : (dsv4_part){0, rows}};
}

/* As one long row, for a gather. */
static dsv4_divided by_rows(void *values, size_t width, divided_rows rows)
{
    return (dsv4_divided){values, 0, {rows.parts.size * width, width, rows.parts.shards}};
}

/* The products that write a compressor's fresh items. Returns the end of `out`. */
static dsv4_product *add_fresh_products(const dsv4_compressor_weights *w,
                                        const dsv4_compressed_kv *kv, const float *x,
                                        dsv4_product *out)
{
    float *items = (float *)kv->pending.fresh;
    out[0] = dsv4_whole_product(&w->values, x, items);
    if (w->scores.rows == 0)
        return out + 1;
    out[1] = dsv4_whole_product(&w->scores, x, items + out->outputs);
    out[0].y_stride = out[1].y_stride = 2 * out->outputs;
    return out + 2;
}

static bool compresses_keys(const dsv4_layer *layer)
{
    return layer->config.makes_compressed_kv && layer->config.indexed &&
           !layer->traits.keys_from_entries;
}

static bool derives_keys(const dsv4_layer *layer)
{
    return layer->config.makes_compressed_kv && layer->traits.keys_from_entries;
}

/* Everything that is read off the sublayer's input, in one operation. */
static void project_input(const dsv4_layer *layer, const dsv4_workspace *work, size_t rows)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    dsv4_product products[7], *end = products;
    *end++ = dsv4_whole_product(&w->query_down, work->x, work->query);
    *end++ = dsv4_whole_product(&w->key_value, work->x, work->key_value);
    if (layer->config.makes_compressed_kv)
        end = add_fresh_products(&w->compressor, &layer->kv->compressor, work->x, end);
    if (compresses_keys(layer))
        end = add_fresh_products(&w->key_compressor, &layer->kv->key_compressor, work->x, end);
    if (layer->config.makes_topk)
        *end++ = dsv4_whole_product(&w->index_weights, work->x, work->index_weights);
    dsv4_multiply(work->backend, rows, products, (size_t)(end - products));
}

static dsv4_compression compression(const dsv4_layer *layer, const dsv4_compressor_weights *w,
                                    const dsv4_compressed_kv *kv, dsv4_cache_format format)
{
    return (dsv4_compression){
        .recipe = {.norm = w->norm, .frequencies = layer->frequencies, .format = format},
        .overlap = dsv4_groups_overlap(&layer->traits, &layer->config),
        .position_bias = w->position_bias,
        .pending = kv->pending,
        .entries = kv->entries,
        .pooled = w->scores.rows == 0 ? (const float *)kv->pending.fresh : NULL};
}

static dsv4_compression key_compression(const dsv4_layer *layer)
{
    return compression(layer, &layer->weights.attention.key_compressor, &layer->kv->key_compressor,
                       layer->formats.key);
}

static dsv4_cache_update cache_update(const dsv4_layer *layer, const dsv4_workspace *work)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    const dsv4_layer_kv *kv = layer->kv;
    dsv4_cache_update op = {.recipe = {.norm = w->key_value_norm,
                                       .frequencies = layer->frequencies,
                                       .format = layer->formats.window},
                            .vectors = work->key_value,
                            .window = kv->window};
    if (layer->config.makes_compressed_kv)
        op.compressions[op.compression_count++] =
            compression(layer, &w->compressor, &kv->compressor, layer->formats.entry);
    if (compresses_keys(layer))
        op.compressions[op.compression_count++] = key_compression(layer);
    if (derives_keys(layer))
        op.compressions[0].normed = work->normed_entry;
    return op;
}

static void derive_keys(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_cache_update op = {.compression_count = 1, .compressions = {key_compression(layer)}};
    dsv4_apply(work->backend, rows.count, &layer->weights.attention.key_compressor.values,
               work->normed_entry, (float *)layer->kv->key_compressor.pending.fresh);
    work->backend->ops.update_caches(work->backend, rows, &op);
}

static void select_topk(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    dsv4_backend *backend = work->backend;
    const dsv4_shape *s = &backend->shape;
    const divided_rows parts = divide_rows(backend, rows.count, true);
    const dsv4_part own = parts.own;
    const bool makes_candidates = layer->config.makes_candidates;
    const dsv4_selection op = {
        .queries = work->index_queries + own.first * s->index_heads * s->index_size,
        .weights = work->index_weights + own.first * s->index_heads,
        .frequencies = layer->frequencies,
        .format = layer->formats.key,
        .keys = layer->kv->key_compressor.entries,
        .topk_indices = work->topk_indices + own.first * s->index_topk,
        .candidates = makes_candidates || layer->confined
                          ? work->candidates + own.first * s->candidate_blocks
                          : NULL,
        .makes_candidates = makes_candidates};
    backend->ops.select(backend, (dsv4_rows){rows.at + own.first, own.count}, &op);
    const dsv4_divided chosen[] = {by_rows(work->topk_indices, s->index_topk, parts),
                                   by_rows(work->candidates, s->candidate_blocks, parts)};
    if (own.count < rows.count)
        backend->ops.gather(backend, 1, chosen, makes_candidates ? 2 : 1);
}

/* A shard has whole groups of heads, and work->heads holds those alone. */
static void attend(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    const dsv4_layer_kv *kv = layer->kv;
    dsv4_backend *backend = work->backend;
    const dsv4_part own = dsv4_own_outputs(&w->query_up, backend->shard);

    const dsv4_product queries[] = {
        {.matrix = &w->query_up,
         .first_output = own.first - w->query_up.first_row,
         .outputs = own.count,
         .x = work->query,
         .x_stride = w->query_up.cols,
         .y = work->heads,
         .y_stride = own.count},
        dsv4_own_product(backend,
                         dsv4_whole_product(&w->index_queries, work->query, work->index_queries))};
    backend->ops.multiply(backend, rows.count, queries, layer->config.makes_topk ? 2 : 1);
    if (layer->config.makes_topk) {
        dsv4_gather_outputs(backend, rows.count, &w->index_queries, work->index_queries);
        select_topk(layer, work, rows);
    }
    const dsv4_attention op = {.head_count = own.count / backend->shape.head_size,
                               .heads = work->heads,
                               .sink = w->sink + own.first / backend->shape.head_size,
                               .frequencies = layer->frequencies,
                               .window_format = layer->formats.window,
                               .entry_format = layer->formats.entry,
                               .window = kv->window,
                               .entries = kv->compressor.entries,
                               .topk_indices = layer->config.indexed ? work->topk_indices : NULL,
                               .whole_segment = layer->sees_whole_segment,
                               .plain_queries = layer->traits.plain_queries};
    backend->ops.attend(backend, rows, &op);
}

/* Each group of heads has its own rows of the first matrix. */
static void project_output(const dsv4_attention_weights *w, const dsv4_workspace *work, size_t rows)
{
    dsv4_backend *backend = work->backend;
    const dsv4_part own = dsv4_own_outputs(&w->out_down, backend->shard);
    const size_t rank = backend->shape.out_rank, groups = own.count / rank;
    for (size_t g = 0; g < groups; g++)
        work->group_products[g] = (dsv4_product){
            .matrix = &w->out_down,
            .first_output = own.first - w->out_down.first_row + g * rank,
            .outputs = rank,
            .x = work->heads + g * w->out_down.cols,
            .x_stride = groups * w->out_down.cols,
            .y = work->groups + own.first + g * rank,
            .y_stride = dsv4_matrix_outputs(&w->out_down),
        };
    backend->ops.multiply(backend, rows, work->group_products, groups);
    dsv4_gather_outputs(backend, rows, &w->out_down, work->groups);
    dsv4_apply(backend, rows, &w->out_up, work->groups, work->y);
}

static void run_mixture(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_mixture_weights *w = &layer->weights.mixture;
    dsv4_backend *backend = work->backend;
    dsv4_apply(backend, rows.count, &w->router, work->x, work->router_logits);
    const dsv4_routing routing = {.experts = dsv4_matrix_outputs(&w->router),
                                  .active_experts = w->active_experts,
                                  .raw_weights =
                                      layer->traits.lone_expert_raw && w->active_experts == 1,
                                  .logits = work->router_logits,
                                  .bias = w->bias,
                                  .table = w->token_table,
                                  .chosen = work->chosen,
                                  .weights = work->chosen_weights};
    const dsv4_mixture mixture = {.experts = w->experts,
                                  .resident_experts = w->resident_experts,
                                  .routing = routing,
                                  .x = work->x,
                                  .y = work->y};
    backend->ops.run_experts(backend, rows, &mixture);
    dsv4_gather_outputs(backend, rows.count, &w->experts->down, work->y);
}

void dsv4_embed(const dsv4_matrix *table, const dsv4_workspace *work, dsv4_rows rows)
{
    dsv4_backend *backend = work->backend;
    const size_t width = DSV4_STREAMS * backend->shape.hidden, shards = backend->shards;
    const dsv4_divided all[] = {
        {work->streams, width, {width, width, shards}},
        {work->carried, DSV4_STREAMS, {DSV4_STREAMS, DSV4_STREAMS, shards}}};
    if (backend->shard == 0)
        backend->ops.embed(backend, rows, table, work->streams, work->carried);
    if (shards > 1)
        backend->ops.gather(backend, rows.count, all, work->carried ? 2 : 1);
}

void dsv4_layer_engram(const dsv4_layer *layer, const dsv4_workspace *work, size_t rows)
{
    const dsv4_engram_weights *w = &layer->weights.engram;
    dsv4_apply(work->backend, rows, &w->keys_and_value, work->engram_rows, work->engram_kv);
    work->backend->ops.engram_gate(work->backend, rows, w->gate, work->engram_kv, work->streams);
}

/* A GPU mixes all rows within the launch that ends the sublayer before. */
static void mix_in(const dsv4_mixer *mixer, const dsv4_workspace *work, size_t rows)
{
    dsv4_backend *backend = work->backend;
    const divided_rows parts = divide_rows(backend, rows, !backend->stream);
    const size_t hidden = backend->shape.hidden, first = parts.own.first;
    backend->ops.mix_in(backend, parts.own.count, mixer,
                        work->streams + first * DSV4_STREAMS * hidden,
                        work->carried ? work->carried + first * DSV4_STREAMS : NULL,
                        work->mix + first * DSV4_MIX_SIZE, work->x + first * hidden);
    const dsv4_divided mixed[] = {by_rows(work->x, hidden, parts),
                                  by_rows(work->mix, DSV4_MIX_SIZE, parts),
                                  by_rows(work->carried, DSV4_STREAMS, parts)};
    if (parts.own.count < rows)
        backend->ops.gather(backend, 1, mixed, work->carried ? 3 : 2);
}

void dsv4_layer_forward(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows,
                        size_t going)
{
    dsv4_backend *backend = work->backend;
    const dsv4_ops *ops = &backend->ops;
    const dsv4_layer_weights *w = &layer->weights;
    const dsv4_cache_update caches = cache_update(layer, work);
    const dsv4_rows deep = {rows.at, going};

    mix_in(&w->attention.mixer, work, rows.count);
    project_input(layer, work, rows.count);
    if (going > 0)
        ops->normalise(backend, going, w->attention.query_norm, backend->shape.query_rank,
                       work->query);
    ops->update_caches(backend, rows, &caches);
    if (derives_keys(layer))
        derive_keys(layer, work, rows);
    if (going > 0)
        attend(layer, work, deep);
    if (!layer->sees_whole_segment)
        ops->keep(backend, rows, &caches);
    if (going == 0)
        return;
    project_output(&w->attention, work, going);
    ops->mix_out(backend, going, work->mix, work->y, work->streams);

    mix_in(&w->mixture.mixer, work, going);
    run_mixture(layer, work, deep);
    ops->mix_out(backend, going, work->mix, work->y, work->streams);
}

void dsv4_layer_remember(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_cache_update caches = cache_update(layer, work);
    dsv4_apply(work->backend, rows.count, &layer->weights.attention.key_value, work->x,
               work->key_value);
    work->backend->ops.update_caches(work->backend, rows, &caches);
    work->backend->ops.keep(work->backend, rows, &caches);
}

void dsv4_head_forward(const dsv4_head_weights *head, const dsv4_workspace *work, size_t rows,
                       const float *streams, float *carried, float *logits)
{
    work->backend->ops.mix_in(work->backend, rows, &head->mixer, streams, carried, work->mix,
                              work->x);
    dsv4_apply(work->backend, rows, &head->output, work->x, logits);
}
