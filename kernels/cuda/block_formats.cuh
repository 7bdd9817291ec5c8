/* GGUF's block formats that stay as they are stored; kernels/blocks.c lists their fields. A tile
 * holds one block of 256 values of each row, or four of 32: first the bodies, as words
 * [block][word][group][half], then the heads (d, and dmin if there is one) [block][group][half]. */
#ifndef DSV4_KERNELS_CUDA_BLOCK_FORMATS_CUH
#define DSV4_KERNELS_CUDA_BLOCK_FORMATS_CUH

#include "kernels/cuda/formats.cuh"

extern "C" {
#include "kernels/grids.h"
}

/* Where each IQ grid starts in the device's table of quads. An IQ1 or IQ2 row is two quads. */
enum {
    IQ2_XXS_QUADS = 0,
    IQ2_XS_QUADS = IQ2_XXS_QUADS + 2 * 256,
    IQ2_S_QUADS = IQ2_XS_QUADS + 2 * 512,
    IQ3_XXS_QUADS = IQ2_S_QUADS + 2 * 1024,
    IQ3_S_QUADS = IQ3_XXS_QUADS + 256,
    IQ1_QUADS = IQ3_S_QUADS + 512,
    GRID_QUADS = IQ1_QUADS + 2 * 2048,
};

/* A lane's view of one row's block, for the quad at column 32 * b + 16 * step + 4 * part. */
struct quad_site {
    const uint8_t *body;
    const quad *grids;
    int half, b, step, part;
    float d, dmin;
    uint32_t head;

    /* Loading both halves' words lets the compiler make one load of the two. */
    METHOD uint32_t word(int index) const
    {
        const uint2 both = load_as<uint2>(body + index * TILE_ROWS * 4);
        return half ? both.y : both.x;
    }

    /* `count` bits from bit `first` of the body's byte `index`. */
    METHOD uint32_t field(int index, int first, int count) const
    {
        return word(index / 4) >> (8 * (index % 4) + first) & ((1u << count) - 1);
    }

    /* Likewise from each of the quad's bytes, among the 32 that begin at word `index`. */
    METHOD uint32_t fields(int index, int first, int count) const
    {
        return word(index + 4 * step + part) >> first & ((1u << count) - 1) * 0x01010101;
    }

    /* The quad's codes, of the 32 nibbles that begin at word `index`. */
    METHOD uint32_t nibbles(int index) const
    {
        return word(index + part) >> 4 * step & 0x0f0f0f0f;
    }

    /* Which eight values of the 32 the quad belongs to. */
    METHOD int octet() const
    {
        return 2 * step + part / 2;
    }

    /* `signs` are those of the quad's octet. */
    METHOD quad from_grid(uint32_t index, uint32_t signs) const
    {
        const quad magnitudes = __ldg(grids + index);
        const uint32_t spread = 0x20008000; /* bits 0 and 2 to a pair's signs */
        signs = signs >> 4 * (part % 2) & 15;
        return {magnitudes.x | (signs * spread & PAIR_SIGNS),
                magnitudes.y | ((signs >> 1) * spread & PAIR_SIGNS)};
    }

    METHOD quad from_iq2_grid(uint32_t first_quad, uint32_t row, uint32_t signs) const
    {
        return from_grid(first_quad + 2 * row + part % 2, signs);
    }

    /* The table has the values that are moved up by an eighth. */
    METHOD quad from_iq1_grid(uint32_t row, bool is_lowered) const
    {
        const quad q = __ldg(grids + IQ1_QUADS + 2 * row + part % 2);
        const uint32_t shift = is_lowered ? 0xc000 * BOTH : 0;
        return {fma_pair(q.x, PAIR_OF_ONES, shift), fma_pair(q.y, PAIR_OF_ONES, shift)};
    }
};

struct scaled_quad {
    quad codes;
    float scale, minimum;
    uint32_t offsets = PAIR_OF_ONES;
};

/* Four bytes below 128, less `offset`. A BF16 from 128 to 255 has that much less 128 in its low
 * bits. */
DEVICE quad from_small_integers(uint32_t bytes, uint32_t offset)
{
    const uint32_t base = 0x4300 * BOTH, less = (0xc300 + offset) * BOTH;
    return {fma_pair((bytes & 0xff * BOTH) | base, PAIR_OF_ONES, less),
            fma_pair((bytes >> 8 & 0xff * BOTH) | base, PAIR_OF_ONES, less)};
}

/* The eighth sign makes the number of negatives even. */
DEVICE uint32_t eight_signs(uint32_t word, int first_bit)
{
    const uint32_t seven = word >> first_bit & 127;
    return seven | uint32_t(__popc(seven)) << 7;
}

DEVICE float odd_multiple(float unit, uint32_t field)
{
    return unit * float(2 * field + 1);
}

/* `Fields` has decode(quad_site). The head is HEAD bytes, at the block's start or at its end. */
template <typename Fields, int VALUES, int STORED, int HEAD, bool HEAD_LAST, int RUN_COLS,
          bool MINIMUM = false>
struct block_format : format_defaults {
    static constexpr int COLS = VALUES == BLOCK_COLS ? 128 : VALUES, RUN = RUN_COLS;
    static constexpr int BYTES = COLS / VALUES * TILE_ROWS * STORED;
    static constexpr int BODY = TILE_ROWS * (STORED - HEAD), BODIES = COLS / VALUES * BODY;
    static constexpr bool HAS_MINIMUM = MINIMUM, UNROLL = false, OCTETS = false,
                          RAGGED = VALUES < COLS;

    DEVICE uint32_t pack(const tile_source &source, int index)
    {
        /* `place` counts [block][group][half]. */
        const auto read = [&](int place, int first, int count) {
            return source.read(place / 2 % 8 + 8 * (place % 2), place / TILE_ROWS * VALUES, VALUES,
                               STORED, first, count);
        };
        constexpr int WORDS = BODY / 4;
        if (index < BODIES / 4)
            return read(index / WORDS * TILE_ROWS + index % TILE_ROWS,
                        !HEAD_LAST * HEAD + index % WORDS / TILE_ROWS * 4, 4);
        uint32_t word = 0;
        if constexpr (HEAD > 0)
            for (int at = 0; at < 4; at += HEAD)
                word |= read((4 * index - BODIES + at) / HEAD, HEAD_LAST ? STORED - HEAD : 0, HEAD)
                        << 8 * at;
        return word;
    }

    /* The row's own bytes are the lowest. */
    DEVICE uint32_t load_head(const uint8_t *heads, int half)
    {
        return HEAD == 4   ? load_as<uint32_t>(heads + 4 * half)
               : HEAD == 2 ? load_as<uint32_t>(heads) >> 16 * half
               : HEAD == 1 ? heads[half]
                           : 0;
    }

    DEVICE lane_block<1> decode(const uint8_t *tile, int b, const quad *grids)
    {
        const int group = lane_id() / 4, block = RAGGED ? b : 0;
        lane_block<1> out;
        UNROLLED
        for (int i = 0; i < 4; i++) {
            const int step = i / 2, half = i % 2;
            const uint32_t head = load_head(tile + BODIES + 2 * HEAD * (8 * block + group), half);
            const scaled_quad q = Fields::decode(
                quad_site{tile + block * BODY + 8 * group, grids, half, b, step, lane_id() % 4,
                          widen_half(head), widen_half(head >> 16), head});
            out.codes[0][step][half] = q.codes;
            out.scale[step][half] = q.scale;
            out.minimum[step][half] = q.minimum;
            out.offsets[step][half] = q.offsets;
        }
        return out;
    }
};

struct q4_0_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        return {from_small_integers(s.nibbles(0), 8), s.d};
    }
};

struct q5_0_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const uint32_t high = s.word(0) >> (16 * s.step + 4 * s.part) & 15;
        const uint32_t spread = 0x02040810; /* bit k to bit 4 of byte k */
        return {from_small_integers(s.nibbles(1) | (high * spread & 0x10101010), 16), s.d};
    }
};

struct mxfp8_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        return {exact_quad_from_e4m3(s.word(4 * s.step + s.part)), dsv4_from_e8m0(uint8_t(s.head))};
    }
};

template <int FIRST> constexpr uint32_t four_iq4_values()
{
    constexpr uint8_t VALUES[] = {DSV4_IQ4_VALUES(uint8_t)};
    return VALUES[FIRST] | VALUES[FIRST + 1] << 8 | VALUES[FIRST + 2] << 16 |
           uint32_t(VALUES[FIRST + 3]) << 24;
}
template <int FIRST> constexpr uint32_t IQ4_WORD = four_iq4_values<FIRST>();

/* A byte permutation looks among 8 values, and a third one chooses between two of them. */
DEVICE quad from_iq4(uint32_t nibbles)
{
    const uint32_t codes = __byte_perm(nibbles | nibbles >> 4, 0, 0x4420);
    const uint32_t values = __byte_perm(__byte_perm(IQ4_WORD<0>, IQ4_WORD<4>, codes & 0x7777),
                                        __byte_perm(IQ4_WORD<8>, IQ4_WORD<12>, codes & 0x7777),
                                        0x3210 | (codes >> 1 & 0x4444));
    return {q8_0_format::from_int8(values), q8_0_format::from_int8(values >> 8)};
}

struct iq4_nl_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        return {from_iq4(s.nibbles(0)), s.d};
    }
};

struct iq4_xs_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const uint32_t scale = s.field(0, 4 * s.b, 4) | (s.head >> (12 + 2 * s.b) & 48);
        return {from_iq4(s.nibbles(1 + 4 * s.b)), s.d * float(int(scale) - 32)};
    }
};

struct q3_k_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const int run = 2 * s.b + s.step;
        const uint32_t scale =
            s.field(96 + run % 8, 4 * (run / 8), 4) | s.field(104 + run % 4, 2 * (run / 4), 2) << 4;
        const uint32_t codes = s.fields(8 + s.b / 4 * 8, 2 * (s.b % 4), 2) | s.fields(0, s.b, 1)
                                                                                 << 2;
        return {from_small_integers(codes, 4), s.d * float(int(scale) - 32)};
    }
};

struct iq1_s_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const int k = s.octet();
        const uint32_t rest = s.field(32 + 2 * s.b, 0, 16);
        const uint32_t row = (s.word(s.b) >> 8 * k & 255) | (rest >> 3 * k & 7) << 8;
        return {s.from_iq1_grid(row, rest >> 15), odd_multiple(s.d / 8, rest >> 12 & 7)};
    }
};

struct iq1_m_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const int k = s.octet();
        const uint32_t tops = __byte_perm(s.word(12), s.word(13), 0x7531) & 0xf0f0f0f0;
        const float d = widen_half(__byte_perm(tops | (tops << 4 & 0x0f000f00), 0, 0x4431));
        const uint32_t rest = s.field(32 + 2 * s.b, 4 * k, 4);
        const uint32_t row = (s.word(s.b) >> 8 * k & 255) | (rest & 7) << 8;
        return {s.from_iq1_grid(row, rest >> 3),
                odd_multiple(d / 8, s.field(48 + s.b / 2 * 2, 3 * (2 * (s.b % 2) + s.step), 3))};
    }
};

/* BF16 holds a code times its 4-bit scale, so that only d and dmin are left for float32. As a BF16,
 * the bits of a small integer are that times 2^-133. */
struct q2_k_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        constexpr uint32_t LARGEST = 127 + 127;
        const uint32_t both = __byte_perm(s.word(s.b / 2), 0, 0x1111 * (2 * (s.b % 2) + s.step));
        const uint32_t scales = scale_pair(scale_pair(both & 0x0f * BOTH, LARGEST), LARGEST);
        const uint32_t codes = s.word(4 + s.b / 4 * 8 + 4 * s.step + s.part) >> 2 * (s.b % 4);
        return {{fma_pair(codes & 3 * BOTH, scales, PAIR_SIGNS),
                 fma_pair(codes >> 8 & 3 * BOTH, scales, PAIR_SIGNS)},
                s.d * 0x1p12f,
                -s.dmin * 4,
                scale_pair(both & 0xf0 * BOTH, LARGEST)};
    }
};

/* Q4_K, or with FIFTH_BITS Q5_K. */
template <bool FIFTH_BITS> struct nibble_k_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const int shift = 8 * (s.b % 4);
        const uint32_t scales = s.word(0) >> shift, least = s.word(1) >> shift;
        const uint32_t late = s.word(2) >> shift;
        const uint32_t scale = s.b < 4 ? scales & 63 : (late & 15) | (scales >> 2 & 48);
        const uint32_t minimum = s.b < 4 ? least & 63 : (late >> 4 & 15) | (least >> 2 & 48);
        const uint32_t low = s.fields((FIFTH_BITS ? 11 : 3) + s.b / 2 * 8, 4 * (s.b % 2), 4);
        return {from_small_integers(FIFTH_BITS ? low | s.fields(3, s.b, 1) << 4 : low, 0),
                s.d * float(scale), -s.dmin * float(minimum)};
    }
};

struct q6_k_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const uint32_t low = s.fields(s.b / 4 * 16 + s.b % 2 * 8, 4 * (s.b / 2 % 2), 4);
        const uint32_t high = s.fields(32 + s.b / 4 * 8, 2 * (s.b % 4), 2);
        return {from_small_integers(low | high << 4, 32),
                s.d * float(int8_t(s.field(192 + 2 * s.b + s.step, 0, 8)))};
    }
};

/* The commonest 2-bit format. A lane takes a whole row of the grid, with one lookup. */
struct iq2_xxs_format : block_format<void, 256, 66, 2, false, 32> {
    static constexpr bool OCTETS = true;

    DEVICE lane_block<1> decode(const uint8_t *tile, int b, const quad *grids)
    {
        const int group = lane_id() / 4, part = lane_id() % 4;
        const uint32_t heads = load_as<uint32_t>(tile + BODIES + 4 * group);
        lane_block<1> out;
        UNROLLED
        for (int half = 0; half < 2; half++) {
            const quad_site s = {tile + 8 * group, grids, half};
            const uint32_t row = __byte_perm(s.word(2 * b), 0, 0x4440 + part);
            const uint32_t rest = s.word(2 * b + 1), signs = eight_signs(rest, 7 * part);
            const uint4 m = __ldg(reinterpret_cast<const uint4 *>(grids + IQ2_XXS_QUADS) + row);
            const auto with_signs = [&](uint32_t magnitudes, int first) {
                return magnitudes | (signs * (0x20008000u >> first) & PAIR_SIGNS);
            };
            out.codes[0][0][half] = {with_signs(m.x, 0), with_signs(m.y, 1)};
            out.codes[0][1][half] = {with_signs(m.z, 4), with_signs(m.w, 5)};
            out.scale[0][half] = out.scale[1][half] =
                odd_multiple(widen_half(heads >> 16 * half) / 8, rest >> 28);
        }
        return out;
    }
};

struct iq2_xs_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const uint32_t code = s.word(2 * s.b + s.step) >> 16 * (s.part / 2);
        return {s.from_iq2_grid(IQ2_XS_QUADS, code & 511, eight_signs(code, 9)),
                odd_multiple(s.d / 8, s.field(64 + s.b, 4 * s.step, 4))};
    }
};

struct iq2_s_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const int k = s.octet();
        const uint32_t row = (s.word(s.b) >> 8 * k & 255) | s.field(64 + s.b, 2 * k, 2) << 8;
        return {s.from_iq2_grid(IQ2_S_QUADS, row, s.word(8 + s.b) >> 8 * k),
                odd_multiple(s.d / 8, s.field(72 + s.b, 4 * s.step, 4))};
    }
};

struct iq3_xxs_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const uint32_t row = s.word(2 * s.b + s.step) >> 8 * s.part & 255, rest = s.word(16 + s.b);
        return {s.from_grid(IQ3_XXS_QUADS + row, eight_signs(rest, 7 * s.octet())),
                odd_multiple(s.d / 4, rest >> 28)};
    }
};

struct iq3_s_fields {
    DEVICE scaled_quad decode(const quad_site &s)
    {
        const uint32_t row = (s.word(2 * s.b + s.step) >> 8 * s.part & 255) |
                             s.field(64 + s.b, 4 * s.step + s.part, 1) << 8;
        return {s.from_grid(IQ3_S_QUADS + row, s.word(18 + s.b) >> 8 * s.octet()),
                odd_multiple(s.d, s.field(104, 4 * s.b, 4))};
    }
};

#endif
