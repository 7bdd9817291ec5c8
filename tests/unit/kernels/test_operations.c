/* The cpu back end's other operations, at the real head geometry and at awkward sizes. Each must
 * be close to ref, and give portable C's bits on any number of threads, for a row alone or among
 * others. */
#include "kernels/host.h"
#include "tests/unit/kernels/backends.h"

enum { ROWS = 4, RATIO = 4, PER_PAGE = 64, MAX_ENTRIES = 10 * PER_PAGE };
static const dsv4_row STEP[ROWS] = {
    {.position = 2559, .slot = 0},
    {.position = 0, .slot = 1},
    {.position = 130, .slot = 2},
    {.position = 401, .slot = 3},
};

#define CONSTANTS .sinkhorn_iterations = 20, 1e-6f, 1e-6f, 1.5f, 2
static const dsv4_shape SHAPES[] = {
    {.hidden = 4096,
     .heads = 64,
     .head_size = 512,
     .rope_size = 64,
     .out_groups = 8,
     .window = 128,
     .index_heads = 64,
     .index_size = 128,
     .index_picks = 512,
     .experts = 4,
     .active_experts = 2,
     .expert_size = 32,
     CONSTANTS},
    {.hidden = 37,
     .heads = 35,
     .head_size = 43,
     .rope_size = 6,
     .out_groups = 1,
     .window = 5,
     .index_heads = 19,
     .index_size = 16,
     .index_picks = 70,
     .experts = 300,
     .active_experts = 7,
     .expert_size = 21,
     CONSTANTS},
    {.hidden = 1,
     .heads = 1,
     .head_size = 66,
     .rope_size = 2,
     .out_groups = 1,
     .window = 1,
     .index_heads = 19,
     .index_size = 32,
     .index_picks = 7,
     .experts = 1,
     .active_experts = 1,
     .expert_size = 1,
     CONSTANTS},
};

/* Makes its input from a fixed seed, runs rows [first, end) of STEP, and returns `width` results
 * for each row of STEP. */
typedef struct {
    dsv4_backend *backend;
    dsv4_arena arena;
    uint64_t seed;
    bool packed;
    size_t first, end, width;
} trial;
typedef const float *operation(trial *t);

static float *random_rows(trial *t, size_t width, float scale)
{
    return random_vector(&t->arena, &t->seed, ROWS * width, scale);
}

static dsv4_matrix random_bf16(trial *t, size_t rows, size_t cols)
{
    return random_matrix(&t->arena, &t->seed, (weight_format){DSV4_BF16}, rows, cols);
}

static uint8_t *random_cache(trial *t, const dsv4_cache_format *format, size_t count)
{
    uint8_t *items = dsv4_arena_take(&t->arena, count, dsv4_cache_bytes(format));
    for (size_t i = 0; i < count; i++) {
        float vector[512];
        random_floats(&t->seed, 2, vector, format->size);
        dsv4_cache_store(format, vector, items + i * dsv4_cache_bytes(format));
    }
    return items;
}

/* All slots share the pages, out of order. */
static dsv4_paged random_pages(trial *t, const dsv4_cache_format *format)
{
    static const int32_t TABLE[] = {3, 9, 0, 7, 1, 8, 2, 6, 4, 5};
    const size_t bytes = dsv4_cache_bytes(format);
    return (dsv4_paged){
        random_cache(t, format, MAX_ENTRIES), TABLE, 0, PER_PAGE * bytes, PER_PAGE, bytes, RATIO};
}

static dsv4_rows rows_of(const trial *t)
{
    return (dsv4_rows){STEP + t->first, t->end - t->first};
}

static const float *attention(trial *t)
{
    const dsv4_shape *s = &t->backend->shape;
    t->width = s->heads * s->head_size;
    float *heads = random_rows(t, t->width, 5);
    int32_t *picks = dsv4_arena_take(&t->arena, ROWS * s->index_picks, sizeof *picks);
    for (size_t r = 0; r < ROWS; r++)
        dsv4_top_k(random_rows(t, MAX_ENTRIES, 1), (size_t)(STEP[r].position + 1) / RATIO,
                   s->index_picks, picks + r * s->index_picks);

    dsv4_attention op = {.heads = heads + t->first * t->width,
                         .format = {DSV4_ROUND_FP8, t->packed, s->head_size, s->rope_size},
                         .picks = picks + t->first * s->index_picks};
    const size_t bytes = dsv4_cache_bytes(&op.format);
    op.sink = random_rows(t, s->heads, 6);
    op.frequencies = random_rows(t, s->rope_size, 1);
    op.entries = random_pages(t, &op.format);
    op.window = (dsv4_ring){random_cache(t, &op.format, s->window), NULL, s->window, bytes, 0};
    op.window.fresh = random_cache(t, &op.format, ROWS) + t->first * bytes;
    t->backend->ops.attend(t->backend, rows_of(t), &op);
    return heads;
}

static const float *selection(trial *t)
{
    const dsv4_shape *s = &t->backend->shape;
    const size_t all_heads = s->index_heads * s->index_size;
    t->width = s->index_picks;
    int32_t *picks = dsv4_arena_take(&t->arena, ROWS * t->width, sizeof *picks);
    dsv4_selection op = {.format = {DSV4_ROUND_FP4, t->packed, s->index_size, s->rope_size},
                         .picks = picks + t->first * t->width};
    op.queries = random_rows(t, all_heads, 1) + t->first * all_heads;
    op.weights = random_rows(t, s->index_heads, 1) + t->first * s->index_heads;
    op.frequencies = random_rows(t, s->rope_size, 1);
    op.keys = random_pages(t, &op.format);
    t->backend->ops.select(t->backend, rows_of(t), &op);

    float *results = random_rows(t, t->width, 0);
    for (size_t i = 0; i < ROWS * t->width; i++)
        results[i] = (float)picks[i];
    return results;
}

/* Into the streams and out again, through a norm. */
static const float *hyper_connection(trial *t)
{
    const dsv4_ops *ops = &t->backend->ops;
    const size_t hidden = t->backend->shape.hidden, rows = t->end - t->first;
    t->width = DSV4_STREAMS * hidden;
    float *all_streams = random_rows(t, t->width, 3), *streams = all_streams + t->first * t->width;
    float *mix = random_rows(t, DSV4_MIX_SIZE, 0), *x = random_rows(t, hidden, 0);
    dsv4_mixer mixer = {random_bf16(t, DSV4_MIX_SIZE, t->width)};
    mixer.base = random_rows(t, DSV4_MIX_SIZE, 1);
    mixer.scale = random_rows(t, 3, 0.05f);
    mixer.norm = random_rows(t, hidden, 1);
    ops->mix_in(t->backend, rows, &mixer, streams, mix, x);
    ops->normalise(t->backend, rows, random_rows(t, hidden, 1), hidden, x);
    ops->mix_out(t->backend, rows, mix, x, streams);
    return all_streams;
}

static const float *mixture(trial *t)
{
    const dsv4_shape *s = &t->backend->shape;
    t->width = s->hidden;
    dsv4_expert *experts = dsv4_arena_take(&t->arena, s->experts + 1, sizeof *experts);
    for (size_t e = 0; e <= s->experts; e++) {
        experts[e].gate = random_bf16(t, s->expert_size, s->hidden);
        experts[e].up = random_bf16(t, s->expert_size, s->hidden);
        experts[e].down = random_bf16(t, s->hidden, s->expert_size);
    }
    int32_t *chosen = dsv4_arena_take(&t->arena, ROWS * s->active_experts, sizeof *chosen);
    for (size_t i = 0; i < ROWS * s->active_experts; i++) /* repeats within a row included */
        chosen[i] = (int32_t)random_below(&t->seed, s->experts);

    float *y = random_rows(t, s->hidden, 1);
    dsv4_mixture op = {experts, chosen + t->first * s->active_experts,
                       .y = y + t->first * t->width};
    op.weights = random_rows(t, s->active_experts, 0.3f) + t->first * s->active_experts;
    op.x = random_rows(t, s->hidden, 6 / sqrtf((float)s->hidden)) + t->first * t->width;
    t->backend->ops.run_experts(t->backend, t->end - t->first, &op);
    return y;
}

static const float *run(operation *op, trial *t, const dsv4_shape *shape,
                        dsv4_backend_options options)
{
    options.max_rows = ROWS;
    options.max_entries = MAX_ENTRIES;
    t->backend = make_backend(shape, options);
    t->seed = 7;
    const float *results = op(t);
    dsv4_backend_free(t->backend);
    return results;
}

static void check_in(dsv4_precision precision, operation *op, dsv4_isa isa, bool packed,
                     double tolerance)
{
    for (const dsv4_shape *shape = SHAPES; shape < SHAPES + DSV4_COUNT(SHAPES); shape++) {
        trial t = {.packed = packed, .end = ROWS};
        const float *ref = run(op, &t, shape, (dsv4_backend_options){DSV4_BACKEND_REF});
        const float *portable = run(
            op, &t, shape,
            (dsv4_backend_options){.precision = precision, .isa = DSV4_ISA_PORTABLE, .threads = 1});
        const float *got =
            run(op, &t, shape,
                (dsv4_backend_options){.precision = precision, .isa = isa, .threads = 2});
        for (size_t i = 0; i < ROWS * t.width; i++)
            assert_near(got[i], ref[i], tolerance);
        assert_memory_equal(got, portable, ROWS * t.width * sizeof(float));

        for (t.first = 0; t.first < ROWS; t.first++) {
            t.end = t.first + 1;
            got = run(op, &t, shape,
                      (dsv4_backend_options){.precision = precision, .isa = isa, .threads = 3});
            assert_memory_equal(got + t.first * t.width, portable + t.first * t.width,
                                t.width * sizeof(float));
        }
        dsv4_arena_free(&t.arena);
    }
}

static void check(operation *op, dsv4_isa isa, bool packed, double tolerance)
{
    check_in(DSV4_PRECISION_FAST, op, isa, packed, tolerance);
}

static void attends(void **state)
{
    check_in(DSV4_PRECISION_F32, attention, isa_or_skip(state), true, 1e-5);
    check(attention, isa_or_skip(state), false, 1e-5);
}

/* Values reach 2, and a query and a share are each rounded by up to 2^-9. */
static void attends_with_bf16_factors(void **state)
{
    check(attention, isa_or_skip(state), true, 0x1p-7);
}

static void selects(void **state)
{
    check(selection, isa_or_skip(state), true, 0);
    check(selection, isa_or_skip(state), false, 0);
}

static void mixes_streams(void **state)
{
    check(hyper_connection, isa_or_skip(state), false, 1e-4);
}

static void runs_experts(void **state)
{
    check(mixture, isa_or_skip(state), false, 1e-4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_ISA(attends),      ON_EACH_ISA(attends_with_bf16_factors),
        ON_EACH_ISA(selects),      ON_EACH_ISA(mixes_streams),
        ON_EACH_ISA(runs_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
