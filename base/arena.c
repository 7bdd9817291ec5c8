#include "base/arena.h"

#include <stdint.h>
#include <sys/mman.h>

#include "base/util.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum { LINE_BYTES = 64 };
static const size_t FIRST_BLOCK_BYTES = (size_t)1 << 20;
static const size_t LARGE_BLOCK_BYTES = (size_t)1 << 30;

/* Stands in the first cache line of its own mapping. */
struct dsv4_arena_block {
    struct dsv4_arena_block *older;
    size_t size, used;
};

/* Blocks double, so that a small arena stays small and a large one is mostly huge pages. */
static bool grow(dsv4_arena *arena, size_t bytes)
{
    const size_t usual =
        arena->newest ? dsv4_min(2 * arena->newest->size, LARGE_BLOCK_BYTES) : FIRST_BLOCK_BYTES;
    const size_t size = dsv4_max(usual, LINE_BYTES + bytes);
    struct dsv4_arena_block *block = mmap(NULL, size, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED)
        return false;
    /* Small blocks side by side would be merged into huge pages, though little of each is used. */
    madvise(block, size, size > FIRST_BLOCK_BYTES ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    *block = (struct dsv4_arena_block){arena->newest, size, LINE_BYTES};
    arena->newest = block;
    return true;
}

void *dsv4_arena_take(dsv4_arena *arena, size_t count, size_t item_bytes)
{
    if (item_bytes > 0 && count > SIZE_MAX / 2 / item_bytes) {
        arena->failed = true;
        return NULL;
    }
    /* The spare line is a guard for AddressSanitizer, and staggers buffers across cache sets. */
    const size_t bytes = count * item_bytes;
    const size_t padded = dsv4_round_up(bytes, LINE_BYTES) + LINE_BYTES;
    if ((!arena->newest || padded > arena->newest->size - arena->newest->used) &&
        !grow(arena, padded)) {
        arena->failed = true;
        return NULL;
    }
    char *memory = (char *)arena->newest + arena->newest->used;
    arena->newest->used += padded;
    ASAN_POISON_MEMORY_REGION(memory + bytes, padded - bytes);
    return memory;
}

void dsv4_arena_free(dsv4_arena *arena)
{
    for (struct dsv4_arena_block *block = arena->newest, *older; block; block = older) {
        older = block->older;
        ASAN_UNPOISON_MEMORY_REGION(block, block->used);
        munmap(block, block->size);
    }
    *arena = (dsv4_arena){0};
}
