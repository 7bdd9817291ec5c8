/* Activations in 8 bits. */
#include "kernels/cpu/simd/tile.h"
#include "kernels/minifloat.h"

#define BLOCK_VECTORS (BLOCK / LANES)

/* Comparing bits lets a NaN win, so that it reaches the result through the scale. */
TEMPLATE vint larger_magnitude(vint largest, vfloat value)
{
    const vint bits = (vint)value & INT32_MAX, wins = bits > largest;
    return (bits & wins) | (largest & ~wins);
}

/* For up to LANES blocks, each in its lane. */
static vfloat largest_magnitudes(const float *x, size_t blocks, bool of_pairs_too)
{
    typedef uint64_t vpair __attribute__((vector_size(VECTOR_BYTES)));
    vint by_block[LANES] = {0};
    for (size_t b = 0; b < blocks; b++) {
        UNROLLED
        for (size_t i = 0; i < BLOCK_VECTORS; i++) {
            const vfloat v = v_load(x + b * BLOCK + i * LANES);
            by_block[b] = larger_magnitude(by_block[b], v);
            if (of_pairs_too)
                by_block[b] = larger_magnitude(by_block[b], v + (vfloat)((vpair)v >> 32));
        }
    }
    vint largest = {0};
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane += 4) {
        vword columns[4];
        v_load_columns((const uint8_t *)by_block + 4 * lane, VECTOR_BYTES, columns);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            largest = larger_magnitude(largest, (vfloat)columns[j]);
    }
    return (vfloat)largest;
}

TEMPLATE void put_evens_first(const int8_t *restrict codes, const size_t count,
                              int8_t *restrict out)
{
    for (size_t i = 0; i < count / 2; i++) {
        out[i] = codes[2 * i];
        out[count / 2 + i] = codes[2 * i + 1];
    }
}

TEMPLATE void encode_block(const float *restrict x, float inverse, dsv4_int8_layout layout,
                           int8_t *restrict out)
{
    int8_t codes[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) /* the sum rounds, and leaves the integer in the low bits */
        codes[i] = (int8_t)dsv4_float_bits(x[i] * inverse + 0x1.8p23f);
    if (!layout.evens_first) {
        memcpy(out, codes, BLOCK);
    } else if (layout.half_runs) {
        put_evens_first(codes, BLOCK / 2, out);
        put_evens_first(codes + BLOCK / 2, BLOCK / 2, out + BLOCK / 2);
    } else {
        put_evens_first(codes, BLOCK, out);
    }
}

void dsv4_quantise(dsv4_int8_layout layout, const float *x, size_t blocks, dsv4_int8_input *out)
{
    out->has_moderate_scales = true;
    for (size_t first = 0; first < blocks; first += LANES) {
        const size_t count = dsv4_min(LANES, blocks - first);
        const vfloat top = largest_magnitudes(x + first * BLOCK, count, layout.full_range);
        const vfloat inverse = (vfloat)((vint)(127 / top) & (top > 0x1p-120f) & (top < INFINITY));
        const vfloat scales = top / 127;
        out->has_moderate_scales &=
            (v_true_lanes((vint)dsv4_immoderate(scales)) & ((1u << count) - 1)) == 0;
        for (size_t b = 0; b < count; b++) {
            out->scales[first + b] = scales[b];
            encode_block(x + (first + b) * BLOCK, inverse[b], layout,
                         out->codes + (first + b) * BLOCK);
        }
    }
    dsv4_sum_runs(layout, blocks, out);
}

void dsv4_sum_runs(dsv4_int8_layout layout, size_t blocks, dsv4_int8_input *out)
{
    /* For each half block, the sum of its words' first two codes and of their last two. */
    int32_t firsts[MAX_RUNS], seconds[MAX_RUNS];
    for (size_t half = 0; half < 2 * blocks; half += LANES) {
        vword words[4];
        vint first = {0}, second = {0};
        v_load_columns((const uint8_t *)out->codes + half * BLOCK / 2, BLOCK / 2, words);
        UNROLLED
        for (size_t j = 0; j < 4; j++) {
            first += ((vint)(words[j] << 24) >> 24) + ((vint)(words[j] << 16) >> 24);
            second += ((vint)(words[j] << 8) >> 24) + ((vint)words[j] >> 24);
        }
        v_store_words((uint8_t *)(firsts + half), (vword)first);
        v_store_words((uint8_t *)(seconds + half), (vword)second);
    }
    const size_t runs = layout.half_runs ? 2 * blocks : blocks;
    for (size_t run = 0; run < runs; run++) {
        const int32_t first =
            layout.half_runs ? firsts[run] : firsts[2 * run] + firsts[2 * run + 1];
        const int32_t second =
            layout.half_runs ? seconds[run] : seconds[2 * run] + seconds[2 * run + 1];
        // NOLINTNEXTLINE(bugprone-branch-clone): they differ on AVX2
        out->starts[run] = layout.small ? dot_small_start(layout.offset, first, second)
                                        : dot_start(layout.offset, first, second);
        if (layout.minimums)
            out->sums[run] =
                out->scales[layout.half_runs ? run / 2 : run] * (float)(first + second);
    }
}
