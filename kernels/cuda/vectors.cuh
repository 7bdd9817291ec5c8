/* Rotating and rounding head vectors, as kernels/cache.c defines it. */
#ifndef DSV4_KERNELS_CUDA_VECTORS_CUH
#define DSV4_KERNELS_CUDA_VECTORS_CUH

#include "kernels/cuda/common.cuh"

constexpr int MAX_HEAD_SIZE = DSV4_CUDA_MAX_HEAD_SIZE;

/* Cosine and sine. The model was trained with the angle rounded to float32. Reducing it in double
 * keeps sincosf's slow path, with its local memory, out of the kernels. */
DEVICE float2 turn_at(float frequency, size_t position)
{
    const double turns = double(float(position) * frequency) * (0.5 * M_1_PI);
    float2 turn;
    sincospif(float(2 * (turns - rint(turns))), &turn.y, &turn.x);
    return turn;
}

DEVICE void rotate_pair(float2 turn, float &a, float &b)
{
    const float first = a * turn.x - b * turn.y;
    b = a * turn.y + b * turn.x;
    a = first;
}

/* The functions below are for one warp, and a vector in shared memory. */

/* `direction` is 1 for forward and -1 for back. */
DEVICE void rotate_tail(float *vector, const dsv4_cache_format &format, const float *frequencies,
                        size_t position, float direction)
{
    float *tail = vector + format.size - format.rope_size;
    __syncwarp();
    for (size_t i = lane_id(); i < format.rope_size / 2; i += WARP) {
        const float2 turn = turn_at(frequencies[i], position);
        rotate_pair({turn.x, direction * turn.y}, tail[2 * i], tail[2 * i + 1]);
    }
    __syncwarp();
}

/* The scale of a run whose values the lanes hold. Comparing bits lets a NaN win. */
DEVICE uint8_t scale_of_run(float a, float b, float least, float largest_code)
{
    const uint32_t mine = max(__float_as_uint(fabsf(a)), __float_as_uint(fabsf(b)));
    const uint32_t top = max(__reduce_max_sync(ALL_LANES, mine), __float_as_uint(least));
    return dsv4_to_e8m0_upward(__uint_as_float(top) * (1 / largest_code));
}

DEVICE void round_to_fp8(const dsv4_cache_format &format, float *vector, uint8_t *packed)
{
    const int coded = int(dsv4_cache_coded(&format));
    for (int first = 0; first < coded; first += DSV4_FP8_RUN) {
        const int low = first + lane_id(), high = low + WARP;
        const uint8_t scale = scale_of_run(low < coded ? vector[low] : 0,
                                           high < coded ? vector[high] : 0, DSV4_FP8_LEAST, 448);
        for (int c = low; c <= high && c < coded; c += WARP) {
            const uint8_t code = dsv4_to_e4m3(vector[c] * (1 / dsv4_from_e8m0(scale)));
            vector[c] = dsv4_from_e4m3(code) * dsv4_from_e8m0(scale);
            if (packed)
                packed[c] = code;
        }
        if (packed && lane_id() == 0)
            packed[dsv4_cache_scales_at(&format) + first / DSV4_FP8_RUN] = scale;
    }
    for (int i = lane_id(); packed && i < int(format.rope_size); i += WARP) {
        const uint16_t code = dsv4_to_bf16(vector[coded + i]);
        memcpy(packed + coded + 2 * i, &code, sizeof code);
    }
}

DEVICE void round_to_fp4(const dsv4_cache_format &format, float *vector, uint8_t *packed)
{
    const int size = int(format.size);
    for (int half = 1; half < size; half *= 2) { /* Hadamard */
        for (int pair = lane_id(); pair < size / 2; pair += WARP) {
            const int i = pair + (pair & -half);
            const float a = vector[i], b = vector[i + half];
            vector[i] = a + b;
            vector[i + half] = a - b;
        }
        __syncwarp();
    }
    for (int first = 0; first < size; first += DSV4_FP4_RUN) {
        const int c = first + lane_id();
        const float value = c < size ? vector[c] * (1 / sqrtf(float(size))) : 0;
        const uint8_t scale = scale_of_run(value, 0, DSV4_FP4_LEAST, 6);
        const uint32_t code = dsv4_to_e2m1(value * (1 / dsv4_from_e8m0(scale)));
        const uint32_t next = __shfl_xor_sync(ALL_LANES, code, 1);
        if (c < size)
            vector[c] = dsv4_from_e2m1(code) * dsv4_from_e8m0(scale);
        if (packed && c < size && c % 2 == 0)
            packed[c / 2] = uint8_t(code | next << 4);
        if (packed && lane_id() == 0)
            packed[dsv4_cache_scales_at(&format) + first / DSV4_FP4_RUN] = scale;
    }
}

/* Rounds in place, and writes the packed form too unless `packed` is null. */
DEVICE void round_vector(const dsv4_cache_format &format, float *vector, uint8_t *packed)
{
    if (format.rounding == DSV4_ROUND_FP8)
        round_to_fp8(format, vector, packed);
    else if (format.rounding == DSV4_ROUND_FP4)
        round_to_fp4(format, vector, packed);
    __syncwarp();
}

#endif
