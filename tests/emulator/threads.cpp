/* Blocks run one after another, and each warp as far as it can go before the next one starts. So a
 * missing barrier gives wrong results every time, in one of the two orders. */
#include <sys/mman.h>

#include <cstdlib>
#include <vector>

#include "tests/emulator/emulated_ptx.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)
#define __sanitizer_finish_switch_fiber(...) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(...) ((void)0)
#endif

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

/* Saves what the calling convention says must survive, and goes on from another stack. */
extern "C" void emu_switch_stacks(void **save, void *restore);
asm(".text\n"
    "emu_switch_stacks:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, (%rdi)\n"
    "  mov %rsi, %rsp\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  ret\n");

namespace emu
{
namespace
{

constexpr size_t MAX_THREADS = 1024, STACK_BYTES = 128 << 10, GUARD_BYTES = 4096;
constexpr size_t SAVED_REGISTERS = 6;

struct context {
    void *saved;
    const void *bottom;
    size_t bytes;
};

enum class state { ready, in_warp, at_barrier, done };

struct fiber {
    context stack;
    state now;
    warp_instruction *awaited;
};

struct {
    const kernel *running;
    const void *parameters;
    uint8_t *shared;
    size_t shared_bytes;
    bool reversed;
    context host;
    fiber fibers[MAX_THREADS];
    lane_data lanes[MAX_THREADS];
} block;

unsigned in_order(unsigned index, unsigned count)
{
    return block.reversed ? count - 1 - index : index;
}

void switch_to(context &from, const context &to)
{
    __sanitizer_start_switch_fiber(nullptr, to.bottom, to.bytes);
    emu_switch_stacks(&from.saved, to.saved);
    __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

/* A lane hands on to the next of its warp, which runs the same code, and the last to the host. */
void pause(state why)
{
    fiber &mine = block.fibers[threadIdx.x];
    mine.now = why;
    const bool last = in_order(threadIdx.x % WARP_LANES, WARP_LANES) == WARP_LANES - 1;
    threadIdx.x += last ? 0 : block.reversed ? -1u : 1;
    const fiber &next = block.fibers[threadIdx.x];
    switch_to(mine.stack, !last && next.now == state::ready ? next.stack : block.host);
}

void fiber_main()
{
    context from = {};
    __sanitizer_finish_switch_fiber(nullptr, &from.bottom, &from.bytes);
    if (threadIdx.x == in_order(0, blockDim.x))
        block.host = {block.host.saved, from.bottom, from.bytes};
    forget_copies(threadIdx.x);
    block.running->call(block.running->function, block.parameters);
    pause(state::done);
    abort();
}

void reset(fiber &f, unsigned thread)
{
    if (!f.stack.bottom) {
        auto *memory =
            static_cast<uint8_t *>(mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) != 0)
            die("no memory for a stack");
        /* Staggered, so that the tops do not all fall in the same cache sets. */
        f.stack = {nullptr, memory + GUARD_BYTES, STACK_BYTES - size_t(thread % 64) * 448};
    }
    auto *top = reinterpret_cast<void **>(
        const_cast<uint8_t *>(static_cast<const uint8_t *>(f.stack.bottom)) + f.stack.bytes);
    if (f.stack.saved)
        ASAN_UNPOISON_MEMORY_REGION(
            f.stack.saved, size_t(top - static_cast<void **>(f.stack.saved)) * sizeof *top);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void *>(fiber_main);
    f.stack.saved = top - 2 - SAVED_REGISTERS;
    f.now = state::ready;
}

/* Returns once all its lanes are at the barrier or done. */
void run_warp(unsigned first)
{
    fiber *lanes = block.fibers + first;
    for (;;) {
        for (unsigned i = 0; i < WARP_LANES; i++) {
            threadIdx.x = first + in_order(i, WARP_LANES);
            if (block.fibers[threadIdx.x].now == state::ready)
                switch_to(block.host, block.fibers[threadIdx.x].stack);
        }
        unsigned waiting = 0, agreeing = 0;
        for (unsigned i = 0; i < WARP_LANES; i++) {
            waiting += lanes[i].now == state::in_warp;
            agreeing += lanes[i].awaited == lanes->awaited;
        }
        if (waiting == 0)
            return;
        if (waiting < WARP_LANES || agreeing < WARP_LANES)
            die("the lanes of warp %u do not all reach the same warp instruction",
                first / WARP_LANES);
        lanes->awaited(block.lanes + first);
        for (unsigned i = 0; i < WARP_LANES; i++)
            lanes[i].now = state::ready;
    }
}

void run_block()
{
    const unsigned threads = blockDim.x, warps = threads / WARP_LANES;
    memset(block.shared, 0xff, block.shared_bytes);
    for (unsigned t = 0; t < threads; t++)
        reset(block.fibers[t], t);
    for (;;) {
        for (unsigned w = 0; w < warps; w++)
            run_warp(in_order(w, warps) * WARP_LANES);
        unsigned done = 0;
        for (unsigned t = 0; t < threads; t++)
            done += block.fibers[t].now == state::done;
        if (done == threads)
            return;
        if (done > 0)
            die("some threads wait in __syncthreads for others that have returned");
        for (unsigned t = 0; t < threads; t++)
            block.fibers[t].now = state::ready;
    }
}

} // namespace

void run_kernel(const kernel &k, dim3 grid, unsigned threads, size_t shared_bytes,
                const void *parameters)
{
    static const bool reversed = setting("ORDER") == "reverse";
    if (threads % WARP_LANES != 0 || threads > MAX_THREADS)
        die("a block of %u threads", threads);
    std::vector<uint4> shared(shared_bytes / sizeof(uint4) +
                              (shared_bytes % sizeof(uint4) > 0 || shared_bytes == 0));
    block.running = &k;
    block.parameters = parameters;
    block.shared = reinterpret_cast<uint8_t *>(shared.data());
    block.shared_bytes = shared_bytes;
    block.reversed = reversed;
    gridDim = grid;
    blockDim = dim3(threads);
    for (unsigned y = 0; y < grid.y; y++)
        for (unsigned x = 0; x < grid.x; x++) {
            blockIdx = {in_order(x, grid.x), in_order(y, grid.y), 0};
            run_block();
        }
}

uint8_t *shared_memory()
{
    return block.shared;
}

void check_shared(const void *address, size_t bytes)
{
    const size_t offset = uintptr_t(address) - uintptr_t(block.shared);
    if (offset % bytes != 0 || offset >= block.shared_bytes || offset + bytes > block.shared_bytes)
        die("%zu bytes at offset %zd are misaligned or outside shared memory", bytes,
            ssize_t(offset));
}

void sync_block()
{
    static const bool faulty = setting("FAULT") == "no-barrier";
    if (!faulty)
        pause(state::at_barrier);
}

lane_data &my_lane()
{
    return block.lanes[threadIdx.x];
}

void execute_in_warp(warp_instruction *instruction)
{
    block.fibers[threadIdx.x].awaited = instruction;
    pause(state::in_warp);
}

} // namespace emu
