/* Products with 8-bit activations. */
#include "kernels/cpu/simd/tile.h"
#include "kernels/minifloat.h"

/* The float sums, beside the integer ones. */
#if defined(DSV4_FOR_AVX512) || defined(DSV4_FOR_NEON)
#define SUMS_IN_REGISTERS true
#else
#define SUMS_IN_REGISTERS false
#endif

/* The kernel's variants. */
typedef struct {
    bool small, nibbles;
    size_t words; /* in a run */
    size_t tiles, tokens;
    bool by_exponents;
} variant;

TEMPLATE vword from_nibbles(const uint8_t table[16], vword pairs, const bool high)
{
    return v_lookup(table, (high ? pairs >> 4 : pairs) & 0x0f0f0f0f);
}

TEMPLATE void widen_runs(dsv4_int8_tile *tile, size_t blocks, const size_t run_cols)
{
    const size_t half = run_cols * PANEL / 2;
    const uint8_t *pairs = tile->codes;
    uint8_t table[16];
    memcpy(table, tile->nibble_codes, sizeof table);
    for (size_t b = 0; b < blocks * BLOCK / run_cols; b++) {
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

/* Worth it when the codes are read more than once. */
static void widen_nibbles(dsv4_int8_layout layout, dsv4_int8_tile *tile, size_t blocks)
{
    if (layout.half_runs)
        widen_runs(tile, blocks, BLOCK / 2);
    else
        widen_runs(tile, blocks, BLOCK);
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
        const size_t stored = v.nibbles ? run * (v.words / 2) + n / 2 : run * v.words + n;
        const size_t word = v.nibbles ? n / 2 + n % 2 * (v.words / 2) : n;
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
                const int8_t *in = x[t].codes + 4 * run * v.words;
                vword *dot = dots[tile * v.tokens + t];
                // NOLINTBEGIN(bugprone-branch-clone): they differ on AVX2
                dot[0] =
                    v.small ? v_dot_small(dot[0], w[0], in, word) : v_dot(dot[0], w[0], in, word);
                dot[1] =
                    v.small ? v_dot_small(dot[1], w[1], in, word) : v_dot(dot[1], w[1], in, word);
                // NOLINTEND(bugprone-branch-clone)
            }
        }
    }
}

/* A share of the next pass's tokens, from L2. */
TEMPLATE void fetch_inputs(const dsv4_int8_input *x, size_t share, const size_t shares)
{
    const size_t lines = dsv4_ceil_div(INT8_TOKENS * sizeof *x, 64 * shares);
    UNROLLED
    for (size_t i = 0; i < lines; i++)
        __builtin_prefetch((const char *)x + 64 * (share * lines + i), 0, 3);
}

/* A moderate power of two times a moderate number is a sum of exponents, which leaves the
 * multipliers to the dot products. */
TEMPLATE vfloat joint_scale(const bool by_exponents, vfloat of_weights, float of_input)
{
    if (by_exponents)
        return (vfloat)((vword)of_weights - dsv4_float_bits(1) + (vword)v_splat(of_input));
    return of_weights * of_input;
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

    dsv4_lookahead ahead = tiles->ahead;
    const size_t vectors = 2 * v.tiles * v.tokens;
    vfloat totals[16];
    UNROLLED
    for (size_t i = 0; SUMS_IN_REGISTERS && i < vectors; i++)
        totals[i] = v_load(sums + i * LANES);

    for (size_t run = 0; run < blocks * 8 / v.words; run++) {
        if (v.tokens > 2)
            dsv4_look_ahead_slowly(&ahead);
        if (v.tokens == INT8_TOKENS)
            fetch_inputs(x + INT8_TOKENS, run, TILE_COLS / 4 / v.words);
        for (size_t tile = 0; v.tokens <= 2 && v.tiles <= LOOKING_TILES && tile < v.tiles; tile++)
            dsv4_look_ahead(&tiles[tile].ahead, v.words * WORD_ROW / (v.nibbles ? 128 : 64) + 1);
        vword dots[8][2];
        dot_run(v, codes, table, run, x, dots);
        UNROLLED
        for (size_t i = 0; i < vectors; i++) {
            const vword dot = v.small ? v_dot_small_finish(dots[i / 2][i % 2]) : dots[i / 2][i % 2];
            const vfloat scale = joint_scale(
                v.by_exponents, v_load(tiles[i / 2 / v.tokens].scales[run] + i % 2 * LANES),
                x[i / 2 % v.tokens].scales[run * v.words / 8]);
            totals[i] = v_fma(v_to_float((vint)dot), scale,
                              SUMS_IN_REGISTERS ? totals[i] : v_load(sums + i * LANES));
            if (!SUMS_IN_REGISTERS)
                v_store(sums + i * LANES, totals[i]);
        }
        /* Or the compiler spills sums that are in memory anyway. */
        __asm__("" : "+r"(x), "+r"(sums));
    }
    if (v.tokens > 2)
        tiles->ahead = ahead;
    UNROLLED
    for (size_t i = 0; SUMS_IN_REGISTERS && i < vectors; i++)
        v_store(sums + i * LANES, totals[i]);
}

static bool are_moderate(const dsv4_int8_input *x)
{
    bool all = true;
    for (size_t t = 0; t < INT8_TOKENS; t++)
        all &= x[t].has_moderate_scales;
    return all;
}

TEMPLATE void multiply(const bool small, const bool nibbles, const size_t words,
                       dsv4_int8_tile *tiles, size_t count, size_t blocks, size_t tokens,
                       const dsv4_int8_input *x, float *sums)
{
    const bool bundles = nibbles || (!small && words == 8); /* see `in_place` */
#define ADD_RUNS(count, tokens) \
    add_runs((variant){small, nibbles, words, count, tokens}, tiles, blocks, x, sums)
    if (count > 1) {
        if (bundles && tokens == 1)
            ADD_RUNS(MAX_BUNDLE, 1);
        else if (bundles)
            ADD_RUNS(MAX_BUNDLE / 2, 2);
        return;
    }
    /* In passes of much the same size, since one of few tokens is slow for its work. */
    size_t passes = dsv4_ceil_div(tokens, INT8_TOKENS);
    if (tokens > 2)
        dsv4_spread_lookahead(&tiles->ahead, passes * blocks * 8 / words);
    for (size_t now; passes > 0; passes--, tokens -= now, x += now, sums += now * PANEL) {
        now = passes > 3    ? INT8_TOKENS
              : passes == 3 ? (tokens + 2) / 3
              : passes == 2 ? (tokens + 1) / 2
                            : tokens;
#define SOME_TOKENS(n) ADD_RUNS(1, n)
        if (small && words == 8 && tiles->has_moderate_powers && now == INT8_TOKENS &&
            are_moderate(x))
            add_runs((variant){small, nibbles, words, 1, INT8_TOKENS, true}, tiles, blocks, x,
                     sums);
        else
            WITH_CONSTANT(now, INT8_TOKENS, SOME_TOKENS)
    }
}

void dsv4_int8_multiply(dsv4_int8_layout layout, dsv4_int8_tile *tiles, size_t count, size_t blocks,
                        size_t tokens, const dsv4_int8_input *x, float *sums)
{
    if (tiles->nibble_codes && tokens > NIBBLE_PASSES * INT8_TOKENS)
        widen_nibbles(layout, tiles, blocks);

    if (tiles->nibble_codes && layout.half_runs)
        multiply(true, true, 4, tiles, count, blocks, tokens, x, sums);
    else if (tiles->nibble_codes && layout.small)
        multiply(true, true, 8, tiles, count, blocks, tokens, x, sums);
    else if (tiles->nibble_codes)
        multiply(false, true, 8, tiles, count, blocks, tokens, x, sums);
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
        widen_nibbles(layout, tile, blocks);
    for (size_t at = 0; at < blocks * BLOCK; at++) {
        const size_t size = layout.half_runs ? BLOCK / 2 : BLOCK, i = at % size, run = at / size;
        const size_t col = at - i + (layout.evens_first ? i % (size / 2) * 2 + i / (size / 2) : i);
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            const vword word = v_load_words(tile->codes + at / 4 * WORD_ROW + 4 * lane);
            const vint code = (vint)(((word >> 8 * (at % 4)) - layout.offset) << 24) >> 24;
            const vfloat scaled = v_to_float(code) * v_load(tile->scales[run] + lane);
            v_store(out + col * PANEL + lane,
                    layout.minimums ? scaled + v_load(tile->minimums[run] + lane) : scaled);
        }
    }
}
