#include "tests/unit/allocations.h"

#include <stdlib.h>
#include <sys/mman.h>

atomic_size_t allocated_bytes;

/* The linker's --wrap sends calls of NAME to __wrap_NAME. */
#define COUNTED(name, parameters, arguments, bytes) \
    void *__real_##name parameters;                 \
    void *__wrap_##name parameters;                 \
    void *__wrap_##name parameters                  \
    {                                               \
        allocated_bytes += (bytes);                 \
        return __real_##name arguments;             \
    }

COUNTED(malloc, (size_t size), (size), size)
COUNTED(calloc, (size_t count, size_t size), (count, size), size *count)
COUNTED(realloc, (void *old, size_t size), (old, size), size)
COUNTED(mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
        (at, size, access, flags, file, offset), size)
