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
 * docs/gpu.md lists the DSV4_EMU_ variables that set them up. */
#ifndef DSV4_TESTS_EMULATOR_EMULATOR_H
#define DSV4_TESTS_EMULATOR_EMULATOR_H

#include <cstdint>
#include <functional>
#include <string>

#include <cuda_runtime_api.h>

namespace emu
{

constexpr unsigned WARP_LANES = 32;

[[noreturn]] __attribute__((format(printf, 1, 2))) void die(const char *format, ...);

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

void run_kernel(const kernel &k, dim3 grid, unsigned threads, size_t shared_bytes,
                const void *parameters);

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

/* ---- ptx.cpp ---- */

void forget_copies(unsigned thread);

/* ---- memory.cpp ---- */

enum class memory_kind { device, pinned, pageable };

/* Dies if the range runs over the end of an allocation. */
memory_kind kind_of(const void *address, size_t bytes);
bool is_pageable_address(uintptr_t word);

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
