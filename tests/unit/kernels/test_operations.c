/* The cpu back end's other operations, at the real head geometry and at awkward sizes. Each must
 * be close to ref, and give portable C's bits on any number of threads, for a row alone or among
 * others. */
#include "kernels/check/trials.h"
#include "tests/unit/kernels/backends.h"
#include "tests/unit/kernels/shapes.h"

enum { ROWS = 5, RATIO = 4, MAX_ENTRIES = 640 };

static const dsv4_shape FLASH_HEADS = {DSV4_FLASH_ATTENTION_SIZES, .experts = 4,
                                       .active_experts = 2, .expert_size = 32, V4_CONSTANTS};
static const dsv4_shape LEAST = {.hidden = 1,
                                 .heads = 1,
                                 .head_size = 66,
                                 .rope_size = 2,
                                 .out_groups = 1,
                                 .window = 1,
                                 .index_heads = 19,
                                 .index_size = 32,
                                 .index_topk = 7,
                                 .experts = 1,
                                 .active_experts = 1,
                                 .expert_size = 1,
                                 V4_CONSTANTS};
static const dsv4_shape *const SHAPES[] = {&FLASH_HEADS, &ODD, &LEAST};

static dsv4_trial_results run(const dsv4_trial *trial, const dsv4_shape *shape,
                              dsv4_backend_options options, size_t first, size_t end,
                              dsv4_arena *arena)
{
    options.max_rows = ROWS;
    options.max_entries = trial->position + 1;
    dsv4_backend *backend = make_backend(shape, options);
    dsv4_trial_results results;
    dsv4_error err;
    assert_ok(dsv4_trial_run(trial, backend, first, end, arena, &results, &err));
    dsv4_backend_free(backend);
    return results;
}

static void check_shape(dsv4_isa isa, dsv4_precision precision, const dsv4_shape *shape,
                        dsv4_trial trial, double tolerance)
{
    trial.rows = ROWS;
    trial.format.type = DSV4_BF16;
    dsv4_arena arena = {0};
    dsv4_backend_options options = {DSV4_BACKEND_REF, precision};
    const float *ref = run(&trial, shape, options, 0, ROWS, &arena).values;
    options = (dsv4_backend_options){DSV4_BACKEND_CPU, precision, DSV4_ISA_PORTABLE, 1};
    const float *portable = run(&trial, shape, options, 0, ROWS, &arena).values;
    options = (dsv4_backend_options){DSV4_BACKEND_CPU, precision, isa, 2};
    const dsv4_trial_results got = run(&trial, shape, options, 0, ROWS, &arena);
    for (size_t i = 0; i < ROWS * got.width; i++)
        assert_near(got.values[i], ref[i], tolerance);
    assert_memory_equal(got.values, portable, ROWS * got.width * sizeof(float));

    options.threads = 3;
    for (size_t r = trial.v41 ? ROWS - 2 : 0; r < ROWS; r++)
        assert_memory_equal(run(&trial, shape, options, r, r + 1, &arena).values + r * got.width,
                            portable + r * got.width, got.width * sizeof(float));
    dsv4_arena_free(&arena);
}

static void check_v41(void **state, dsv4_precision precision, dsv4_trial trial, double tolerance)
{
    trial.v41 = true;
    for (size_t s = 0; s < V41_SHAPE_COUNT; s++) {
        dsv4_shape shape = V41_SHAPES[s];
        shape.expert_size = dsv4_min(shape.expert_size, 32);
        if (trial.drafting) /* so that raw weights have about the usual sum */
            shape.route_scale /= (float)shape.active_experts;
        trial.ratio = 1 + s % 2;
        trial.position = trial.ratio * MAX_ENTRIES - 1;
        check_shape(isa_or_skip(state), precision, &shape, trial, tolerance);
    }
}

/* With the operands of both V4 and V4.1. */
static void check(void **state, dsv4_precision precision, dsv4_trial trial, double tolerance)
{
    trial.position = RATIO * MAX_ENTRIES - 1;
    trial.ratio = RATIO;
    for (size_t s = 0; s < DSV4_COUNT(SHAPES); s++)
        check_shape(isa_or_skip(state), precision, SHAPES[s], trial, tolerance);
    check_v41(state, precision, trial, tolerance);
}

static void attends(void **state)
{
    check(state, DSV4_PRECISION_F32, (dsv4_trial){DSV4_TRIAL_ATTENTION, .packed = true}, 1e-5);
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_ATTENTION}, 1e-5);
}

/* Values reach 2, and a query and a share are each rounded by up to 2^-9. */
static void attends_with_bf16_factors(void **state)
{
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_ATTENTION, .packed = true}, 0x1p-7);
}

/* A lone row's vectors pass through the threads' shared memory in several spans. */
static void attends_to_many_entries(void **state)
{
    const dsv4_trial trial = {DSV4_TRIAL_ATTENTION, .position = 21600, .ratio = 8, .packed = true};
    check_shape(isa_or_skip(state), DSV4_PRECISION_FAST, &ODD, trial, 0x1p-7);
}

static void selects(void **state)
{
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_SELECTION, .packed = true}, 0);
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_SELECTION}, 0);
}

static void selects_among_flashs_candidates(void **state)
{
    const dsv4_trial trial = {DSV4_TRIAL_SELECTION, .position = 17002, .ratio = 1, .packed = true,
                              .v41 = true};
    dsv4_shape shape = V41_SHAPES[V41_FLASH];
    shape.index_heads = 4;
    shape.index_size = shape.rope_size = 32;
    check_shape(isa_or_skip(state), DSV4_PRECISION_FAST, &shape, trial, 0);
}

static void recalls(void **state)
{
    check_v41(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_ENGRAM_GATE}, 1e-5);
}

static void updates_caches(void **state)
{
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_CACHES, .packed = true}, 0);
}

static void mixes_streams(void **state)
{
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_STREAMS}, 1e-4);
}

static void runs_experts(void **state)
{
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_EXPERTS}, 1e-4);
    check(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_EXPERTS, .by_token = true}, 1e-4);
    check_v41(state, DSV4_PRECISION_FAST, (dsv4_trial){DSV4_TRIAL_EXPERTS, .drafting = true}, 1e-4);
}

static void *(*real_allocate)(dsv4_backend *, size_t, size_t);
static size_t allocations_left;

static void *allocate_while_it_lasts(dsv4_backend *backend, size_t count, size_t item_bytes)
{
    if (allocations_left == 0)
        return NULL;
    allocations_left--;
    return real_allocate(backend, count, item_bytes);
}

static dsv4_status run_with_allocations(const dsv4_trial *trial, size_t count, dsv4_error *err)
{
    const dsv4_backend_options options = {DSV4_BACKEND_CPU, .threads = 1, ROWS, MAX_ENTRIES};
    dsv4_backend *backend = make_backend(&V41_SHAPES[V41_RAGGED], options);
    real_allocate = backend->ops.allocate;
    backend->ops.allocate = allocate_while_it_lasts;
    allocations_left = count;
    dsv4_arena arena = {0};
    dsv4_trial_results results;
    const dsv4_status status = dsv4_trial_run(trial, backend, 0, ROWS, &arena, &results, err);
    dsv4_arena_free(&arena);
    dsv4_backend_free(backend);
    return status;
}

static void a_trial_fails_wherever_memory_runs_out(void **state)
{
    (void)state;
    dsv4_trial trial = {.rows = ROWS, {DSV4_BF16}, 8, 8, .position = 63, .ratio = 2, .v41 = true};
    for (; trial.family < DSV4_TRIAL_FAMILIES; trial.family++) {
        dsv4_error err;
        assert_ok(run_with_allocations(&trial, SIZE_MAX, &err));
        const size_t needed = SIZE_MAX - allocations_left;
        assert_true(needed > 1);
        for (size_t count = 0; count < needed; count++)
            assert_fails(run_with_allocations(&trial, count, &err), DSV4_FAILED, "out of memory");
    }
    dsv4_backend *ref = make_backend(&ODD, (dsv4_backend_options){DSV4_BACKEND_REF});
    dsv4_arena arena = {0};
    dsv4_trial_results results;
    dsv4_error err;
    trial = (dsv4_trial){DSV4_TRIAL_STREAMS, .rows = SIZE_MAX / 4}; /* beyond the host's arena */
    assert_fails(dsv4_trial_run(&trial, ref, 0, 1, &arena, &results, &err), DSV4_FAILED,
                 "out of memory");
    dsv4_arena_free(&arena);
    dsv4_backend_free(ref);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_ISA(attends),
        ON_EACH_ISA(attends_with_bf16_factors),
        ON_EACH_ISA(attends_to_many_entries),
        ON_EACH_ISA(selects),
        ON_EACH_ISA(mixes_streams),
        ON_EACH_ISA(runs_experts),
        ON_EACH_ISA(selects_among_flashs_candidates),
        ON_EACH_ISA(recalls),
        ON_EACH_ISA(updates_caches),
        cmocka_unit_test(a_trial_fails_wherever_memory_runs_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
