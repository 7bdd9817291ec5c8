/* Blocks run one after another, and each warp as far as it can go before the next one starts. So a
 * missing barrier gives wrong results every time, in one of the two orders. */
#include <sys/mman.h>

#include <algorithm>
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

enum class state { ready, in_warp, at_barrier, at_wait, done };

struct fiber {
    context stack;
    state now;
    warp_instruction *awaited;
    bool has_waited;
    thread_copies copies;
};

struct thread_block {
    const launch *running; /* null while it is free */
    uint3 index;
    bool is_early; /* its threads stop at the wait for the kernel before */
    std::vector<uint4> shared;
    uint64_t steps;
    fiber fibers[MAX_THREADS];
    lane_data lanes[MAX_THREADS];
};

/* Two for each of the two kernels that overlap, and one for the other blocks. */
thread_block blocks[5], *block;
context host;

const bool REVERSED = setting("ORDER") == "reverse";

unsigned in_order(unsigned index, unsigned count)
{
    return REVERSED ? count - 1 - index : index;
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
    fiber &mine = block->fibers[threadIdx.x];
    mine.now = why;
    const bool last = in_order(threadIdx.x % WARP_LANES, WARP_LANES) == WARP_LANES - 1;
    threadIdx.x += last ? 0 : REVERSED ? -1u : 1;
    const fiber &next = block->fibers[threadIdx.x];
    switch_to(mine.stack, !last && next.now == state::ready ? next.stack : host);
}

void fiber_main()
{
    context from = {};
    __sanitizer_finish_switch_fiber(nullptr, &from.bottom, &from.bytes);
    if (threadIdx.x == in_order(0, blockDim.x))
        host = {host.saved, from.bottom, from.bytes};
    const launch &l = *block->running;
    l.code.call(l.code.function, l.parameters.data());
    const fiber &mine = block->fibers[threadIdx.x];
    if (!mine.copies.pending.empty())
        die("a thread returned with copies under way");
    if (!mine.has_waited)
        die("a thread returned without awaiting the kernel before");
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
    f.has_waited = false;
}

/* Returns once all its lanes are at the barrier or done. */
void run_warp(unsigned first)
{
    fiber *lanes = block->fibers + first;
    for (;;) {
        for (unsigned i = 0; i < WARP_LANES; i++) {
            threadIdx.x = first + in_order(i, WARP_LANES);
            if (block->fibers[threadIdx.x].now == state::ready)
                switch_to(host, block->fibers[threadIdx.x].stack);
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
        block->steps += WARP_LANES;
        lanes->awaited(block->lanes + first);
        for (unsigned i = 0; i < WARP_LANES; i++)
            lanes[i].now = state::ready;
    }
}

void begin_block(const launch &l, uint3 index, bool is_early)
{
    if (l.threads % WARP_LANES != 0 || l.threads > MAX_THREADS)
        die("a block of %u threads", l.threads);
    block = std::find_if(std::begin(blocks), std::end(blocks),
                         [](const thread_block &b) { return !b.running; });
    if (block == std::end(blocks))
        die("more than two kernels overlap");
    block->running = &l;
    block->index = index;
    block->is_early = is_early;
    block->steps = 0;
    /* Exactly as large, for AddressSanitizer. */
    block->shared =
        std::vector<uint4>(std::max<size_t>((l.shared_bytes + 15) / 16, 1), {~0u, ~0u, ~0u, ~0u});
    for (unsigned t = 0; t < l.threads; t++)
        reset(block->fibers[t], t);
}

/* Until it is done, or if it is early until the wait. */
void run_block()
{
    const unsigned threads = block->running->threads, warps = threads / WARP_LANES;
    gridDim = block->running->grid;
    blockDim = dim3(threads);
    blockIdx = block->index;
    for (state now = state::ready; now != state::done && now != state::at_wait;) {
        for (unsigned t = 0; t < threads; t++)
            block->fibers[t].now = state::ready;
        for (unsigned w = 0; w < warps; w++)
            run_warp(in_order(w, warps) * WARP_LANES);
        now = block->fibers->now;
        for (unsigned t = 0; t < threads; t++)
            if (block->fibers[t].now != now)
                die("some threads wait in __syncthreads for others that have returned");
    }
    block->is_early = false;
}

bool is_same(uint3 a, uint3 b)
{
    return a.x == b.x && a.y == b.y;
}

} // namespace

void start_early(const launch &l)
{
    const uint3 first = {0, 0, 0}, last = {l.grid.x - 1, l.grid.y - 1, 0};
    begin_block(l, first, true);
    run_block();
    if (is_same(first, last))
        return;
    begin_block(l, last, true);
    run_block();
}

void run_kernel(const launch &l)
{
    for (unsigned y = 0; y < l.grid.y; y++)
        for (unsigned x = 0; x < l.grid.x; x++) {
            const uint3 index = {in_order(x, l.grid.x), in_order(y, l.grid.y), 0};
            block = std::find_if(std::begin(blocks), std::end(blocks), [&](const thread_block &b) {
                return b.running == &l && is_same(b.index, index);
            });
            if (block == std::end(blocks))
                begin_block(l, index, false);
            if (block->fibers->now != state::done)
                run_block();
            work_done.steps += block->steps;
            work_done.longest_block = std::max(work_done.longest_block, block->steps);
            block->running = nullptr;
        }
}

void await_previous_kernel()
{
    static const bool faulty = setting("FAULT") == "no-dependency";
    block->fibers[threadIdx.x].has_waited = true;
    if (block->is_early && !faulty)
        pause(state::at_wait);
}

void count_steps(uint64_t steps)
{
    block->steps += steps;
}

thread_copies &my_copies()
{
    return block->fibers[threadIdx.x].copies;
}

uint8_t *shared_memory()
{
    return reinterpret_cast<uint8_t *>(block->shared.data());
}

void check_shared(const void *address, size_t bytes)
{
    const size_t offset = uintptr_t(address) - uintptr_t(shared_memory());
    const size_t size = block->running->shared_bytes;
    if (offset % bytes != 0 || offset >= size || offset + bytes > size)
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
    return block->lanes[threadIdx.x];
}

void execute_in_warp(warp_instruction *instruction)
{
    block->fibers[threadIdx.x].awaited = instruction;
    pause(state::in_warp);
}

} // namespace emu
