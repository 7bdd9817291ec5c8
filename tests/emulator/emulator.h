/* How the emulator's parts reach one another. None of it ships.
 *
 *   threads.cpp       runs a kernel, with a fiber for each CUDA thread
 *   ptx.cpp           the instructions that a warp executes together, and asynchronous copies
 *   tensor_core.cpp   the arithmetic of an mma
 *   memory.cpp        device and pinned memory
 *   runtime.cpp       devices, streams, events and graphs
 *   nccl.cpp          a library that stands in for NCCL
 *
 * They are strict: what would be undefined on a GPU ends the process with a message.
 * docs/development.md lists the DSV4_EMU_ variables that set them up. */
#ifndef DSV4_TESTS_EMULATOR_EMULATOR_H
#define DSV4_TESTS_EMULATOR_EMULATOR_H

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <cuda_runtime_api.h>

namespace emu
{

constexpr unsigned WARP_LANES = 32;

[[noreturn]] __attribute__((format(printf, 1, 2))) void die(const char *format, ...);

/* Since the process began, or since they were last zeroed. */
struct work_counts {
    uint64_t steps, longest_block; /* see count_steps */
    uint64_t host_bytes;           /* that kernels have read from pinned memory */
};
inline work_counts work_done;

/* $DSV4_EMU_<name> */
std::string setting(const char *name, const char *otherwise = "");
long number(const char *name, long otherwise);
long architecture();

/* ---- threads.cpp ---- */

struct kernel {
    void (*function)();
    void (*call)(void (*function)(), const void *parameters);
    size_t parameter_bytes;
};

struct launch {
    kernel code;
    dim3 grid;
    unsigned threads;
    size_t shared_bytes;
    std::vector<uint4> parameters;
};

/* Runs the first and the last block of a launch that overlaps as far as their wait. That is done
 * before the earlier kernel does anything, so a read before the wait gets stale data. */
void start_early(const launch &l);
void run_kernel(const launch &l);
void await_previous_kernel();

/* A step is a lane's share of a warp instruction, or an atomic. */
void count_steps(uint64_t steps);

/* A copy spoils its target when it starts, and lands only when it is waited for. */
struct pending_copy {
    void *to;
    uint4 data;
    unsigned commit;
};

struct thread_copies {
    std::vector<pending_copy> pending;
    unsigned commits;
};

thread_copies &my_copies();

uint8_t *shared_memory();
void check_shared(const void *address, size_t bytes); /* aligned, and in dynamic shared memory */
void sync_block();

/* What one lane gives to an instruction of its whole warp, and gets from it. */
struct alignas(16) lane_data {
    uint32_t in[10], out[4];
    const void *address;
};
using warp_instruction = void(lane_data *lanes);

lane_data &my_lane();
void execute_in_warp(warp_instruction *instruction);

/* ---- memory.cpp ---- */

enum class memory_kind { device, pinned, pageable };

/* Dies if the range runs over the end of an allocation. */
memory_kind kind_of(const void *address, size_t bytes);
bool is_pageable_address(uintptr_t word);

/* Of weights, by cp.async or a streaming load. */
void count_read(const void *address, size_t bytes);

/* Device memory faults unless work is running. */
void open_device_memory(bool open);
size_t device_bytes_in_use();
size_t peak_device_bytes();
size_t device_bytes();

/* As cudaFree, for memory that no work uses, without its wait for the device. */
void abandon(void *memory);

/* ---- runtime.cpp ---- */

/* Returns false if it cannot be done yet. */
using work = std::function<bool()>;

void enqueue(cudaStream_t stream, work w);

/* Does as much of the stream's work as can be done. Any thread may call it. */
bool advance(cudaStream_t stream);
void finish_all_streams();
bool is_capturing(cudaStream_t stream);
bool has_faulted();
std::string device_identity();

/* On the calling thread's device, as nearly any call of the runtime does. */
void open_context();

/* Held by whoever touches the emulator's state. */
struct lock {
    lock();
    ~lock();
    lock(const lock &) = delete;
};

} // namespace emu

#endif
