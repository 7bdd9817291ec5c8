/* Side tasks and epilogues in launches of their own, for many rows or without a product to join. */
#include "kernels/cuda/routing.cuh"
#include "kernels/cuda/side_tasks.cuh"

namespace
{

KERNEL(TASK_THREADS) lone_task(PARAMETERS side_task p)
{
    run_side_task(p, blockIdx.x);
}

struct normalising {
    const float *weight;
    float *x;
    size_t rows;
    int size;
    float eps;
};

/* A warp for each row. */
KERNEL(TASK_THREADS) normalise_rows(PARAMETERS normalising p)
{
    await_previous();
    const size_t r = blockIdx.x * TASK_WARPS + warp_id();
    if (r < p.rows)
        normalise_row(p.x + r * p.size, p.weight, p.size, p.eps);
}

struct lone_routing {
    routing route;
    unsigned *arrivals;
};

/* A warp for each row. The last block to finish groups all their pairs by expert. */
KERNEL(TASK_THREADS) route_and_group(PARAMETERS lone_routing p)
{
    await_previous();
    const int r = int(blockIdx.x) * TASK_WARPS + warp_id();
    if (r < p.route.row_count)
        route_row(p.route, size_t(r));
    if (last_to_arrive(p.arrivals, gridDim.x))
        group_pairs(p.route);
}

} // namespace

void dsv4_cuda_run_task(dsv4_cuda *cuda, const dsv4_side_task *task)
{
    const char *const NAMES[] = {nullptr, "sinkhorn", "cache_vectors", "keep_items"};
    const side_task p = side_task_of(cuda, *task);
    launch(cuda, named(lone_task, NAMES[task->kind]), {p.blocks()}, TASK_THREADS, p.shared_bytes(),
           p);
}

void dsv4_cuda_normalise(dsv4_cuda *cuda, size_t rows, const float *weight, size_t size, float *x)
{
    launch(cuda, NAMED(normalise_rows), {dsv4_ceil_div(rows, TASK_WARPS)}, TASK_THREADS, 0,
           {weight, x, rows, int(size), cuda->base.shape.norm_eps});
}

void dsv4_cuda_route(dsv4_cuda *cuda, dsv4_rows rows, const dsv4_routing *op)
{
    const routing route = routing_of(cuda, rows, *op);
    launch(cuda, NAMED(route_and_group), {dsv4_ceil_div(rows.count, TASK_WARPS)}, TASK_THREADS,
           route.shared_bytes(), {route, cuda->space.arrivals});
}
