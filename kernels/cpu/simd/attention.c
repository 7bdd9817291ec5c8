/* Attention for all of a row's heads at once: they share every cached vector, so each is decoded
 * once and the work is two matrix products. Heads lie in the lanes, which makes the softmax
 * elementwise. It runs over the vectors in batches, rescaling as the maximum grows.
 * Packed vectors are exact in BF16, and `fast` rounds the queries and shares that meet them. */
#include "kernels/cpu/simd/simd.h"

#define BATCH ((size_t)64) /* part of the arithmetic: changing it changes bits */
#define GROUP ((size_t)16) /* vectors or heads in a task */
#define SHARED_SPAN (20 * BATCH)

/* For a thread, and after theirs one that all share. It holds a span of a row's vectors: one batch,
 * or SHARED_SPAN. `heads` is rounded up to whole panels. */
typedef struct dsv4_attention_space {
    float *queries; /* [panel of heads][stride][PANEL] */
    float *outputs; /* [heads][stride] */
    float *keys; /* [span][stride], zero beyond head_size; or pairs of columns [span][stride / 2] */
    float *values;      /* with those, pairs of vectors [span / 2][stride] */
    float *shares;      /* [span][padded stride of heads] */
    float *fades;       /* [batch of the span][padded stride of heads] */
    float *top, *total; /* [heads] */
} attention_space;

typedef struct {
    const dsv4_cpu *cpu;
    const dsv4_row *rows;
    const dsv4_attention *op;
    bool rounded, paired; /* the second changes no bits */
    size_t size, stride, share_stride;
    size_t tasks_per_row, heads_per_task;
} attending;

/* Some heads of one row, and the span of its vectors that is in the space. */
typedef struct {
    const attending *a;
    const attention_space *space;
    size_t r, first_head, heads;
    dsv4_attended attended;
    size_t first, count;
    dsv4_rotation rotation;
} pass;

static pass start_pass(const attending *a, const attention_space *space, size_t r,
                       size_t first_head, size_t heads)
{
    const dsv4_shape *shape = &a->cpu->host.base.shape;
    pass p = {a, space, r, first_head, heads, dsv4_attended_by(shape, a->op, &a->rows[r])};
    dsv4_rotation_at(a->op->frequencies, shape->rope_size, (size_t)a->rows[r].position,
                     &p.rotation);
    return p;
}

static float *head_of(const pass *p, size_t h)
{
    return p->a->op->heads + (p->r * p->a->op->head_count + p->first_head + h) * p->a->size;
}

/* Row i of `out`, which may be `rows`, pairs rows 2i and 2i + 1. */
static void pair_rows(const float *rows, size_t count, size_t size, size_t stride, float *out)
{
    for (size_t i = 0; i < count; i += 2, rows += 2 * stride, out += stride)
        for (size_t c = 0; c < size; c += LANES)
            v_store(out + c, v_pair(v_load(rows + c),
                                    i + 1 < count ? v_load(rows + stride + c) : v_splat(0)));
}

/* For LANES heads. Also clears their outputs, which it borrows. */
static void prepare_queries(const pass *p, size_t first)
{
    const attending *a = p->a;
    const attention_space *space = p->space;
    const size_t size = a->size, stride = a->stride;
    for (size_t h = first; h < dsv4_min(first + LANES, p->heads); h++) {
        const float *raw = head_of(p, h);
        float *query = space->outputs + h * stride;
        const float scale =
            a->op->plain_queries ? 1 : v_inverse_rms(raw, size, a->cpu->host.base.shape.norm_eps);
        v_scale(raw, size, scale / sqrtf((float)size), query);
        dsv4_rotate(&p->rotation, 1, query, size);
        if (a->rounded)
            dsv4_round_to_bf16(query, size);
        space->top[h] = a->op->sink[p->first_head + h]; /* it takes a share but brings no value */
        space->total[h] = 1;
    }
    dsv4_transpose_lanes(space->outputs, stride, dsv4_round_up(size, 4), first, space->queries);
    float *lanes = space->queries + dsv4_lane_at(first, stride);
    if (a->paired)
        pair_rows(lanes, size, LANES, PANEL, lanes);
    memset(space->outputs + first * stride, 0, LANES * stride * sizeof(float));
}

static void load_vector(const pass *p, size_t i, float *vector)
{
    const attending *a = p->a;
    const dsv4_shape *shape = &a->cpu->host.base.shape;
    dsv4_load_cached(dsv4_attended_format(a->op, p->attended, p->first + i),
                     dsv4_attended_item(shape, a->op, a->rows, p->r, p->attended, p->first + i),
                     vector);
    if (a->rounded) /* only the tail can hold tiny values */
        dsv4_round_to_bf16(vector + a->size - shape->rope_size, shape->rope_size);
}

/* `first` is even. */
static void load_vectors(const pass *p, size_t first, size_t end)
{
    const size_t size = p->a->size, stride = p->a->stride, padded = dsv4_round_up(size, PANEL);
    for (size_t i = first; !p->a->paired && i < end; i++)
        load_vector(p, i, p->space->keys + i * stride);
    for (size_t i = first; p->a->paired && i < end; i += 2) {
        alignas(64) float two[2 * (DSV4_MAX_HEAD_SIZE + 2 * BLOCK)];
        const size_t count = dsv4_min(2, end - i);
        for (size_t j = 0; j < count; j++) {
            load_vector(p, i + j, two + j * stride);
            memset(two + j * stride + size, 0, (padded - size) * sizeof(float));
            dsv4_pair_up(two + j * stride, size, p->space->keys + (i + j) * (stride / 2));
        }
        pair_rows(two, count, padded, stride, p->space->values + i / 2 * stride);
    }
}

static void multiply(const attending *a, size_t rows, size_t depth, dsv4_gemm_operands operands)
{
    (a->paired ? dsv4_gemm_pairs : dsv4_gemm)(rows, a->paired ? dsv4_ceil_div(depth, 2) : depth,
                                              operands);
}

static void find_logits(const pass *p, size_t first, size_t end)
{
    const attending *a = p->a;
    const size_t key_stride = a->paired ? a->stride / 2 : a->stride;
    float *logits = p->space->shares + first * a->share_stride;
    memset(logits, 0, (end - first) * a->share_stride * sizeof(float));
    for (size_t h = 0; h < p->heads; h += PANEL)
        multiply(a, end - first, a->size,
                 (dsv4_gemm_operands){p->space->keys + first * key_stride, key_stride, 1,
                                      p->space->queries + h * a->stride, PANEL, logits + h,
                                      a->share_stride});
}

/* Turns the logits of LANES heads, starting at h, into shares of the running total. */
static void soften(const pass *p, size_t h)
{
    const attention_space *space = p->space;
    const size_t stride = p->a->share_stride;
    const bool rounded = p->a->rounded;
    vfloat top = v_load(space->top + h), total = v_load(space->total + h);
    for (size_t first = 0; first < p->count; first += BATCH) {
        float *shares = space->shares + first * stride + h;
        const size_t count = dsv4_min(BATCH, p->count - first);
        const vfloat old_top = top;
        for (size_t i = 0; i < count; i++)
            top = v_max(top, v_load(shares + i * stride));
        const vfloat fade = v_exp(old_top - top);
        total *= fade;
        for (size_t i = 0; i < count; i++) {
            const vfloat exact = v_exp(v_load(shares + i * stride) - top);
            const vfloat share = rounded ? v_round_to_bf16(exact) : exact;
            v_store(shares + i * stride, share);
            total += share;
        }
        v_store(space->fades + first / BATCH * stride + h, fade);
        if (p->a->paired)
            pair_rows(shares, count, LANES, stride, shares);
    }
    v_store(space->top + h, top);
    v_store(space->total + h, total);
}

/* To a panel of columns, from `col`, of some heads' outputs. */
static void add_values(const pass *p, size_t first_head, size_t end_head, size_t col)
{
    const attending *a = p->a;
    const attention_space *space = p->space;
    for (size_t first = 0; first < p->count; first += BATCH) {
        for (size_t h = first_head; h < end_head; h++) {
            const float fade = space->fades[first / BATCH * a->share_stride + h];
            float *output = space->outputs + h * a->stride + col;
            for (size_t c = 0; fade != 1 && c < PANEL; c += LANES)
                v_store(output + c, a->rounded ? v_drop_tiny(v_load(output + c) * fade)
                                               : v_load(output + c) * fade);
        }
        const float *values =
            a->paired ? space->values + first / 2 * a->stride : space->keys + first * a->stride;
        multiply(a, end_head - first_head, dsv4_min(BATCH, p->count - first),
                 (dsv4_gemm_operands){space->shares + first * a->share_stride + first_head, 1,
                                      a->share_stride, values + col, a->stride,
                                      space->outputs + first_head * a->stride + col, a->stride});
    }
}

static void finish_head(const void *context, size_t h, size_t thread)
{
    (void)thread;
    const pass *p = context;
    v_scale(p->space->outputs + h * p->a->stride, p->a->size, 1 / p->space->total[h],
            head_of(p, h));
    dsv4_rotate(&p->rotation, -1, head_of(p, h), p->a->size);
}

/* ---- With enough rows, a task has all the steps of some heads ---- */

static void attend_heads(const void *context, size_t task, size_t thread)
{
    const attending *a = context;
    const size_t first_head = task % a->tasks_per_row * a->heads_per_task;
    pass p = start_pass(a, &a->cpu->attention[thread], task / a->tasks_per_row, first_head,
                        dsv4_min(a->heads_per_task, a->op->head_count - first_head));
    for (size_t h = 0; h < p.heads; h += LANES)
        prepare_queries(&p, h);
    for (; p.first < p.attended.total; p.first += BATCH) {
        p.count = dsv4_min(BATCH, p.attended.total - p.first);
        load_vectors(&p, 0, p.count);
        find_logits(&p, 0, p.count);
        for (size_t h = 0; h < p.heads; h += LANES)
            soften(&p, h);
        for (size_t col = 0; col < a->size; col += PANEL)
            add_values(&p, 0, p.heads, col);
    }
    for (size_t h = 0; h < p.heads; h++)
        finish_head(&p, h, thread);
}

/* ---- With few, all threads share each step of a row ---- */

static size_t query_tasks(const pass *p)
{
    return p->first == 0 ? dsv4_ceil_div(p->heads, LANES) : 0;
}

static void load_task(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const pass *p = context;
    if (task < query_tasks(p)) {
        prepare_queries(p, task * LANES);
    } else {
        const size_t first = (task - query_tasks(p)) * GROUP;
        load_vectors(p, first, dsv4_min(first + GROUP, p->count));
    }
}

static void logits_task(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const pass *p = context;
    find_logits(p, task * GROUP, dsv4_min((task + 1) * GROUP, p->count));
}

static void soften_task(const void *context, size_t task, size_t thread)
{
    (void)thread;
    soften(context, task * LANES);
}

static void values_task(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const pass *p = context;
    const size_t groups = dsv4_ceil_div(p->heads, GROUP), first = task % groups * GROUP;
    add_values(p, first, dsv4_min(first + GROUP, p->heads), task / groups * PANEL);
}

static void attend_together(const attending *a, size_t r)
{
    dsv4_pool *pool = a->cpu->host.pool;
    pass p = start_pass(a, &a->cpu->attention[a->cpu->threads], r, 0, a->op->head_count);
    for (; p.first < p.attended.total; p.first += SHARED_SPAN) {
        p.count = dsv4_min(SHARED_SPAN, p.attended.total - p.first);
        const size_t groups = dsv4_ceil_div(p.count, GROUP);
        dsv4_pool_run(pool, query_tasks(&p) + groups, load_task, &p);
        dsv4_pool_run(pool, groups, logits_task, &p);
        dsv4_pool_run(pool, dsv4_ceil_div(p.heads, LANES), soften_task, &p);
        dsv4_pool_run(pool, dsv4_ceil_div(p.heads, GROUP) * dsv4_ceil_div(a->size, PANEL),
                      values_task, &p);
    }
    dsv4_pool_run(pool, p.heads, finish_head, &p);
}

static void attend(dsv4_backend *backend, dsv4_rows rows, const dsv4_attention *op)
{
    const dsv4_cpu *cpu = (const dsv4_cpu *)backend;
    const size_t size = backend->shape.head_size, heads = op->head_count;
    attending a = {cpu, rows.at, op,
                   backend->precision == DSV4_PRECISION_FAST && op->window_format.packed};
    a.paired = a.rounded && size % 2 == 0 && pairs_are_fast();
    a.size = size;
    a.stride = dsv4_padded_stride(size);
    a.share_stride = dsv4_padded_stride(heads);
    a.heads_per_task =
        dsv4_round_up(dsv4_ceil_div(heads, dsv4_ceil_div(cpu->threads, rows.count)), PANEL);
    a.tasks_per_row = dsv4_ceil_div(heads, a.heads_per_task);
    if (rows.count > 1 &&
        (rows.count > DSV4_FEW_ROWS || 2 * rows.count * a.tasks_per_row > cpu->threads))
        dsv4_pool_run(cpu->host.pool, rows.count * a.tasks_per_row, attend_heads, &a);
    else
        for (size_t r = 0; r < rows.count; r++)
            attend_together(&a, r);
}

void dsv4_install_attention(dsv4_cpu *cpu)
{
    const dsv4_shape *shape = &cpu->host.base.shape;
    dsv4_arena *arena = &cpu->host.arena;
    const size_t heads = dsv4_round_up(shape->heads, PANEL),
                 share_stride = dsv4_padded_stride(heads);
    const size_t stride = dsv4_padded_stride(shape->head_size);
    cpu->attention = dsv4_arena_take(arena, cpu->threads + 1, sizeof(attention_space));
    for (size_t t = 0; cpu->attention && t <= cpu->threads; t++) {
        const size_t span = t < cpu->threads ? BATCH : SHARED_SPAN;
        attention_space *space = &cpu->attention[t];
        space->queries = dsv4_arena_take(arena, heads * stride, sizeof(float));
        space->outputs = dsv4_arena_take(arena, heads * stride, sizeof(float));
        space->keys = dsv4_arena_take(arena, span * stride, sizeof(float));
        space->values = dsv4_arena_take(arena, span / 2 * stride, sizeof(float));
        space->shares = dsv4_arena_take(arena, span * share_stride, sizeof(float));
        space->fades = dsv4_arena_take(arena, span / BATCH * share_stride, sizeof(float));
        space->top = dsv4_arena_take(arena, heads, sizeof(float));
        space->total = dsv4_arena_take(arena, heads, sizeof(float));
    }
    cpu->host.base.ops.attend = attend;
}
