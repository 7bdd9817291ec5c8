/* All that a host compiler cannot read: one wrapper for each PTX instruction, and the two things
 * that a launch needs. The tests' emulator supplies its own. Fragment layouts are those of the PTX
 * manual, where a lane is 4 * group + part and a pair holds its first value in the low half. */
#ifndef DSV4_KERNELS_CUDA_PTX_CUH
#define DSV4_KERNELS_CUDA_PTX_CUH

#include <cstdint>

#ifndef __CUDACC__
#include <emulated_ptx.h>
#else

template <typename Parameters> static const void *entry_of(void (*kernel)(Parameters))
{
    return reinterpret_cast<const void *>(kernel);
}

static __device__ __forceinline__ uint8_t *dynamic_shared()
{
    extern __shared__ uint4 memory[];
    return reinterpret_cast<uint8_t *>(memory);
}

/* threadIdx.x, opaque to the front end. That would work out every format's addresses at the start
 * of a kernel and run out of registers; ptxas hoists only what it has room for. */
static __device__ __forceinline__ unsigned thread_index()
{
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

/* Likewise for any value. */
static __device__ __forceinline__ int opaque(int value)
{
    asm volatile("" : "+r"(value));
    return value;
}

static __device__ __forceinline__ uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* c[16][8] += a[16][16] * b[16][8], with BF16 factors.
 *   a[i]  the pair at row group + 8 * (i % 2), column 2 * part + 8 * (i / 2)
 *   b.x   the pair at row 2 * part, column group; b.y is 8 rows on
 *   c[i]  row group + 8 * (i / 2), column 2 * part + i % 2 */
static __device__ __forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint2 b)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));
}

/* Four 8 x 8 matrices of 16-bit values in shared memory. Lane 8 * m + r names row r of matrix m.
 * A lane gets from each the pair at row group, column 2 * part. */
static __device__ __forceinline__ uint4 load_matrices(const void *row)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row))
                 : "memory");
    return m;
}

/* Likewise the pair at row 2 * part, column group. */
static __device__ __forceinline__ uint4 load_matrices_transposed(const void *row)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row))
                 : "memory");
    return m;
}

/* A hint for the L1 cache. */
static __device__ __forceinline__ void prefetch(const void *global)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

static __device__ __forceinline__ void prefetch_to_l2(const void *global)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

/* From sm_90 on, a kernel can start while the one before still runs. Every thread calls this before
 * it writes, reads anything but dense weights, or returns. The next kernel may then start, so at
 * most two overlap. Activations must not go through __ldg, which could move ahead of it. */
static __device__ __forceinline__ void await_previous()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Starts copying 16 bytes from global to shared memory. An `if` around it would be a branch. */
static __device__ __forceinline__ void copy_async_if(bool condition, void *to, const void *from)
{
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0;"
                 " @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(unsigned(condition))
                 : "memory");
}

static __device__ __forceinline__ void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for this thread's commits, but for the last PENDING. */
template <int PENDING> static __device__ __forceinline__ void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

static __device__ __forceinline__ uint32_t round_pair(float first, float second)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* a * b + c for pairs of BF16, subnormal ones included. */
static __device__ __forceinline__ uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

/* A pair of one half of the word. Written so, it costs fma_pair no instruction. */
static __device__ __forceinline__ uint32_t spread_half(uint32_t word, int half)
{
    uint32_t low, high;
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; mov.b32 %0, {a, a}; mov.b32 %1, {b, b};}"
        : "=r"(low), "=r"(high)
        : "r"(word));
    return half ? high : low;
}

static __device__ __forceinline__ float widen_half(uint32_t low_bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(low_bits)));
    return value;
}

#endif
#endif
