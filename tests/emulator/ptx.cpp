/* Fragment layouts follow the PTX manual, and agree with SM80_16x8x16_F32BF16BF16F32_TN,
 * SM75_U32x4_LDSM_N and SM75_U16x8_LDSM_T in CUTLASS. */
#include <algorithm>
#include <vector>

#include "tests/emulator/emulated_ptx.h"
#include "tests/emulator/tensor_core.h"

extern "C" {
#include "kernels/minifloat.h"
}

using emu::lane_data;
using emu::WARP_LANES;

namespace
{

const long ARCHITECTURE = emu::architecture();

/* DSV4_EMU_FAULT spoils one instruction, as a bad card might. */
const bool MMA_IS_FAULTY = emu::setting("FAULT") == "mma";
const bool SHUFFLE_IS_FAULTY = emu::setting("FAULT") == "shuffle";
const bool AWAIT_IS_FAULTY = emu::setting("FAULT") == "no-await";

float part_of(uint32_t pair, unsigned index)
{
    return dsv4_from_bf16(uint16_t(pair >> 16 * index));
}

void do_mma(lane_data *lanes)
{
    emu::mma_operands m;
    for (unsigned lane = 0; lane < WARP_LANES; lane++) {
        const unsigned group = lane / 4, part = lane % 4;
        const uint32_t *in = lanes[lane].in;
        for (unsigned i = 0; i < 4; i++) {
            memcpy(&m.a[group + 8 * (i % 2)][2 * part + 8 * (i / 2)], in + i, sizeof *in);
            m.b[2 * part + i % 2 + 8 * (i / 2)][group] = uint16_t(in[4 + i / 2] >> 16 * (i % 2));
            m.c[group + 8 * (i / 2)][2 * part + i % 2] = __uint_as_float(in[6 + i]);
        }
    }
    if (MMA_IS_FAULTY)
        memset(m.b[0], 0, sizeof m.b[0]);
    emu::multiply_and_add(m, ARCHITECTURE);
    for (unsigned lane = 0; lane < WARP_LANES; lane++)
        for (unsigned i = 0; i < 4; i++)
            lanes[lane].out[i] =
                __float_as_uint(m.c[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2]);
}

template <bool TRANSPOSED> void do_load_matrices(lane_data *lanes)
{
    uint16_t matrices[4][8][8];
    for (unsigned lane = 0; lane < WARP_LANES; lane++) {
        emu::check_shared(lanes[lane].address, 16);
        memcpy(matrices[lane / 8][lane % 8], lanes[lane].address, 16);
    }
    for (unsigned lane = 0; lane < WARP_LANES; lane++)
        for (unsigned m = 0; m < 4; m++) {
            const unsigned group = lane / 4, first = 2 * (lane % 4);
            const auto &matrix = matrices[m];
            lanes[lane].out[m] =
                TRANSPOSED ? matrix[first][group] | uint32_t(matrix[first + 1][group]) << 16
                           : matrix[group][first] | uint32_t(matrix[group][first + 1]) << 16;
        }
}

uint4 load_with(emu::warp_instruction *instruction, const void *row)
{
    lane_data &mine = emu::my_lane();
    mine.address = row;
    emu::execute_in_warp(instruction);
    return {mine.out[0], mine.out[1], mine.out[2], mine.out[3]};
}

uint32_t exchange(emu::warp_instruction *instruction, uint32_t value, uint32_t argument = 0)
{
    lane_data &mine = emu::my_lane();
    mine.in[0] = value;
    mine.in[1] = argument;
    emu::execute_in_warp(instruction);
    return mine.out[0];
}

void give_all(lane_data *lanes, uint32_t result)
{
    for (unsigned lane = 0; lane < WARP_LANES; lane++)
        lanes[lane].out[0] = result;
}

} // namespace

void mma(float (&c)[4], const uint32_t (&a)[4], uint2 b)
{
    lane_data &mine = emu::my_lane();
    memcpy(mine.in, a, sizeof a);
    memcpy(mine.in + 4, &b, sizeof b);
    memcpy(mine.in + 6, c, sizeof c);
    emu::execute_in_warp(do_mma);
    memcpy(c, mine.out, sizeof c);
}

uint4 load_matrices(const void *row)
{
    return load_with(do_load_matrices<false>, row);
}

uint4 load_matrices_transposed(const void *row)
{
    return load_with(do_load_matrices<true>, row);
}

void emu::require_all_lanes(unsigned mask)
{
    if (mask != 0xffffffff)
        die("only whole warps are emulated");
}

uint32_t emu::shuffle(uint32_t value, unsigned from_lane)
{
    const auto instruction = [](lane_data *lanes) {
        for (unsigned lane = 0; lane < WARP_LANES; lane++)
            lanes[lane].out[0] = lanes[lanes[lane].in[1] % WARP_LANES].in[0];
        if (SHUFFLE_IS_FAULTY)
            lanes[0].out[0] ^= 1 << 22;
    };
    return exchange(instruction, value, from_lane);
}

void __syncwarp()
{
    emu::execute_in_warp([](lane_data *) {});
}

unsigned __ballot_sync(unsigned mask, int vote)
{
    emu::require_all_lanes(mask);
    const auto instruction = [](lane_data *lanes) {
        uint32_t votes = 0;
        for (unsigned lane = 0; lane < WARP_LANES; lane++)
            votes |= lanes[lane].in[0] << lane;
        give_all(lanes, votes);
    };
    return exchange(instruction, vote != 0);
}

unsigned __reduce_max_sync(unsigned mask, unsigned value)
{
    emu::require_all_lanes(mask);
    const auto instruction = [](lane_data *lanes) {
        uint32_t most = 0;
        for (unsigned lane = 0; lane < WARP_LANES; lane++)
            most = std::max(most, lanes[lane].in[0]);
        give_all(lanes, most);
    };
    return exchange(instruction, value);
}

void copy_async_if(bool condition, void *to, const void *from)
{
    if (!condition)
        return;
    emu::check_shared(to, 16);
    if (uintptr_t(from) % 16 != 0)
        emu::die("cp.async from a misaligned address");
    emu::count_read(from, 16);
    memset(to, 0xff, 16);
    emu::thread_copies &mine = emu::my_copies();
    mine.pending.push_back({to, *static_cast<const uint4 *>(from), mine.commits});
}

void commit_copies()
{
    emu::my_copies().commits++;
}

void await_copies(unsigned pending)
{
    emu::thread_copies &mine = emu::my_copies();
    auto copy = mine.pending.begin();
    for (; copy != mine.pending.end() && copy->commit + pending < mine.commits; ++copy)
        memcpy(copy->to, &copy->data, AWAIT_IS_FAULTY ? 0 : 16);
    mine.pending.erase(mine.pending.begin(), copy);
}

uint32_t round_pair(float first, float second)
{
    return dsv4_to_bf16(first) | uint32_t(dsv4_to_bf16(second)) << 16;
}

/* The kernels use it only where the result is exact, so rounding twice does no harm. */
uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c)
{
    return round_pair(part_of(a, 0) * part_of(b, 0) + part_of(c, 0),
                      part_of(a, 1) * part_of(b, 1) + part_of(c, 1));
}

float widen_half(uint32_t low_bits)
{
    return dsv4_from_f16(uint16_t(low_bits));
}

uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors)
{
    const uint64_t bytes = low | uint64_t(high) << 32;
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; i++)
        result |= uint32_t(bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
    return result;
}
