/* Which operations share a launch. A decode layer's fusions are
 *
 *   the experts' sum + mix_out + mix_in
 *   a product + the norm of its output, or the routing by it
 *   a product + Sinkhorn's iteration, the caches' update or their upkeep, beside it */
#include "kernels/cuda/internal.h"

static void launch_products(dsv4_cuda *cuda, const dsv4_epilogue *epilogue)
{
    dsv4_held_operations *held = &cuda->held;
    const dsv4_side_task task = held->task;
    const size_t count = held->product_count;
    held->task.kind = DSV4_NO_TASK;
    held->product_count = 0;
    dsv4_cuda_multiply(cuda, held->rows, held->products, count, &task, epilogue);
}

void dsv4_cuda_flush(dsv4_cuda *cuda)
{
    dsv4_held_operations *held = &cuda->held;
    if (held->product_count > 0) {
        launch_products(cuda, NULL);
    } else if (held->task.kind != DSV4_NO_TASK) {
        const dsv4_side_task task = held->task;
        held->task.kind = DSV4_NO_TASK;
        dsv4_cuda_run_task(cuda, &task);
    } else if (held->end.rows > 0) {
        const dsv4_sublayer_end end = held->end;
        held->end.rows = 0;
        dsv4_cuda_end_sublayer(cuda, &end);
    }
}

/* ---- side tasks ---- */

static void hold_task(dsv4_backend *backend, dsv4_side_task task)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_cuda_flush(cuda);
    cuda->held.task = task;
}

static void update_caches(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    hold_task(backend, (dsv4_side_task){DSV4_CACHE_VECTORS, rows, *op});
}

static void keep(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    hold_task(backend, (dsv4_side_task){DSV4_KEEP_ITEMS, rows, *op});
}

typedef struct {
    const void *start;
    size_t row_bytes;
} operand;

static bool overlap(operand a, size_t a_rows, operand b, size_t b_rows)
{
    const uintptr_t x = (uintptr_t)a.start, y = (uintptr_t)b.start;
    return a.start && b.start && x < y + b_rows * b.row_bytes && y < x + a_rows * a.row_bytes;
}

/* Pages and the rings' kept items are never a product's operands. */
static bool touches(const dsv4_side_task *task, operand other, size_t rows)
{
    const dsv4_cache_update *op = &task->caches;
    operand own[3 + 3 * DSV4_MAX_COMPRESSIONS] = {
        {task->mix, DSV4_MIX_SIZE * sizeof(float)},
        {op->vectors, op->recipe.format.size * sizeof(float)},
        {op->window.fresh, op->window.item_bytes}};
    for (size_t i = 0; i < op->compression_count; i++) {
        const dsv4_compression *c = &op->compressions[i];
        const size_t bytes = c->recipe.format.size * sizeof(float);
        own[3 + 3 * i] = (operand){c->pending.fresh, c->pending.item_bytes};
        own[4 + 3 * i] = (operand){c->pooled, bytes};
        own[5 + 3 * i] = (operand){c->normed, bytes};
    }
    bool found = false;
    for (size_t i = 0; i < DSV4_COUNT(own); i++)
        found |= overlap(own[i], task->rows.count, other, rows);
    return found;
}

static bool can_run_beside(const dsv4_side_task *task, size_t rows, const dsv4_product *products,
                           size_t count)
{
    bool can = task->kind != DSV4_NO_TASK && task->rows.count <= DSV4_CUDA_FEW_ROWS;
    for (const dsv4_product *p = products; can && p < products + count; p++)
        can =
            !touches(task, (operand){p->x, dsv4_max(p->x_stride, p->matrix->cols) * sizeof *p->x},
                     rows) &&
            !touches(task, (operand){p->y, dsv4_max(p->y_stride, p->outputs) * sizeof *p->y}, rows);
    return can;
}

/* ---- products and their epilogues ---- */

static void multiply(dsv4_backend *backend, size_t rows, const dsv4_product *products, size_t count)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_held_operations *held = &cuda->held;
    if (rows > DSV4_CUDA_FEW_ROWS || count > DSV4_CUDA_MAX_PRODUCTS) {
        for (size_t first = 0; first < count; first += DSV4_CUDA_MAX_PRODUCTS)
            dsv4_cuda_multiply(cuda, rows, products + first,
                               dsv4_min(DSV4_CUDA_MAX_PRODUCTS, count - first), NULL, NULL);
        return;
    }
    if (held->product_count > 0 || !can_run_beside(&held->task, rows, products, count))
        dsv4_cuda_flush(cuda);
    held->rows = rows;
    held->product_count = count;
    for (size_t i = 0; i < count; i++) {
        held->matrices[i] = *products[i].matrix;
        held->products[i] = products[i];
        held->products[i].matrix = &held->matrices[i];
    }
}

/* Launches the held products with the epilogue, if one of them makes just y[rows][size]. */
static bool finish_product(dsv4_cuda *cuda, size_t rows, const float *y, size_t size,
                           dsv4_epilogue epilogue)
{
    const dsv4_held_operations *held = &cuda->held;
    for (size_t i = 0; held->rows == rows && i < held->product_count; i++) {
        const dsv4_product *p = &held->products[i];
        if (p->y != y || p->outputs != size || p->y_stride != size)
            continue;
        epilogue.product = i;
        launch_products(cuda, &epilogue);
        return true;
    }
    return false;
}

static void normalise(dsv4_backend *backend, size_t rows, const float *weight, size_t size,
                      float *x)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    if (!finish_product(cuda, rows, x, size, (dsv4_epilogue){.norm = weight}))
        dsv4_cuda_normalise(cuda, rows, weight, size, x);
}

/* ---- from one sublayer to the next ---- */

static void run_experts(dsv4_backend *backend, dsv4_rows rows, const dsv4_mixture *op)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    const dsv4_routing *routing = &op->routing;
    if (!finish_product(cuda, rows.count, routing->logits, routing->experts,
                        (dsv4_epilogue){.routing = routing, .rows = rows.at}))
        dsv4_cuda_route(cuda, rows, routing);
    dsv4_cuda_multiply_experts(cuda, rows.count, op);
    cuda->held.end = (dsv4_sublayer_end){.rows = rows.count,
                                         .expert_weights = routing->weights,
                                         .active_experts = routing->active_experts,
                                         .expert_sum = op->y};
}

static void mix_out(dsv4_backend *backend, size_t rows, const float *mix, const float *y,
                    float *streams)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_sublayer_end *end = &cuda->held.end;
    if (end->rows != rows || end->expert_sum != y || end->streams) {
        dsv4_cuda_flush(cuda);
        *end = (dsv4_sublayer_end){.rows = rows};
    }
    end->y = y;
    end->mix = mix;
    end->streams = streams;
}

static void mix_in(dsv4_backend *backend, size_t rows, const dsv4_mixer *mixer,
                   const float *streams, float *carried, float *mix, float *x)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_sublayer_end *held = &cuda->held.end, end = {0};
    if (held->rows == rows && held->streams == streams && mixer->fn.rows > 0) {
        end = *held;
        held->rows = 0;
    }
    dsv4_cuda_mix_in(cuda, rows, &end, mixer, streams, carried, mix, x);
    if (mixer->fn.rows == DSV4_MIX_SIZE)
        hold_task(backend, (dsv4_side_task){DSV4_SINKHORN, {NULL, rows}, .mix = mix});
}

void dsv4_cuda_install_fusion(dsv4_cuda *cuda)
{
    dsv4_ops *ops = &cuda->base.ops;
    ops->update_caches = update_caches;
    ops->keep = keep;
    ops->multiply = multiply;
    ops->normalise = normalise;
    ops->run_experts = run_experts;
    ops->mix_out = mix_out;
    ops->mix_in = mix_in;
}
