#include "kernels/check/trials.h"

#include <setjmp.h>

#include "base/random.h"
#include "kernels/host.h"

enum { PER_PAGE = 64, INDEXED_RATIO = 4, VOCABULARY = 41, EXPERT_POOL = 7 };

const char *const dsv4_trial_names[] = {"products", "embedding", "streams",   "engram",
                                        "moves",    "caches",    "selection", "attention",
                                        "experts",  "sublayers"};

typedef struct {
    const dsv4_trial *trial;
    dsv4_backend *backend;
    const dsv4_shape *shape;
    dsv4_arena *arena;
    uint64_t seed;
    const dsv4_row *all_rows; /* host memory */
    dsv4_rows rows;           /* those that run, from `first` on */
    size_t first;
    dsv4_status status;
    dsv4_error *err;
    jmp_buf escape;
} run;

/* A trial asks for memory at every turn and holds none of its own, since all of it is the
 * arena's or the back end's. So a failure jumps straight out. */
static _Noreturn void give_up(run *t, dsv4_status status)
{
    t->status = status;
    longjmp(t->escape, 1);
}

/* A back end that has noted a fault can say more about it. */
static _Noreturn void give_up_for_memory(run *t)
{
    const dsv4_status fault = t->backend->ops.check(t->backend, t->err);
    give_up(t, fault != DSV4_OK ? fault : DSV4_NO_MEMORY(t->err));
}

/* ---- Inputs. Names that begin with `random` give host memory, the others the back end's. ---- */

static void *take(run *t, size_t count, size_t item_bytes)
{
    void *memory = dsv4_arena_take(t->arena, count, item_bytes);
    if (!memory)
        give_up_for_memory(t);
    return memory;
}

/* Returns the address of item `first`. */
static void *send(run *t, const void *host, size_t count, size_t item_bytes, size_t first)
{
    uint8_t *memory = t->backend->ops.allocate(t->backend, count, item_bytes);
    if (!memory)
        give_up_for_memory(t);
    t->backend->ops.upload(t->backend, memory, host, count * item_bytes);
    return memory + first * item_bytes;
}

static void *fetch(run *t, const void *from, size_t count, size_t item_bytes, size_t first)
{
    uint8_t *host = take(t, first + count + t->trial->rows, item_bytes);
    t->backend->ops.download(t->backend, host + first * item_bytes, from, count * item_bytes);
    return host;
}

static dsv4_trial_results fetch_rows(run *t, const float *from, size_t width)
{
    return (dsv4_trial_results){fetch(t, from, t->rows.count, width * sizeof(float), t->first),
                                width};
}

/* Each row's results are those of `a` and then those of `b`. */
static dsv4_trial_results join(run *t, dsv4_trial_results a, dsv4_trial_results b)
{
    const size_t width = a.width + b.width;
    float *values = take(t, t->trial->rows * width, sizeof *values);
    for (size_t r = 0; r < t->trial->rows; r++) {
        memcpy(values + r * width, a.values + r * a.width, a.width * sizeof *values);
        memcpy(values + r * width + a.width, b.values + r * b.width, b.width * sizeof *values);
    }
    return (dsv4_trial_results){values, width};
}

static float *random_floats(run *t, size_t count, float scale)
{
    float *values = take(t, count, sizeof *values);
    dsv4_random_floats(&t->seed, scale, values, count);
    return values;
}

static float *floats(run *t, size_t count, float scale)
{
    return send(t, random_floats(t, count, scale), count, sizeof(float), 0);
}

static float *float_rows(run *t, size_t width, float scale)
{
    const size_t rows = t->trial->rows;
    return send(t, random_floats(t, rows * width, scale), rows, width * sizeof(float), t->first);
}

/* The last of several rows is zero. */
static float *float_rows_and_zeros(run *t, size_t width, float scale)
{
    const size_t rows = t->trial->rows;
    float *values = random_floats(t, rows * width, scale);
    if (rows > 2)
        memset(values + (rows - 1) * width, 0, width * sizeof *values);
    return send(t, values, rows, width * sizeof *values, t->first);
}

static dsv4_matrix placed_matrix(run *t, dsv4_weight_format format, size_t rows, size_t cols,
                                 bool on_host)
{
    dsv4_matrix m = dsv4_random_matrix(t->arena, &t->seed, format, rows, cols);
    if (t->arena->failed)
        give_up_for_memory(t);
    const dsv4_status status = t->backend->ops.repack(
        t->backend, &m, (dsv4_matrix_source){.stay_on_host = on_host}, t->err);
    if (status != DSV4_OK)
        give_up(t, status);
    return m;
}

static dsv4_matrix matrix(run *t, dsv4_weight_format format, size_t rows, size_t cols)
{
    return placed_matrix(t, format, rows, cols, false);
}

static dsv4_cache_format cache_format(const run *t, dsv4_rounding v4, dsv4_rounding v41,
                                      size_t size)
{
    return (dsv4_cache_format){.rounding = t->trial->v41 ? v41 : v4,
                               .packed = t->trial->packed,
                               .size = size,
                               .rope_size = t->shape->rope_size};
}

static dsv4_cache_format window_format(const run *t)
{
    return cache_format(t, DSV4_ROUND_FP8, DSV4_ROUND_FP8_WHOLE, t->shape->head_size);
}

static dsv4_cache_format entry_format(const run *t)
{
    return cache_format(t, DSV4_ROUND_FP8, DSV4_ROUND_FP4_FINE, t->shape->head_size);
}

static dsv4_cache_format key_format(const run *t)
{
    return cache_format(t, DSV4_ROUND_FP4, DSV4_ROUND_FP4_PLAIN, t->shape->index_size);
}

static bool is_indexed(const run *t)
{
    return t->trial->v41 ? t->trial->ratio > 0 : t->trial->ratio == INDEXED_RATIO;
}

static uint8_t *cached(run *t, dsv4_cache_format format, size_t count, size_t first)
{
    const size_t bytes = dsv4_cache_bytes(&format);
    uint8_t *items = take(t, count, bytes);
    for (size_t i = 0; i < count; i++) {
        float vector[DSV4_MAX_HEAD_SIZE];
        dsv4_random_floats(&t->seed, 2, vector, format.size);
        /* So that neighbouring runs have different scales. */
        for (size_t c = 0; t->trial->v41 && c < format.size; c++)
            vector[c] /= (float)(1 + (i + c / DSV4_FP4_FINE_RUN) / 2 % 3);
        dsv4_cache_store(&format, vector, items + i * bytes);
    }
    return send(t, items, count, bytes, first);
}

static size_t page_count(const run *t)
{
    return (t->trial->position + 1) / t->trial->ratio / PER_PAGE + 1;
}

/* All slots share the pages, in reverse order. */
static dsv4_paged pages(run *t, dsv4_cache_format format)
{
    const size_t count = page_count(t), bytes = dsv4_cache_bytes(&format);
    int32_t *table = take(t, count, sizeof *table);
    for (size_t i = 0; i < count; i++)
        table[i] = (int32_t)(count - 1 - i);
    uint8_t *pool = cached(t, format, count * PER_PAGE, 0);
    return (dsv4_paged){.pool = pool,
                        .table = send(t, table, count, sizeof *table, 0),
                        .table_stride = 0,
                        .page_stride = PER_PAGE * bytes,
                        .per_page = PER_PAGE,
                        .item_bytes = bytes,
                        .ratio = t->trial->ratio};
}

/* Row r's newest entry is item r of the pool, and all other entries are one item after those. */
static dsv4_paged newest_entries(run *t, dsv4_cache_format format)
{
    const size_t rows = t->trial->rows, ratio = t->trial->ratio, bytes = dsv4_cache_bytes(&format);
    const size_t entries = (t->trial->position + 1) / ratio;
    dsv4_paged paged = {.pool = cached(t, format, rows + 1, 0),
                        .table = NULL,
                        .table_stride = entries,
                        .page_stride = bytes,
                        .per_page = 1,
                        .item_bytes = bytes,
                        .ratio = ratio};
    int32_t *table = take(t, rows * entries, sizeof *table);
    for (size_t r = 0; r < rows; r++) {
        const size_t count = dsv4_paged_count(&paged, &t->all_rows[r]);
        for (size_t i = 0; i < entries; i++)
            table[r * entries + i] = (int32_t)(i + 1 == count ? r : rows);
    }
    paged.table = send(t, table, rows * entries, sizeof *table, 0);
    return paged;
}

/* Decodes one item for each row. */
static dsv4_trial_results read_items(run *t, dsv4_cache_format format, const uint8_t *items)
{
    const size_t rows = t->trial->rows, bytes = dsv4_cache_bytes(&format);
    const uint8_t *host = fetch(t, items, rows, bytes, 0);
    float *results = take(t, rows * format.size, sizeof *results);
    for (size_t r = 0; r < rows; r++)
        dsv4_cache_load(&format, host + r * bytes, results + r * format.size);
    return (dsv4_trial_results){results, format.size};
}

/* ---- The families ---- */

static dsv4_trial_results products(run *t)
{
    const dsv4_trial *trial = t->trial;
    const size_t cols = dsv4_fit_columns(trial->format, trial->inputs);
    const size_t outputs = trial->outputs - trial->first_output;
    const dsv4_matrix m = matrix(t, trial->format, trial->outputs, cols);
    float *x = random_floats(t, trial->rows * cols, 1);
    for (size_t i = 0; i < trial->rows * cols; i++) {
        const float size = (i % cols % 200 == 9 ? 1000.0f : 1) * (i / cols == 1 ? 1e6f : 1);
        x[i] = dsv4_from_bf16(dsv4_to_bf16(x[i] * size));
    }
    dsv4_product product = {.matrix = &m,
                            .first_output = trial->first_output,
                            .outputs = outputs,
                            .x_stride = cols,
                            .y_stride = outputs};
    product.x = send(t, x, trial->rows, cols * sizeof *x, t->first);
    product.y = float_rows(t, outputs, 1);
    t->backend->ops.multiply(t->backend, t->rows.count, &product, 1);
    return fetch_rows(t, product.y, outputs);
}

static dsv4_trial_results embedding(run *t)
{
    const size_t width = DSV4_STREAMS * t->shape->hidden;
    const dsv4_matrix table = matrix(t, t->trial->format, VOCABULARY, t->shape->hidden);
    float *streams = float_rows(t, width, 1);
    float *carried = t->trial->v41 ? float_rows(t, DSV4_STREAMS, 1) : NULL;
    t->backend->ops.embed(t->backend, t->rows, &table, streams, carried);
    const dsv4_trial_results results = fetch_rows(t, streams, width);
    return carried ? join(t, results, fetch_rows(t, carried, DSV4_STREAMS)) : results;
}

static dsv4_mixer random_mixer(run *t)
{
    const size_t hidden = t->shape->hidden;
    dsv4_mixer mixer = {.fn = matrix(t, t->trial->format, DSV4_MIX_SIZE, DSV4_STREAMS * hidden)};
    mixer.base = floats(t, DSV4_MIX_SIZE, 1);
    mixer.scale = floats(t, 3, 0.05f);
    mixer.norm = floats(t, hidden, 1);
    return mixer;
}

static dsv4_trial_results streams(run *t)
{
    const dsv4_ops *ops = &t->backend->ops;
    const size_t hidden = t->shape->hidden, width = DSV4_STREAMS * hidden, rows = t->rows.count;
    float *values = float_rows(t, width, 3), *mix = float_rows(t, DSV4_MIX_SIZE, 0);
    float *x = float_rows(t, hidden, 0);
    const dsv4_mixer mixer = random_mixer(t);
    float *carried = t->trial->v41 ? float_rows(t, DSV4_STREAMS, 1) : NULL;
    ops->mix_in(t->backend, rows, &mixer, values, carried, mix, x);
    ops->normalise(t->backend, rows, floats(t, hidden, 1), hidden, x);
    ops->mix_out(t->backend, rows, mix, x, values);
    ops->tap(t->backend, rows, values, x, hidden);
    ops->mix_out(t->backend, rows, mix, x, values);
    const dsv4_trial_results results = fetch_rows(t, values, width);
    if (!carried)
        return results;
    ops->mix_in(t->backend, rows, &(dsv4_mixer){.norm = mixer.norm}, values, carried, mix, x);
    return join(t, results,
                join(t, fetch_rows(t, x, hidden), fetch_rows(t, carried, DSV4_STREAMS)));
}

/* Streams of zero agree with no key, and get the gate's least magnitude. */
static dsv4_trial_results engram_gate(run *t)
{
    const size_t hidden = t->shape->hidden, width = DSV4_STREAMS * hidden;
    float *values = float_rows_and_zeros(t, width, 3);
    const float *gate = floats(t, width, 2), *engram_kv = float_rows(t, width + hidden, 5);
    t->backend->ops.engram_gate(t->backend, t->rows.count, gate, engram_kv, values);
    return fetch_rows(t, values, width);
}

static dsv4_trial_results moves(run *t)
{
    const dsv4_cache_format format = entry_format(t);
    const dsv4_paged from = newest_entries(t, format), to = newest_entries(t, format);
    uint8_t *items = cached(t, format, t->trial->rows, 0);
    uint8_t *mine = items + t->first * from.item_bytes;
    t->backend->ops.move_items(t->backend, t->rows, &from, DSV4_OUT_OF_PAGES, mine);
    t->backend->ops.move_items(t->backend, t->rows, &to, DSV4_INTO_PAGES, mine);
    return join(t, read_items(t, format, items), read_items(t, format, to.pool));
}

static dsv4_cache_recipe recipe(run *t, dsv4_cache_format format)
{
    const float *norm = floats(t, format.size, 2);
    return (dsv4_cache_recipe){
        .norm = norm, .frequencies = floats(t, format.rope_size / 2, 1), .format = format};
}

static dsv4_compression compression(run *t, dsv4_cache_format format, bool pools)
{
    const size_t rows = t->trial->rows, ratio = t->trial->ratio;
    dsv4_compression op = {.recipe = recipe(t, format), .overlap = ratio == INDEXED_RATIO};
    op.entries = newest_entries(t, format);
    if (!pools) {
        op.pooled = float_rows(t, format.size, 2);
        op.pending =
            (dsv4_ring){.fresh = (uint8_t *)op.pooled, .item_bytes = format.size * sizeof(float)};
        return op;
    }
    const size_t width = (op.overlap ? 2 : 1) * format.size, capacity = 2 * ratio + 1;
    const size_t item_bytes = 2 * width * sizeof(float);
    op.position_bias = t->trial->v41 ? NULL : floats(t, ratio * width, 1);
    op.pending = (dsv4_ring){.kept = (uint8_t *)floats(t, rows * capacity * 2 * width, 2),
                             .fresh = NULL,
                             .capacity = capacity,
                             .item_bytes = item_bytes,
                             .slot_stride = capacity * item_bytes};
    op.pending.fresh = (uint8_t *)float_rows(t, 2 * width, 2);
    return op;
}

static dsv4_trial_results read_entries(run *t, const dsv4_compression *op)
{
    return read_items(t, op->recipe.format, op->entries.pool);
}

/* V4.1's keys have an update of their own, without a window. */
static dsv4_trial_results derived_keys(run *t)
{
    const dsv4_cache_update op = {.compression_count = 1,
                                  .compressions = {compression(t, key_format(t), false)}};
    t->backend->ops.update_caches(t->backend, t->rows, &op);
    return read_entries(t, op.compressions);
}

static dsv4_cache_update window_update(run *t)
{
    const size_t rows = t->trial->rows, size = t->shape->head_size;
    const dsv4_cache_format format = window_format(t);
    const size_t bytes = dsv4_cache_bytes(&format);
    dsv4_cache_update op = {.recipe = recipe(t, format)};
    op.vectors = float_rows(t, size, 3);
    op.window = (dsv4_ring){.kept = cached(t, format, rows, 0),
                            .fresh = NULL,
                            .capacity = 1,
                            .item_bytes = bytes,
                            .slot_stride = bytes};
    op.window.fresh = cached(t, format, rows, t->first);
    return op;
}

static dsv4_trial_results caches(run *t)
{
    const size_t size = t->shape->head_size, ratio = t->trial->ratio;
    dsv4_cache_update op = window_update(t);
    if (ratio > 0)
        op.compressions[op.compression_count++] = compression(t, entry_format(t), ratio > 1);
    const bool derives_keys = is_indexed(t) && t->trial->v41;
    if (derives_keys)
        op.compressions[0].normed = float_rows(t, size, 1);
    else if (is_indexed(t))
        op.compressions[op.compression_count++] = compression(t, key_format(t), true);
    t->backend->ops.update_caches(t->backend, t->rows, &op);
    t->backend->ops.keep(t->backend, t->rows, &op);

    dsv4_trial_results results = read_items(t, op.recipe.format, op.window.kept);
    for (size_t i = 0; i < op.compression_count; i++)
        results = join(t, results, read_entries(t, &op.compressions[i]));
    if (!derives_keys)
        return results;
    results = join(t, results, fetch_rows(t, op.compressions[0].normed, size));
    return join(t, results, derived_keys(t));
}

/* Marks what each row's list of up to `most` holds, as far as that ascends. The lists number groups
 * of `group` entries. */
static dsv4_trial_results read_choices(run *t, const dsv4_paged *keys, const int32_t *lists,
                                       size_t most, size_t group)
{
    const size_t width = dsv4_ceil_div(page_count(t) * PER_PAGE, group);
    const int32_t *host = fetch(t, lists, t->rows.count, most * sizeof *host, t->first);
    float *results = take(t, t->trial->rows * width, sizeof *results);
    for (size_t r = t->first; r < t->first + t->rows.count; r++) {
        const int32_t *mine = host + r * most;
        const size_t visible = dsv4_ceil_div(dsv4_paged_count(keys, &t->all_rows[r]), group);
        for (size_t i = 0; i < dsv4_min(most, visible); i++)
            if ((size_t)mine[i] < width && (i == 0 || mine[i] > mine[i - 1]))
                results[r * width + (size_t)mine[i]] = 1;
    }
    return (dsv4_trial_results){results, width};
}

/* Under weights of zero, all scores tie. */
static dsv4_trial_results pick(run *t, dsv4_selection op)
{
    const dsv4_shape *s = t->shape;
    op.queries = float_rows(t, s->index_heads * s->index_size, 1);
    op.weights = (t->trial->v41 ? float_rows_and_zeros : float_rows)(t, s->index_heads, 1);
    op.topk_indices = (int32_t *)float_rows(t, s->index_topk, 1);
    t->backend->ops.select(t->backend, t->rows, &op);
    return read_choices(t, &op.keys, op.topk_indices, s->index_topk, 1);
}

/* For V4.1, one selection makes candidates and another obeys them. */
static dsv4_trial_results selection(run *t)
{
    const dsv4_shape *s = t->shape;
    dsv4_selection op = {.format = key_format(t)};
    op.frequencies = floats(t, s->rope_size / 2, 1);
    op.keys = pages(t, op.format);
    if (!t->trial->v41)
        return pick(t, op);
    op.candidates = (int32_t *)float_rows(t, s->candidate_blocks, 0);
    op.makes_candidates = true;
    dsv4_trial_results results = pick(t, op);
    results =
        join(t, results,
             read_choices(t, &op.keys, op.candidates, s->candidate_blocks, s->candidate_size));
    op.makes_candidates = false;
    return join(t, results, pick(t, op));
}

static const int32_t *some_indices(run *t, const dsv4_paged *entries)
{
    const size_t rows = t->trial->rows, wanted = t->shape->index_topk;
    int32_t *topk_indices = take(t, rows * wanted, sizeof *topk_indices);
    for (size_t r = 0; r < rows; r++) {
        const size_t count = dsv4_paged_count(entries, &t->all_rows[r]);
        dsv4_top_k(random_floats(t, count, 1), count, wanted, topk_indices + r * wanted);
    }
    return send(t, topk_indices, rows, wanted * sizeof *topk_indices, t->first);
}

static dsv4_trial_results attention(run *t)
{
    const dsv4_shape *s = t->shape;
    dsv4_attention op = {.head_count = s->heads,
                         .heads = float_rows(t, s->heads * s->head_size, t->trial->v41 ? 1 : 5)};
    op.plain_queries = t->trial->v41;
    op.window_format = window_format(t);
    op.entry_format = entry_format(t);
    op.sink = floats(t, s->heads, 6);
    op.frequencies = floats(t, s->rope_size / 2, 1);
    op.window = (dsv4_ring){.kept = cached(t, op.window_format, s->window, 0),
                            .fresh = NULL,
                            .capacity = s->window,
                            .item_bytes = dsv4_cache_bytes(&op.window_format)};
    op.window.fresh = cached(t, op.window_format, t->trial->rows, t->first);
    if (t->trial->ratio > 0)
        op.entries = pages(t, op.entry_format);
    if (is_indexed(t))
        op.topk_indices = some_indices(t, &op.entries);
    t->backend->ops.attend(t->backend, t->rows, &op);
    return fetch_rows(t, op.heads, s->heads * s->head_size);
}

static dsv4_routing routing(run *t)
{
    const size_t divisor = t->trial->drafting ? 2 : 1;
    const size_t count = dsv4_ceil_div(t->shape->experts, divisor);
    const size_t active = dsv4_ceil_div(t->shape->active_experts, divisor);
    dsv4_routing op = {.experts = count,
                       .active_experts = active,
                       .raw_weights = t->trial->drafting,
                       .logits = float_rows(t, count, 4)};
    op.chosen = (int32_t *)float_rows(t, active, 0);
    op.weights = float_rows(t, active, 0);
    if (!t->trial->by_token) {
        op.bias = floats(t, count, 1);
        return op;
    }
    int32_t *table = take(t, VOCABULARY * active, sizeof *table);
    for (size_t i = 0; i < VOCABULARY * active; i++) /* repeats within a row included */
        table[i] = (int32_t)dsv4_random_below(&t->seed, count);
    op.table = send(t, table, VOCABULARY, active * sizeof *table, 0);
    return op;
}

/* Each routed expert is another three of a few matrices. The shared one is FP8, as in the model. */
static dsv4_mixture mixture(run *t)
{
    const bool on_host = t->trial->cache_bytes > 0;
    const dsv4_shape *s = t->shape;
    const size_t pool = dsv4_min(EXPERT_POOL, s->experts);
    const dsv4_weight_format fp8 = {DSV4_E4M3, DSV4_E8M0, t->trial->v41 ? 32 : 128};
    dsv4_matrix in[EXPERT_POOL] = {0}, out[EXPERT_POOL];
    for (size_t i = 0; i < pool; i++) {
        in[i] = placed_matrix(t, t->trial->format, s->expert_size, s->hidden, on_host);
        out[i] = placed_matrix(t, t->trial->format, s->hidden, s->expert_size, on_host);
    }
    dsv4_expert *all = take(t, s->experts + 1, sizeof *all);
    for (size_t e = 0; e < s->experts; e++)
        all[e] = (dsv4_expert){.gate = in[e % pool],
                               .up = in[(e / pool + 1) % pool],
                               .down = out[(e + e / pool / pool) % pool]};
    const dsv4_weight_format shared = t->trial->format.type == DSV4_E2M1 ? fp8 : t->trial->format;
    all[s->experts].gate = matrix(t, shared, s->expert_size, s->hidden);
    all[s->experts].up = matrix(t, shared, s->expert_size, s->hidden);
    all[s->experts].down = matrix(t, shared, s->hidden, s->expert_size);

    /* Inputs of a size that makes some gates reach the limit. */
    float *first_row = take(t, s->hidden, sizeof *first_row);
    dsv4_matrix_row(&in[0], 0, first_row);
    const float size =
        3.5f * dsv4_inverse_rms(first_row, s->hidden, 1e-9f) / sqrtf((float)s->hidden);

    dsv4_mixture op = {.experts = all, .routing = routing(t)};
    all[op.routing.experts] = all[s->experts];
    op.resident_experts = send(t, all, op.routing.experts + 1, sizeof *all, 0);
    /* V4.1's are exact in BF16: a narrow shared expert's large gates magnify their rounding. */
    float *x = random_floats(t, t->trial->rows * s->hidden, size);
    for (size_t i = 0; t->trial->v41 && i < t->trial->rows * s->hidden; i++)
        x[i] = dsv4_from_bf16(dsv4_to_bf16(x[i]));
    op.x = send(t, x, t->trial->rows, s->hidden * sizeof *x, t->first);
    op.y = float_rows(t, s->hidden, 1);
    t->backend->ops.cache_experts(
        t->backend, &(dsv4_host_experts){all, on_host, op.routing.experts, t->trial->cache_bytes});
    return op;
}

static dsv4_trial_results experts(run *t)
{
    const dsv4_mixture op = mixture(t);
    for (size_t r = 0; t->trial->cache_bytes > 0 && r < t->rows.count; r++) {
        dsv4_mixture one = op;
        one.routing.logits += r * op.routing.experts;
        t->backend->ops.run_experts(t->backend, (dsv4_rows){t->rows.at + r, 1}, &one);
    }
    t->backend->ops.run_experts(t->backend, t->rows, &op);
    return fetch_rows(t, op.y, t->shape->hidden);
}

typedef struct {
    const run *t;
    dsv4_mixer mixer;
    dsv4_matrix in, out, router;
    dsv4_cache_update caches;
    dsv4_mixture mixture;
    const float *norm;
    float *streams, *mix, *inner;
} two_sublayers;

static dsv4_product whole(const dsv4_matrix *m, const float *x, const float *y)
{
    return (dsv4_product){.matrix = m,
                          .outputs = m->rows,
                          .x = x,
                          .x_stride = m->cols,
                          .y = (float *)y,
                          .y_stride = m->rows};
}

#define STEP(operation, ...)                          \
    do {                                              \
        backend->ops.operation(backend, __VA_ARGS__); \
        if (s->t->trial->serial)                      \
            backend->ops.wait(backend);               \
    } while (0)

/* Each operation needs the one before, or can run beside the next. */
static void run_sublayers(void *context, size_t rows)
{
    const two_sublayers *s = context;
    dsv4_backend *backend = s->t->backend;
    float *x = (float *)s->mixture.x, *y = s->mixture.y;
    const dsv4_product first[] = {whole(&s->in, x, s->caches.vectors), whole(&s->in, x, s->inner)};
    const dsv4_product second = whole(&s->out, s->inner, y),
                       logits = whole(&s->router, x, s->mixture.routing.logits);
    STEP(mix_in, rows, &s->mixer, s->streams, NULL, s->mix, x);
    STEP(multiply, rows, first, 2);
    STEP(normalise, rows, s->norm, s->in.rows, s->inner);
    STEP(update_caches, s->t->rows, &s->caches);
    STEP(multiply, rows, &second, 1);
    STEP(mix_out, rows, s->mix, y, s->streams);
    STEP(mix_in, rows, &s->mixer, s->streams, NULL, s->mix, x);
    STEP(multiply, rows, &logits, 1);
    STEP(run_experts, s->t->rows, &s->mixture);
    STEP(mix_out, rows, s->mix, y, s->streams);
    STEP(mix_in, rows, &s->mixer, s->streams, NULL, s->mix, x);
    STEP(keep, s->t->rows, &s->caches);
    STEP(multiply, rows, &logits, 1);
}

/* Twice, since the second time is a graph's. So a back end can take just one that is not serial. */
static dsv4_trial_results sublayers(run *t)
{
    const size_t hidden = t->shape->hidden, size = t->shape->head_size;
    two_sublayers s = {t, random_mixer(t)};
    s.caches = window_update(t);
    s.mixture = mixture(t);
    s.in = matrix(t, t->trial->format, size, hidden);
    s.out = matrix(t, t->trial->format, hidden, size);
    s.router = matrix(t, t->trial->format, s.mixture.routing.experts, hidden);
    s.norm = floats(t, size, 1);
    s.streams = float_rows(t, DSV4_STREAMS * hidden, 3);
    s.mix = float_rows(t, DSV4_MIX_SIZE, 0);
    s.inner = float_rows(t, size, 0);
    for (int round = 0; round < 2; round++)
        if (t->trial->serial)
            run_sublayers(&s, t->rows.count);
        else
            t->backend->ops.repeat(t->backend, run_sublayers, &s, t->rows.count);
    return join(t,
                join(t, fetch_rows(t, s.streams, DSV4_STREAMS * hidden),
                     fetch_rows(t, s.mix, DSV4_MIX_SIZE)),
                read_items(t, s.caches.recipe.format, s.caches.window.kept));
}

/* After the furthest row come the first of a sequence and of a group; every other one of the rest
 * closes a group of 4. */
static const dsv4_row *random_rows(run *t)
{
    const dsv4_trial *trial = t->trial;
    dsv4_row *rows = take(t, trial->rows, sizeof *rows);
    for (size_t r = 0; r < trial->rows; r++) {
        const size_t any = dsv4_random_below(&t->seed, trial->position + 1) | r % 2 * 3;
        const size_t position = r == 0 || trial->level ? trial->position
                                : r < 3                ? 3 * (r - 1)
                                                       : any;
        rows[r] = (dsv4_row){.token = (int32_t)dsv4_random_below(&t->seed, VOCABULARY),
                             .position = (int32_t)dsv4_min(position, trial->position),
                             .slot = (int32_t)r};
    }
    return rows;
}

static dsv4_status attempt(run *t, dsv4_trial_results *out)
{
    static dsv4_trial_results (*const FAMILIES[])(run *) = {
        products, embedding, streams,   engram_gate, moves,
        caches,   selection, attention, experts,     sublayers};
    if (setjmp(t->escape) != 0)
        return t->status;
    t->all_rows = random_rows(t);
    t->rows.at = send(t, t->all_rows, t->trial->rows, sizeof *t->all_rows, t->first);
    *out = FAMILIES[t->trial->family](t);
    return t->backend->ops.check(t->backend, t->err);
}

dsv4_status dsv4_trial_run(const dsv4_trial *trial, dsv4_backend *backend, size_t first, size_t end,
                           dsv4_arena *arena, dsv4_trial_results *out, dsv4_error *err)
{
    run t = {trial,          backend,   &backend->shape, arena, 7, .rows.count = end - first,
             .first = first, .err = err};
    *out = (dsv4_trial_results){0};
    return attempt(&t, out);
}
