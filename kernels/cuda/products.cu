/* Which kernel a product takes. Narrow and wide give the same bits, so between them it is a matter
 * of speed alone. */
#include <algorithm>

#include "kernels/cuda/products.cuh"

namespace
{

/* Tensor kernels load activations four at a time. Whether they can depends on shapes alone. */
bool is_aligned(const dsv4_product &p)
{
    return (p.matrix->cols | p.x_stride) % 4 == 0 && reinterpret_cast<uintptr_t>(p.x) % 16 == 0;
}

void number_blocks(multiplication &m, size_t block_rows)
{
    unsigned blocks = 0;
    for (product *p = m.products; p < m.products + m.product_count; p++) {
        p->first_block = blocks;
        blocks += unsigned(dsv4_ceil_div(
            size_t(p->end_output - p->first_output / TILE_ROWS * TILE_ROWS), block_rows));
        p->end_block = blocks;
    }
}

/* False if there is no room. */
bool place_rounded_inputs(const dsv4_cuda *cuda, multiplication &m)
{
    size_t used = 0;
    for (int i = 0; i < m.product_count; i++) {
        product &p = m.products[i];
        const product &before = m.products[std::max(i - 1, 0)];
        if (i > 0 && p.x == before.x && p.x_stride == before.x_stride &&
            p.matrix.cols == before.matrix.cols) {
            p.rounded_x = before.rounded_x;
            continue;
        }
        const size_t stride = dsv4_cuda_rounded_width(size_t(p.matrix.cols));
        if (used + size_t(m.rows) * stride > cuda->space.rounded_capacity)
            return false;
        p.rounded_x = {cuda->space.rounded + used, stride};
        used += size_t(m.rows) * stride;
    }
    return true;
}

bool multiply_wide_if_faster(dsv4_cuda *cuda, multiplication &m)
{
    const size_t groups = dsv4_ceil_div(size_t(m.rows), WIDE_TOKENS);
    number_blocks(m, WIDE_ROWS);
    const bool fills = 2 * groups * m.row_blocks() >= cuda->multiprocessors;
    if (m.rows <= GROUP_TOKENS || !(fills || cuda->options.prefer_wide) ||
        !place_rounded_inputs(cuda, m))
        return false;
    int tile_bytes = 0;
    for (int i = 0; i < m.product_count; i++)
        tile_bytes = std::max(tile_bytes, tile_size_of(m.products[i].matrix).bytes);
    round_inputs(cuda, m);
    launch_wide(cuda, m, groups, tile_bytes);
    return true;
}

bool experts_fit_tensor_cores(const dsv4_cuda *cuda)
{
    return cuda->tensor_cores && (cuda->base.shape.hidden | cuda->base.shape.expert_size) % 4 == 0;
}

int largest_tile_bytes(const dsv4_mixture &op)
{
    int most = 0;
    for (const dsv4_expert *e = op.experts; e <= op.experts + op.routing.experts; e++)
        for (const dsv4_matrix *matrix : {&e->gate, &e->up, &e->down})
            most = std::max(most, tile_size_of(tiled(*matrix)).bytes);
    return most;
}

/* Of all routed pairs, but for the matrix. */
product expert_product(const dsv4_matrix &like, size_t shard, const float *x, float *y,
                       uint16_t *rounded)
{
    const dsv4_part own = dsv4_own_outputs(&like, shard);
    const size_t inputs = like.cols;
    product p = {};
    p.matrix.cols = int(inputs);
    p.end_output = int(own.count);
    p.x = x;
    p.y = y + own.first;
    p.x_stride = inputs;
    p.y_stride = dsv4_matrix_outputs(&like);
    p.rounded_x = {rounded, dsv4_cuda_rounded_width(inputs)};
    return p;
}

} // namespace

void dsv4_cuda_multiply(dsv4_cuda *cuda, size_t rows, const dsv4_product *products, size_t count,
                        const dsv4_side_task *task, const dsv4_epilogue *epilogue)
{
    multiplication m = {{}, int(count), int(rows), grids_of(cuda)};
    m.pairs_per_input = 1;
    bool tensor_cores = cuda->tensor_cores;
    for (size_t i = 0; i < count; i++) {
        const dsv4_product &p = products[i];
        tensor_cores &= is_aligned(p);
        m.products[i] = {
            tiled(*p.matrix), int(p.first_output), int(p.first_output + p.outputs), 0, 0, p.x, p.y,
            p.x_stride,       p.y_stride};
    }
    if (tensor_cores && multiply_wide_if_faster(cuda, m))
        return;
    number_blocks(m, TILE_ROWS);
    launch_narrow(cuda, m, dsv4_ceil_div(rows, GROUP_TOKENS), tensor_cores, task, epilogue);
}

size_t dsv4_cuda_group_size(const dsv4_cuda *cuda, size_t rows, const dsv4_routing *routing)
{
    const size_t usual_pairs =
        cuda->options.prefer_wide ? rows : rows * routing->active_experts / routing->experts;
    return experts_fit_tensor_cores(cuda) && usual_pairs > GROUP_TOKENS ? WIDE_TOKENS
                                                                        : GROUP_TOKENS;
}

void dsv4_cuda_multiply_experts(dsv4_cuda *cuda, size_t rows, const dsv4_mixture *op)
{
    const dsv4_shape &s = cuda->base.shape;
    const dsv4_cuda_space &space = cuda->space;
    const size_t choices = op->routing.active_experts + 1, pairs = rows * choices;
    const size_t group_size = dsv4_cuda_group_size(cuda, rows, &op->routing);
    const size_t groups = dsv4_min(pairs, op->routing.experts + 1 + pairs / group_size);
    const bool wide = group_size == WIDE_TOKENS;
    const dsv4_expert_waves waves = dsv4_cuda_plan_waves(cuda, rows, op);

    multiplication down = {{},
                           1,
                           int(rows),
                           grids_of(cuda),
                           waves.experts,
                           space.groups,
                           space.group_count,
                           space.routed_pairs,
                           waves.wave_of};
    multiplication up = down;
    up.products[0] = expert_product(op->experts->gate, cuda->base.shard, op->x, space.expert_inner,
                                    space.rounded);
    down.products[0] = expert_product(op->experts->down, cuda->base.shard, space.expert_inner,
                                      space.expert_outputs, space.rounded_inner);
    up.pairs_per_input = int(choices);
    down.pairs_per_input = 1;
    up.gated = true;
    up.limit = s.swiglu_limit;

    const int tile_bytes = wide ? largest_tile_bytes(*op) : 0;
    const auto run_waves = [&](dsv4_expert_matrices which) {
        for (size_t wave = 0; wave < waves.count; wave++) {
            if (waves.wave_of)
                dsv4_cuda_fetch_wave(cuda, wave, which);
            for (multiplication *m : {&up, &down}) {
                if (!(which & (m->gated ? DSV4_GATE_AND_UP : DSV4_DOWN)))
                    continue;
                m->wave = int(wave);
                number_blocks(*m, wide ? WIDE_ROWS : TILE_ROWS);
                if (wide)
                    launch_wide(cuda, *m, groups, tile_bytes);
                else
                    launch_narrow(cuda, *m, groups, experts_fit_tensor_cores(cuda), nullptr,
                                  nullptr);
            }
        }
    };
    if (wide)
        round_inputs(cuda, up);
    const dsv4_divided inner = {space.expert_inner, s.expert_size, op->experts->gate.parts};
    if (inner.parts.shards == 0) {
        up.rounded_y = down.products[0].rounded_x;
        return run_waves(DSV4_WHOLE_EXPERTS);
    }
    /* Each shard has a cache of its own, so their waves need not agree. */
    run_waves(DSV4_GATE_AND_UP);
    cuda->base.ops.gather(&cuda->base, pairs, &inner, 1);
    if (wide) {
        multiplication of_pairs = down;
        of_pairs.rows = int(pairs);
        round_inputs(cuda, of_pairs);
    }
    run_waves(DSV4_DOWN);
}
