/* AVX-512 with BW, DQ, VL and VNNI. Included by vector.h, which states the contract. */
#include <immintrin.h>

#define FLOAT_TOKENS ((size_t)8)
#define INT8_TOKENS ((size_t)6)
#define NIBBLE_PASSES ((size_t)3)
#define MAX_BUNDLE ((size_t)2)
#define PREFETCH_TO_L1 (!__builtin_cpu_is("amdfam19h")) /* it slows Zen 4 by a third */
#define BYTE_OFFSET 128

static inline vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

/* Assembly, so that no compiler flag lets AVX512-BF16 into the other kernels. */
#define HAS_FMA_PAIRS
static inline vfloat v_fma_pairs(vfloat a, vfloat b, vfloat c)
{
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

static inline vfloat v_min(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
}

static inline vfloat v_max(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

static inline __m128i load_16_bytes(const void *from)
{
    return _mm_loadu_si128(from);
}

static inline __m256i load_32_bytes(const void *from)
{
    return _mm256_loadu_si256(from);
}

static inline uint32_t v_true_lanes(vint v)
{
    return _mm512_movepi32_mask((__m512i)v);
}

static inline vfloat v_load_f16(const uint8_t *from)
{
    return _mm512_cvtph_ps(load_32_bytes(from));
}

/* By way of half floats, as in vector_avx2.h. */
static inline void v_from_e4m3(vword codes, vfloat out[4])
{
    UNROLLED
    for (size_t i = 0; i < 2; i++) {
        const __m256i bytes = i == 0 ? _mm512_castsi512_si256((__m512i)codes)
                                     : _mm512_extracti64x4_epi64((__m512i)codes, 1);
        const __m512i shifted = _mm512_slli_epi16(_mm512_cvtepi8_epi16(bytes), 7);
        const __m512i carried = _mm512_add_epi16(shifted, _mm512_set1_epi16(0x80));
        const __m512i halves = (__m512i)((vword)shifted ^ ((vword)carried & 0x40004000));
        out[2 * i] = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
        out[2 * i + 1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
    }
}

static inline void v_load_columns(const uint8_t *from, size_t stride, vword out[4])
{
    __m512i rows[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++) {
        rows[i] = _mm512_castsi128_si512(load_16_bytes(from + i * stride));
        rows[i] = _mm512_inserti32x4(rows[i], load_16_bytes(from + (i + 4) * stride), 1);
        rows[i] = _mm512_inserti32x4(rows[i], load_16_bytes(from + (i + 8) * stride), 2);
        rows[i] = _mm512_inserti32x4(rows[i], load_16_bytes(from + (i + 12) * stride), 3);
    }
    const __m512i low01 = _mm512_unpacklo_epi32(rows[0], rows[1]);
    const __m512i low23 = _mm512_unpacklo_epi32(rows[2], rows[3]);
    const __m512i high01 = _mm512_unpackhi_epi32(rows[0], rows[1]);
    const __m512i high23 = _mm512_unpackhi_epi32(rows[2], rows[3]);
    out[0] = (vword)_mm512_unpacklo_epi64(low01, low23);
    out[1] = (vword)_mm512_unpackhi_epi64(low01, low23);
    out[2] = (vword)_mm512_unpacklo_epi64(high01, high23);
    out[3] = (vword)_mm512_unpackhi_epi64(high01, high23);
}

/* Gathers are slow, and at 16 bits a row the grid fits in eight registers. */
typedef struct {
    __m512i rows[8];
} vgrid;

static inline vgrid v_load_grid(const uint32_t rows[256])
{
    vgrid grid;
    UNROLLED
    for (size_t i = 0; i < 8; i++) {
        const vword a = v_load_words((const uint8_t *)(rows + 32 * i));
        const vword b = v_load_words((const uint8_t *)(rows + 32 * i + 16));
        grid.rows[i] = _mm512_inserti64x4(
            _mm512_castsi256_si512(_mm512_cvtepi32_epi16((__m512i)(a | a >> 14))),
            _mm512_cvtepi32_epi16((__m512i)(b | b >> 14)), 1);
    }
    return grid;
}

static inline void v_grid_rows(const vgrid *grid, const uint8_t *words, vword out[4])
{
    UNROLLED
    for (size_t k = 0; k < 2; k++) {
        const __m512i index = (__m512i)(v_load_words(words) >> 8 * k);
        const __mmask32 bit6 = _mm512_test_epi16_mask(index, _mm512_set1_epi16(64));
        const __mmask32 bit7 = _mm512_test_epi16_mask(index, _mm512_set1_epi16(128));
        __m512i quarters[4];
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            quarters[i] =
                _mm512_permutex2var_epi16(grid->rows[2 * i], index, grid->rows[2 * i + 1]);
        const vword two = (vword)_mm512_mask_blend_epi16(
            bit7, _mm512_mask_blend_epi16(bit6, quarters[0], quarters[1]),
            _mm512_mask_blend_epi16(bit6, quarters[2], quarters[3]));
        out[k] = (two & 0x3333) | (two << 14 & 0x33330000);
        out[k + 2] = (two >> 16 & 0x3333) | (two >> 2 & 0x33330000);
    }
}

static inline vword v_lookup(const uint8_t table[16], vword indices)
{
    return (vword)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_16_bytes(table)),
                                      (__m512i)indices);
}

static inline vword v_split_halves(vword v)
{
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m512i local = _mm512_shuffle_epi8((__m512i)v, _mm512_broadcast_i32x4(order));
    return (vword)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), local);
}

static inline vword v_split_bytes(vword v)
{
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i local = _mm512_shuffle_epi8((__m512i)v, _mm512_broadcast_i32x4(order));
    return (vword)_mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), local);
}

/* With the intrinsic, gcc moves the sums from register to register. */
static inline vword v_dot(vword sums, vword w, const int8_t *codes, size_t word)
{
    const vword x = v_splat_codes(codes, word);
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(w), "v"(x));
    return sums;
}

#define dot_start start_for_offset

/* Small weights have no faster way. */
#define dot_small_start dot_start
#define v_dot_small v_dot
#define v_dot_small_finish(sums) (sums)
