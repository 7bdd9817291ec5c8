#include "rank/model/layer.h"

static void *per_row(dsv4_backend *backend, size_t rows, size_t words, bool *failed)
{
    void *memory = backend->ops.allocate(backend, rows, 4 * words);
    *failed |= !memory;
    return memory;
}

dsv4_status dsv4_workspace_plan(dsv4_backend *backend, size_t rows, size_t cut_floats,
                                dsv4_arena *arena, dsv4_workspace *out, dsv4_error *err)
{
    const dsv4_shape *s = &backend->shape;
    bool failed = false;
    out->backend = backend;
    out->group_products = dsv4_arena_take(arena, s->out_groups, sizeof *out->group_products);
    out->streams = per_row(backend, rows, cut_floats, &failed);
    out->mix = per_row(backend, rows, DSV4_MIX_SIZE, &failed);
    out->x = per_row(backend, rows, s->hidden, &failed);
    out->y = per_row(backend, rows, s->hidden, &failed);
    out->query = per_row(backend, rows, s->query_rank, &failed);
    out->key_value = per_row(backend, rows, s->head_size, &failed);
    out->heads = per_row(backend, rows, s->heads * s->head_size, &failed);
    out->groups = per_row(backend, rows, s->out_groups * s->out_rank, &failed);
    out->index_queries = per_row(backend, rows, s->index_heads * s->index_size, &failed);
    out->index_weights = per_row(backend, rows, s->index_heads, &failed);
    out->picks = per_row(backend, rows, s->index_picks, &failed);
    out->router_logits = per_row(backend, rows, s->experts, &failed);
    out->chosen = per_row(backend, rows, s->active_experts, &failed);
    out->chosen_weights = per_row(backend, rows, s->active_experts, &failed);
    if (failed || arena->failed)
        return DSV4_FAIL(err, "no memory for steps of %zu tokens; lower -ub", rows);
    return DSV4_OK;
}

dsv4_product dsv4_whole_product(const dsv4_matrix *matrix, const float *x, float *y)
{
    return (dsv4_product){matrix, 0, matrix->rows, x, matrix->cols, y, matrix->rows};
}

void dsv4_apply(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, const float *x,
                float *y)
{
    const dsv4_product one = dsv4_whole_product(matrix, x, y);
    backend->ops.multiply(backend, rows, &one, 1);
}

/* The two products that write a compressor's pending items. Returns the end of `out`. */
static dsv4_product *add_pending_products(const dsv4_compressor_weights *w,
                                          const dsv4_compressor_state *state, const float *x,
                                          dsv4_product *out)
{
    float *items = (float *)state->pending.fresh;
    out[0] = dsv4_whole_product(&w->values, x, items);
    out[1] = dsv4_whole_product(&w->scores, x, items + w->values.rows);
    out[0].y_stride = out[1].y_stride = 2 * w->values.rows;
    return out + 2;
}

/* Everything that is read off the sublayer's input, in one operation. */
static void project_input(const dsv4_layer *layer, const dsv4_workspace *work, size_t rows)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    dsv4_product products[7], *end = products;
    *end++ = dsv4_whole_product(&w->query_down, work->x, work->query);
    *end++ = dsv4_whole_product(&w->key_value, work->x, work->key_value);
    if (layer->config.ratio > 0)
        end = add_pending_products(&w->compressor, &layer->state->compressor, work->x, end);
    if (layer->config.indexed) {
        end = add_pending_products(&w->key_compressor, &layer->state->key_compressor, work->x, end);
        *end++ = dsv4_whole_product(&w->index_weights, work->x, work->index_weights);
    }
    work->backend->ops.multiply(work->backend, rows, products, (size_t)(end - products));
}

static dsv4_compression compression(const dsv4_layer *layer, const dsv4_compressor_weights *w,
                                    const dsv4_compressor_state *state, dsv4_cache_format format)
{
    return (dsv4_compression){{w->norm, layer->frequencies, format},
                              layer->config.indexed,
                              w->position_bias,
                              state->pending,
                              state->entries};
}

static dsv4_cache_update cache_update(const dsv4_layer *layer, const dsv4_workspace *work)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    const dsv4_layer_state *state = layer->state;
    dsv4_cache_update op = {{w->key_value_norm, layer->frequencies, layer->entry_format},
                            work->key_value,
                            state->window};
    if (layer->config.ratio > 0)
        op.compressions[op.compression_count++] =
            compression(layer, &w->compressor, &state->compressor, layer->entry_format);
    if (layer->config.indexed)
        op.compressions[op.compression_count++] =
            compression(layer, &w->key_compressor, &state->key_compressor, layer->key_format);
    return op;
}

static void attend(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    const dsv4_attention_weights *w = &layer->weights.attention;
    const dsv4_layer_state *state = layer->state;
    dsv4_backend *backend = work->backend;
    const bool indexed = layer->config.indexed;

    backend->ops.normalise(backend, rows.count, w->query_norm, backend->shape.query_rank,
                           work->query);
    const dsv4_product queries[] = {
        dsv4_whole_product(&w->query_up, work->query, work->heads),
        dsv4_whole_product(&w->index_queries, work->query, work->index_queries)};
    backend->ops.multiply(backend, rows.count, queries, indexed ? 2 : 1);
    if (indexed) {
        const dsv4_selection op = {
            work->index_queries, work->index_weights,           layer->frequencies,
            layer->key_format,   state->key_compressor.entries, work->picks};
        backend->ops.select(backend, rows, &op);
    }
    const dsv4_attention op = {work->heads,
                               w->sink,
                               layer->frequencies,
                               layer->entry_format,
                               state->window,
                               state->compressor.entries,
                               indexed ? work->picks : NULL,
                               layer->sees_whole_segment};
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

static void run_mixture(const dsv4_mixture_weights *w, const dsv4_workspace *work, dsv4_rows rows)
{
    dsv4_backend *backend = work->backend;
    dsv4_apply(backend, rows.count, &w->router, work->x, work->router_logits);
    const dsv4_routing routing = {work->router_logits, w->bias, w->token_table, work->chosen,
                                  work->chosen_weights};
    const dsv4_mixture mixture = {w->experts, w->resident_experts, routing, work->x, work->y};
    backend->ops.run_experts(backend, rows, &mixture);
}

void dsv4_layer_forward(const dsv4_layer *layer, const dsv4_workspace *work, dsv4_rows rows)
{
    dsv4_backend *backend = work->backend;
    const dsv4_ops *ops = &backend->ops;
    const dsv4_layer_weights *w = &layer->weights;
    const dsv4_cache_update caches = cache_update(layer, work);

    ops->mix_in(backend, rows.count, &w->attention.mixer, work->streams, work->mix, work->x);
    project_input(layer, work, rows.count);
    ops->update_caches(backend, rows, &caches);
    attend(layer, work, rows);
    if (!layer->sees_whole_segment)
        ops->keep(backend, rows, &caches);
    project_output(&w->attention, work, rows.count);
    ops->mix_out(backend, rows.count, work->mix, work->y, work->streams);

    ops->mix_in(backend, rows.count, &w->mixture.mixer, work->streams, work->mix, work->x);
    run_mixture(&w->mixture, work, rows);
    ops->mix_out(backend, rows.count, work->mix, work->y, work->streams);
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
                       const float *streams, float *logits)
{
    work->backend->ops.mix_in(work->backend, rows, &head->mixer, streams, work->mix, work->x);
    dsv4_apply(work->backend, rows, &head->output, work->x, logits);
}
