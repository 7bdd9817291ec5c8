/* From packed tiles of the block-quantised types to 8-bit codes and float scales, exactly.
 * The lanes hold different rows, so a word's four bytes are four adjacent columns.
 * kernels/blocks.c lists each format's fields. */
#include "kernels/cpu/simd/tile.h"
#include "kernels/grids.h"
#include "kernels/minifloat.h"

/* Twice an E2M1 value is an integer from -12 to 12. */
enum { E2M1_OFFSET = 12 };
static const uint8_t E2M1_CODES[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

/* Whether half of each power is moderate, as in dsv4_immoderate. */
static bool are_moderate_exponents(const uint8_t *exponents)
{
    typedef uint8_t vbytes __attribute__((vector_size(VECTOR_BYTES)));
    vword outside = {0};
    UNROLLED
    for (size_t at = 0; at < TILE_BLOCKS * PANEL; at += VECTOR_BYTES)
        outside |= (vword)((vbytes)v_load_words(exponents + at) - (128 - 60) > 2 * 60);
    return !v_true_lanes(outside != 0);
}

static void expand_fp4(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    const uint8_t *scales = tile->packed;
    const bool floats = tile->matrix->scales.data && tile->matrix->scales.type == DSV4_F32;
    out->codes = scales + (floats ? 4 : 1) * TILE_BLOCKS * PANEL;
    out->nibble_codes = E2M1_CODES;
    out->has_moderate_powers = !floats && are_moderate_exponents(scales);
    if (out->has_moderate_powers) {
        UNROLLED
        for (size_t i = 0; i < 2 * TILE_BLOCKS; i++) {
            const size_t b = i / 2, lane = i % 2 * LANES;
            const vword halved = v_load_words(scales + b / 4 * WORD_ROW + 4 * lane) - 0x01010101;
            v_store(out->scales[b] + lane, (vfloat)((halved >> 8 * (b % 4) & 255) << 23));
        }
        return;
    }
    UNROLLED
    for (size_t i = 0; i < 2 * TILE_BLOCKS; i++) {
        const size_t b = i / 2, lane = i % 2 * LANES;
        const vfloat scale = floats ? (vfloat)v_load_words(scales + b * WORD_ROW + 4 * lane)
                                    : dsv4_packed_exponents(scales, b, lane);
        v_store(out->scales[b] + lane, scale * 0.5f);
    }
}

static void expand_nvfp4(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    out->codes = tile->packed + MAX_RUNS * PANEL;
    out->nibble_codes = E2M1_CODES;
    for (size_t run = 0; run < MAX_RUNS; run += 4)
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            vfloat scales[4];
            v_from_e4m3(v_split_bytes(v_load_words(tile->packed + run * PANEL + 4 * lane)), scales);
            UNROLLED
            for (size_t j = 0; j < 4; j++)
                v_store(out->scales[run + j] + lane, scales[j] * 128 * tile->matrix->scales.factor);
        }
}

void dsv4_fp4_vectors_to_tile(const uint8_t *vectors, size_t stride, size_t blocks,
                              uint8_t *nibbles, dsv4_int8_tile *out)
{
    for (size_t b = 0; b < blocks; b++) {
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            vword words[4];
            v_load_columns(vectors + lane * stride + b * BLOCK / 2, stride, words);
            for (size_t j = 0; j < 4; j++)
                v_store_words(nibbles + (4 * b + j) * WORD_ROW + 4 * lane, words[j]);
        }
        for (size_t i = 0; i < PANEL; i++)
            out->scales[b][i] = dsv4_from_e8m0(vectors[i * stride + blocks * BLOCK / 2 + b]) / 2;
    }
    out->codes = nibbles;
    out->nibble_codes = E2M1_CODES;
    out->has_moderate_powers = false;
    out->ahead = (dsv4_lookahead){0};
}

/* Blocks with a d each, whose packed codes are already what the kernel reads. */
static void expand_q8_0(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    const uint8_t *scales = tile->packed;
    out->codes = scales + 2 * TILE_BLOCKS * PANEL;
    out->nibble_codes = NULL;
    for (size_t b = 0; b < TILE_BLOCKS; b++)
        for (size_t lane = 0; lane < PANEL; lane += LANES)
            v_store(out->scales[b] + lane, v_load_f16(scales + 2 * (b * PANEL + lane)));
}

static void expand_q4_0(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    static const uint8_t CODES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    expand_q8_0(tile, out);
    out->nibble_codes = CODES;
}

#define AS_CODE(value) ((uint8_t)(BYTE_OFFSET + (value)))
static const uint8_t IQ4_CODES[16] = {DSV4_IQ4_VALUES(AS_CODE)};

static void expand_iq4_nl(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    expand_q8_0(tile, out);
    out->nibble_codes = IQ4_CODES;
}

typedef uint16_t vhalves __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));

static void expand_iq4_xs(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    out->codes = tile->packed + 2 * WORD_ROW;
    out->nibble_codes = IQ4_CODES;
    for (size_t lane = 0; lane < PANEL; lane += LANES) {
        const vfloat d = v_load_f16(tile->packed + 2 * lane);
        const vword high =
            __builtin_convertvector(*(const vhalves *)(tile->packed + 2 * (PANEL + lane)), vword);
        const vword low = v_load_words(tile->packed + WORD_ROW + 4 * lane);
        UNROLLED
        for (size_t g = 0; g < TILE_BLOCKS; g++) {
            const vword scale = (low >> 4 * g & 15) | (high << 4 >> 2 * g & 48);
            v_store(out->scales[g] + lane, d * v_to_float((vint)scale - 32));
        }
    }
}

TEMPLATE vword swap_bits(vword v, uint32_t mask, int distance)
{
    const vword differing = (v >> distance ^ v) & mask;
    return v ^ differing ^ differing << distance;
}

static void expand_q5_0(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    expand_q8_0(tile, out);
    const uint8_t *bodies = out->codes;
    out->codes = out->own_codes;
    for (size_t i = 0; i < 2 * TILE_BLOCKS; i++) {
        const uint8_t *body = bodies + i / 2 * 5 * WORD_ROW + i % 2 * VECTOR_BYTES;
        uint8_t *codes = out->own_codes + i / 2 * 8 * WORD_ROW + i % 2 * VECTOR_BYTES;
        /* Transposed, bit c of byte k belongs to column 4c + k. */
        vword high = swap_bits(swap_bits(v_load_words(body), 0x0a0a0a0a, 3), 0x00cc00cc, 6);
        high = swap_bits(swap_bits(high, 0x0000f0f0, 12), 0x0000ff00, 8);
        UNROLLED
        for (size_t c = 0; c < 8; c++) {
            const vword low = v_load_words(body + (1 + c % 4) * WORD_ROW) >> 4 * (c / 4);
            const vword fifth = c < 4 ? high << (4 - c) : high >> (c - 4);
            v_store_words(codes + c * WORD_ROW, (low & 0x0f0f0f0f) | (fifth & 0x10101010));
        }
    }
}

/* ---- Formats whose block is a whole tile. Each function expands LANES rows. ---- */

typedef struct {         // NOLINT(clang-analyzer-optin.performance.Padding): it lives in registers
    const uint8_t *body; /* the block without d and dmin */
    vfloat d, dmin;
    dsv4_int8_tile *out;
    size_t lane;
} superblock;

TEMPLATE vword word(const superblock *s, size_t index)
{
    return v_load_words(s->body + index * WORD_ROW);
}

/* `count` bits from bit `first` of the body's byte `index`. */
TEMPLATE vword field(const superblock *s, size_t index, size_t first, size_t count)
{
    return word(s, index / 4) >> (8 * (index % 4) + first) & ((1u << count) - 1);
}

/* `count` bits from bit `first` of each byte of a word. */
TEMPLATE vword fields(const superblock *s, size_t index, size_t first, size_t count)
{
    return word(s, index) >> first & ((1u << count) - 1) * 0x01010101;
}

TEMPLATE void set_codes(const superblock *s, size_t index, vword codes)
{
    v_store_words(s->out->own_codes + index * WORD_ROW + 4 * s->lane, codes);
}

TEMPLATE void set_scale(const superblock *s, size_t run, vfloat unit, vword multiple)
{
    v_store(s->out->scales[run] + s->lane, unit * v_to_float((vint)multiple));
}

TEMPLATE void set_minimum(const superblock *s, size_t run, vword multiple)
{
    v_store(s->out->minimums[run] + s->lane, -s->dmin * v_to_float((vint)multiple));
}

TEMPLATE void q2_k(const superblock *s)
{
    UNROLLED
    for (size_t run = 0; run < MAX_RUNS; run++) {
        set_scale(s, run, s->d, field(s, run, 0, 4));
        set_minimum(s, run, field(s, run, 4, 4));
        UNROLLED
        for (size_t c = 4 * run; c < 4 * run + 4; c++)
            set_codes(s, c, fields(s, 4 + c / 32 * 8 + c % 8, 2 * (c / 8 % 4), 2));
    }
}

TEMPLATE void q3_k(const superblock *s)
{
    UNROLLED
    for (size_t run = 0; run < MAX_RUNS; run++) {
        const vword high = field(s, 104 + run % 4, 2 * (run / 4), 2);
        set_scale(s, run, s->d, (field(s, 96 + run % 8, 4 * (run / 8), 4) | high << 4) - 32);
        UNROLLED
        for (size_t c = 4 * run; c < 4 * run + 4; c++)
            set_codes(s, c,
                      fields(s, 8 + c / 32 * 8 + c % 8, 2 * (c / 8 % 4), 2) |
                          fields(s, c % 8, c / 8, 1) << 2);
    }
}

/* Q4_K, or with `fifth_bits` Q5_K. */
TEMPLATE void nibbles_k(const superblock *s, const bool fifth_bits)
{
    UNROLLED
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        set_scale(s, g, s->d,
                  g < 4 ? field(s, g, 0, 6) : field(s, g + 4, 0, 4) | field(s, g - 4, 6, 2) << 4);
        set_minimum(s, g,
                    g < 4 ? field(s, g + 4, 0, 6) : field(s, g + 4, 4, 4) | field(s, g, 6, 2) << 4);
        UNROLLED
        for (size_t j = 0; j < 8; j++) {
            const vword low = fields(s, (fifth_bits ? 11 : 3) + g / 2 * 8 + j, 4 * (g % 2), 4);
            set_codes(s, 8 * g + j, fifth_bits ? low | fields(s, 3 + j, g, 1) << 4 : low);
        }
    }
}

TEMPLATE void q4_k(const superblock *s)
{
    nibbles_k(s, false);
}

TEMPLATE void q5_k(const superblock *s)
{
    nibbles_k(s, true);
}

TEMPLATE void q6_k(const superblock *s)
{
    UNROLLED
    for (size_t run = 0; run < MAX_RUNS; run++) {
        set_scale(s, run, s->d, (field(s, 192 + run, 0, 8) ^ 128) - 128);
        UNROLLED
        for (size_t c = 4 * run; c < 4 * run + 4; c++) {
            const vword low = fields(s, c / 32 * 16 + c % 16, 4 * (c / 16 % 2), 4);
            const vword high = fields(s, 32 + c / 32 * 8 + c % 8, 2 * (c / 8 % 4), 2);
            set_codes(s, c, low | high << 4);
        }
    }
}

/* Gives each byte of 7 signs the eighth, which makes the number of negatives even. */
TEMPLATE vword with_parity(vword signs)
{
    vword parity = signs ^ signs << 4;
    parity ^= parity << 2;
    return signs | ((parity ^ parity << 1) & 0x80808080);
}

/* From four adjacent 7-bit fields to four sign bytes. */
TEMPLATE vword spread_signs(vword packed)
{
    const vword halves = (packed & 0x3fff) | (packed << 2 & 0x3fff0000);
    return with_parity((halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
}

/* Writes 32 codes. Byte k of `signs` and levels[k], in the form of an IQ2 grid row, cover 8. */
TEMPLATE void set_grid_codes(const superblock *s, size_t g, const dsv4_grid *grid,
                             const vword levels[4], vword signs)
{
    /* Transposed, bit k of a nibble is the sign of the level in that nibble of levels[k]. */
    signs = swap_bits(swap_bits(signs, 0x00aa00aa, 7), 0x0000cccc, 14);
    const uint8_t *table = grid->codes;
    UNROLLED
    for (size_t k = 0; k < 4; k++) {
        const vword nibbles = levels[k] | (signs << (3 - k) & 0x88888888);
        set_codes(s, 8 * g + 2 * k, v_lookup(table, nibbles & 0x0f0f0f0f));
        set_codes(s, 8 * g + 2 * k + 1, v_lookup(table, nibbles >> 4 & 0x0f0f0f0f));
    }
}

TEMPLATE void iq2_xxs(const superblock *s)
{
    const dsv4_grid *grid = &dsv4_iq2_xxs_grid;
    const vgrid rows = v_load_grid(grid->rows);
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        vword levels[4];
        v_grid_rows(&rows, s->body + 2 * g * WORD_ROW, levels);
        set_grid_codes(s, g, grid, levels, spread_signs(word(s, 2 * g + 1)));
        set_scale(s, g, s->d * 0.125f, word(s, 2 * g + 1) >> 27 | 1);
    }
}

/* The two runs of group g, from the nibbles of the body's byte `index`. */
TEMPLATE void set_iq2_scales(const superblock *s, size_t g, size_t index)
{
    set_scale(s, 2 * g, s->d * 0.125f, 2 * field(s, index, 0, 4) + 1);
    set_scale(s, 2 * g + 1, s->d * 0.125f, 2 * field(s, index, 4, 4) + 1);
}

/* Replaces numbers of rows by the rows. All of a tile's are looked up together, in plain loads:
 * gather instructions are slower on AMD's processors, and on Intel's that have been patched. */
static void look_up(const dsv4_grid *grid, vword *rows, size_t count)
{
    typedef uint32_t __attribute__((may_alias)) lane;
    const uint32_t *table = grid->rows;
    for (lane *at = (lane *)rows, *end = (lane *)(rows + count); at < end; at += 16) {
        UNROLLED
        for (size_t i = 0; i < 16; i++) {
            uint32_t row = table[at[i]];
            __asm__("" : "+r"(row));
            at[i] = row;
        }
    }
}

enum { OCTETS = TILE_COLS / 8 };

/* `lowered` has bit 3 of every byte set, or is zero. */
TEMPLATE void set_iq1_codes(const superblock *s, size_t octet, vword levels, vword lowered)
{
    const uint8_t *table = dsv4_iq1_grid.codes;
    set_codes(s, 2 * octet, v_lookup(table, (levels & 0x03030303) | lowered));
    set_codes(s, 2 * octet + 1, v_lookup(table, (levels >> 4 & 0x03030303) | lowered));
}

TEMPLATE void iq1_s(const superblock *s)
{
    vword levels[OCTETS];
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        UNROLLED
        for (size_t k = 0; k < 4; k++)
            levels[4 * g + k] = field(s, 4 * g + k, 0, 8) | field(s, 32 + 2 * g, 3 * k, 3) << 8;
    }
    look_up(&dsv4_iq1_grid, levels, OCTETS);
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        const vword lowered = -field(s, 32 + 2 * g, 15, 1) & 0x08080808;
        UNROLLED
        for (size_t k = 4 * g; k < 4 * g + 4; k++)
            set_iq1_codes(s, k, levels[k], lowered);
        set_scale(s, g, s->d * 0.125f, 2 * field(s, 32 + 2 * g, 12, 3) + 1);
    }
}

TEMPLATE void iq1_m(const superblock *s)
{
    vword levels[OCTETS], d_bits = {0};
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        d_bits |= field(s, 48 + 2 * i, 12, 4) << 4 * i;
    const vhalves narrow = __builtin_convertvector(d_bits, vhalves);
    const vfloat d = v_load_f16((const uint8_t *)&narrow);
    for (size_t first = 0; first < OCTETS; first += 8) {
        UNROLLED
        for (size_t k = 0; k < 8; k++)
            levels[first + k] = field(s, first + k, 0, 8) | field(s, 32 + first / 2, 4 * k, 3) << 8;
    }
    look_up(&dsv4_iq1_grid, levels, OCTETS);
    for (size_t first = 0; first < OCTETS; first += 8) {
        UNROLLED
        for (size_t k = 0; k < 8; k++)
            set_iq1_codes(s, first + k, levels[first + k],
                          -field(s, 32 + first / 2, 4 * k + 3, 1) & 0x08080808);
        UNROLLED
        for (size_t k = 0; k < 4; k++)
            set_scale(s, first / 2 + k, d * 0.125f, 2 * field(s, 48 + first / 4, 3 * k, 3) + 1);
    }
}

TEMPLATE void iq2_xs(const superblock *s)
{
    vword levels[OCTETS];
    UNROLLED
    for (size_t k = 0; k < OCTETS; k++)
        levels[k] = field(s, 2 * k, 0, 9);
    look_up(&dsv4_iq2_xs_grid, levels, OCTETS);
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        vword signs = {0};
        UNROLLED
        for (size_t k = 0; k < 4; k++)
            signs |= field(s, 8 * g + 2 * k, 9, 7) << 8 * k;
        set_grid_codes(s, g, &dsv4_iq2_xs_grid, levels + 4 * g, with_parity(signs));
        set_iq2_scales(s, g, 64 + g);
    }
}

TEMPLATE void iq2_s(const superblock *s)
{
    vword levels[OCTETS];
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        UNROLLED
        for (size_t k = 0; k < 4; k++)
            levels[4 * g + k] = field(s, 4 * g + k, 0, 8) | field(s, 64 + g, 2 * k, 2) << 8;
    }
    look_up(&dsv4_iq2_s_grid, levels, OCTETS);
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        set_grid_codes(s, g, &dsv4_iq2_s_grid, levels + 4 * g, word(s, 8 + g));
        set_iq2_scales(s, g, 72 + g);
    }
}

/* Two IQ3 grid rows make one of IQ2's form. IQ3_S has a ninth bit for each. */
TEMPLATE void find_iq3_levels(const superblock *s, const dsv4_grid *grid, const bool ninth_bits,
                              vword levels[2 * OCTETS])
{
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        UNROLLED
        for (size_t m = 0; m < 8; m++)
            levels[8 * g + m] =
                field(s, 8 * g + m, 0, 8) | (ninth_bits ? field(s, 64 + g, m, 1) << 8 : (vword){0});
    }
    look_up(grid, levels, (size_t)2 * OCTETS);
    for (size_t k = 0; k < OCTETS; k++)
        levels[k] = levels[2 * k] | levels[2 * k + 1] << 4;
}

TEMPLATE void iq3_xxs(const superblock *s)
{
    vword levels[2 * OCTETS];
    find_iq3_levels(s, &dsv4_iq3_xxs_grid, false, levels);
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        set_grid_codes(s, g, &dsv4_iq3_xxs_grid, levels + 4 * g, spread_signs(word(s, 16 + g)));
        set_scale(s, g, s->d * 0.25f, word(s, 16 + g) >> 27 | 1);
    }
}

TEMPLATE void iq3_s(const superblock *s)
{
    vword levels[2 * OCTETS];
    find_iq3_levels(s, &dsv4_iq3_s_grid, true, levels);
    for (size_t g = 0; g < TILE_BLOCKS; g++) {
        set_grid_codes(s, g, &dsv4_iq3_s_grid, levels + 4 * g, word(s, 18 + g));
        set_scale(s, g, s->d, 2 * field(s, 104, 4 * g, 4) + 1);
    }
}

TEMPLATE void expand_superblock(const dsv4_tile *tile, const size_t halves,
                                void (*const expand_lanes)(const superblock *), dsv4_int8_tile *out)
{
    for (size_t lane = 0; lane < PANEL; lane += LANES) {
        const uint8_t *head = tile->packed + 2 * lane;
        const superblock s = {tile->packed + 2 * halves * PANEL + 4 * lane, v_load_f16(head),
                              v_load_f16(head + (halves > 1 ? 2 * PANEL : 0)), out, lane};
        expand_lanes(&s);
    }
    out->codes = out->own_codes;
    out->nibble_codes = NULL;
}

/* `halves` is 2 for a format with dmin, and 0 for one that keeps d in its body. */
#define SUPERBLOCK_FORMAT(name, halves)                                   \
    static void expand_##name(const dsv4_tile *tile, dsv4_int8_tile *out) \
    {                                                                     \
        expand_superblock(tile, halves, name, out);                       \
    }

SUPERBLOCK_FORMAT(q2_k, 2)
SUPERBLOCK_FORMAT(q3_k, 1)
SUPERBLOCK_FORMAT(q4_k, 2)
SUPERBLOCK_FORMAT(q5_k, 2)
SUPERBLOCK_FORMAT(q6_k, 1)
SUPERBLOCK_FORMAT(iq1_s, 1)
SUPERBLOCK_FORMAT(iq1_m, 0)
SUPERBLOCK_FORMAT(iq2_xxs, 1)
SUPERBLOCK_FORMAT(iq2_xs, 1)
SUPERBLOCK_FORMAT(iq2_s, 1)
SUPERBLOCK_FORMAT(iq3_xxs, 1)
SUPERBLOCK_FORMAT(iq3_s, 1)

const dsv4_int8_format *dsv4_int8_format_of(dsv4_dtype type)
{
    static const dsv4_int8_format FORMATS[DSV4_DTYPE_COUNT] = {
        [DSV4_E2M1] = {expand_fp4,
                       {.small = true, .evens_first = true, .offset = E2M1_OFFSET},
                       true},
        [DSV4_MXFP4] = {expand_fp4, {.small = true, .offset = E2M1_OFFSET}, true},
        [DSV4_NVFP4] =
            {expand_nvfp4,
             {.small = true, .half_runs = true, .evens_first = true, .offset = E2M1_OFFSET},
             true},
        [DSV4_Q4_0] = {expand_q4_0, {.small = true, .offset = 8}, true},
        [DSV4_Q5_0] = {expand_q5_0, {.small = true, .offset = 16}},
        [DSV4_IQ4_NL] = {expand_iq4_nl, {.full_range = true, .offset = BYTE_OFFSET}, true},
        [DSV4_IQ4_XS] = {expand_iq4_xs, {.full_range = true, .offset = BYTE_OFFSET}, true},
        [DSV4_Q3_K] = {expand_q3_k, {.small = true, .half_runs = true, .offset = 4}},
        [DSV4_IQ1_S] = {expand_iq1_s, {.small = true, .offset = DSV4_GRID_OFFSET}},
        [DSV4_IQ1_M] = {expand_iq1_m,
                        {.small = true, .half_runs = true, .offset = DSV4_GRID_OFFSET}},
        [DSV4_Q8_0] = {expand_q8_0, {.full_range = true, .offset = BYTE_OFFSET}, true},
        [DSV4_Q2_K] = {expand_q2_k, {.small = true, .half_runs = true, .minimums = true}},
        [DSV4_Q4_K] = {expand_q4_k, {.small = true, .minimums = true}},
        [DSV4_Q5_K] = {expand_q5_k, {.minimums = true}},
        [DSV4_Q6_K] = {expand_q6_k, {.half_runs = true, .offset = 32}},
        [DSV4_IQ2_XXS] = {expand_iq2_xxs, {.offset = DSV4_GRID_OFFSET}},
        [DSV4_IQ2_XS] = {expand_iq2_xs, {.half_runs = true, .offset = DSV4_GRID_OFFSET}},
        [DSV4_IQ2_S] = {expand_iq2_s, {.half_runs = true, .offset = DSV4_GRID_OFFSET}},
        [DSV4_IQ3_XXS] = {expand_iq3_xxs, {.offset = DSV4_GRID_OFFSET}},
        [DSV4_IQ3_S] = {expand_iq3_s, {.offset = DSV4_GRID_OFFSET}},
    };
    return FORMATS[type].expand ? &FORMATS[type] : NULL;
}
