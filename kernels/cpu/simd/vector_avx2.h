/* AVX2 with FMA and F16C. Included by vector.h, which states the contract. */
#include <immintrin.h>

#define FLOAT_TOKENS ((size_t)6)
#define INT8_TOKENS ((size_t)4)
#define NIBBLE_PASSES ((size_t)1)
#define MAX_BUNDLE ((size_t)4)
#define PREFETCH_TO_L1 false
#define BYTE_OFFSET 128

static inline vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

static inline vfloat v_min(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
}

static inline vfloat v_max(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

static inline __m128i load_16_bytes(const void *from)
{
    return _mm_loadu_si128(from);
}

static inline uint32_t v_true_lanes(vint v)
{
    return (uint32_t)_mm256_movemask_ps((__m256)v);
}

static inline vfloat v_load_f16(const uint8_t *from)
{
    return _mm256_cvtph_ps(load_16_bytes(from));
}

/* Shifted into a half float, an E4M3 code lacks only the top exponent bit, where a copy of the
 * sign lands. The sum clears that copy, except that it sets the bit for the NaN codes. */
static inline void v_from_e4m3(vword codes, vfloat out[4])
{
    UNROLLED
    for (size_t i = 0; i < 2; i++) {
        const __m128i bytes = i == 0 ? _mm256_castsi256_si128((__m256i)codes)
                                     : _mm256_extracti128_si256((__m256i)codes, 1);
        const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7);
        const __m256i carried = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x80));
        const __m256i halves = (__m256i)((vword)shifted ^ ((vword)carried & 0x40004000));
        out[2 * i] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
        out[2 * i + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    }
}

static inline void v_load_columns(const uint8_t *from, size_t stride, vword out[4])
{
    __m256i rows[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        rows[i] = _mm256_set_m128i(load_16_bytes(from + (i + 4) * stride),
                                   load_16_bytes(from + i * stride));
    const __m256i low01 = _mm256_unpacklo_epi32(rows[0], rows[1]);
    const __m256i low23 = _mm256_unpacklo_epi32(rows[2], rows[3]);
    const __m256i high01 = _mm256_unpackhi_epi32(rows[0], rows[1]);
    const __m256i high23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
    out[0] = (vword)_mm256_unpacklo_epi64(low01, low23);
    out[1] = (vword)_mm256_unpackhi_epi64(low01, low23);
    out[2] = (vword)_mm256_unpacklo_epi64(high01, high23);
    out[3] = (vword)_mm256_unpackhi_epi64(high01, high23);
}

typedef const uint32_t *vgrid;
#define v_load_grid(rows) (rows)

/* Loads and blends are faster than the gather instruction on AMD's processors. */
static inline void v_grid_rows(const vgrid *grid, const uint8_t *words, vword out[4])
{
#define ONE(lane) _mm256_set1_epi32((int)(*grid)[words[(size_t)4 * (lane) + k]])
#define TWO(lane) _mm256_blend_epi32(ONE(lane), ONE((lane) + 1), 0xaa)
    UNROLLED
    for (size_t k = 0; k < 4; k++)
        out[k] = (vword)_mm256_blend_epi32(_mm256_blend_epi32(TWO(0), TWO(2), 0xcc),
                                           _mm256_blend_epi32(TWO(4), TWO(6), 0xcc), 0xf0);
#undef TWO
#undef ONE
}

static inline vword v_lookup(const uint8_t table[16], vword indices)
{
    return (vword)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_16_bytes(table)),
                                      (__m256i)indices);
}

static inline vword v_split_halves(vword v)
{
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i local = _mm256_shuffle_epi8((__m256i)v, _mm256_broadcastsi128_si256(order));
    return (vword)_mm256_permute4x64_epi64(local, _MM_SHUFFLE(3, 1, 2, 0));
}

static inline vword v_split_bytes(vword v)
{
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m256i local = _mm256_shuffle_epi8((__m256i)v, _mm256_broadcastsi128_si256(order));
    return (vword)_mm256_permutevar8x32_epi32(local, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* Stops the compiler from regrouping a chain of integer sums, which spills registers. */
static inline vword pinned(__m256i sums)
{
    __asm__("" : "+x"(sums));
    return (vword)sums;
}

#define dot_start start_for_offset

static inline vword v_dot(vword sums, vword w, const int8_t *codes, size_t word)
{
    const vword x = v_splat_codes(codes, word);
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)w, (__m256i)x);
    return pinned(_mm256_add_epi32((__m256i)sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
}

/* Small weights are summed in 16 bits. The sums may wrap on the way, but end within
 * 16 * 16 * 127. */
static inline uint32_t dot_small_start(int32_t offset, int32_t first_pairs, int32_t second_pairs)
{
    return ((uint32_t)(-offset * first_pairs) & 0xffff) | (uint32_t)(-offset * second_pairs) << 16;
}

static inline vword v_dot_small(vword sums, vword w, const int8_t *codes, size_t word)
{
    const vword x = v_splat_codes(codes, word);
    return pinned(_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16((__m256i)w, (__m256i)x)));
}

static inline vword v_dot_small_finish(vword sums)
{
    return (vword)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}
