/* From packed tiles of the block-quantised types to 8-bit codes and float scales, exactly. */
#include "kernels/cpu/simd/tile.h"

#define BLOCK_CODE_BYTES (BLOCK * PANEL)

/* Twice an E2M1 value is an integer from -12 to 12. */
enum { E2M1_OFFSET = 12 };

/* 16 bytes a block: byte j holds column j of the block's order low, and column j + 16 high. */
static void expand_e2m1_codes(const uint8_t *packed, size_t blocks, dsv4_int8_tile *out)
{
    static const uint8_t DOUBLED[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    const size_t half = BLOCK_CODE_BYTES / 2;
    for (size_t b = 0; b < blocks; b++) {
        UNROLLED
        for (size_t at = 0; at < half; at += VECTOR_BYTES) {
            const vword pairs = v_load_words(packed + b * half + at);
            uint8_t *codes = out->own_codes + b * BLOCK_CODE_BYTES + at;
            v_store_words(codes, v_lookup(DOUBLED, pairs & 0x0f0f0f0f));
            v_store_words(codes + half, v_lookup(DOUBLED, pairs >> 4 & 0x0f0f0f0f));
        }
    }
    out->codes = out->own_codes;
}

static vfloat from_e8m0(vword code)
{
    const vfloat power = v_max(v_splat(0x1p-127f), (vfloat)(code << 23));
    return v_fma(power, v_splat(0), power); /* 255 gave infinity, and means NaN */
}

static void expand_fp4(const dsv4_tile *tile, dsv4_int8_tile *out)
{
    expand_e2m1_codes(tile->packed, tile->blocks, out);
    const uint8_t *scales = tile->packed + TILE_BLOCKS * BLOCK_CODE_BYTES / 2;
    const bool floats = tile->matrix->scales.type == DSV4_F32;
    for (size_t b = 0; b < tile->blocks; b++)
        for (size_t lane = 0; lane < PANEL; lane += LANES) {
            const vword word = v_load_words(scales + (floats ? b : b / 4) * WORD_ROW + 4 * lane);
            const vfloat scale = floats ? (vfloat)word : from_e8m0(word >> 8 * (b % 4) & 255);
            v_store(out->scales[b] + lane, scale * 0.5f);
        }
}

const dsv4_int8_format *dsv4_int8_format_of(dsv4_dtype type)
{
    static const dsv4_int8_format FORMATS[DSV4_DTYPE_COUNT] = {
        [DSV4_E2M1] = {expand_fp4, {.small = true, .evens_first = true, .offset = E2M1_OFFSET}},
    };
    return FORMATS[type].expand ? &FORMATS[type] : NULL;
}
