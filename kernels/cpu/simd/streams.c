/* Into and out of the residual streams, and norms. */
#include "kernels/cpu/simd/simd.h"

static void normalise_vector(const float *weight, size_t size, float eps, float *x)
{
    const float scale = v_inverse_rms(x, size, eps);
    for (size_t c = 0; c < size; c += LANES)
        v_store_upto(x + c, size - c,
                     v_load_upto(x + c, size - c) * scale * v_load_upto(weight + c, size - c));
}

typedef struct {
    const float *weight;
    size_t size;
    float eps;
    float *x;
} normalising;

static void normalise_row(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const normalising *op = context;
    normalise_vector(op->weight, op->size, op->eps, op->x + r * op->size);
}

static void normalise(dsv4_backend *backend, size_t rows, const float *weight, size_t size,
                      float *x)
{
    const normalising op = {weight, size, backend->shape.norm_eps, x};
    dsv4_pool_run(((dsv4_host *)backend)->pool, rows, normalise_row, &op);
}

typedef struct {
    const dsv4_shape *shape;
    const dsv4_mixer *mixer;
    const float *streams;
    float *carried, *mix, *x;
    float *inverse_rms; /* of a lone row, found beside its product */
} mixing_in;

static void mix_in_row(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const mixing_in *op = context;
    const size_t hidden = op->shape->hidden, width = DSV4_STREAMS * hidden;
    const float *streams = op->streams + r * width;
    float *mix = op->mix + r * DSV4_MIX_SIZE, *x = op->x + r * hidden;

    float weights[DSV4_STREAMS];
    const float scale =
        op->inverse_rms ? *op->inverse_rms : v_inverse_rms(streams, width, op->shape->norm_eps);
    dsv4_mix_coefficients(op->shape, op->mixer, scale,
                          op->carried ? op->carried + r * DSV4_STREAMS : NULL, mix, weights);
    for (size_t c = 0; c < hidden; c += LANES) {
        vfloat sum = v_splat(0);
        UNROLLED
        for (size_t i = 0; i < DSV4_STREAMS; i++)
            sum =
                v_fma(v_splat(weights[i]), v_load_upto(streams + i * hidden + c, hidden - c), sum);
        v_store_upto(x + c, hidden - c, sum);
    }
    if (op->mixer->norm)
        normalise_vector(op->mixer->norm, hidden, op->shape->norm_eps, x);
}

/* Only the first lanes count; the others read on into the next columns. */
static void multiply_group(const void *context, size_t group, size_t thread)
{
    (void)thread;
    const mixing_in *op = context;
    const dsv4_matrix *fn = &op->mixer->fn;
    float sums[PANEL] = {0};
    if (group * GROUP_ROWS == fn->rows) {
        *op->inverse_rms = v_inverse_rms(op->streams, fn->cols, op->shape->norm_eps);
        return;
    }
    dsv4_gemm(1, fn->cols,
              (dsv4_gemm_operands){op->streams, 0, 1,
                                   dsv4_row_groups(fn) + group * fn->cols * GROUP_ROWS, GROUP_ROWS,
                                   sums});
    memcpy(op->mix + group * GROUP_ROWS, sums, GROUP_ROWS * sizeof *sums);
}

static void mix_in(dsv4_backend *backend, size_t rows, const dsv4_mixer *mixer,
                   const float *streams, float *carried, float *mix, float *x)
{
    const dsv4_matrix *fn = &mixer->fn;
    const dsv4_product product = {.matrix = fn,
                                  .first_output = 0,
                                  .outputs = fn->rows,
                                  .x = streams,
                                  .x_stride = fn->cols,
                                  .y = mix,
                                  .y_stride = DSV4_MIX_SIZE};
    dsv4_pool *pool = ((dsv4_host *)backend)->pool;
    float inverse_rms;
    const bool by_groups = rows == 1 && dsv4_row_groups(fn);
    const mixing_in op = {
        &backend->shape, mixer, streams, carried, mix, x, by_groups ? &inverse_rms : NULL};
    if (by_groups)
        dsv4_pool_run(pool, fn->rows / GROUP_ROWS + 1, multiply_group, &op);
    else if (fn->rows > 0)
        backend->ops.multiply(backend, rows, &product, 1);
    dsv4_pool_run(pool, rows, mix_in_row, &op);
}

typedef struct {
    size_t hidden;
    const float *mix, *y;
    float *streams;
} mixing_out;

static void mix_out_row(const void *context, size_t r, size_t thread)
{
    (void)thread;
    const mixing_out *op = context;
    const size_t hidden = op->hidden;
    const float *mix = op->mix + r * DSV4_MIX_SIZE;
    float *streams = op->streams + r * DSV4_STREAMS * hidden;

    for (size_t c = 0; c < hidden; c += LANES) {
        const vfloat y = v_load_upto(op->y + r * hidden + c, hidden - c);
        vfloat old[DSV4_STREAMS];
        UNROLLED
        for (size_t i = 0; i < DSV4_STREAMS; i++)
            old[i] = v_load_upto(streams + i * hidden + c, hidden - c);
        UNROLLED
        for (size_t j = 0; j < DSV4_STREAMS; j++) {
            vfloat sum = y * mix[DSV4_MIX_POST + j];
            UNROLLED
            for (size_t i = 0; i < DSV4_STREAMS; i++)
                sum = v_fma(v_splat(mix[DSV4_MIX_CARRY + i * DSV4_STREAMS + j]), old[i], sum);
            v_store_upto(streams + j * hidden + c, hidden - c, sum);
        }
    }
}

static void mix_out(dsv4_backend *backend, size_t rows, const float *mix, const float *y,
                    float *streams)
{
    const mixing_out op = {backend->shape.hidden, mix, y, streams};
    dsv4_pool_run(((dsv4_host *)backend)->pool, rows, mix_out_row, &op);
}

typedef struct {
    const dsv4_shape *shape;
    const float *gate, *engram_kv;
    float *streams;
} engram_gating;

static float sum_of_triple_products(const float *a, const float *b, const float *c, size_t size)
{
    vfloat partial[WIDE_SUM / LANES] = {0};
    for (size_t at = 0; at < size; at += LANES) {
        const vfloat pair = v_load_upto(a + at, size - at) * v_load_upto(b + at, size - at);
        vfloat *sum = &partial[at % WIDE_SUM / LANES];
        *sum = v_fma(pair, v_load_upto(c + at, size - at), *sum);
    }
    return v_total(partial);
}

static void gate_stream(const void *context, size_t task, size_t thread)
{
    (void)thread;
    const engram_gating *op = context;
    const size_t hidden = op->shape->hidden, r = task / DSV4_STREAMS, i = task % DSV4_STREAMS;
    const float *keys = op->engram_kv + r * (DSV4_STREAMS + 1) * hidden;
    const float *key = keys + i * hidden, *value = keys + DSV4_STREAMS * hidden;
    float *stream = op->streams + task * hidden;

    const float eps = op->shape->norm_eps;
    const vfloat share = v_splat(dsv4_engram_share(
        sum_of_triple_products(stream, op->gate + i * hidden, key, hidden),
        v_inverse_rms(stream, hidden, eps), v_inverse_rms(key, hidden, eps), hidden));
    for (size_t c = 0; c < hidden; c += LANES)
        v_store_upto(
            stream + c, hidden - c,
            v_fma(share, v_load_upto(value + c, hidden - c), v_load_upto(stream + c, hidden - c)));
}

static void engram_gate(dsv4_backend *backend, size_t rows, const float *gate,
                        const float *engram_kv, float *streams)
{
    const engram_gating op = {&backend->shape, gate, engram_kv, streams};
    dsv4_pool_run(((dsv4_host *)backend)->pool, rows * DSV4_STREAMS, gate_stream, &op);
}

void dsv4_install_streams(dsv4_cpu *cpu)
{
    dsv4_ops *ops = &cpu->host.base.ops;
    ops->normalise = normalise;
    ops->mix_in = mix_in;
    ops->mix_out = mix_out;
    ops->engram_gate = engram_gate;
}
