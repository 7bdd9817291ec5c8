/* A run waits for its tasks, not for the workers, so one that is asleep or has lost its core
 * holds nobody up. */
#include "kernels/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/sleep.h"

/* Long enough to bridge the gaps within a step, short enough that an idle rank sleeps. */
static const double SPIN_SECONDS = 1e-3;
enum { SPINS_PER_YIELD = 128 };

/* The counters that threads spin on have cache lines of their own. */
struct dsv4_pool { // NOLINT(clang-analyzer-optin.performance.Padding)
    /* Read only by a thread that holds a task, so they cannot change under it. */
    dsv4_pool_task *task;
    const void *context;
    size_t count;
    atomic_size_t unclaimed;

    alignas(64) atomic_size_t unfinished;

    alignas(64) atomic_size_t sleepers;
    atomic_size_t last_thread;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    size_t worker_count;
    pthread_t *workers;
};

/* Returns true on the spins that also offer the core to others. */
static bool relax(size_t spin)
{
    dsv4_relax();
    if (spin % SPINS_PER_YIELD != 0)
        return false;
    sched_yield();
    return true;
}

static void take_tasks(dsv4_pool *pool, size_t thread)
{
    size_t left = atomic_load(&pool->unclaimed), done = 0;
    while (left > 0)
        if (atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) {
            pool->task(pool->context, pool->count - left, thread);
            done++;
            left = atomic_load(&pool->unclaimed);
        }
    if (done > 0)
        atomic_fetch_sub(&pool->unfinished, done);
}

static bool idle(dsv4_pool *pool)
{
    return atomic_load(&pool->unclaimed) == 0 && !atomic_load(&pool->closing);
}

static void await_work(dsv4_pool *pool)
{
    const double bedtime = dsv4_now() + SPIN_SECONDS;
    for (size_t spin = 1; idle(pool); spin++)
        if (relax(spin) && dsv4_now() > bedtime) {
            pthread_mutex_lock(&pool->lock);
            atomic_fetch_add(&pool->sleepers, 1);
            if (idle(pool))
                pthread_cond_wait(&pool->wake, &pool->lock);
            atomic_fetch_sub(&pool->sleepers, 1);
            pthread_mutex_unlock(&pool->lock);
            return;
        }
}

static void wake_sleepers(dsv4_pool *pool)
{
    if (atomic_load(&pool->sleepers) == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument)
{
    dsv4_pool *pool = argument;
    const size_t thread = atomic_fetch_add(&pool->last_thread, 1) + 1;
    while (!atomic_load(&pool->closing)) {
        await_work(pool);
        take_tasks(pool, thread);
    }
    return NULL;
}

void dsv4_pool_run(dsv4_pool *pool, size_t count, dsv4_pool_task *task, const void *context)
{
    if (count == 1 || pool->worker_count == 0) {
        for (size_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, count);
    wake_sleepers(pool);
    take_tasks(pool, 0);
    for (size_t spin = 1; atomic_load(&pool->unfinished) > 0; spin++)
        relax(spin);
}

dsv4_status dsv4_pool_create(size_t threads, dsv4_pool **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_pool *pool = aligned_alloc(alignof(dsv4_pool), sizeof *pool);
    if (!pool)
        return DSV4_NO_MEMORY(err);
    *pool = (dsv4_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                        .wake = PTHREAD_COND_INITIALIZER,
                        .workers = calloc(threads, sizeof(pthread_t))};
    dsv4_status status = pool->workers ? DSV4_OK : DSV4_NO_MEMORY(err);
    while (status == DSV4_OK && pool->worker_count + 1 < threads) {
        const int fault = pthread_create(&pool->workers[pool->worker_count], NULL, work, pool);
        if (fault)
            status = DSV4_FAIL(err, "cannot start %zu threads: %s; ask for fewer with -t", threads,
                               strerror(fault));
        else
            pool->worker_count++;
    }
    if (status == DSV4_OK)
        *out = pool;
    else
        dsv4_pool_free(pool);
    return status;
}

void dsv4_pool_free(dsv4_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    wake_sleepers(pool);
    for (size_t i = 0; i < pool->worker_count; i++)
        pthread_join(pool->workers[i], NULL);
    free(pool->workers);
    free(pool);
}
