/* Brings a chunk of cached vectors to the start of shared memory, in BF16, which holds them
 * exactly. Each 16 columns are their quads' first pairs and then their second, so that
 * load_matrices gives quads. */
#ifndef DSV4_KERNELS_CUDA_GATHER_CUH
#define DSV4_KERNELS_CUDA_GATHER_CUH

#include "kernels/cuda/common.cuh"

constexpr int CHUNK = 32;

struct chunk_items {
    const uint8_t *const *at;
    int count, in_window; /* the window's come first */
};

/* The padding spreads a matrix's rows over the banks. */
DSV4_INLINE size_t vector_stride(size_t size)
{
    return 2 * size + 16;
}

DEVICE quad quad_from_bf16(uint2 four)
{
    return {__byte_perm(four.x, four.y, 0x5410), __byte_perm(four.x, four.y, 0x7632)};
}

/* How a lane loads the 8 columns from c of a packed vector, and makes two quads of them. */
struct fp8_columns {
    uint2 low, high; /* the codes and their scale, or BF16 from the tail */

    DEVICE bool is_tail(const dsv4_cache_format &format, int c)
    {
        return c >= int(dsv4_cache_coded(&format));
    }

    DEVICE fp8_columns load(const dsv4_cache_format &format, const uint8_t *item, int c,
                            int scale_at)
    {
        const int at = is_tail(format, c) ? 2 * c - int(dsv4_cache_coded(&format)) : c;
        fp8_columns out; /* nvcc 13.0 crashes if these are in braces */
        out.low = load_as<uint2>(item + at);
        out.high = is_tail(format, c) ? load_as<uint2>(item + at + 8) : uint2{item[scale_at], 0};
        return out;
    }

    METHOD quad decode(const dsv4_cache_format &format, int c, int half) const
    {
        if (is_tail(format, c))
            return quad_from_bf16(half ? high : low);
        const quad q = quad_from_e4m3(half ? low.y : low.x);
        return {scale_pair(q.x, high.x), scale_pair(q.y, high.x)};
    }
};

/* A code has 2 significant bits and a scale at most 4, so BF16 holds their product. */
struct fp4_columns {
    uint32_t codes, scale_code;

    DEVICE fp4_columns load(const dsv4_cache_format &, const uint8_t *item, int c, int scale_at)
    {
        return {load_as<uint32_t>(item + c / 2), item[scale_at]};
    }

    METHOD quad decode(const dsv4_cache_format &format, int, int half) const
    {
        const float scale = dsv4_cache_scale(&format, uint8_t(scale_code));
        const uint32_t scales = round_pair(scale, scale);
        const uint32_t bytes = __byte_perm(codes, 0, half ? 0x4342 : 0x4140);
        return {fma_pair(pair_from_nibbles(bytes), scales, PAIR_SIGNS),
                fma_pair(pair_from_nibbles(bytes >> 4), scales, PAIR_SIGNS)};
    }
};

/* Fills the chunk's rows [begin, end), which are of one format. Each lane takes 8 columns of
 * several vectors, so that many loads are under way at once. Spare rows repeat the last, and get no
 * share. */
template <typename Columns, int WARPS>
DEVICE void gather_rows(const dsv4_cache_format format, const chunk_items &items, int begin,
                        int end)
{
    constexpr int TOGETHER = CHUNK / WARPS;
    const int first = warp_id() * TOGETHER, stride = int(vector_stride(format.size));
    const int last = min(end, items.count) - 1;
    if (max(first, begin) >= min(first + TOGETHER, end))
        return;
    for (int c = 8 * lane_id(); c < int(format.size); c += 8 * WARP) {
        const int scale_at =
            int(dsv4_cache_scales_at(&format)) + (c >> dsv4_cache_run_bits(&format));
        Columns held[TOGETHER];
        UNROLLED
        for (int i = 0; i < TOGETHER; i++)
            held[i] =
                Columns::load(format, items.at[min(max(first + i, begin), last)], c, scale_at);
        UNROLLED
        for (int i = 0; i < TOGETHER; i++) {
            const quad a = held[i].decode(format, c, 0), b = held[i].decode(format, c, 1);
            uint2 *to = reinterpret_cast<uint2 *>(dynamic_shared() + (first + i) * stride +
                                                  c / 16 * 32 + c % 16);
            if (first + i >= begin && first + i < end) {
                to[0] = {a.x, b.x};
                to[2] = {a.y, b.y};
            }
        }
    }
}

template <int WARPS> DEVICE void gather_chunk(const dsv4_attention &op, const chunk_items &items)
{
    const int border = items.in_window < items.count ? items.in_window : CHUNK;
#pragma unroll 1
    for (int entries = 0; entries < 2; entries++) {
        const dsv4_cache_format &format = entries ? op.entry_format : op.window_format;
        const int begin = entries ? border : 0, end = entries ? CHUNK : border;
        if (dsv4_cache_is_fp8(&format))
            gather_rows<fp8_columns, WARPS>(format, items, begin, end);
        else
            gather_rows<fp4_columns, WARPS>(format, items, begin, end);
    }
}

#endif
