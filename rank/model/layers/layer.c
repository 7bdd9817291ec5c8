#include "rank/model/layers/layer.h"

dsv4_product dsv4_whole_product(const dsv4_matrix *matrix, const float *x, float *y)
{
    return (dsv4_product){.matrix = matrix,
                          .first_output = 0,
                          .outputs = matrix->rows,
                          .x = x,
                          .x_stride = matrix->cols,
                          .y = y,
                          .y_stride = matrix->rows};
}

void dsv4_apply(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, const float *x,
                float *y)
{
    const dsv4_product one = dsv4_whole_product(matrix, x, y);
    backend->ops.multiply(backend, rows, &one, 1);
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
    out[1] = dsv4_whole_product(&w->scores, x, items + w->values.rows);
    out[0].y_stride = out[1].y_stride = 2 * w->values.rows;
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
    work->backend->ops.multiply(work->backend, rows, products, (size_t)(end - products));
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
    const bool makes_candidates = layer->config.makes_candidates;
    const dsv4_selection op = {.queries = work->index_queries,
                               .weights = work->index_weights,
                               .frequencies = layer->frequencies,
                               .format = layer->formats.key,
                               .keys = layer->kv->key_compressor.entries,
                               .topk_indices = work->topk_indices,
                               .candidates =
                                   makes_candidates || layer->confined ? work->candidates : NULL,
                               .makes_candidates = makes_candidates};
    work->backend->ops.select(work->backend, rows, &op);
}

static void attend(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    const dsv4_layer_kv *kv = layer->kv;
    dsv4_backend *backend = work->backend;

    const dsv4_product queries[] = {
        dsv4_whole_product(&w->query_up, work->query, work->heads),
        dsv4_whole_product(&w->index_queries, work->query, work->index_queries)};
    backend->ops.multiply(backend, rows.count, queries, layer->config.makes_topk ? 2 : 1);
    if (layer->config.makes_topk)
        select_topk(layer, work, rows);
    const dsv4_attention op = {.heads = work->heads,
                               .sink = w->sink,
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
    const dsv4_shape *s = &work->backend->shape;
    for (size_t g = 0; g < s->out_groups; g++)
        work->group_products[g] = (dsv4_product){
            .matrix = &w->out_down,
            .first_output = g * s->out_rank,
            .outputs = s->out_rank,
            .x = work->heads + g * w->out_down.cols,
            .x_stride = s->heads * s->head_size,
            .y = work->groups + g * s->out_rank,
            .y_stride = w->out_down.rows,
        };
    work->backend->ops.multiply(work->backend, rows, work->group_products, s->out_groups);
    dsv4_apply(work->backend, rows, &w->out_up, work->groups, work->y);
}

static void run_mixture(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_mixture_weights *w = &layer->weights.mixture;
    dsv4_backend *backend = work->backend;
    dsv4_apply(backend, rows.count, &w->router, work->x, work->router_logits);
    const dsv4_routing routing = {.experts = w->router.rows,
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
}

void dsv4_layer_engram(const dsv4_layer *layer, const dsv4_workspace *work, size_t rows)
{
    const dsv4_engram_weights *w = &layer->weights.engram;
    dsv4_apply(work->backend, rows, &w->keys_and_value, work->engram_rows, work->engram_kv);
    work->backend->ops.engram_gate(work->backend, rows, w->gate, work->engram_kv, work->streams);
}

static void mix_in(const dsv4_mixer *mixer, const dsv4_workspace *work, size_t rows)
{
    work->backend->ops.mix_in(work->backend, rows, mixer, work->streams, work->carried, work->mix,
                              work->x);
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
