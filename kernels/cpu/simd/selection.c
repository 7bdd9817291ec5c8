/* The indexer: scores every key against all of a row's heads at once, and picks the best.
 * Packed keys and rounded queries are both FP4, so their dot products are done in integers. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/minifloat.h"

#define BATCH ((size_t)48)
/* The widest PANEL, so that all instruction sets choose alike. */
#define KEY_ALIGNMENT ((size_t)32)
#define MOST_KEY_BYTES (TILE_COLS / 2 + TILE_BLOCKS) /* packed, of those that fit in a tile */

/* A thread's `dots` and `keys`, and the rest for a row: the one that it has, or with few rows that
 * of its number. `heads` is index_heads rounded up to WIDE_SUM; the extra ones have zero weight. */
typedef struct dsv4_selection_space {
    float *scores; /* [max_entries] */
    float *dots;   /* [BATCH][heads], or in integers [heads][PANEL] */

    float *rounded; /* [heads][stride] */
    float *queries; /* [panel of heads][stride][PANEL] */
    float *weights; /* [heads] */
    float *keys;    /* [BATCH][stride] */

    dsv4_int8_input *integer_queries; /* [heads] */
} selection_space;

typedef struct {
    const dsv4_cpu *cpu;
    const dsv4_row *rows;
    const dsv4_selection *op;
    bool in_integers;
    size_t query_parts, key_parts, part_keys; /* of one row, if it is divided */
} selecting;

static dsv4_contenders contenders(const selecting *s, size_t r)
{
    return dsv4_contenders_of(&s->cpu->host.base.shape, s->op, s->rows, r);
}

static const uint8_t *key_of(const selecting *s, size_t r, const dsv4_contenders *among, size_t i)
{
    return dsv4_paged_item(&s->op->keys, &s->rows[r], dsv4_contender(among, i));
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

static void score_in_floats(const selecting *s, size_t r, size_t first, size_t end,
                            const selection_space *space, const selection_space *row)
{
    const dsv4_shape *shape = &s->cpu->host.base.shape;
    const size_t heads = dsv4_round_up(shape->index_heads, WIDE_SUM);
    const size_t stride = dsv4_padded_stride(shape->index_size);
    const dsv4_contenders among = contenders(s, r);
    for (; first < end; first += BATCH) {
        const size_t count = dsv4_min(BATCH, end - first);
        for (size_t i = 0; i < count; i++)
            dsv4_load_cached(&s->op->format, key_of(s, r, &among, first + i),
                             space->keys + i * stride);
        memset(space->dots, 0, count * heads * sizeof(float));
        for (size_t h = 0; h < shape->index_heads; h += PANEL)
            dsv4_gemm(count, shape->index_size,
                      (dsv4_gemm_operands){space->keys, stride, 1, row->queries + h * stride, PANEL,
                                           space->dots + h, heads});
        for (size_t i = 0; i < count; i++)
            row->scores[first + i] = weigh_heads(space->dots + i * heads, row->weights, heads);
    }
}

/* Twice an E2M1 value is an integer. */
static void query_to_integers(const dsv4_cache_format *format, dsv4_int8_layout layout,
                              float *query, dsv4_int8_input *out)
{
    static const int8_t DOUBLED[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    uint8_t stored[MOST_KEY_BYTES];
    const size_t blocks = format->size / BLOCK;
    dsv4_cache_store(format, query, stored);
    for (size_t b = 0; b < blocks; b++) {
        for (size_t j = 0; j < BLOCK / 2; j++) {
            out->codes[b * BLOCK + j] = DOUBLED[stored[b * BLOCK / 2 + j] & 15];
            out->codes[b * BLOCK + BLOCK / 2 + j] = DOUBLED[stored[b * BLOCK / 2 + j] >> 4];
        }
        out->scales[b] = dsv4_from_e8m0(stored[format->size / 2 + b]) / 2;
    }
    dsv4_sum_runs(layout, blocks, out);
}

/* PANEL keys side by side. A last panel that is not full reads on into the rest of its page, or
 * repeats its last key. */
static const uint8_t *panel_of_keys(const selecting *s, size_t r, size_t first, uint8_t *room)
{
    const dsv4_contenders among = contenders(s, r);
    if (!among.blocks)
        return key_of(s, r, &among, first);
    const size_t bytes = s->op->keys.item_bytes;
    for (size_t i = 0; i < PANEL; i++)
        memcpy(room + i * bytes, key_of(s, r, &among, dsv4_min(first + i, among.count - 1)), bytes);
    return room;
}

/* Keys lie in the lanes. */
static void score_in_integers(const selecting *s, size_t r, size_t first, size_t end,
                              const selection_space *space, const selection_space *row)
{
    const dsv4_selection *op = s->op;
    const dsv4_int8_layout layout = dsv4_int8_format_of(DSV4_E2M1)->layout;
    const size_t heads = s->cpu->host.base.shape.index_heads, blocks = op->format.size / BLOCK;
    for (; first < end; first += PANEL) {
        alignas(64) uint8_t nibbles[TILE_COLS * PANEL / 2], gathered[PANEL * MOST_KEY_BYTES];
        dsv4_int8_tile keys;
        dsv4_fp4_vectors_to_tile(panel_of_keys(s, r, first, gathered), op->keys.item_bytes, blocks,
                                 nibbles, &keys);
        memset(space->dots, 0, heads * PANEL * sizeof(float));
        dsv4_int8_multiply(layout, &keys, 1, blocks, heads, row->integer_queries, space->dots);
        for (size_t lane = 0; lane < PANEL && first + lane < end; lane += LANES) {
            vfloat sum = v_splat(0);
            for (size_t h = 0; h < heads; h++)
                sum = v_fma(v_splat(row->weights[h]),
                            v_max(v_splat(0), v_load(space->dots + h * PANEL + lane)), sum);
            v_store_upto(row->scores + first + lane, end - first - lane, sum);
        }
    }
}

static void prepare_queries(const selecting *s, size_t r, size_t first, size_t end,
                            const selection_space *row)
{
    const dsv4_shape *shape = &s->cpu->host.base.shape;
    const size_t heads = shape->index_heads, size = shape->index_size,
                 stride = dsv4_padded_stride(size);
    dsv4_rotation rotation;
    dsv4_rotation_at(s->op->frequencies, shape->rope_size, (size_t)s->rows[r].position, &rotation);
    for (size_t h = first; h < end; h++) {
        float *query = row->rounded + h * stride;
        memcpy(query, s->op->queries + (r * heads + h) * size, size * sizeof *query);
        dsv4_rotate(&rotation, 1, query, size);
        row->weights[h] = s->op->weights[r * heads + h];
        if (s->in_integers)
            query_to_integers(&s->op->format, dsv4_int8_format_of(DSV4_E2M1)->layout, query,
                              &row->integer_queries[h]);
        else
            dsv4_cache_round(&s->op->format, query);
    }
    for (size_t h = first; !s->in_integers && h < end; h += LANES)
        dsv4_transpose_lanes(row->rounded, stride, dsv4_round_up(size, 4), h, row->queries);
}

/* Fills scores[first:end] for row r. `first` is a multiple of KEY_ALIGNMENT. */
static void score_keys(const selecting *s, size_t r, size_t first, size_t end,
                       const selection_space *space, const selection_space *row)
{
    (s->in_integers ? score_in_integers : score_in_floats)(s, r, first, end, space, row);
}

/* How many keys row r must score: none while it can take them all. */
static size_t contested(const selecting *s, size_t r)
{
    const size_t count = contenders(s, r).count;
    return count > s->cpu->host.base.shape.index_topk ? count : 0;
}

static void pick(const selecting *s, size_t r, const selection_space *row)
{
    dsv4_topk_row(&s->cpu->host.base.shape, s->op, s->rows, r, row->scores, dsv4_find_top_k);
}

static void select_row(const void *context, size_t r, size_t thread)
{
    const selecting *s = context;
    const selection_space *space = &s->cpu->selection[thread];
    if (contested(s, r) > 0) {
        prepare_queries(s, r, 0, s->cpu->host.base.shape.index_heads, space);
        score_keys(s, r, 0, contested(s, r), space, space);
    }
    pick(s, r, space);
}

static size_t heads_per_part(const selecting *s)
{
    return s->in_integers ? 4 : LANES;
}

static void prepare_part(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const selecting *s = context;
    const size_t r = task / s->query_parts, first = task % s->query_parts * heads_per_part(s);
    if (contested(s, r) > 0)
        prepare_queries(s, r, first,
                        dsv4_min(first + heads_per_part(s), s->cpu->host.base.shape.index_heads),
                        &s->cpu->selection[r]);
}

static void score_part(const void *context, size_t task, size_t thread)
{
    const selecting *s = context;
    const size_t r = task / s->key_parts, first = task % s->key_parts * s->part_keys,
                 count = contested(s, r);
    if (first < count)
        score_keys(s, r, first, dsv4_min(first + s->part_keys, count), &s->cpu->selection[thread],
                   &s->cpu->selection[r]);
}

static void pick_from_parts(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const selecting *s = context;
    pick(s, r, &s->cpu->selection[r]);
}

static void select_entries(dsv4_backend *backend, dsv4_rows rows, const dsv4_selection *op)
{
    enum { MOST_KEY_PARTS = 256 };
    const dsv4_cpu *cpu = (const dsv4_cpu *)backend;
    const dsv4_cache_format *format = &op->format;
    selecting s = {cpu, rows.at, op,
                   format->packed && format->size % BLOCK == 0 && format->size <= TILE_COLS &&
                       op->keys.per_page % KEY_ALIGNMENT == 0};
    if (rows.count > cpu->threads) {
        dsv4_pool_run(cpu->host.pool, rows.count, select_row, &s);
        return;
    }
    size_t keys = 0;
    for (size_t r = 0; r < rows.count; r++)
        keys = dsv4_max(keys, contested(&s, r));
    if (keys > 0) {
        s.query_parts = dsv4_ceil_div(backend->shape.index_heads, heads_per_part(&s));
        s.part_keys = dsv4_round_up(dsv4_ceil_div(keys, MOST_KEY_PARTS), KEY_ALIGNMENT);
        s.key_parts = dsv4_ceil_div(keys, s.part_keys);
        dsv4_pool_run(cpu->host.pool, rows.count * s.query_parts, prepare_part, &s);
        dsv4_pool_run(cpu->host.pool, rows.count * s.key_parts, score_part, &s);
    }
    dsv4_pool_run(cpu->host.pool, rows.count, pick_from_parts, &s);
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
        space->integer_queries = dsv4_arena_take(arena, heads, sizeof(dsv4_int8_input));
        space->scores = dsv4_arena_take(arena, cpu->max_entries, sizeof(float));
    }
    cpu->host.base.ops.select = select_entries;
}
