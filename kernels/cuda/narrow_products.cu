/* Products for few tokens, whose time is that of reading the weights. Each slice has a warp. */
#include "kernels/cuda/products.cuh"
#include "kernels/cuda/routing.cuh"
#include "kernels/cuda/side_tasks.cuh"

namespace
{

constexpr int RING_BYTES = 8704; /* of a warp */
constexpr int MOST_PREFETCHED_BYTES = 32 << 10;
static_assert(SLICES == TASK_WARPS && GROUP_TOKENS == PLAIN_TOKENS);

/* The side task's blocks come first in the grid's y. */
struct narrow_multiplication {
    multiplication m;
    side_task task;
    unsigned task_blocks;
    int epilogue_product; /* or -1 */
    const float *norm;    /* null for routing */
    routing route;
    unsigned *arrivals;
};

using warp_sums = float[GROUP_TOKENS][TILE_ROWS];

/* A warp's tiles on their way from global to shared memory, several ahead of the one in use. */
template <typename F> struct tile_stream {
    static constexpr unsigned DEPTH = RING_BYTES / F::BYTES;
    static_assert(DEPTH >= 2);
    tile_copier<F> copier;
    uint8_t *ring, *lane_in_ring;
    int count;
    unsigned taken = 0;

    METHOD void request(unsigned index)
    {
        copier.request_next(lane_in_ring + index % DEPTH * F::BYTES, int(index) < count);
        commit_copies();
    }

    METHOD void start()
    {
#pragma unroll 1
        for (unsigned index = 0; index < DEPTH - 1; index++)
            request(index);
    }

    /* Each is valid until the next is taken. */
    METHOD const uint8_t *take()
    {
        await_copies<DEPTH - 2>();
        __syncwarp();
        request(taken + DEPTH - 1);
        return ring + taken++ % DEPTH * F::BYTES;
    }
};

/* x is at the lane's first quad of the tile. With RAGGED, it ends after `cols`. */
template <typename F, bool RAGGED>
DEVICE void add_tile(const uint8_t *tile, const quad *grids, const float *x, int cols,
                     float (&sums)[4])
{
    /* Enough independent work to hide latency; more would run out of registers. */
    constexpr int BLOCKS = F::COLS / BLOCK_COLS, TOGETHER = RAGGED ? 1 : F::UNROLL ? BLOCKS : 2;
#pragma unroll 1
    for (int first = 0; first < BLOCKS; first += TOGETHER) {
        UNROLLED
        for (int i = 0; i < TOGETHER; i++) {
            const auto input = [&](int step) {
                const int col = (first + i) * BLOCK_COLS + step * (F::OCTETS ? 4 : STEP_COLS);
                return RAGGED && col >= cols ? quad{} : round_quad(load_as<float4>(x + col));
            };
            const quad a = input(0), b = input(1);
            add_block<F>(F::decode(tile, first + i, grids), {a.x, a.y, b.x, b.y}, sums);
        }
    }
}

template <typename F> DEVICE void multiply_slice(const block_job &job, float (&sums)[4])
{
    const int share = tiles_per_slice<F>(job.matrix), first = warp_id() * share;
    const int count = min(share, job.matrix.tiles_across<F>() - first);
    const uint8_t *tiles = job.matrix.tiles_at<F>(job.first_row) + size_t(first) * F::BYTES;
    uint8_t *ring = dynamic_shared() + warp_id() * RING_BYTES;
    tile_stream<F> stream = {copier_of<F>(tiles), ring, ring + 16 * lane_id(), count};
    stream.start();
    if (!job.m.experts) {
        prefetch_bytes(tiles, min(count * F::BYTES, MOST_PREFETCHED_BYTES));
        await_previous();
    }

    const int mine = quad_column<F>(0), line = lane_id() % 4 * BLOCK_COLS % F::COLS;
    const float *x =
        job.p.x + job.input_row(lane_id() / 4) * job.p.x_stride + first * F::COLS + mine;
    const int whole = min(count, job.matrix.cols / F::COLS - first);
#pragma unroll 1
    for (; int(stream.taken) < whole; x += F::COLS) {
        UNROLLED
        for (int ahead = F::COLS; ahead < 2 * F::COLS; ahead += 4 * BLOCK_COLS)
            if (int(stream.taken) + 1 < whole)
                prefetch(x + (line - mine) + ahead);
        add_tile<F, false>(stream.take(), job.m.grids, x, 0, sums);
    }
    if constexpr (F::RAGGED)
        if (int(stream.taken) < count)
            add_tile<F, true>(stream.take(), job.m.grids, x, job.matrix.cols % F::COLS - mine,
                              sums);
    UNROLLED
    for (float &sum : sums)
        sum *= F::UNIT;
}

DEVICE void multiply_on_tensor_cores(const block_job &job, warp_sums &out)
{
    float sums[4] = {};
    with_format(job.matrix,
                [&](auto format) INLINED { multiply_slice<decltype(format)>(job, sums); });
    UNROLLED
    for (int i = 0; i < 4; i++)
        out[2 * (lane_id() % 4) + i % 2][lane_id() / 4 + 8 * (i / 2)] = sums[i];
}

DEVICE void multiply_in_float32(const block_job &job, warp_sums &out)
{
    await_previous();
    const float *x[PLAIN_TOKENS];
    UNROLLED
    for (int token = 0; token < PLAIN_TOKENS; token++)
        x[token] = job.p.x + job.input_row(token) * job.p.x_stride;
    const int cols = job.matrix.cols;
    multiply_plainly(
        job.matrix, job.first_row, {warp_id(), ceil_div(cols, BLOCK_COLS), SLICES}, job.m.grids,
        job.group.count, [&](int token, int col) { return col < cols ? x[token][col] : 0; }, out);
}

DEVICE void deliver(const block_job &job, const warp_sums (&partials)[SLICES])
{
    const int token = thread_id() / TILE_ROWS, place = thread_id() % TILE_ROWS;
    __syncthreads();
    if (token >= job.group.count || !job.has_output(job.first_row + place))
        return;
    float total = 0;
    for (const warp_sums &slice : partials)
        total += slice[token][place];
    float &y = job.output(job.output_row(token), job.first_row + place);
    y = job.gated ? job.activation(y, total) : total;
}

DEVICE void run_epilogue(const narrow_multiplication &n, unsigned row_block)
{
    const product &p = n.m.products[n.epilogue_product];
    if (row_block < p.first_block || row_block >= p.end_block ||
        !last_to_arrive(n.arrivals, p.end_block - p.first_block))
        return;
    if (!n.norm)
        return route_all(n.route);
    for (int r = warp_id(); r < n.m.rows; r += TASK_WARPS)
        normalise_row(p.y + size_t(r) * p.y_stride, n.norm, int(p.y_stride), n.task.norm_eps);
}

template <typename Multiply>
DEVICE void run_block(const narrow_multiplication &n, Multiply multiply)
{
    __shared__ warp_sums partials[SLICES];
    if (blockIdx.y < n.task_blocks)
        return run_side_task(n.task, blockIdx.y);
    const unsigned row_block = blockIdx.y - n.task_blocks;
    for_each_matrix<TILE_ROWS, GROUP_TOKENS>(n.m, row_block, [&](const block_job &job) INLINED {
        multiply(job, partials[warp_id()]);
        deliver(job, partials);
    });
    if (n.epilogue_product >= 0)
        run_epilogue(n, row_block);
}

KERNEL(TASK_THREADS) plain_products(PARAMETERS narrow_multiplication n)
{
    run_block(n,
              [](const block_job &job, warp_sums &out) INLINED { multiply_in_float32(job, out); });
}

PACKED_KERNEL(TASK_THREADS, 4) narrow_products(PARAMETERS narrow_multiplication n)
{
    run_block(n, [](const block_job &job, warp_sums &out)
                     INLINED { multiply_on_tensor_cores(job, out); });
}

} // namespace

void launch_narrow(dsv4_cuda *cuda, const multiplication &m, size_t groups, bool tensor_cores,
                   const dsv4_side_task *task, const dsv4_epilogue *epilogue)
{
    narrow_multiplication n = {m, side_task_of(cuda, task ? *task : dsv4_side_task{})};
    n.task_blocks = n.task.blocks();
    n.epilogue_product = epilogue ? int(epilogue->product) : -1;
    n.norm = epilogue ? epilogue->norm : nullptr;
    n.arrivals = cuda->space.arrivals;
    size_t shared_bytes = dsv4_max(tensor_cores ? SLICES * RING_BYTES : 0, n.task.shared_bytes());
    if (epilogue && epilogue->routing) {
        n.route = routing_of(cuda, {epilogue->rows, size_t(m.rows)}, *epilogue->routing);
        shared_bytes = dsv4_max(shared_bytes, n.route.shared_bytes());
    }
    launch(cuda, tensor_cores ? NAMED(narrow_products) : NAMED(plain_products),
           {groups, n.task_blocks + m.row_blocks()}, TASK_THREADS, shared_bytes, n);
}
