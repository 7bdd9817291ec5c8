/* Matrix products: the kernels, and which one a launch uses. One launch takes several matrices of
 * any formats, or all the chosen experts. */
#include "kernels/cuda/tensor_products.cuh"

namespace
{

constexpr size_t MAX_PRODUCTS = 16;
constexpr int NARROW_THREADS = SLICES * WARP, WIDE_THREADS = WIDE_WARPS * WARP;
static_assert(SLICES == PLAIN_WARPS && GROUP_TOKENS == PLAIN_TOKENS);

struct product {
    tiled_matrix matrix;
    int first_output, end_output;
    unsigned first_block; /* in the grid's y */
    const float *x;
    float *y;
    size_t x_stride, y_stride;
};

/* The grid's x is the group of tokens, and its y the block of rows.
 * With `experts`, products[0] lacks a matrix, and the rows of its y are pairs. */
struct multiplication {
    product products[MAX_PRODUCTS];
    int product_count, rows;
    const quad *grids;

    const dsv4_expert *experts;
    const dsv4_pair_group *groups;
    const int32_t *group_count, *routed_pairs;
    int pairs_per_input; /* how many share a row of x */
    bool gated;          /* gate and up, rather than down */
    float limit;
};

/* Calls multiply(job) for each matrix of this block. */
template <int ROWS, int TOKENS, typename Multiply>
DEVICE void run_block(const multiplication &m, Multiply multiply)
{
    __shared__ const float *x_of[TOKENS];
    __shared__ float *y_of[TOKENS];
    if (m.experts && int(blockIdx.x) >= *m.group_count)
        return;
    int index = 0;
    while (index + 1 < m.product_count && m.products[index + 1].first_block <= blockIdx.y)
        index++;
    const product &p = m.products[index];
    const int first_token = int(blockIdx.x) * TOKENS;
    const dsv4_pair_group group =
        m.experts ? m.groups[blockIdx.x]
                  : dsv4_pair_group{0, first_token, min(TOKENS, m.rows - first_token)};
    if (thread_id() < TOKENS) {
        const int token = group.first + min(thread_id(), group.count - 1);
        const int routed_pair = m.experts ? m.routed_pairs[token] : token;
        x_of[thread_id()] = p.x + size_t(routed_pair / m.pairs_per_input) * p.x_stride;
        y_of[thread_id()] = p.y + size_t(routed_pair) * p.y_stride;
    }

    const int first_row =
        p.first_output / TILE_ROWS * TILE_ROWS + int(blockIdx.y - p.first_block) * ROWS;
    block_job job = {p.matrix,    m.grids, first_row, p.first_output, p.end_output,
                     group.count, x_of,    y_of,      false,          m.limit};
#pragma unroll 1
    for (int pass = 0; pass <= int(m.gated); pass++) {
        if (m.experts) {
            const dsv4_expert &expert = m.experts[group.expert];
            job.matrix = tiled(!m.gated ? expert.down : pass == 0 ? expert.gate : expert.up);
        }
        job.gated = pass == 1;
        __syncthreads();
        multiply(job);
    }
}

using slice_sums = float[SLICES][GROUP_TOKENS][TILE_ROWS];

DEVICE void deliver_slices(const block_job &job, const slice_sums &partials)
{
    const int token = thread_id() / TILE_ROWS, row = thread_id() % TILE_ROWS;
    __syncthreads();
    float total = 0;
    for (int slice = 0; slice < SLICES && token < job.tokens; slice++)
        total += partials[slice][token][row];
    job.deliver(token, job.first_row + row, total);
}

KERNEL(NARROW_THREADS) plain_products(PARAMETERS multiplication m)
{
    __shared__ slice_sums partials;
    run_block<TILE_ROWS, GROUP_TOKENS>(m, [&](const block_job &job) INLINED {
        multiply_plainly(
            job.matrix, job.first_row, 0, (job.matrix.cols + BLOCK_COLS - 1) / BLOCK_COLS,
            job.grids, job.tokens, [&](int token) { return job.x_of[token]; }, partials[warp_id()]);
        deliver_slices(job, partials);
    });
}

KERNEL(NARROW_THREADS) narrow_products(PARAMETERS multiplication m)
{
    __shared__ slice_sums partials;
    run_block<TILE_ROWS, GROUP_TOKENS>(m, [&](const block_job &job) INLINED {
        with_format(job.matrix,
                    [&](auto format) INLINED { multiply_narrow<decltype(format)>(job, partials); });
        deliver_slices(job, partials);
    });
}

KERNEL(WIDE_THREADS) wide_products(PARAMETERS multiplication m)
{
    run_block<WIDE_ROWS, WIDE_TOKENS>(m, [&](const block_job &job) INLINED {
        const float *results = reinterpret_cast<const float *>(dynamic_shared());
        for (int first = 0, taken = 0; first < job.tokens; first += taken) {
            with_format(job.matrix, [&](auto format) INLINED {
                multiply_wide<decltype(format)>(job, first);
                taken = wide_inputs<decltype(format)>::TOKENS;
            });
            __syncthreads();
            const int row = thread_id() % WIDE_ROWS, count = min(taken, job.tokens - first);
            for (int token = thread_id() / WIDE_ROWS; token < count;
                 token += WIDE_THREADS / WIDE_ROWS)
                job.deliver(first + token, job.first_row + row,
                            results[token * RESULT_STRIDE + row]);
            __syncthreads();
        }
    });
}

struct product_kernel {
    named_kernel<multiplication> kernel;
    unsigned threads;
    size_t shared_bytes, rows, tokens; /* of a block */
};

const product_kernel PLAIN = {NAMED(plain_products), NARROW_THREADS, 0, TILE_ROWS, GROUP_TOKENS};
const product_kernel NARROW = {NAMED(narrow_products), NARROW_THREADS, NARROW_SHARED_BYTES,
                               TILE_ROWS, GROUP_TOKENS};
const product_kernel WIDE = {NAMED(wide_products), WIDE_THREADS, WIDE_SHARED_BYTES, WIDE_ROWS,
                             WIDE_TOKENS};

/* Narrow and wide give the same bits, so this is a matter of speed alone. */
const product_kernel &tensor_kernel(const dsv4_cuda *cuda, size_t tokens, size_t outputs)
{
    const size_t wide_blocks =
        dsv4_ceil_div(tokens, WIDE.tokens) * dsv4_ceil_div(outputs, WIDE.rows);
    const bool fills = cuda->options.prefer_wide || 2 * wide_blocks >= cuda->multiprocessors;
    return tokens > GROUP_TOKENS && fills ? WIDE : NARROW;
}

/* Tensor kernels load activations four at a time. Whether they can depends on shapes alone. */
bool is_aligned(const dsv4_product &p)
{
    return (p.matrix->cols | p.x_stride) % 4 == 0 && reinterpret_cast<uintptr_t>(p.x) % 16 == 0;
}

void multiply_some(dsv4_cuda *cuda, size_t rows, const dsv4_product *products, size_t count)
{
    bool tensor = cuda->tensor_cores;
    size_t outputs = 0;
    for (size_t i = 0; i < count; i++) {
        tensor &= is_aligned(products[i]);
        outputs += products[i].outputs;
    }
    const product_kernel &k = tensor ? tensor_kernel(cuda, rows, outputs) : PLAIN;

    multiplication m = {{}, int(count), int(rows), static_cast<const quad *>(cuda->space.grids)};
    m.pairs_per_input = 1;
    size_t blocks = 0;
    for (size_t i = 0; i < count; i++) {
        const dsv4_product &p = products[i];
        m.products[i] = {tiled(*p.matrix),
                         int(p.first_output),
                         int(p.first_output + p.outputs),
                         unsigned(blocks),
                         p.x,
                         p.y,
                         p.x_stride,
                         p.y_stride};
        blocks += dsv4_ceil_div(p.first_output % TILE_ROWS + p.outputs, k.rows);
    }
    launch(cuda, k.kernel, {dsv4_ceil_div(rows, k.tokens), blocks}, k.threads, k.shared_bytes, m);
}

void multiply(dsv4_backend *backend, size_t rows, const dsv4_product *products, size_t count)
{
    for (size_t first = 0; first < count; first += MAX_PRODUCTS)
        multiply_some(cuda_of(backend), rows, products + first,
                      dsv4_min(MAX_PRODUCTS, count - first));
}

const product_kernel &expert_kernel(const dsv4_cuda *cuda, size_t rows, const dsv4_routing &routing)
{
    const dsv4_shape &s = cuda->base.shape;
    if (!cuda->tensor_cores || (s.hidden | s.expert_size) % 4 != 0)
        return PLAIN;
    const size_t usual_pairs =
        cuda->options.prefer_wide ? rows : rows * routing.active_experts / routing.experts;
    return usual_pairs > GROUP_TOKENS ? WIDE : NARROW;
}

} // namespace

size_t dsv4_cuda_group_size(const dsv4_cuda *cuda, size_t rows, const dsv4_routing *routing)
{
    return expert_kernel(cuda, rows, *routing).tokens;
}

void dsv4_cuda_multiply_experts(dsv4_cuda *cuda, size_t rows, const dsv4_mixture *op)
{
    const dsv4_shape &s = cuda->base.shape;
    const dsv4_cuda_space &space = cuda->space;
    const product_kernel &k = expert_kernel(cuda, rows, op->routing);
    const size_t choices = op->routing.active_experts + 1, routed_pairs = rows * choices;
    const size_t most_groups =
        dsv4_min(routed_pairs, op->routing.experts + 1 + routed_pairs / k.tokens);

    multiplication m = {{},
                        1,
                        int(rows),
                        static_cast<const quad *>(space.grids),
                        op->resident_experts,
                        space.groups,
                        space.group_count,
                        space.routed_pairs,
                        int(choices),
                        true,
                        s.swiglu_limit};
    m.products[0] = {{},           0, int(s.expert_size), 0, op->x, space.expert_inner, s.hidden,
                     s.expert_size};
    launch(cuda, k.kernel, {most_groups, dsv4_ceil_div(s.expert_size, k.rows)}, k.threads,
           k.shared_bytes, m);

    m.pairs_per_input = 1;
    m.gated = false;
    m.products[0] = {
        {}, 0, int(s.hidden), 0, space.expert_inner, space.expert_outputs, s.expert_size, s.hidden};
    launch(cuda, k.kernel, {most_groups, dsv4_ceil_div(s.hidden, k.rows)}, k.threads,
           k.shared_bytes, m);
}

void dsv4_cuda_install_products(dsv4_cuda *cuda)
{
    cuda->base.ops.multiply = multiply;
}
