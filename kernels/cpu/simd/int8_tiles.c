/* Products with 8-bit activations. */
#include "kernels/cpu/simd/tile.h"
#include "kernels/minifloat.h"

/* Comparing bits lets a NaN win, so that it reaches the result through the scale. */
static inline uint32_t larger_magnitude(uint32_t largest, float value)
{
    const uint32_t bits = dsv4_float_bits(value) & 0x7fffffff;
    return bits > largest ? bits : largest;
}

/* Returns the scale. */
static float quantise_block(const float *restrict x, dsv4_int8_layout layout, int8_t *restrict out)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < BLOCK; i++)
        largest = larger_magnitude(largest, x[i]);
    if (layout.full_range)
        for (size_t i = 0; i < BLOCK / 2; i++)
            largest = larger_magnitude(largest, x[2 * i] + x[2 * i + 1]);
    const float top = dsv4_bits_float(largest);
    const float inverse = top > 0x1p-120f && top < INFINITY ? 127 / top : 0;

    int8_t codes[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) /* the sum rounds, and leaves the integer in the low bits */
        codes[i] = (int8_t)dsv4_float_bits(x[i] * inverse + 0x1.8p23f);
    if (layout.evens_first)
        for (size_t i = 0; i < BLOCK / 2; i++) {
            out[i] = codes[2 * i];
            out[BLOCK / 2 + i] = codes[2 * i + 1];
        }
    else
        memcpy(out, codes, BLOCK);
    return top / 127;
}

void dsv4_quantise(dsv4_int8_layout layout, const float *x, size_t blocks, dsv4_int8_input *out)
{
    for (size_t b = 0; b < blocks; b++)
        out->scales[b] = quantise_block(x + b * BLOCK, layout, out->codes + b * BLOCK);
    dsv4_sum_runs(layout, blocks, out);
}

void dsv4_sum_runs(dsv4_int8_layout layout, size_t blocks, dsv4_int8_input *out)
{
    /* For each word, the sum of its first two codes and of its last two. */
    int32_t firsts[TILE_COLS / 4], seconds[TILE_COLS / 4];
    for (size_t at = 0; at < blocks * BLOCK; at += VECTOR_BYTES) {
        const vword w = v_load_words((const uint8_t *)out->codes + at);
        const vint first = ((vint)(w << 24) >> 24) + ((vint)(w << 16) >> 24);
        const vint second = ((vint)(w << 8) >> 24) + ((vint)w >> 24);
        v_store_words((uint8_t *)firsts + at, (vword)first);
        v_store_words((uint8_t *)seconds + at, (vword)second);
    }
    const size_t words = layout.half_runs ? 4 : 8;
    for (size_t run = 0, at = 0; at < blocks * BLOCK / 4; run++) {
        int32_t first = 0, second = 0;
        const float scale = out->scales[at / 8];
        for (const size_t end = at + words; at < end; at += 4) {
            first += firsts[at] + firsts[at + 1] + firsts[at + 2] + firsts[at + 3];
            second += seconds[at] + seconds[at + 1] + seconds[at + 2] + seconds[at + 3];
        }
        // NOLINTNEXTLINE(bugprone-branch-clone): they differ on AVX2
        out->starts[run] = layout.small ? dot_small_start(layout.offset, first, second)
                                        : dot_start(layout.offset, first, second);
        out->sums[run] = scale * (float)(first + second);
    }
}

/* The float sums, beside the integer ones. */
#define SUMS_IN_REGISTERS (VECTOR_BYTES == 64)

/* The kernel's variants. */
typedef struct {
    bool small, nibbles;
    size_t words; /* in a run */
    size_t tiles, tokens;
} variant;

TEMPLATE vword from_nibbles(const uint8_t table[16], vword pairs, const bool high)
{
    return v_lookup(table, (high ? pairs >> 4 : pairs) & 0x0f0f0f0f);
}

/* Worth it when the codes are read more than once. */
static void widen_nibbles(dsv4_int8_tile *tile, size_t blocks)
{
    const size_t half = BLOCK * PANEL / 2;
    const uint8_t *pairs = tile->codes;
    uint8_t table[16];
    memcpy(table, tile->nibble_codes, sizeof table);
    for (size_t b = 0; b < blocks; b++) {
        UNROLLED
        for (size_t at = 0; at < half; at += VECTOR_BYTES) {
            const vword both = v_load_words(pairs + b * half + at);
            v_store_words(tile->own_codes + 2 * b * half + at, from_nibbles(table, both, false));
            v_store_words(tile->own_codes + (2 * b + 1) * half + at,
                          from_nibbles(table, both, true));
        }
    }
    tile->codes = tile->own_codes;
    tile->nibble_codes = NULL;
}

/* dots[tile][token][half of the panel] */
TEMPLATE void dot_run(const variant v, const uint8_t *const *codes, const uint8_t *table,
                      size_t run, const dsv4_int8_input *x, vword dots[][2])
{
    UNROLLED
    for (size_t i = 0; i < v.tiles * v.tokens; i++)
        dots[i][0] = dots[i][1] = v_splat_word(x[i % v.tokens].starts[run]);
    UNROLLED
    for (size_t n = 0; n < v.words; n++) {
        const size_t stored = v.nibbles ? run * 4 + n / 2 : run * v.words + n;
        const size_t word = run * v.words + (v.nibbles ? n / 2 + n % 2 * 4 : n);
        UNROLLED
        for (size_t tile = 0; tile < v.tiles; tile++) {
            vword w[2];
            UNROLLED
            for (size_t half = 0; half < 2; half++) {
                w[half] = v_load_words(codes[tile] + stored * WORD_ROW + half * VECTOR_BYTES);
                w[half] = v.nibbles ? from_nibbles(table, w[half], n % 2) : w[half];
            }
            UNROLLED
            for (size_t t = 0; t < v.tokens; t++) {
                const vword four =
                    v_splat_word(dsv4_load_u32((const uint8_t *)x[t].codes + 4 * word));
                vword *dot = dots[tile * v.tokens + t];
                // NOLINTBEGIN(bugprone-branch-clone): they differ on AVX2
                dot[0] = v.small ? v_dot_small(dot[0], w[0], four) : v_dot(dot[0], w[0], four);
                dot[1] = v.small ? v_dot_small(dot[1], w[1], four) : v_dot(dot[1], w[1], four);
                // NOLINTEND(bugprone-branch-clone)
            }
        }
    }
}

TEMPLATE void add_runs(const variant v, dsv4_int8_tile *tiles, size_t blocks,
                       const dsv4_int8_input *x, float *sums)
{
    const uint8_t *codes[MAX_BUNDLE];
    UNROLLED
    for (size_t tile = 0; tile < v.tiles; tile++)
        codes[tile] = tiles[tile].codes;
    uint8_t table[16] = {0};
    if (v.nibbles)
        memcpy(table, tiles->nibble_codes, sizeof table);

    const size_t vectors = 2 * v.tiles * v.tokens;
    vfloat totals[16];
    UNROLLED
    for (size_t i = 0; SUMS_IN_REGISTERS && i < vectors; i++)
        totals[i] = v_load(sums + i * LANES);

    for (size_t run = 0; run < blocks * 8 / v.words; run++) {
        for (size_t tile = 0; v.tiles <= LOOKING_TILES && tile < v.tiles; tile++)
            dsv4_look_ahead(&tiles[tile].ahead, v.words * WORD_ROW / (v.nibbles ? 128 : 64) + 1);
        vword dots[8][2];
        dot_run(v, codes, table, run, x, dots);
        UNROLLED
        for (size_t i = 0; i < vectors; i++) {
            const vword dot = v.small ? v_dot_small_finish(dots[i / 2][i % 2]) : dots[i / 2][i % 2];
            const vfloat scale = v_load(tiles[i / 2 / v.tokens].scales[run] + i % 2 * LANES) *
                                 x[i / 2 % v.tokens].scales[run * v.words / 8];
            totals[i] = v_fma(v_to_float((vint)dot), scale,
                              SUMS_IN_REGISTERS ? totals[i] : v_load(sums + i * LANES));
            if (!SUMS_IN_REGISTERS)
                v_store(sums + i * LANES, totals[i]);
        }
        /* Or the compiler spills sums that are in memory anyway. */
        __asm__("" : "+r"(x), "+r"(sums));
    }
    UNROLLED
    for (size_t i = 0; SUMS_IN_REGISTERS && i < vectors; i++)
        v_store(sums + i * LANES, totals[i]);
}

TEMPLATE void multiply(const bool small, const bool nibbles, const size_t words,
                       dsv4_int8_tile *tiles, size_t count, size_t blocks, size_t tokens,
                       const dsv4_int8_input *x, float *sums)
{
    const bool bundles = nibbles || (!small && words == 8); /* FP4 and Q8_0; see bundle_of */
#define ADD_RUNS(count, tokens) \
    add_runs((variant){small, nibbles, words, count, tokens}, tiles, blocks, x, sums)
    if (count > 1) {
        if (bundles && tokens == 1)
            ADD_RUNS(MAX_BUNDLE, 1);
        else if (bundles)
            ADD_RUNS(MAX_BUNDLE / 2, 2);
        return;
    }
    for (; !nibbles && tokens > INT8_TOKENS; tokens -= INT8_TOKENS) {
        ADD_RUNS(1, INT8_TOKENS);
        x += INT8_TOKENS;
        sums += INT8_TOKENS * PANEL;
    }
#define LAST_TOKENS(n) ADD_RUNS(1, n)
    WITH_CONSTANT(tokens, INT8_TOKENS, LAST_TOKENS)
}

void dsv4_int8_multiply(dsv4_int8_layout layout, dsv4_int8_tile *tiles, size_t count, size_t blocks,
                        size_t tokens, const dsv4_int8_input *x, float *sums)
{
    if (tiles->nibble_codes && tokens > INT8_TOKENS)
        widen_nibbles(tiles, blocks);

    if (tiles->nibble_codes)
        multiply(true, true, 8, tiles, count, blocks, tokens, x, sums);
    else if (layout.small && layout.half_runs)
        multiply(true, false, 4, tiles, count, blocks, tokens, x, sums);
    else if (layout.small)
        multiply(true, false, 8, tiles, count, blocks, tokens, x, sums);
    else if (layout.half_runs)
        multiply(false, false, 4, tiles, count, blocks, tokens, x, sums);
    else
        multiply(false, false, 8, tiles, count, blocks, tokens, x, sums);

    for (size_t i = 0; layout.minimums && i < count; i++)
        dsv4_gemm(tokens, layout.half_runs ? 2 * blocks : blocks,
                  (dsv4_gemm_operands){x->sums, sizeof *x / sizeof(float), 1, tiles[i].minimums[0],
                                       PANEL, sums + i * tokens * PANEL, PANEL});
}

void dsv4_int8_to_floats(dsv4_int8_layout layout, dsv4_int8_tile *tile, size_t blocks, float *out)
{
    if (tile->nibble_codes)
        widen_nibbles(tile, blocks);
    for (size_t at = 0; at < blocks * BLOCK; at++) {
        const size_t i = at % BLOCK, run = layout.half_runs ? at / 16 : at / BLOCK;
        const size_t col = at - i + (layout.evens_first ? i % 16 * 2 + i / 16 : i);
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            const vword word = v_load_words(tile->codes + at / 4 * WORD_ROW + 4 * lane);
            const vint code = (vint)(word >> 8 * (at % 4) & 255) - layout.offset;
            const vfloat scaled = v_to_float(code) * v_load(tile->scales[run] + lane);
            v_store(out + col * PANEL + lane,
                    layout.minimums ? scaled + v_load(tile->minimums[run] + lane) : scaled);
        }
    }
}
