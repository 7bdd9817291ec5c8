/* Plain loops, for any little-endian processor. Included by vector.h, which states the contract. */
#include "kernels/minifloat.h"

#define FLOAT_TOKENS ((size_t)2)
#define INT8_TOKENS ((size_t)2)
#define NIBBLE_PASSES ((size_t)1)
#define MAX_BUNDLE ((size_t)4)
#define PREFETCH_TO_L1 false
#define BYTE_OFFSET 128

static inline vfloat fma_by_lane(vfloat a, vfloat b, vfloat c)
{
    for (size_t i = 0; i < LANES; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

#ifdef __FP_FAST_FMAF
#define v_fma fma_by_lane
#else
/* Without the instruction fmaf is very slow. In double the product is exact, and rounding the sum
 * twice goes wrong only if it lands halfway between two floats, or among the subnormal ones. */
static inline vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    typedef double vdouble __attribute__((vector_size(2 * VECTOR_BYTES)));
    const vdouble sum = __builtin_convertvector(a, vdouble) * __builtin_convertvector(b, vdouble) +
                        __builtin_convertvector(c, vdouble);
    vword words[2]; /* low and high word of each double */
    memcpy(words, &sum, sizeof words);
    const vword mask = {0x1fffffff, 0x7fffffff, 0x1fffffff, 0x7fffffff};
    const vword least = {0x10000000, 1, 0x10000000, 1}, range = {1, 897 << 20, 1, 897 << 20};
    const vint hits = ((words[0] & mask) - least < range) | ((words[1] & mask) - least < range);
    uint64_t halves[2];
    memcpy(halves, &hits, sizeof halves);
    const bool doubtful = halves[0] | halves[1];
    return doubtful ? fma_by_lane(a, b, c) : __builtin_convertvector(sum, vfloat);
}
#endif

static inline vfloat v_min(vfloat a, vfloat b)
{
    const vint first = a < b;
    return (vfloat)((first & (vint)a) | (~first & (vint)b));
}

static inline vfloat v_max(vfloat a, vfloat b)
{
    const vint first = a > b;
    return (vfloat)((first & (vint)a) | (~first & (vint)b));
}

static inline uint32_t v_true_lanes(vint v)
{
    return (uint32_t)((v[0] & 1) | (v[1] & 2) | (v[2] & 4) | (v[3] & 8));
}

static inline vfloat v_load_f16(const uint8_t *from)
{
    float lanes[LANES];
    for (size_t i = 0; i < LANES; i++)
        lanes[i] = dsv4_from_f16(dsv4_load_u16(from + 2 * i));
    return v_load(lanes);
}

static inline void v_from_e4m3(vword codes, vfloat out[4])
{
    float values[VECTOR_BYTES];
    for (size_t i = 0; i < VECTOR_BYTES; i++)
        values[i] = dsv4_from_e4m3((uint8_t)(codes[i / 4] >> 8 * (i % 4))) / 256;
    memcpy(out, values, sizeof values);
}

static inline void v_load_columns(const uint8_t *from, size_t stride, vword out[4])
{
    uint32_t words[4][LANES];
    for (size_t j = 0; j < 4; j++)
        for (size_t i = 0; i < LANES; i++)
            words[j][i] = dsv4_load_u32(from + i * stride + 4 * j);
    memcpy(out, words, sizeof words);
}

#include "kernels/cpu/simd/vector_plain_grid.h"

static inline vword v_lookup(const uint8_t table[16], vword indices)
{
    uint8_t bytes[VECTOR_BYTES];
    v_store_words(bytes, indices);
    for (size_t i = 0; i < VECTOR_BYTES; i++)
        bytes[i] = table[bytes[i]];
    return v_load_words(bytes);
}

static inline vword split_words(vword v, size_t part_bytes)
{
    uint8_t words[VECTOR_BYTES], parts[VECTOR_BYTES];
    v_store_words(words, v);
    for (size_t at = 0; at < 4; at += part_bytes)
        for (size_t i = 0; i < LANES; i++)
            memcpy(parts + at * LANES + i * part_bytes, words + 4 * i + at, part_bytes);
    return v_load_words(parts);
}

static inline vword v_split_halves(vword v)
{
    return split_words(v, 2);
}

static inline vword v_split_bytes(vword v)
{
    return split_words(v, 1);
}

static inline vword v_dot(vword sums, vword w, const int8_t *codes, size_t word)
{
    const vword x = v_splat_codes(codes, word);
    for (int shift = 0; shift < 32; shift += 8)
        sums += (w << shift >> 24) * (vword)((vint)(x << shift) >> 24);
    return sums;
}

#define dot_start start_for_offset

/* Small weights have no faster way. */
#define dot_small_start dot_start
#define v_dot_small v_dot
#define v_dot_small_finish(sums) (sums)
