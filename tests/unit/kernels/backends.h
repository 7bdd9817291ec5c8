/* What the tests of operations share: back ends to compare. */
#ifndef DSV4_TESTS_KERNELS_BACKENDS_H
#define DSV4_TESTS_KERNELS_BACKENDS_H

#include "base/arena.h"
#include "base/random.h"
#include "kernels/backend.h"
#include "kernels/check/synthetic.h"
#include "kernels/create.h"
#include "tests/unit/unit.h"

/* Registers a test once for each instruction set. */
#define ON_ISA(test, isa)                                \
    {                                                    \
#test " on " #isa, test, NULL, NULL, &(dsv4_isa) \
        {                                                \
            DSV4_ISA_##isa                               \
        }                                                \
    }
#define ON_EACH_ISA(test) \
    ON_ISA(test, PORTABLE), ON_ISA(test, AVX2), ON_ISA(test, AVX512), ON_ISA(test, NEON)

static inline dsv4_isa isa_or_skip(void **state)
{
    const dsv4_isa isa = *(dsv4_isa *)*state;
    if (!dsv4_isa_available(isa))
        skip();
    return isa;
}

static inline dsv4_backend *make_backend(const dsv4_shape *shape, dsv4_backend_options options)
{
    dsv4_backend *backend;
    dsv4_error err;
    assert_ok(dsv4_backend_create(shape, &options, &backend, &err));
    return backend;
}

static inline float *random_vector(dsv4_arena *arena, uint64_t *seed, size_t size, float scale)
{
    float *values = dsv4_arena_take(arena, size, sizeof *values);
    dsv4_random_floats(seed, scale, values, size);
    return values;
}

#endif
