/* How weights lie on the device, for the formats that are repacked into the order of the lanes.
 *
 * A matrix is tiles of 16 rows by COLS columns, a row of tiles after another, in about the bytes
 * that the file takes. What lies outside the matrix is zero. A format can
 *
 *   pack(source, index)      make one word of a tile from the stored matrix, and
 *   decode(tile, b, grids)   give the calling lane its share of the tile's block b of 32 columns.
 *
 * Decoding is exact: weight = UNIT * scale * (sum of the planes' codes) + minimum * offset, with
 * codes and offsets in BF16. */
#ifndef DSV4_KERNELS_CUDA_FORMATS_CUH
#define DSV4_KERNELS_CUDA_FORMATS_CUH

#include <type_traits>

#include "kernels/cuda/common.cuh"

constexpr int TILE_ROWS = DSV4_TILE_ROWS, BLOCK_COLS = 32, STEP_COLS = 16;

/* Indexed by [step][half]: the quad at quad_column(step) of row group + 8 * half. */
template <int PLANES> struct lane_block {
    quad codes[PLANES][2][2];
    float scale[2][2], minimum[2][2];
    uint32_t offsets[2][2]; /* pairs */
};

struct format_defaults {
    static constexpr int PLANES = 1;
    static constexpr int RUN = BLOCK_COLS; /* the columns under one scale; 0 if there is none */
    static constexpr bool HAS_MINIMUM = false;
    static constexpr bool UNROLL = true; /* the loop over a tile's blocks */
    static constexpr bool OCTETS = true; /* a lane's two quads of a block are adjacent */
    static constexpr bool RAGGED = true; /* a matrix can end within a tile */
    static constexpr float UNIT = 1;
    static constexpr int TOKEN_STEP = 48; /* between the sizes of its wide loops, from 16 on */
};

template <typename Format> DEVICE int quad_column(int step)
{
    const int part = lane_id() % 4;
    return Format::OCTETS ? 8 * part + 4 * step : STEP_COLS * step + 4 * part;
}

/* A power of two can join the factor that makes BF16 of a code, and then costs nothing. That factor
 * is near the top of BF16's range, so these formats give weights times 2^-32. They are exact for
 * scales from 2^-92 to 2^33; larger ones give no finite result. */
struct folded_scales : format_defaults {
    static constexpr int RUN = 0;
    static constexpr float UNIT = 0x1p32f;

    /* Of the factor for an E8M0 scale, and codes that are placed as their value / 2^shift. */
    DEVICE uint32_t exponent(uint32_t scale, uint32_t shift)
    {
        return min(scale + shift - 32, 255u);
    }
};

/* One tile's corner in a slice of the stored matrix. Rows count from that corner. */
struct tile_source {
    const dsv4_cuda_slice &slice;
    size_t row_bytes, top, left;

    METHOD bool holds(int row, int col) const
    {
        return top + row < slice.end_row && left + col < slice.matrix.cols;
    }

    /* `count` bytes from byte `at` of the block of `values` values and `bytes` bytes that holds
     * the column. */
    METHOD uint32_t read(int row, int col, int values, int bytes, int at, int count) const
    {
        if (!holds(row, col))
            return 0;
        const uint8_t *from = slice.matrix.data + (top + row - slice.first_row) * row_bytes +
                              (left + col) / values * bytes + at;
        uint32_t word = 0;
        for (int i = 0; i < count; i++)
            word |= uint32_t(from[i]) << 8 * i;
        return word;
    }

    /* For FP8 and FP4: a code, or a float's bits. */
    METHOD uint32_t read_scale(int row, int col) const
    {
        const dsv4_scales &scales = slice.matrix.scales;
        if (!holds(row, col) || !scales.data)
            return 0;
        const size_t line = (top + row) / scales.block_rows - slice.first_row / scales.block_rows;
        const size_t index = line * scales.per_row + (left + col) / scales.block_cols;
        return scales.type == DSV4_F32 ? dsv4_load_u32(scales.data + 4 * index)
                                       : scales.data[index];
    }
};

struct place {
    int row, col;
};

/* Where a quad starts, if a tile's quads are in the order [block][lane][step][half]. */
DEVICE place place_of_quad(int index)
{
    const int lane = index / 4 % WARP;
    return {lane / 4 + 8 * (index % 2),
            index / (4 * WARP) * BLOCK_COLS + 8 * (lane % 4) + index / 2 % 2 * 4};
}

/* Likewise in the order [block][step][lane][half], which suits quads of 8 bytes or more. */
DEVICE place place_of_wide_quad(int index)
{
    const int lane = index / 2 % WARP, step = index / (2 * WARP);
    return {lane / 4 + 8 * (index % 2), step / 2 * BLOCK_COLS + 8 * (lane % 4) + step % 2 * 4};
}

/* A float's 24 bits of precision are 3 planes of 8, and a half's 11 are 2. */
template <int PLANES> DEVICE void split(float4 v, int step, int half, lane_block<PLANES> &out)
{
    UNROLLED
    for (int plane = 0; plane < PLANES; plane++) {
        const quad top = {__byte_perm(__float_as_uint(v.x), __float_as_uint(v.z), 0x7632),
                          __byte_perm(__float_as_uint(v.y), __float_as_uint(v.w), 0x7632)};
        out.codes[plane][step][half] = top;
        v = {v.x - first_of(top.x), v.y - first_of(top.y), v.z - second_of(top.x),
             v.w - second_of(top.y)};
    }
}

struct f32_format : format_defaults {
    static constexpr int COLS = 32, BYTES = 2048, PLANES = 3, RUN = 0;

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        const place p = place_of_wide_quad(index / 4);
        return source.read(p.row, p.col + index % 4, 1, 4, 0, 4);
    }

    DEVICE lane_block<PLANES> decode(const uint8_t *tile, int, const quad *)
    {
        lane_block<PLANES> out;
        UNROLLED
        for (int i = 0; i < 4; i++)
            split(load_as<float4>(tile + 16 * (2 * (i / 2 * WARP + lane_id()) + i % 2)), i / 2,
                  i % 2, out);
        return out;
    }
};

template <bool HALVES> struct short_float_format : format_defaults {
    static constexpr int COLS = 64, BYTES = 2048, PLANES = HALVES ? 2 : 1, RUN = 0;

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        const place p = place_of_wide_quad(index / 2);
        const int col = p.col + index % 2;
        return source.read(p.row, col, 1, 2, 0, 2) | source.read(p.row, col + 2, 1, 2, 0, 2) << 16;
    }

    DEVICE lane_block<PLANES> decode(const uint8_t *tile, int b, const quad *)
    {
        lane_block<PLANES> out;
        UNROLLED
        for (int step = 0; step < 2; step++) {
            const uint4 both = load_as<uint4>(tile + 16 * ((2 * b + step) * WARP + lane_id()));
            UNROLLED
            for (int half = 0; half < 2; half++) {
                const quad q = half ? quad{both.z, both.w} : quad{both.x, both.y};
                if (HALVES)
                    split({widen_half(q.x), widen_half(q.y), widen_half(q.x >> 16),
                           widen_half(q.y >> 16)},
                          step, half, out);
                else
                    out.codes[0][step][half] = q;
            }
        }
        return out;
    }
};

constexpr int BYTE_CODES = TILE_ROWS * 128; /* in a tile of 8-bit codes, before its scales */

template <typename Convert>
DEVICE lane_block<1> decode_bytes(const uint8_t *tile, int b, float2 scales, Convert convert)
{
    const uint4 codes = load_as<uint4>(tile + 16 * (b * WARP + lane_id()));
    return {{{{convert(codes.x), convert(codes.y)}, {convert(codes.z), convert(codes.w)}}},
            {{scales.x, scales.y}, {scales.x, scales.y}}};
}

template <bool FLOAT_SCALES>
using scaled_by = std::conditional_t<FLOAT_SCALES, format_defaults, folded_scales>;

/* A word for each block follows the codes, since a tile's rows share their scales: a float, or a
 * pair of factors. */
template <bool FLOAT_SCALES> struct fp8_format : scaled_by<FLOAT_SCALES> {
    static constexpr int COLS = 128, BYTES = BYTE_CODES + 16;

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        if (index < BYTE_CODES / 4) {
            const place p = place_of_quad(index);
            uint32_t word = 0;
            for (int i = 0; i < 4; i++)
                word |= source.read(p.row, p.col + i, 1, 1, 0, 1) << 8 * i;
            return word;
        }
        /* Decoding does not notice NaN codes, so they spoil their block's scale. */
        const int col = (index - BYTE_CODES / 4) * BLOCK_COLS;
        bool spoilt = false;
        for (int i = 0; i < TILE_ROWS * BLOCK_COLS; i++)
            spoilt |= (source.read(i / BLOCK_COLS, col + i % BLOCK_COLS, 1, 1, 0, 1) & 127) == 127;
        const uint32_t scale = source.read_scale(0, col);
        return spoilt         ? 0x7fc0 * BOTH
               : FLOAT_SCALES ? scale
                              : (folded_scales::exponent(scale, 120) << 7) * BOTH;
    }

    DEVICE lane_block<1> decode(const uint8_t *tile, int b, const quad *)
    {
        const uint32_t word = load_as<uint32_t>(tile + BYTE_CODES + 4 * b);
        const float scale = __uint_as_float(word);
        return decode_bytes(tile, b, {scale, scale}, [&](uint32_t codes) {
            return FLOAT_SCALES ? quad_from_e4m3(codes) : quad_from_e4m3(codes, word);
        });
    }
};

/* Scales follow as halves: [block][group][half]. */
struct q8_0_format : format_defaults {
    static constexpr int COLS = 128, BYTES = BYTE_CODES + 128;

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        if (index < BYTE_CODES / 4) {
            const place p = place_of_quad(index);
            return source.read(p.row, p.col, 32, 34, 2 + p.col % 32, 4);
        }
        const int row = index % 8, col = (index - BYTE_CODES / 4) / 8 * BLOCK_COLS;
        return source.read(row, col, 32, 34, 0, 2) | source.read(row + 8, col, 32, 34, 0, 2) << 16;
    }

    /* (128 + the low 7 bits) - (128, or with the sign bit 256) */
    DEVICE uint32_t from_int8(uint32_t codes)
    {
        return fma_pair((codes & 0x7f * BOTH) | 0x4300 * BOTH, PAIR_OF_ONES,
                        (codes & 0x80 * BOTH) | 0xc300 * BOTH);
    }

    DEVICE lane_block<1> decode(const uint8_t *tile, int b, const quad *)
    {
        const uint32_t scales = load_as<uint32_t>(tile + BYTE_CODES + 4 * (8 * b + lane_id() / 4));
        return decode_bytes(tile, b, {widen_half(scales), widen_half(scales >> 16)},
                            [](uint32_t codes) {
                                return quad{from_int8(codes), from_int8(codes >> 8)};
                            });
    }
};

/* The official FP4 and MXFP4. A word holds a lane's step, with the bits of its four pairs laid so
 * that shifts, masks and a multiplication, which is two shifts at once, put them in place. Scales
 * follow: floats [block][group][half], or the factors' exponents [group][half][block]. */
template <bool FLOAT_SCALES> struct fp4_format : scaled_by<FLOAT_SCALES> {
    static constexpr int CODES = BYTE_CODES / 2;
    static constexpr int COLS = 128, BYTES = CODES + (FLOAT_SCALES ? 256 : 64);
    static constexpr int TOKEN_STEP = FLOAT_SCALES ? 48 : 16;

    DEVICE uint32_t read_code(const tile_source &source, int row, int col)
    {
        if (source.slice.matrix.type == DSV4_MXFP4)
            return source.read(row, col, 32, 17, 1 + col % 16, 1) >> col % 32 / 16 * 4 & 15;
        return source.read(row, col, 2, 1, 0, 1) >> col % 2 * 4 & 15;
    }

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        const int at = index - CODES / 4;
        uint32_t word = 0;
        if (at < 0) {
            for (int i = 0; i < 8; i++) {
                const int pair = i / 2;
                const place p = place_of_quad(2 * index + pair / 2);
                const uint32_t code = read_code(source, p.row, p.col + pair % 2 + 2 * (i % 2));
                const int sign_at = pair == 0 ? 15 : pair == 1 ? 12 : pair == 2 ? 13 : 14;
                const uint32_t bits = code >> 3 << sign_at | (code & 7)
                                                                 << (pair < 3 ? 6 - 3 * pair : 9);
                word |= bits << 16 * (i % 2);
            }
            return word;
        }
        const int row = at / 2 % 8 + 8 * (at % 2);
        if (source.slice.matrix.scales.data && source.slice.matrix.scales.type == DSV4_F32)
            return source.read_scale(row, at / 16 * BLOCK_COLS);
        for (int b = 0; b < 4; b++) {
            const uint32_t scale = source.slice.matrix.type == DSV4_MXFP4
                                       ? source.read(row, b * BLOCK_COLS, 32, 17, 0, 1)
                                       : source.read_scale(row, b * BLOCK_COLS);
            word |= folded_scales::exponent(scale, 126) << 8 * b;
        }
        return word;
    }

    /* One shift and mask serve two blocks. */
    DEVICE uint32_t factors(uint32_t exponents, int b)
    {
        const uint32_t two = (b % 2 ? exponents >> 1 : exponents << 7) & 0x7f80 * BOTH;
        return FLOAT_SCALES ? ((127 + 126) << 7) * BOTH : spread_half(two, b / 2);
    }

    DEVICE lane_block<1> decode(const uint8_t *tile, int b, const quad *)
    {
        const uint2 words = load_as<uint2>(tile + 8 * (b * WARP + lane_id()));
        const uint2 scales =
            load_as<uint2>(tile + CODES + 8 * ((FLOAT_SCALES ? 8 * b : 0) + lane_id() / 4));
        const uint32_t upper = factors(scales.x, b), lower = factors(scales.y, b);
        lane_block<1> out;
        UNROLLED
        for (int i = 0; i < 2; i++) {
            const uint32_t w = i ? words.y : words.x;
            const uint32_t third = (w & 0x2007 * BOTH) * (4 + 64),
                           last = (w >> 3 & 0x09c0 * BOTH) * (1 + 16);
            out.codes[0][i][0] = {pair_from_e2m1(w & E2M1_BITS, upper),
                                  pair_from_e2m1(w << 3 & E2M1_BITS, upper)};
            out.codes[0][i][1] = {pair_from_e2m1(third & E2M1_BITS, lower),
                                  pair_from_e2m1(last & E2M1_BITS, lower)};
            out.scale[0][i] = out.scale[1][i] = __uint_as_float(i ? scales.y : scales.x);
        }
        return out;
    }
};

/* Codes stay as they are stored, two bytes for each of a lane's quads. Scales follow as
 * [block][group][step][half], and then the matrix's factor. */
struct nvfp4_format : format_defaults {
    static constexpr int CODES = BYTE_CODES / 2, SCALES = 128;
    static constexpr int COLS = 128, BYTES = CODES + SCALES + 16, RUN = 16;
    static constexpr bool UNROLL = false, OCTETS = false;

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        const int at = index - CODES / 4;
        if (at >= SCALES / 4)
            return __float_as_uint(source.slice.matrix.scales.factor);
        if (at < 0) {
            const int lane = index / 2 % WARP, row = lane / 4;
            const int col =
                index / (2 * WARP) * BLOCK_COLS + index % 2 * STEP_COLS + 4 * (lane % 4);
            return source.read(row, col, 2, 1, 0, 2) | source.read(row + 8, col, 2, 1, 0, 2) << 16;
        }
        uint32_t word = 0;
        for (int i = 0; i < 4; i++)
            word |= source.read_scale(at % 8 + 8 * (i % 2), at / 8 * BLOCK_COLS + i / 2 * STEP_COLS)
                    << 8 * i;
        return word;
    }

    DEVICE lane_block<1> decode(const uint8_t *tile, int b, const quad *)
    {
        const uint2 words = load_as<uint2>(tile + 8 * (b * WARP + lane_id()));
        const quad scales =
            exact_quad_from_e4m3(load_as<uint32_t>(tile + CODES + 4 * (8 * b + lane_id() / 4)));
        const float factor = load_as<float>(tile + CODES + SCALES);
        lane_block<1> out;
        UNROLLED
        for (int i = 0; i < 4; i++) {
            const int step = i / 2, half = i % 2;
            const uint32_t codes = __byte_perm(step ? words.y : words.x, 0, half ? 0x4342 : 0x4140);
            const uint32_t pair = half ? scales.y : scales.x;
            out.codes[0][step][half] = {pair_from_nibbles(codes), pair_from_nibbles(codes >> 4)};
            out.scale[step][half] = (step ? second_of(pair) : first_of(pair)) * factor;
        }
        return out;
    }
};

#endif
