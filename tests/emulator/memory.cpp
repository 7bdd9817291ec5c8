/* Device memory is one reservation, which faults whenever no work is running. New memory begins
 * with NaN, no address is used twice until all are free, and AddressSanitizer guards the gaps. */
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "tests/emulator/emulator.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

namespace
{

constexpr size_t RESERVED_BYTES = size_t(1) << 40, PAGE_BYTES = 4096, GAP_BYTES = 256;
constexpr size_t MOST_SPOILT_BYTES = 4 << 20;

struct allocation {
    size_t bytes;
    emu::memory_kind kind;
};

std::map<uintptr_t, allocation> allocations;
uint8_t *reservation;
size_t used, in_use, peak;
bool is_open;

size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

/* As NVIDIA's driver counts it. */
size_t charged(size_t bytes)
{
    return bytes < (1 << 20) ? bytes : round_up(bytes, 2 << 20);
}

void protect(uint8_t *from, size_t bytes, bool open)
{
    const size_t lead = uintptr_t(from) % PAGE_BYTES;
    if (bytes > 0 &&
        mprotect(from - lead, lead + bytes, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        emu::die("mprotect failed");
}

/* Or changing the protection would take ever longer. */
void start_afresh()
{
    ASAN_UNPOISON_MEMORY_REGION(reservation, used);
    if (mmap(reservation, used, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED,
             -1, 0) == MAP_FAILED)
        emu::die("mmap failed");
    used = 0;
}

/* Returns the size. */
size_t release(void *memory, emu::memory_kind kind)
{
    const emu::lock held;
    const auto found = allocations.find(uintptr_t(memory));
    if (found == allocations.end() || found->second.kind != kind)
        emu::die("freeing memory that was not allocated so");
    const size_t bytes = found->second.bytes;
    allocations.erase(found);
    in_use -= kind == emu::memory_kind::device ? charged(bytes) : 0;
    return bytes;
}

} // namespace

size_t emu::device_bytes()
{
    return size_t(number("MEMORY", 16L << 30));
}

size_t emu::device_bytes_in_use()
{
    return in_use;
}

size_t emu::peak_device_bytes()
{
    return peak;
}

void emu::count_read(const void *address, size_t bytes)
{
    work_done.host_bytes +=
        uintptr_t(address) - uintptr_t(reservation) < RESERVED_BYTES ? 0 : bytes;
}

void emu::open_device_memory(bool open)
{
    if (open != is_open)
        protect(reservation, used, open);
    is_open = open;
}

emu::memory_kind emu::kind_of(const void *address, size_t bytes)
{
    const lock held;
    auto found = allocations.upper_bound(uintptr_t(address));
    if (found != allocations.begin()) {
        --found;
        const size_t offset = uintptr_t(address) - found->first;
        if (offset + bytes <= found->second.bytes)
            return found->second.kind;
        if (offset < found->second.bytes)
            die("%zu bytes run over the end of an allocation", bytes);
    }
    if (uintptr_t(address) - uintptr_t(reservation) < used)
        die("an address in device memory that is not allocated");
    return memory_kind::pageable;
}

bool emu::is_pageable_address(uintptr_t word)
{
    unsigned char resident;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void *page = reinterpret_cast<void *>(word / PAGE_BYTES * PAGE_BYTES);
    /* Two ints can spell an address, and so can a bool, an int or a float before stale padding.
     * So only what looks like the start of a buffer counts. */
    const bool likely =
        word >> 40 != 0 && uint32_t(word) >> 20 != 0 && word % 16 == 0 && word % 256 != 0;
    return likely && word - uintptr_t(reservation) >= RESERVED_BYTES &&
           mincore(page, 1, &resident) == 0 &&
           kind_of(static_cast<uint8_t *>(page) + word % PAGE_BYTES, 0) == memory_kind::pageable;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    const emu::lock held;
    if (in_use + charged(size) > emu::device_bytes())
        return cudaErrorMemoryAllocation;
    if (!reservation)
        reservation =
            static_cast<uint8_t *>(mmap(nullptr, RESERVED_BYTES, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    const size_t padded = round_up(size, GAP_BYTES) + GAP_BYTES;
    if (reservation == MAP_FAILED || used + padded > RESERVED_BYTES)
        emu::die("out of addresses");
    uint8_t *memory = reservation + used;
    used += padded;
    in_use += charged(size);
    peak = std::max(peak, in_use);
    allocations[uintptr_t(memory)] = {size, emu::memory_kind::device};
    protect(memory, padded, true);
    memset(memory, 0xff, std::min(padded, MOST_SPOILT_BYTES));
    protect(memory, padded, false);
    ASAN_POISON_MEMORY_REGION(memory + size, padded - size);
    *devPtr = memory;
    return cudaSuccess;
}

void emu::abandon(void *memory)
{
    if (memory)
        release(memory, memory_kind::device);
}

/* Freeing waits for the whole device, as it does on a GPU. */
cudaError_t cudaFree(void *devPtr)
{
    if (!devPtr)
        return cudaSuccess;
    emu::finish_all_streams();
    const size_t bytes = release(devPtr, emu::memory_kind::device);
    if (in_use == 0) {
        start_afresh();
        return cudaSuccess;
    }
    const size_t lead = round_up(uintptr_t(devPtr), PAGE_BYTES) - uintptr_t(devPtr);
    if (bytes > lead)
        madvise(static_cast<uint8_t *>(devPtr) + lead, (bytes - lead) / PAGE_BYTES * PAGE_BYTES,
                MADV_DONTNEED);
    ASAN_POISON_MEMORY_REGION(devPtr, bytes);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned)
{
    const emu::lock held;
    if (posix_memalign(pHost, PAGE_BYTES, size) != 0)
        return cudaErrorMemoryAllocation;
    allocations[uintptr_t(*pHost)] = {size, emu::memory_kind::pinned};
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    emu::finish_all_streams();
    release(ptr, emu::memory_kind::pinned);
    free(ptr);
    return cudaSuccess;
}
