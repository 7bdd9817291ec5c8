/* The thread pool under stress. The tasks' data is plain memory, and the tests' own atomics are
 * relaxed, so only the pool orders anything: ThreadSanitizer reports wherever it fails to. */
#include <stdatomic.h>

#include "base/random.h"
#include "base/sleep.h"
#include "base/util.h"
#include "kernels/cpu/pool.h"
#include "tests/unit/unit.h"

enum { MOST_THREADS = 8, MOST_TASKS = 64 };
static const size_t THREAD_COUNTS[] = {1, 2, 3, MOST_THREADS};
static const double LONG_ENOUGH_TO_SLEEP = 3e-3; /* a worker spins for 1 ms */
static const double GIVE_UP_SECONDS = 60;        /* turns a hang into a failure */

typedef struct {
    size_t threads, count;
    uint32_t inputs[MOST_TASKS], outputs[MOST_TASKS];
    size_t tasks_of[MOST_THREADS];
    atomic_size_t arrived, faults;
} job;

#define RELAXED_ADD(counter) atomic_fetch_add_explicit(counter, 1, memory_order_relaxed)

/* Adding shows a task that runs twice. */
static void add_input(const void *context, size_t index, size_t thread)
{
    job *j = *(job *const *)context;
    if (index >= j->count || thread >= j->threads) {
        RELAXED_ADD(&j->faults);
        return;
    }
    j->outputs[index] += j->inputs[index];
    j->tasks_of[thread]++;
}

/* Holds its thread until every task has one, so that the caller cannot do all the work itself. */
static void meet_and_add_input(const void *context, size_t index, size_t thread)
{
    job *j = *(job *const *)context;
    RELAXED_ADD(&j->arrived);
    const double deadline = dsv4_now() + GIVE_UP_SECONDS;
    while (atomic_load_explicit(&j->arrived, memory_order_relaxed) < j->count) {
        if (dsv4_now() > deadline) {
            RELAXED_ADD(&j->faults);
            return;
        }
        dsv4_sleep(20e-6);
    }
    add_input(context, index, thread);
}

static void run_job(dsv4_pool *pool, size_t threads, size_t count, dsv4_pool_task *task,
                    uint64_t *seed)
{
    job j = {threads, count}, *context = &j;
    for (size_t i = 0; i < count; i++)
        j.inputs[i] = dsv4_random_word(seed) | 1;
    dsv4_pool_run(pool, count, task, &context);

    assert_memory_equal(j.outputs, j.inputs, sizeof j.inputs);
    size_t total = 0;
    for (size_t thread = 0; thread < threads; thread++) {
        total += j.tasks_of[thread];
        if (task == meet_and_add_input)
            assert_int_equal(j.tasks_of[thread], 1);
    }
    assert_int_equal(total, count);
    assert_int_equal(j.faults, 0);
}

static void run_any_job(dsv4_pool *pool, size_t threads, uint64_t *seed)
{
    run_job(pool, threads, dsv4_random_below(seed, MOST_TASKS + 1), add_input, seed);
}

static void run_on_every_thread(dsv4_pool *pool, size_t threads, uint64_t *seed)
{
    run_job(pool, threads, threads, meet_and_add_input, seed);
}

static dsv4_pool *make_pool(size_t threads)
{
    dsv4_pool *pool;
    dsv4_error err;
    assert_ok(dsv4_pool_create(threads, &pool, &err));
    return pool;
}

static void runs_each_task_once_in_back_to_back_jobs(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t i = 0; i < DSV4_COUNT(THREAD_COUNTS); i++) {
        const size_t threads = THREAD_COUNTS[i];
        dsv4_pool *pool = make_pool(threads);
        for (size_t n = 0; n < 2000; n++)
            (n % 100 == 0 ? run_on_every_thread : run_any_job)(pool, threads, &seed);
        dsv4_pool_free(pool);
    }
}

/* The pauses find workers spinning, going to sleep and asleep. */
static void wakes_every_worker(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (size_t i = 0; i < DSV4_COUNT(THREAD_COUNTS); i++) {
        const size_t threads = THREAD_COUNTS[i];
        dsv4_pool *pool = make_pool(threads);
        for (size_t n = 0; n < 40; n++) {
            dsv4_sleep(LONG_ENOUGH_TO_SLEEP * fabsf(dsv4_random_float(&seed)));
            if (n % 2 == 1) /* it may be over before they are up */
                run_any_job(pool, threads, &seed);
            run_on_every_thread(pool, threads, &seed);
        }
        dsv4_pool_free(pool);
    }
}

/* Workers may not have started yet, may be spinning after a job, or may be asleep. */
static void stops_at_any_time(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (size_t n = 0; n < 100; n++) {
        const size_t threads = 1 + dsv4_random_below(&seed, MOST_THREADS);
        dsv4_pool *pool = make_pool(threads);
        if (n % 3 > 0)
            (n % 3 == 1 ? run_any_job : run_on_every_thread)(pool, threads, &seed);
        if (n % 2 == 1)
            dsv4_sleep(LONG_ENOUGH_TO_SLEEP * fabsf(dsv4_random_float(&seed)));
        dsv4_pool_free(pool);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_each_task_once_in_back_to_back_jobs),
        cmocka_unit_test(wakes_every_worker),
        cmocka_unit_test(stops_at_any_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
