/* Attention for all of a row's heads at once: they share every cached vector, so each is decoded
 * once and the work is two matrix products. Heads lie in the lanes, which makes the softmax
 * elementwise. It runs over the vectors in batches, rescaling as the maximum grows.
 * Packed vectors are exact in BF16, and `fast` rounds the queries and shares that meet them. */
#include "kernels/cpu/simd/simd.h"

#define BATCH ((size_t)64) /* part of the arithmetic: changing it changes bits */

/* `heads` below is a task's heads, rounded up to whole panels. */
typedef struct dsv4_attention_space {
    float *queries;            /* [panel of heads][stride][PANEL] */
    float *outputs;            /* [heads][stride] */
    float *vectors;            /* [BATCH][stride], zero beyond head_size */
    float *pairs;              /* room for `vectors` in pairs */
    float *shares;             /* [BATCH][padded stride of heads] */
    float *top, *total, *fade; /* [heads] */
} attention_space;

typedef struct {
    const dsv4_cpu *cpu;
    const dsv4_row *rows;
    const dsv4_attention *op;
    size_t tasks_per_row, heads_per_task;
    bool rounded, paired; /* the second changes no bits */
} attending;

/* Row i of `out`, which may be `rows`, pairs rows 2i and 2i + 1. */
static void pair_rows(const float *rows, size_t count, size_t size, size_t stride, float *out)
{
    for (size_t i = 0; i < count; i += 2, rows += 2 * stride, out += stride)
        for (size_t c = 0; c < size; c += LANES)
            v_store(out + c, v_pair(v_load(rows + c),
                                    i + 1 < count ? v_load(rows + stride + c) : v_splat(0)));
}

/* Also clears the outputs, which it borrows. */
static void prepare_queries(const attending *a, const float *raw, size_t heads,
                            const dsv4_rotation *rotation, const attention_space *space)
{
    const dsv4_shape *shape = &a->cpu->host.base.shape;
    const size_t size = shape->head_size, stride = dsv4_padded_stride(size);
    const size_t bytes = dsv4_round_up(heads, PANEL) * stride * sizeof(float);
    for (size_t h = 0; h < heads; h++, raw += size) {
        float *query = space->outputs + h * stride;
        const float scale = a->op->plain_queries ? 1 : v_inverse_rms(raw, size, shape->norm_eps);
        v_scale(raw, size, scale / sqrtf((float)size), query);
        dsv4_rotate(rotation, 1, query, size);
        if (a->rounded)
            dsv4_round_to_bf16(query, size);
    }
    for (size_t h = 0; h < heads; h += PANEL) {
        float *panel = space->queries + h * stride;
        dsv4_transpose_panel(space->outputs + h * stride, stride, dsv4_round_up(size, 4), panel);
        if (a->paired)
            pair_rows(panel, size, PANEL, PANEL, panel);
    }
    memset(space->outputs, 0, bytes);
}

/* Turns the logits of LANES heads, starting at h, into shares of the running total. */
static void soften(const attention_space *space, size_t h, size_t count, size_t share_stride,
                   bool rounded)
{
    float *shares = space->shares + h;
    const vfloat old_top = v_load(space->top + h);
    vfloat top = old_top;
    for (size_t i = 0; i < count; i++)
        top = v_max(top, v_load(shares + i * share_stride));

    const vfloat fade = v_exp(old_top - top);
    vfloat total = v_load(space->total + h) * fade;
    for (size_t i = 0; i < count; i++) {
        const vfloat exact = v_exp(v_load(shares + i * share_stride) - top);
        const vfloat share = rounded ? v_round_to_bf16(exact) : exact;
        v_store(shares + i * share_stride, share);
        total += share;
    }
    v_store(space->top + h, top);
    v_store(space->total + h, total);
    v_store(space->fade + h, fade);
}

static void add_batch(const attending *a, const attention_space *space, size_t heads, size_t count)
{
    const size_t size = a->op->window_format.size, together = a->paired ? 2 : 1;
    const size_t stride = dsv4_padded_stride(size), share_stride = dsv4_padded_stride(heads);
    void (*const gemm)(size_t, size_t, dsv4_gemm_operands) =
        a->paired ? dsv4_gemm_pairs : dsv4_gemm;
    const size_t key_stride = stride / together;

    for (size_t i = 0; a->paired && i < count; i++)
        dsv4_pair_up(space->vectors + i * stride, size, space->pairs + i * key_stride);
    const float *vectors = a->paired ? space->pairs : space->vectors;
    memset(space->shares, 0, count * share_stride * sizeof(float));
    for (size_t h = 0; h < heads; h += PANEL)
        gemm(count, size / together,
             (dsv4_gemm_operands){vectors, key_stride, 1, space->queries + h * stride, PANEL,
                                  space->shares + h, share_stride});
    for (size_t h = 0; h < heads; h += LANES)
        soften(space, h, count, share_stride, a->rounded);

    for (size_t h = 0; h < heads; h++) {
        const float fade = space->fade[h];
        float *output = space->outputs + h * stride;
        for (size_t c = 0; fade != 1 && c < size; c += LANES)
            v_store(output + c, a->rounded ? v_drop_tiny(v_load(output + c) * fade)
                                           : v_load(output + c) * fade);
    }
    if (a->paired) {
        pair_rows(space->shares, count, heads, share_stride, space->shares);
        pair_rows(space->vectors, count, dsv4_round_up(size, PANEL), stride, space->pairs);
    }
    for (size_t c = 0; c < size; c += PANEL)
        gemm(heads, dsv4_ceil_div(count, together),
             (dsv4_gemm_operands){space->shares, 1, share_stride, vectors + c, stride,
                                  space->outputs + c, stride});
}

static void attend_heads(const void *context, size_t task, size_t thread)
{
    const attending *a = context;
    const dsv4_attention *op = a->op;
    const dsv4_shape *shape = &a->cpu->host.base.shape;
    const attention_space *space = &a->cpu->attention[thread];
    const size_t size = shape->head_size, stride = dsv4_padded_stride(size);
    const size_t r = task / a->tasks_per_row, first = task % a->tasks_per_row * a->heads_per_task;
    const size_t heads = dsv4_min(a->heads_per_task, op->head_count - first);
    float *result = op->heads + (r * op->head_count + first) * size;

    dsv4_rotation rotation;
    dsv4_rotation_at(op->frequencies, shape->rope_size, (size_t)a->rows[r].position, &rotation);
    prepare_queries(a, result, heads, &rotation, space);
    for (size_t h = 0; h < heads; h++) { /* the sink takes a share but brings no value */
        space->top[h] = op->sink[first + h];
        space->total[h] = 1;
    }

    const dsv4_attended attended = dsv4_attended_by(shape, op, &a->rows[r]);
    for (size_t done = 0; done < attended.total; done += BATCH) {
        const size_t count = dsv4_min(BATCH, attended.total - done);
        for (size_t i = 0; i < count; i++) {
            float *vector = space->vectors + i * stride;
            dsv4_load_cached(dsv4_attended_format(op, attended, done + i),
                             dsv4_attended_item(shape, op, a->rows, r, attended, done + i), vector);
            if (a->rounded) /* only the tail can hold tiny values */
                dsv4_round_to_bf16(vector + size - shape->rope_size, shape->rope_size);
        }
        add_batch(a, space, heads, count);
    }

    for (size_t h = 0; h < heads; h++) {
        v_scale(space->outputs + h * stride, size, 1 / space->total[h], result + h * size);
        dsv4_rotate(&rotation, -1, result + h * size, size);
    }
}

static void attend(dsv4_backend *backend, dsv4_rows rows, const dsv4_attention *op)
{
    const dsv4_cpu *cpu = (const dsv4_cpu *)backend;
    /* A row's heads are divided only when there are too few rows to occupy the threads. */
    const size_t parts = dsv4_ceil_div(cpu->threads, rows.count), heads = op->head_count;
    const size_t heads_per_task = dsv4_round_up(dsv4_ceil_div(heads, parts), PANEL);
    attending a = {cpu, rows.at, op, dsv4_ceil_div(heads, heads_per_task), heads_per_task};
    a.rounded = backend->precision == DSV4_PRECISION_FAST && op->window_format.packed;
    a.paired = a.rounded && op->window_format.size % 2 == 0 && pairs_are_fast();
    dsv4_pool_run(cpu->host.pool, rows.count * a.tasks_per_row, attend_heads, &a);
}

void dsv4_install_attention(dsv4_cpu *cpu)
{
    const dsv4_shape *shape = &cpu->host.base.shape;
    dsv4_arena *arena = &cpu->host.arena;
    const size_t heads = dsv4_round_up(shape->heads, PANEL);
    const size_t stride = dsv4_padded_stride(shape->head_size);
    cpu->attention = dsv4_arena_take(arena, cpu->threads, sizeof(attention_space));
    for (size_t t = 0; cpu->attention && t < cpu->threads; t++) {
        attention_space *space = &cpu->attention[t];
        space->queries = dsv4_arena_take(arena, heads * stride, sizeof(float));
        space->outputs = dsv4_arena_take(arena, heads * stride, sizeof(float));
        space->vectors = dsv4_arena_take(arena, BATCH * stride, sizeof(float));
        space->pairs = dsv4_arena_take(arena, BATCH / 2 * stride, sizeof(float));
        space->shares = dsv4_arena_take(arena, BATCH * dsv4_padded_stride(heads), sizeof(float));
        space->top = dsv4_arena_take(arena, heads, sizeof(float));
        space->total = dsv4_arena_take(arena, heads, sizeof(float));
        space->fade = dsv4_arena_take(arena, heads, sizeof(float));
    }
    cpu->host.base.ops.attend = attend;
}
