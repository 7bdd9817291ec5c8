/* Attention on tensor cores. Queries and shares are rounded to BF16.
 *
 * Four warps share 16 heads. Each keeps its slice of their queries and outputs in registers, and
 * they add up their slices' logits through shared memory. With many rows a block takes all of a
 * row's parts, and joins them as it goes. With few, each part and each few heads have a block, and
 * the last to finish joins the parts. The sums are the same. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/gather.cuh"

namespace
{

constexpr int TILE_HEADS = 16, SLICES = 4, TILE_THREADS = SLICES * WARP, LEAST_PART = 64;
constexpr int STEP = 16; /* columns; step j * SLICES + s belongs to slice s */
constexpr int MOST_STEPS = MAX_HEAD_SIZE / (SLICES * STEP);

/* For blocks that take whole rows, whose two sets of outputs must fit the registers. */
constexpr int WHOLE_TILES = 2, WHOLE_STEPS = 8;
constexpr size_t MOST_SPLIT_ROWS = 32;

constexpr int JOINED_TOGETHER = 10;    /* the parts of a window and a top-512 */
constexpr int LOGIT_QUADS = CHUNK / 8; /* of a lane */

DEVICE int part_length(int total)
{
    return max(LEAST_PART, ceil_div(total, PARTS * CHUNK) * CHUNK);
}

/* A head's parts so far. The sink takes a share but brings no value. */
struct joined_parts {
    float top, total = 1;
    float fade = 0, weight = 0; /* of the earlier parts' vectors, and of the last one's */

    METHOD void add(float2 part)
    {
        const float earlier = top;
        top = fmaxf(top, part.x);
        fade = expf(earlier - top);
        weight = expf(part.x - top);
        total = fmaf(part.y, weight, total * fade);
    }

    METHOD float4 join(float4 sum, float4 part) const
    {
        return {fmaf(part.x, weight, sum.x * fade), fmaf(part.y, weight, sum.y * fade),
                fmaf(part.z, weight, sum.z * fade), fmaf(part.w, weight, sum.w * fade)};
    }
};

/* Of the four values at column c of a head. `direction` is 1 for forward and -1 for back. */
DEVICE float4 rotate_quad(const attending &p, const float2 *turns, int c, float direction, float4 v)
{
    const int pair = (c - int(p.shape.head_size - p.shape.rope_size)) / 2;
    if (pair >= 0) {
        rotate_pair({turns[pair].x, direction * turns[pair].y}, v.x, v.y);
        rotate_pair({turns[pair + 1].x, direction * turns[pair + 1].y}, v.z, v.w);
    }
    return v;
}

DEVICE void write_output(const attending &p, const float2 *turns, int h, int c, float4 sum,
                         float total)
{
    const float scale = 1 / total;
    *reinterpret_cast<float4 *>(p.head(h) + c) =
        rotate_quad(p, turns, c, -1, {sum.x * scale, sum.y * scale, sum.z * scale, sum.w * scale});
}

/* A warp's slice of 16 heads. A lane has two heads, and of each step a quad of columns. */
template <int STEPS> struct head_slice {
    const attending &p;
    int heads[2]; /* beyond the block's last they repeat it */
    quad queries[STEPS][2];
    float scales[2];
    float2 totals[2];        /* of the part */
    float sums[STEPS][2][4]; /* likewise: the quads' even columns, and their odd ones */

    /* use(j, first column) for each of the slice's steps. */
    template <typename Use> METHOD void for_each_step(Use use) const
    {
        UNROLLED
        for (int j = 0; j < STEPS; j++) {
            const int first = (j * SLICES + warp_id() % SLICES) * STEP;
            if (first < int(p.shape.head_size))
                use(j, first);
        }
    }

    /* use(j, half, column, the part's sums there) */
    template <typename Use> METHOD void for_each_quad(Use use) const
    {
        for_each_step([&](int j, int first) INLINED {
            UNROLLED
            for (int half = 0; half < 2; half++) {
                const float *even = sums[j][0] + 2 * half, *odd = sums[j][1] + 2 * half;
                use(j, half, first + 4 * (lane_id() % 4), float4{even[0], odd[0], even[1], odd[1]});
            }
        });
    }

    /* The sums over all slices, in order, through the room after the chunk. */
    template <int QUADS> METHOD void add_slices(float (&mine)[QUADS][4]) const
    {
        float4 *tile = reinterpret_cast<float4 *>(dynamic_shared() +
                                                  CHUNK * vector_stride(p.shape.head_size)) +
                       warp_id() / SLICES * LOGIT_QUADS * TILE_THREADS + lane_id();
        UNROLLED
        for (int n = 0; n < QUADS; n++)
            tile[n * TILE_THREADS + warp_id() % SLICES * WARP] = {mine[n][0], mine[n][1],
                                                                  mine[n][2], mine[n][3]};
        __syncthreads();
        UNROLLED
        for (int n = 0; n < QUADS; n++) {
            float4 sum = tile[n * TILE_THREADS];
            UNROLLED
            for (int slice = 1; slice < SLICES; slice++) {
                const float4 v = tile[n * TILE_THREADS + slice * WARP];
                sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
            }
            mine[n][0] = sum.x, mine[n][1] = sum.y, mine[n][2] = sum.z, mine[n][3] = sum.w;
        }
    }

    METHOD void load_queries(const float2 *turns)
    {
        float4 raw[STEPS][2];
        const int c = 4 * (lane_id() % 4);
        for_each_step([&](int j, int first) INLINED {
            raw[j][0] = load_as<float4>(p.head(heads[0]) + first + c);
            raw[j][1] = load_as<float4>(p.head(heads[1]) + first + c);
        });
        __syncthreads(); /* for the turns */
        float squares[1][4] = {};
        for_each_step([&](int j, int first) INLINED {
            UNROLLED
            for (int half = 0; half < 2; half++) {
                const float4 q = raw[j][half];
                squares[0][half] += fmaf(q.x, q.x, q.y * q.y) + fmaf(q.z, q.z, q.w * q.w);
                queries[j][half] = round_quad(rotate_quad(p, turns, first + c, 1, q));
            }
        });
        add_slices(squares);
        UNROLLED
        for (int half = 0; half < 2; half++)
            scales[half] = p.logit_scale(lanes_sum<4>(squares[0][half]));
    }

    METHOD void start_part()
    {
        totals[0] = totals[1] = {-INFINITY, 0};
        UNROLLED
        for (int n = 0; n < 8 * STEPS; n++)
            sums[n / 8][n / 4 % 2][n % 4] = 0;
    }

    /* From one head's dot products to its shares. Returns the factor for what came before. */
    METHOD float soften(int half, int count, float (&shares)[LOGIT_QUADS][4])
    {
        float top = totals[half].x, total = 0;
        UNROLLED
        for (int i = 0; i < 2 * LOGIT_QUADS; i++) {
            float &logit = shares[i / 2][2 * half + i % 2];
            logit =
                i / 2 * 8 + 2 * (lane_id() % 4) + i % 2 < count ? logit * scales[half] : -INFINITY;
            top = fmaxf(top, logit);
        }
        top = lanes_max<4>(top);
        UNROLLED
        for (int i = 0; i < 2 * LOGIT_QUADS; i++) {
            float &share = shares[i / 2][2 * half + i % 2];
            share = first_of(round_pair(expf(share - top), 0));
            total += share;
        }
        const float fade = expf(totals[half].x - top);
        totals[half] = {top, fmaf(totals[half].y, fade, lanes_sum<4>(total))};
        return fade;
    }

    METHOD void add_chunk(int count)
    {
        const int stride = int(vector_stride(p.shape.head_size)), lane = lane_id();
        const uint8_t *keys =
            dynamic_shared() + (lane / 16 * 8 + lane % 8) * stride + lane / 8 % 2 * 16;
        float shares[LOGIT_QUADS][4] = {};
        for_each_step([&](int j, int first) INLINED {
            UNROLLED
            for (int n = 0; n < LOGIT_QUADS; n += 2) {
                const uint4 k = load_matrices(keys + 8 * n * stride + 2 * first);
                mma_quads(shares[n], queries[j][0], queries[j][1], {k.x, k.y});
                mma_quads(shares[n + 1], queries[j][0], queries[j][1], {k.z, k.w});
            }
        });
        add_slices(shares);
        const float fades[2] = {soften(0, count, shares), soften(1, count, shares)};

        uint32_t weights[CHUNK / 16][4];
        UNROLLED
        for (int i = 0; i < CHUNK / 4; i++)
            weights[i / 4][i % 4] =
                round_pair(shares[i / 2][i % 2 * 2], shares[i / 2][i % 2 * 2 + 1]);
        const uint8_t *values = dynamic_shared() + lane % 16 * stride + lane / 16 * 16;
        for_each_step([&](int j, int first) INLINED {
            UNROLLED
            for (int n = 0; n < 8; n++)
                sums[j][n / 4][n % 4] *= fades[n / 2 % 2];
            UNROLLED
            for (int k = 0; k < CHUNK / 16; k++) {
                const uint4 v = load_matrices_transposed(values + 16 * k * stride + 2 * first);
                mma(sums[j][0], weights[k], {v.x, v.y});
                mma(sums[j][1], weights[k], {v.z, v.w});
            }
        });
    }
};

/* A row's vectors [begin, end), for the heads from `first_head`. After each part it calls
 * end_part(slice, the lane's first head, the block's last). */
template <int TILES, int STEPS, typename EndPart>
DEVICE void attend_to(const attending &p, int first_head, int begin, int end, float2 *turns,
                      EndPart end_part)
{
    constexpr int THREADS = TILES * TILE_THREADS;
    __shared__ const uint8_t *items[THREADS];
    const dsv4_attended attended = p.attended();
    const int length = part_length(int(attended.total));
    const int h = first_head + warp_id() / SLICES * TILE_HEADS + lane_id() / 4;
    const int last_head = min(first_head + p.heads_per_block, int(p.shape.heads)) - 1;
    for (size_t i = threadIdx.x; i < p.shape.rope_size / 2; i += THREADS)
        turns[i] = turn_at(p.op.frequencies[i], size_t(p.rows[p.row()].position));
    head_slice<STEPS> slice = {p, {min(h, last_head), min(h + 8, last_head)}};
    slice.load_queries(turns);
    slice.start_part();

    for (int first = begin; first < end; first += CHUNK) {
        const int at = (first - begin) % THREADS, count = min(CHUNK, end - first);
        if (at == 0 && first + thread_id() < end)
            items[thread_id()] = dsv4_attended_item(&p.shape, &p.op, p.rows, p.row(), attended,
                                                    size_t(first) + thread_id());
        __syncthreads();
        const int in_window = min(max(int(attended.in_window) - first, 0), count);
        gather_chunk<THREADS / WARP>(p.op, {items + at, count, in_window});
        const int next = CHUNK + lane_id(), line = 128 * warp_id();
        const size_t item_bytes = first + next < int(attended.in_window) ? p.op.window.item_bytes
                                                                         : p.op.entries.item_bytes;
        if (at + next < THREADS && first + next < end && size_t(line) < item_bytes)
            prefetch(items[at + next] + line);
        __syncthreads();
        slice.add_chunk(count);
        if (first + CHUNK >= end || (first + CHUNK) % length == 0) {
            end_part(slice, h, last_head);
            slice.start_part();
        }
    }
}

/* The grid's y is the block of heads. */
KERNEL(WHOLE_TILES *TILE_THREADS) whole_attention(PARAMETERS attending p)
{
    __shared__ float2 turns[MAX_HEAD_SIZE / 2];
    await_previous();
    const int total = int(p.attended().total), length = part_length(total);
    joined_parts parts[2];
    float4 sums[WHOLE_STEPS][2] = {};
    int done = 0;
    attend_to<WHOLE_TILES, WHOLE_STEPS>(
        p, int(blockIdx.y) * p.heads_per_block, 0, total, turns,
        [&](const head_slice<WHOLE_STEPS> &slice, int h, int last_head) INLINED {
            UNROLLED
            for (int half = 0; half < 2; half++) {
                if (done == 0)
                    parts[half].top = p.op.sink[slice.heads[half]];
                parts[half].add(slice.totals[half]);
            }
            slice.for_each_quad([&](int j, int half, int, float4 part) INLINED {
                sums[j][half] = parts[half].join(sums[j][half], part);
            });
            done += length;
            if (done >= total)
                slice.for_each_quad([&](int j, int half, int c, float4) INLINED {
                    if (h + 8 * half <= last_head)
                        write_output(p, turns, h + 8 * half, c, sums[j][half], parts[half].total);
                });
        });
}

/* By a block: a thread for each quad of each head. */
DEVICE void join_stored_parts(const attending &p, const float2 *turns, int first_head, int parts)
{
    struct stored_part {
        float4 sums;
        float2 totals;
    };
    const int size = int(p.shape.head_size);
    const int heads = min(p.heads_per_block, int(p.shape.heads) - first_head);
    for (int i = 4 * thread_id(); i < heads * size; i += 4 * TILE_THREADS) {
        const int h = first_head + i / size, c = i % size;
        joined_parts joined = {p.op.sink[h]};
        float4 sum = {};
        for_each_loaded<JOINED_TOGETHER>(
            0, parts, 1,
            [&](int part) {
                const size_t slot = p.slot(unsigned(part), h);
                return stored_part{load_as<float4>(p.outputs + slot * size + c), p.totals[slot]};
            },
            [&](int, const stored_part &part) {
                joined.add(part.totals);
                sum = joined.join(sum, part.sums);
            });
        write_output(p, turns, h, c, sum, joined.total);
    }
}

/* The grid's y is the part, and within that the block of heads. */
KERNEL(TILE_THREADS) split_attention(PARAMETERS attending p)
{
    __shared__ float2 turns[MAX_HEAD_SIZE / 2];
    await_previous();
    const int total = int(p.attended().total), length = part_length(total);
    const int blocks = ceil_div(int(p.shape.heads), p.heads_per_block);
    const int part = int(blockIdx.y) / blocks, block = int(blockIdx.y) % blocks;
    const int parts = ceil_div(total, length), first_head = block * p.heads_per_block;
    if (part >= parts)
        return;
    attend_to<1, MOST_STEPS>(
        p, first_head, part * length, min(total, (part + 1) * length), turns,
        [&](const head_slice<MOST_STEPS> &slice, int h, int last_head) INLINED {
            slice.for_each_quad([&](int, int half, int c, float4 sums) INLINED {
                const size_t slot = p.slot(unsigned(part), h + 8 * half);
                if (h + 8 * half > last_head)
                    return;
                *reinterpret_cast<float4 *>(p.outputs + slot * p.shape.head_size + c) = sums;
                if (c == 0)
                    p.totals[slot] = slice.totals[half];
            });
        });
    if (last_to_arrive(p.arrivals + blockIdx.x * blocks + block, unsigned(parts)))
        join_stored_parts(p, turns, first_head, parts);
}

size_t shared_bytes(size_t size, size_t tiles)
{
    return CHUNK * vector_stride(size) + tiles * LOGIT_QUADS * TILE_THREADS * sizeof(float4);
}

} // namespace

void attend_on_tensor_cores(dsv4_cuda *cuda, attending p, size_t rows)
{
    const size_t size = p.shape.head_size;
    if (rows > (cuda->options.prefer_wide ? 1 : MOST_SPLIT_ROWS) &&
        size <= size_t(WHOLE_STEPS) * SLICES * STEP) {
        p.heads_per_block = WHOLE_TILES * TILE_HEADS;
        return launch(cuda, NAMED(whole_attention),
                      {rows, dsv4_ceil_div(p.shape.heads, size_t(p.heads_per_block))},
                      WHOLE_TILES * TILE_THREADS, shared_bytes(size, WHOLE_TILES), p);
    }
    /* Fewer heads waste rows of the mma, but spread the work and shorten the join. */
    p.heads_per_block = rows <= 2 ? DSV4_CUDA_LEAST_HEADS : rows <= 8 ? 8 : TILE_HEADS;
    const size_t most = most_attended(p, rows);
    const size_t parts = most > 0 ? dsv4_min(PARTS, dsv4_ceil_div(most, LEAST_PART)) : PARTS;
    const size_t blocks = parts * dsv4_ceil_div(p.shape.heads, size_t(p.heads_per_block));
    for (; p.first_row < rows; p.first_row += ROW_BATCH)
        launch(cuda, NAMED(split_attention), {dsv4_min(ROW_BATCH, rows - p.first_row), blocks},
               TILE_THREADS, shared_bytes(size, 1), p);
}
