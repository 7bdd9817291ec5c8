/* The indexer: scores every key against all of a row's heads at once, and picks the best. */
#include "kernels/cpu/simd/simd.h"

#define BATCH ((size_t)48)

/* `heads` below is index_heads rounded up to WIDE_SUM; the extra ones have zero weight. */
typedef struct dsv4_selection_space {
    float *rounded; /* [heads][stride] */
    float *queries; /* [panel of heads][stride][PANEL] */
    float *weights; /* [heads] */
    float *keys;    /* [BATCH][stride] */
    float *dots;    /* [BATCH][heads] */
    float *scores;  /* [max_entries] */
} selection_space;

typedef struct {
    const dsv4_cpu *cpu;
    const dsv4_row *rows;
    const dsv4_selection *op;
    size_t parts; /* of one row's keys */
} selecting;

static void prepare_queries(const selecting *s, size_t r, const selection_space *space)
{
    const dsv4_shape *shape = &s->cpu->host.base.shape;
    const size_t heads = shape->index_heads, size = shape->index_size;
    const size_t stride = dsv4_padded_stride(size);
    dsv4_rotation rotation;
    dsv4_rotation_at(s->op->frequencies, shape->rope_size, (size_t)s->rows[r].position, &rotation);
    for (size_t h = 0; h < heads; h++) {
        float *query = space->rounded + h * stride;
        memcpy(query, s->op->queries + (r * heads + h) * size, size * sizeof *query);
        dsv4_rotate(&rotation, 1, query, size);
        dsv4_cache_round(&s->op->format, query);
    }
    for (size_t h = 0; h < heads; h += PANEL)
        dsv4_transpose_panel(space->rounded + h * stride, stride, dsv4_round_up(size, 4),
                             space->queries + h * stride);
    memcpy(space->weights, s->op->weights + r * heads, heads * sizeof(float));
}

static float weigh_heads(const float *dots, const float *weights, size_t heads)
{
    vfloat partial[WIDE_SUM / LANES] = {0};
    for (size_t h = 0; h < heads; h += WIDE_SUM) {
        UNROLLED
        for (size_t i = 0; i < WIDE_SUM / LANES; i++)
            partial[i] = v_fma(v_load(weights + h + i * LANES),
                               v_max(v_splat(0), v_load(dots + h + i * LANES)), partial[i]);
    }
    return v_total(partial);
}

/* Fills scores[first:end] for row r. */
static void score_keys(const selecting *s, size_t r, size_t first, size_t end,
                       const selection_space *space, float *scores)
{
    const dsv4_shape *shape = &s->cpu->host.base.shape;
    const size_t heads = dsv4_round_up(shape->index_heads, WIDE_SUM);
    const size_t stride = dsv4_padded_stride(shape->index_size);
    prepare_queries(s, r, space);
    for (; first < end; first += BATCH) {
        const size_t count = dsv4_min(BATCH, end - first);
        for (size_t i = 0; i < count; i++)
            dsv4_load_cached(&s->op->format, dsv4_paged_item(&s->op->keys, &s->rows[r], first + i),
                             space->keys + i * stride);
        memset(space->dots, 0, count * heads * sizeof(float));
        for (size_t h = 0; h < shape->index_heads; h += PANEL)
            dsv4_gemm(count, shape->index_size,
                      (dsv4_gemm_operands){space->keys, stride, 1, space->queries + h * stride,
                                           PANEL, space->dots + h, heads});
        for (size_t i = 0; i < count; i++)
            scores[first + i] = weigh_heads(space->dots + i * heads, space->weights, heads);
    }
}

/* How many keys row r must score: none while it can take them all. */
static size_t contested(const selecting *s, size_t r)
{
    const size_t count = dsv4_paged_count(&s->op->keys, &s->rows[r]);
    return count > s->cpu->host.base.shape.index_picks ? count : 0;
}

static void pick(const selecting *s, size_t r, const float *scores)
{
    const size_t picks = s->cpu->host.base.shape.index_picks;
    dsv4_top_k(scores, dsv4_paged_count(&s->op->keys, &s->rows[r]), picks,
               s->op->picks + r * picks);
}

static void select_row(const void *context, size_t r, size_t thread)
{
    const selecting *s = context;
    const selection_space *space = &s->cpu->selection[thread];
    if (contested(s, r) > 0)
        score_keys(s, r, 0, contested(s, r), space, space->scores);
    pick(s, r, space->scores);
}

/* With fewer rows than threads, row r's scores are gathered in thread r's space. */
static void score_part(const void *context, size_t task, size_t thread)
{
    const selecting *s = context;
    const size_t r = task / s->parts, part = task % s->parts, count = contested(s, r);
    if (count > 0)
        score_keys(s, r, count * part / s->parts, count * (part + 1) / s->parts,
                   &s->cpu->selection[thread], s->cpu->selection[r].scores);
}

static void pick_gathered(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const selecting *s = context;
    pick(s, r, s->cpu->selection[r].scores);
}

static void select_entries(dsv4_backend *backend, dsv4_rows rows, const dsv4_selection *op)
{
    const dsv4_cpu *cpu = (const dsv4_cpu *)backend;
    const selecting s = {cpu, rows.at, op, cpu->threads / rows.count};
    if (s.parts <= 1) {
        dsv4_pool_run(cpu->pool, rows.count, select_row, &s);
    } else {
        dsv4_pool_run(cpu->pool, rows.count * s.parts, score_part, &s);
        dsv4_pool_run(cpu->pool, rows.count, pick_gathered, &s);
    }
}

void dsv4_install_selection(dsv4_cpu *cpu)
{
    const dsv4_shape *shape = &cpu->host.base.shape;
    dsv4_arena *arena = &cpu->host.arena;
    const size_t heads = dsv4_round_up(shape->index_heads, WIDE_SUM);
    const size_t stride = dsv4_padded_stride(shape->index_size);
    cpu->selection = dsv4_arena_take(arena, cpu->threads, sizeof(selection_space));
    for (size_t t = 0; cpu->selection && t < cpu->threads; t++) {
        selection_space *space = &cpu->selection[t];
        space->rounded = dsv4_arena_take(arena, heads * stride, sizeof(float));
        space->queries = dsv4_arena_take(arena, heads * stride, sizeof(float));
        space->weights = dsv4_arena_take(arena, heads, sizeof(float));
        space->keys = dsv4_arena_take(arena, BATCH * stride, sizeof(float));
        space->dots = dsv4_arena_take(arena, BATCH * heads, sizeof(float));
        space->scores = dsv4_arena_take(arena, cpu->max_entries, sizeof(float));
    }
    cpu->host.base.ops.select = select_entries;
}
