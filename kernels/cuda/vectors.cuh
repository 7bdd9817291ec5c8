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

/* By a block. */
DEVICE void copy_item(uint8_t *to, const uint8_t *from, size_t bytes)
{
    for_each_loaded<8>(
        4 * thread_id(), int(bytes), 4 * int(blockDim.x),
        [&](int at) { return load_as<uint32_t>(from + at); },
        [&](int at, uint32_t word) { *reinterpret_cast<uint32_t *>(to + at) = word; });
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

/* Leaves the vector to be divided by the root of its size. */
DEVICE void hadamard(float *vector, int size)
{
    for (int half = 1; half < size; half *= 2) {
        for (int pair = lane_id(); pair < size / 2; pair += WARP) {
            const int i = pair + (pair & -half);
            const float a = vector[i], b = vector[i + half];
            vector[i] = a + b;
            vector[i + half] = a - b;
        }
        __syncwarp();
    }
}

/* Each lane holds two adjacent values, and gets the largest magnitude of their run. Comparing bits
 * lets a NaN win. */
DEVICE float largest_of_run(float a, float b, unsigned run_bits)
{
    const uint32_t mine = max(__float_as_uint(fabsf(a)), __float_as_uint(fabsf(b)));
    uint32_t largest = 0;
    for (int run = 0; run < 2 * WARP >> run_bits; run++) {
        const bool is_mine = 2 * lane_id() >> run_bits == run;
        const uint32_t top = __reduce_max_sync(ALL_LANES, is_mine ? mine : 0);
        largest = is_mine ? top : largest;
    }
    return __uint_as_float(largest);
}

/* Rounds the values at c and c + 1, as far as they are coded. */
DEVICE void round_two(const dsv4_cache_format &format, int c, float factor, float *vector,
                      uint8_t *packed)
{
    const int coded = int(dsv4_cache_coded(&format));
    const unsigned run_bits = dsv4_cache_run_bits(&format);
    const bool fp8 = dsv4_cache_is_fp8(&format);
    const float values[2] = {c < coded ? vector[c] * factor : 0,
                             c + 1 < coded ? vector[c + 1] * factor : 0};
    const uint8_t scale_code =
        dsv4_cache_choose_scale(&format, largest_of_run(values[0], values[1], run_bits));
    const float scale = dsv4_cache_scale(&format, scale_code);
    uint8_t codes[2];
    UNROLLED
    for (int i = 0; i < 2; i++) {
        const float scaled = values[i] / scale;
        codes[i] = fp8 ? dsv4_to_e4m3(scaled) : dsv4_to_e2m1(scaled);
        if (c + i < coded)
            vector[c + i] = (fp8 ? dsv4_from_e4m3(codes[i]) : dsv4_from_e2m1(codes[i])) * scale;
        if (packed && fp8 && c + i < coded)
            packed[c + i] = codes[i];
    }
    if (!packed || c >= coded)
        return;
    if (!fp8)
        packed[c / 2] = uint8_t(codes[0] | codes[1] << 4);
    if (c >> run_bits << run_bits == c)
        packed[dsv4_cache_scales_at(&format) + (c >> run_bits)] = scale_code;
}

/* Rounds in place, and writes the packed form too unless `packed` is null. */
DEVICE void round_vector(const dsv4_cache_format &format, float *vector, uint8_t *packed)
{
    if (format.rounding == DSV4_ROUND_NONE)
        return;
    const int size = int(format.size), coded = int(dsv4_cache_coded(&format));
    float factor = 1;
    if (format.rounding == DSV4_ROUND_FP4) {
        hadamard(vector, size);
        factor = 1 / sqrtf(float(size));
    }
    for (int first = 0; first < coded; first += 2 * WARP)
        round_two(format, first + 2 * lane_id(), factor, vector, packed);
    for (int c = coded + lane_id(); packed && c < size; c += WARP) {
        const uint16_t code = dsv4_to_bf16(vector[c]);
        memcpy(packed + 2 * c - coded, &code, sizeof code);
    }
    __syncwarp();
}

#endif
