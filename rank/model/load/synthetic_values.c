/* Every format is made eight bytes at a time, as (random & mask) + base. The mask frees the sign,
 * the mantissa and two bits of the exponent, so no code is a NaN or subnormal. */
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "rank/model/load/synthetic.h"

/* The root mean squares of the codes that the masks leave, at the lowest exponent. */
static const double FLOAT_RMS = 7, FP4_RMS = 2.9;
enum { FP8_LOWEST_EXPONENT = 1 };

typedef struct {
    uint64_t mask, base; /* of one value */
    size_t bytes;
} recipe;

static uint64_t random_at(uint64_t seed, uint64_t index) /* SplitMix64 */
{
    uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

uint64_t dsv4_synthetic_seed(const char *name)
{
    uint64_t seed = 0;
    for (; *name; name++)
        seed = random_at(seed, (uint8_t)*name);
    return seed;
}

/* So many bytes of the seed's values, after the first `skipped`. */
static void follow(recipe r, uint64_t seed, size_t skipped, size_t bytes, uint8_t *out)
{
    const uint64_t lanes = UINT64_MAX / (((uint64_t)1 << 8 * r.bytes) - 1);
    const uint64_t mask = r.mask * lanes, base = r.base * lanes;
    for (size_t at = skipped, end = skipped + bytes; at < end;) {
        const uint64_t word = (random_at(seed, at / sizeof word) & mask) + base;
        if (at % sizeof word == 0 && at + sizeof word <= end) {
            memcpy(out + at - skipped, &word, sizeof word);
            at += sizeof word;
        } else {
            out[at - skipped] = (uint8_t)(word >> 8 * (at % sizeof word));
            at++;
        }
    }
}

/* Of the nearest power of two, as float32, BF16 and E8M0 store it. */
static uint64_t exponent_near(double value)
{
    const int biased = 127 + ilogb(value * M_SQRT2);
    return (uint64_t)biased;
}

/* `bits` are float32's. BF16 is their upper half. */
static recipe float_recipe(dsv4_dtype type, uint64_t mask, uint64_t base)
{
    return type == DSV4_F32 ? (recipe){mask, base, 4} : (recipe){mask >> 16, base >> 16, 2};
}

static void fill(uint64_t seed, double rms, size_t block_rows, uint8_t *room, dsv4_matrix *matrix)
{
    const size_t skipped = matrix->first_row * dsv4_dtype_bytes(matrix->type, matrix->cols);
    const size_t bytes = dsv4_matrix_code_bytes(matrix);
    matrix->data = room;
    if (matrix->type != DSV4_E4M3 && matrix->type != DSV4_E2M1) {
        follow(float_recipe(matrix->type, 0x81ffffff, exponent_near(rms / FLOAT_RMS) << 23), seed,
               skipped, bytes, room);
        return;
    }
    const bool fp8 = matrix->type == DSV4_E4M3;
    const recipe codes = {fp8 ? 0x9f : 0xff, fp8 ? (7 + FP8_LOWEST_EXPONENT) << 3 : 0, 1};
    const double code_rms = fp8 ? FLOAT_RMS * (1 << FP8_LOWEST_EXPONENT) : FP4_RMS;
    const recipe scales = {1, exponent_near(rms / code_rms / sqrt(2.5)), 1}; /* x or 2x */
    matrix->scales.data = room + bytes;
    follow(codes, seed, skipped, bytes, room);
    const size_t per_row = matrix->scales.per_row, step = matrix->scales.block_rows;
    for (size_t row = 0; row < matrix->rows; row += step)
        follow(scales, ~seed, (matrix->first_row + row) / (fp8 ? block_rows : 1) * per_row, per_row,
               room + bytes + row / step * per_row);
}

size_t dsv4_synthetic_bytes(const dsv4_matrix *matrix)
{
    const dsv4_scales *scales = &matrix->scales;
    return dsv4_matrix_code_bytes(matrix) +
           (scales->per_row ? dsv4_ceil_div(matrix->rows, scales->block_rows) * scales->per_row
                            : 0);
}

void dsv4_synthetic_fill(const char *name, size_t fp8_block_rows, uint8_t *room,
                         dsv4_matrix *matrix)
{
    const uint64_t seed = dsv4_synthetic_seed(name);
    if (strstr(name, "norm.weight") || strstr(name, "_weight")) { /* gains, from 1 to 1.25 */
        matrix->data = room;
        follow(float_recipe(matrix->type, 0x1fffff, exponent_near(1) << 23), seed, 0,
               dsv4_matrix_code_bytes(matrix), room);
        return;
    }
    /* A product keeps its input's size, and the routers spread tokens evenly, as trained ones do.
     */
    const double rms = strcmp(name, "embed.weight") == 0 ? 1
                       : strstr(name, ".gate.bias")      ? 1e-3
                                                         : 1 / sqrt((double)matrix->cols);
    fill(seed, rms, fp8_block_rows, room, matrix);
}

void dsv4_synthetic_fill_row(uint64_t table_seed, uint64_t number, uint8_t *room, dsv4_matrix *row)
{
    fill(random_at(table_seed, number), 1, 1, room, row);
}

void dsv4_synthetic_indices(const char *name, size_t rows, size_t cols, size_t limit, int32_t *out)
{
    const uint64_t seed = dsv4_synthetic_seed(name);
    for (size_t r = 0; r < rows; r++) {
        const size_t first = random_at(seed, r) % limit;
        const size_t stride = 1 + random_at(~seed, r) % (limit / cols);
        for (size_t c = 0; c < cols; c++)
            *out++ = (int32_t)((first + c * stride) % limit);
    }
}
