/* Counts what our own code asks of the allocator. Link the test with dsv4_count_allocations. */
#ifndef DSV4_TESTS_ALLOCATIONS_H
#define DSV4_TESTS_ALLOCATIONS_H

#include <stdatomic.h>
#include <stddef.h>

extern atomic_size_t allocated_bytes;

#endif
