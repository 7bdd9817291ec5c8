#include "rank/model/layers/workspace.h"

static void *per_row(dsv4_backend *backend, size_t rows, size_t words, bool *failed)
{
    void *memory = backend->ops.allocate(backend, rows, 4 * words);
    *failed |= !memory;
    return memory;
}

dsv4_status dsv4_workspace_plan(const dsv4_config *config, dsv4_backend *backend, size_t rows,
                                size_t cut_bytes, dsv4_arena *arena, dsv4_workspace *out,
                                dsv4_error *err)
{
    const dsv4_shape *s = &backend->shape;
    bool failed = false;
    out->backend = backend;
    out->group_products = dsv4_arena_take(arena, s->out_groups, sizeof *out->group_products);
    out->streams = per_row(backend, rows, cut_bytes / 4, &failed);
    out->carried =
        config->traits.carries_pre ? per_row(backend, rows, DSV4_STREAMS, &failed) : NULL;
    out->taps = per_row(backend, rows, config->drafter.tap_count * s->hidden, &failed);
    out->engram_rows = per_row(backend, rows, s->engram_width, &failed);
    out->engram_kv =
        per_row(backend, rows, s->engram_width ? (DSV4_STREAMS + 1) * s->hidden : 0, &failed);
    out->mix = per_row(backend, rows, DSV4_MIX_SIZE, &failed);
    out->x = per_row(backend, rows, s->hidden, &failed);
    out->y = per_row(backend, rows, s->hidden, &failed);
    out->query = per_row(backend, rows, s->query_rank, &failed);
    out->key_value = per_row(backend, rows, s->head_size, &failed);
    out->normed_entry =
        per_row(backend, rows, config->traits.keys_from_entries ? s->head_size : 0, &failed);
    const size_t own_groups = dsv4_ceil_div(s->out_groups, backend->shards);
    out->heads =
        per_row(backend, rows, own_groups * s->heads / s->out_groups * s->head_size, &failed);
    out->groups = per_row(backend, rows, s->out_groups * s->out_rank, &failed);
    out->index_queries = per_row(backend, rows, s->index_heads * s->index_size, &failed);
    out->index_weights = per_row(backend, rows, s->index_heads, &failed);
    out->topk_indices = per_row(backend, rows, s->index_topk, &failed);
    out->candidates = per_row(backend, rows, s->candidate_blocks, &failed);
    out->router_logits = per_row(backend, rows, s->experts, &failed);
    out->chosen = per_row(backend, rows, s->active_experts, &failed);
    out->chosen_weights = per_row(backend, rows, s->active_experts, &failed);
    if (failed || arena->failed)
        return DSV4_FAIL(err, "no memory for steps of %zu tokens; lower -ub", rows);
    return DSV4_OK;
}
