/* Brings cached vectors and queries into the form that dsv4_gemm reads. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/minifloat.h"

static void load_fp8(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    const size_t coded = dsv4_cache_coded(format);
    const uint8_t *scales = stored + dsv4_cache_scales_at(format);
    for (size_t c = 0; c < coded; c += VECTOR_BYTES) {
        const float scale = 256 * dsv4_from_e8m0(scales[c / DSV4_FP8_RUN]);
        vfloat values[4];
        v_from_e4m3(v_load_words(stored + c), values);
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            v_store(vector + c + i * LANES, values[i] * scale);
    }
    const uint8_t *restrict tail = stored + coded;
    for (size_t i = 0; i < format->rope_size; i++)
        vector[coded + i] = dsv4_from_bf16(dsv4_load_u16(tail + 2 * i));
}

void dsv4_load_cached(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    if (format->packed && format->rounding == DSV4_ROUND_FP8 &&
        dsv4_cache_coded(format) % DSV4_FP8_RUN == 0)
        load_fp8(format, stored, vector);
    else
        dsv4_cache_load(format, stored, vector);
}

void dsv4_transpose_panel(const float *vectors, size_t stride, size_t size, float *out)
{
    for (size_t c = 0; c < size; c += 4)
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            vword columns[4];
            v_load_columns((const uint8_t *)(vectors + lane * stride + c), stride * sizeof(float),
                           columns);
            UNROLLED
            for (size_t j = 0; j < 4; j++)
                v_store(out + (c + j) * PANEL + lane, (vfloat)columns[j]);
        }
}
