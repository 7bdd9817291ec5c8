/* Brings cached vectors and queries into the form that dsv4_gemm reads. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/minifloat.h"

static void load_fp8(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    const size_t coded = dsv4_cache_coded(format), tail_size = format->size - coded;
    const unsigned run_bits = dsv4_cache_run_bits(format);
    const uint8_t *scales = stored + dsv4_cache_scales_at(format);
    for (size_t c = 0; c < coded; c += VECTOR_BYTES) {
        vfloat values[4];
        v_from_e4m3(v_load_words(stored + c), values);
        UNROLLED
        for (size_t i = 0, at = c; i < 4; i++, at += LANES)
            v_store(vector + at, values[i] * (256 * dsv4_from_e8m0(scales[at >> run_bits])));
    }
    const uint8_t *restrict tail = stored + coded;
    for (size_t i = 0; i < tail_size; i++)
        vector[coded + i] = dsv4_from_bf16(dsv4_load_u16(tail + 2 * i));
}

static void load_fp4(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    const dsv4_cache_format known = *format;
    const uint8_t *scales = stored + dsv4_cache_scales_at(&known);
    vword shifts, in_second_word;
    for (uint32_t lane = 0; lane < LANES; lane++) {
        shifts[lane] = 4 * (lane % 8);
        in_second_word[lane] = lane < 8 ? 0 : UINT32_MAX;
    }
    for (size_t c = 0; c < known.size; c += LANES) {
        uint32_t words[2] = {0};
        memcpy(words, stored + c / 2, LANES / 2);
        const vword codes = ((words[0] & ~in_second_word) | (words[1] & in_second_word)) >> shifts;
        const vfloat doubled = v_to_float((vint)(DSV4_E2M1_DOUBLED >> 4 * (codes & 7) & 15));
        const float scale = dsv4_cache_scale(&known, scales[c >> dsv4_cache_run_bits(&known)]);
        v_store(vector + c, (vfloat)((vword)doubled | (codes & 8) << 28) * 0.5f * scale);
    }
}

void dsv4_load_cached(const dsv4_cache_format *format, const uint8_t *stored, float *vector)
{
    const bool fp8 = dsv4_cache_is_fp8(format);
    if (!format->packed || dsv4_cache_coded(format) % (fp8 ? VECTOR_BYTES : LANES) != 0)
        dsv4_cache_load(format, stored, vector);
    else
        (fp8 ? load_fp8 : load_fp4)(format, stored, vector);
}

void dsv4_transpose_lanes(const float *vectors, size_t stride, size_t size, size_t first,
                          float *panels)
{
    float *out = panels + dsv4_lane_at(first, stride);
    for (size_t c = 0; c < size; c += 4) {
        vword columns[4];
        v_load_columns((const uint8_t *)(vectors + first * stride + c), stride * sizeof(float),
                       columns);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            v_store(out + (c + j) * PANEL, (vfloat)columns[j]);
    }
}
