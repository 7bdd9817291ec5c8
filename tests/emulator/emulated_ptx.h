/* What nvcc gives a kernel, and the wrappers of kernels/cuda/ptx.cuh, for a host compiler. */
#ifndef DSV4_TESTS_EMULATOR_EMULATED_PTX_H
#define DSV4_TESTS_EMULATOR_EMULATED_PTX_H

#include <cmath>
#include <cstring>

#include "tests/emulator/emulator.h"

#undef __host__
#undef __device__
#undef __global__
#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
#define __host__
#define __device__
#define __global__
#define __shared__ static /* blocks run one after another */
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emu
{
const void *entry_for(const kernel &k);
uint32_t shuffle(uint32_t value, unsigned from_lane);
void require_all_lanes(unsigned mask);

template <typename To, typename From> To same_bits(From value)
{
    static_assert(sizeof(To) == sizeof(From));
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

template <typename T> T shuffle(unsigned mask, T value, unsigned from_lane)
{
    require_all_lanes(mask);
    return same_bits<T>(shuffle(same_bits<uint32_t>(value), from_lane));
}
} // namespace emu

template <typename Parameters> static const void *entry_of(void (*kernel)(Parameters))
{
    const auto call = [](void (*function)(), const void *parameters) {
        reinterpret_cast<void (*)(Parameters)>(function)(
            *static_cast<const Parameters *>(parameters));
    };
    return emu::entry_for({reinterpret_cast<void (*)()>(kernel), call, sizeof(Parameters)});
}

/* ---- ptx.cuh ---- */

inline uint8_t *dynamic_shared()
{
    return emu::shared_memory();
}

inline unsigned thread_index()
{
    return threadIdx.x;
}

inline int opaque(int value)
{
    return value;
}

inline void prefetch(const void *)
{
}

inline void prefetch_to_l2(const void *)
{
}

inline void await_previous()
{
    emu::await_previous_kernel();
}

void mma(float (&c)[4], const uint32_t (&a)[4], uint2 b);
uint4 load_matrices(const void *row);
uint4 load_matrices_transposed(const void *row);
void copy_async_if(bool condition, void *to, const void *from);
void commit_copies();
void await_copies(unsigned pending);
uint32_t round_pair(float first, float second);
uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c);
float widen_half(uint32_t low_bits);

inline uint32_t spread_half(uint32_t word, int half)
{
    return (word >> 16 * half & 0xffff) * 0x10001;
}

template <int PENDING> void await_copies()
{
    await_copies(PENDING);
}

/* ---- CUDA's own functions ---- */

void __syncwarp();
unsigned __ballot_sync(unsigned mask, int vote);
unsigned __reduce_max_sync(unsigned mask, unsigned value);
uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors);

inline void __syncthreads()
{
    emu::sync_block();
}

inline void __threadfence()
{
}

template <typename T> T __shfl_sync(unsigned mask, T value, int lane)
{
    return emu::shuffle(mask, value, unsigned(lane));
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int bits)
{
    return emu::shuffle(mask, value, threadIdx.x % emu::WARP_LANES ^ unsigned(bits));
}

template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned distance)
{
    const unsigned lane = threadIdx.x % emu::WARP_LANES;
    return emu::shuffle(mask, value, lane >= distance ? lane - distance : lane);
}

template <typename T> T __ldg(const T *from)
{
    return *from;
}

template <typename T> T __ldcs(const T *from)
{
    emu::count_read(from, sizeof(T));
    return *from;
}

template <typename T> T __ldcg(const T *from)
{
    return *from;
}

inline int atomicAdd(int *counter, int amount)
{
    emu::count_steps(1);
    return (*counter += amount) - amount;
}

inline unsigned atomicInc(unsigned *counter, unsigned last)
{
    const unsigned old = *counter;
    *counter = old >= last ? 0 : old + 1;
    return old;
}

inline float __uint_as_float(uint32_t bits)
{
    return emu::same_bits<float>(bits);
}

inline uint32_t __float_as_uint(float value)
{
    return emu::same_bits<uint32_t>(value);
}

inline int __popc(uint32_t bits)
{
    return __builtin_popcount(bits);
}

template <typename T> T min(T a, T b)
{
    return a < b ? a : b;
}

template <typename T> T max(T a, T b)
{
    return a > b ? a : b;
}

inline void sincospif(float half_turns, float *sine, float *cosine)
{
    *sine = float(sin(M_PI * half_turns));
    *cosine = float(cos(M_PI * half_turns));
}

#endif
