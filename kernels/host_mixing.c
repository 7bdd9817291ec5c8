/* The coefficients of a hyper-connection, and of Engram's gate. */
#include <math.h>

#include "base/maths.h"
#include "kernels/host.h"

static float sigmoid(float x)
{
    return (float)(1 / (1 + dsv4_exp(-x)));
}

static void softmax_plus_eps(float *line, float eps)
{
    float top = line[0], total = 0;
    for (size_t j = 1; j < DSV4_STREAMS; j++)
        top = line[j] > top ? line[j] : top;
    for (size_t j = 0; j < DSV4_STREAMS; j++) {
        line[j] = (float)dsv4_exp(line[j] - top);
        total += line[j];
    }
    for (size_t j = 0; j < DSV4_STREAMS; j++)
        line[j] = line[j] / total + eps;
}

/* Divides each row, or with the strides swapped each column, by its sum. */
static void balance(float *carry, size_t line_stride, size_t item_stride, float eps)
{
    for (size_t i = 0; i < DSV4_STREAMS; i++) {
        float *line = carry + i * line_stride;
        float total = 0;
        for (size_t j = 0; j < DSV4_STREAMS; j++)
            total += line[j * item_stride];
        for (size_t j = 0; j < DSV4_STREAMS; j++)
            line[j * item_stride] /= total + eps;
    }
}

static void find_coefficients(const dsv4_shape *shape, const dsv4_mixer *mixer, float inverse_rms,
                              float *mix)
{
    for (size_t i = 0; i < mixer->fn.rows; i++)
        mix[i] =
            mixer->scale[dsv4_min(i / DSV4_STREAMS, 2)] * (mix[i] * inverse_rms) + mixer->base[i];
    for (size_t i = 0; i < DSV4_STREAMS; i++)
        mix[i] = sigmoid(mix[i]) + shape->mix_eps;
    if (mixer->fn.rows < DSV4_MIX_SIZE)
        return;

    float *post = mix + DSV4_MIX_POST, *carry = mix + DSV4_MIX_CARRY;
    for (size_t i = 0; i < DSV4_STREAMS; i++) {
        post[i] = 2 * sigmoid(post[i]);
        softmax_plus_eps(carry + i * DSV4_STREAMS, shape->mix_eps);
    }
    /* Sinkhorn's iteration, in which the softmax was the first pass over the rows. */
    for (size_t pass = 0; pass < shape->sinkhorn_iterations; pass++) {
        if (pass > 0)
            balance(carry, DSV4_STREAMS, 1, shape->mix_eps);
        balance(carry, 1, DSV4_STREAMS, shape->mix_eps);
    }
}

void dsv4_mix_coefficients(const dsv4_shape *shape, const dsv4_mixer *mixer, float inverse_rms,
                           float *carried, float *mix, float weights[DSV4_STREAMS])
{
    const size_t bytes = DSV4_STREAMS * sizeof(float);
    if (mixer->fn.rows > 0)
        find_coefficients(shape, mixer, inverse_rms, mix);
    memcpy(weights, carried ? carried : mix, bytes);
    if (carried && mixer->fn.rows > 0)
        memcpy(carried, mix, bytes);
}

float dsv4_engram_share(float sum, float stream_scale, float key_scale, size_t hidden)
{
    return sigmoid(dsv4_signed_root(sum * stream_scale * key_scale / sqrtf((float)hidden)));
}
