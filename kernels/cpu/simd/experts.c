/* The mixture of experts. Tokens are grouped by expert, so a step reads each expert once. */
#include "kernels/cpu/simd/simd.h"

/* A token-expert *pair* is one row going to one expert, the shared one included.
 * Pairs are sorted by expert. */
typedef struct dsv4_expert_space {
    float *scores;      /* [row][experts] */
    size_t *first_pair; /* [experts + 2]: expert e has the pairs from [e] up to [e + 1] */
    int32_t *pair_rows; /* [pair]: its row */
    size_t *pair_of;    /* [row][active_experts + 1] */
    float *inner;       /* [pair][gate, up][expert_size]; the activation replaces the gate */
    float *outputs;     /* [pair][this shard's part of hidden] */
} expert_space;

typedef struct {
    const dsv4_shape *shape;
    const expert_space *space;
    const dsv4_mixture *op;
    const dsv4_row *rows;
    dsv4_part inner, outer; /* this shard's, of expert_size and of hidden */
} mixing;

enum { SCORED_EXPERTS = 32 }; /* by one task */

static void score(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const mixing *m = context;
    const size_t experts = m->op->routing.experts, parts = dsv4_ceil_div(experts, SCORED_EXPERTS);
    const size_t r = task / parts, first = task % parts * SCORED_EXPERTS;
    dsv4_score_experts(&m->op->routing, r,
                       (dsv4_part){first, dsv4_min(SCORED_EXPERTS, experts - first)},
                       m->space->scores + r * experts);
}

static void route(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const mixing *m = context;
    dsv4_route_row(m->shape, &m->op->routing, m->rows, r,
                   m->space->scores + r * m->op->routing.experts);
}

static size_t expert_of(const mixing *m, size_t r, size_t choice)
{
    const size_t active = m->op->routing.active_experts;
    return choice < active ? (size_t)m->op->routing.chosen[r * active + choice]
                           : m->op->routing.experts;
}

/* A counting sort. */
static void sort_pairs(const mixing *m, size_t rows)
{
    const size_t choices = m->op->routing.active_experts + 1, experts = m->op->routing.experts + 1;
    size_t *bounds = m->space->first_pair;
    memset(bounds, 0, (experts + 1) * sizeof *bounds);
    for (size_t i = 0; i < rows * choices; i++)
        bounds[expert_of(m, i / choices, i % choices)]++;
    for (size_t e = 0; e < experts; e++)
        bounds[e + 1] += bounds[e];
    for (size_t i = rows * choices; i-- > 0;) {
        const size_t routed_pair = --bounds[expert_of(m, i / choices, i % choices)];
        m->space->pair_rows[routed_pair] = (int32_t)(i / choices);
        m->space->pair_of[i] = routed_pair;
    }
}

static void activate(const void *context, size_t routed_pair, size_t thread)
{
    (void)thread;
    const mixing *m = context;
    const size_t size = m->shape->expert_size, own = m->inner.count;
    const vfloat limit = v_splat(m->shape->swiglu_limit);
    float *inner = m->space->inner + routed_pair * 2 * size + m->inner.first;
    for (size_t c = 0; c < own; c += LANES) {
        const vfloat gate = v_min(limit, v_load_upto(inner + c, own - c));
        const vfloat up = v_max(-limit, v_min(limit, v_load_upto(inner + size + c, own - c)));
        v_store_upto(inner + c, own - c, gate / (1 + v_exp(-gate)) * up);
    }
}

static void combine(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const mixing *m = context;
    const size_t own = m->outer.count, active = m->op->routing.active_experts;
    const size_t *routed_pairs = m->space->pair_of + r * (active + 1);
    const float *weights = m->op->routing.weights + r * active;
    float *y = m->op->y + r * m->shape->hidden + m->outer.first;
    for (size_t c = 0; c < own; c += LANES) {
        const float *outputs = m->space->outputs + c;
        vfloat sum = v_load_upto(outputs + routed_pairs[active] * own, own - c);
        for (size_t i = 0; i < active; i++)
            sum = v_fma(v_splat(weights[i]), v_load_upto(outputs + routed_pairs[i] * own, own - c),
                        sum);
        v_store_upto(y + c, own - c, sum);
    }
}

static void run_experts(dsv4_backend *backend, dsv4_rows step, const dsv4_mixture *op)
{
    dsv4_cpu *cpu = (dsv4_cpu *)backend;
    const dsv4_shape *shape = &backend->shape;
    const expert_space *space = cpu->experts;
    const size_t hidden = shape->hidden, size = shape->expert_size, rows = step.count;
    const size_t pairs = rows * (op->routing.active_experts + 1);
    const mixing m = {shape,
                      space,
                      op,
                      step.at,
                      dsv4_own_outputs(&op->experts->gate, backend->shard),
                      dsv4_own_outputs(&op->experts->down, backend->shard)};
    if (!op->routing.table)
        dsv4_pool_run(cpu->host.pool, rows * dsv4_ceil_div(op->routing.experts, SCORED_EXPERTS),
                      score, &m);
    dsv4_pool_run(cpu->host.pool, rows, route, &m);
    sort_pairs(&m, rows);

    for (size_t e = 0; e <= op->routing.experts; e++) {
        const size_t first = space->first_pair[e], routed_pairs = space->first_pair[e + 1] - first;
        float *inner = space->inner + first * 2 * size + m.inner.first;
        const dsv4_product gate = {.matrix = &op->experts[e].gate,
                                   .first_output = 0,
                                   .outputs = m.inner.count,
                                   .x = op->x,
                                   .x_stride = hidden,
                                   .y = inner,
                                   .y_stride = 2 * size};
        const dsv4_product up = {.matrix = &op->experts[e].up,
                                 .first_output = 0,
                                 .outputs = m.inner.count,
                                 .x = op->x,
                                 .x_stride = hidden,
                                 .y = inner + size,
                                 .y_stride = 2 * size};
        dsv4_queue_product(cpu, &gate, routed_pairs, space->pair_rows + first);
        dsv4_queue_product(cpu, &up, routed_pairs, space->pair_rows + first);
    }
    dsv4_run_products(cpu);
    dsv4_pool_run(cpu->host.pool, pairs, activate, &m);
    if (m.inner.count < size)
        dsv4_host_gather(backend, pairs,
                         &(dsv4_divided){space->inner, 2 * size, op->experts->gate.parts}, 1);

    for (size_t e = 0; e <= op->routing.experts; e++) {
        const size_t first = space->first_pair[e], routed_pairs = space->first_pair[e + 1] - first;
        const float *inner = space->inner + first * 2 * size;
        float *outputs = space->outputs + first * m.outer.count;
        const dsv4_product down = {.matrix = &op->experts[e].down,
                                   .first_output = 0,
                                   .outputs = m.outer.count,
                                   .x = inner,
                                   .x_stride = 2 * size,
                                   .y = outputs,
                                   .y_stride = m.outer.count};
        dsv4_queue_product(cpu, &down, routed_pairs, NULL);
    }
    dsv4_run_products(cpu);
    dsv4_pool_run(cpu->host.pool, rows, combine, &m);
}

void dsv4_install_experts(dsv4_cpu *cpu)
{
    const dsv4_shape *shape = &cpu->host.base.shape;
    dsv4_arena *arena = &cpu->host.arena;
    expert_space *space = cpu->experts = dsv4_arena_take(arena, 1, sizeof *space);
    if (!space)
        return;
    const size_t routed_pairs = cpu->max_rows * (shape->active_experts + 1);
    space->scores = dsv4_arena_take(arena, cpu->max_rows, shape->experts * sizeof(float));
    space->first_pair = dsv4_arena_take(arena, shape->experts + 2, sizeof(size_t));
    space->pair_rows = dsv4_arena_take(arena, routed_pairs, sizeof(int32_t));
    space->pair_of = dsv4_arena_take(arena, routed_pairs, sizeof(size_t));
    space->inner = dsv4_arena_take(arena, routed_pairs, 2 * shape->expert_size * sizeof(float));
    space->outputs = dsv4_arena_take(arena, routed_pairs, shape->hidden * sizeof(float));
    cpu->host.base.ops.run_experts = run_experts;
}
