/* Each thread starts with a range of neighbouring tasks, and then takes the last ones of the
 * others. A run waits for its tasks, not for the workers, so one that is asleep or has lost its
 * core holds nobody up. */
#include "kernels/cpu/pool.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/sleep.h"

/* Long enough to bridge the gaps within a step, short enough that an idle rank sleeps. */
static const double SPIN_SECONDS = 1e-3;
enum { SPINS_PER_YIELD = 128 };

typedef struct {
    alignas(64) _Atomic uint64_t range; /* its first task, and in the upper half its end */
    double work, longest;               /* of the tasks that its thread has run */
} share;

/* The counters that threads spin on have cache lines of their own. */
struct dsv4_pool { // NOLINT(clang-analyzer-optin.performance.Padding)
    /* Read only by a thread that holds a task, so they cannot change under it. */
    dsv4_pool_task *task;
    const void *context;
    dsv4_task_times *times;
    share *shares;
    size_t threads;
    atomic_size_t runs;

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

/* Its owner takes from the front, and others from the back. */
static bool claim(share *from, bool is_own, size_t *index)
{
    const uint64_t one_end = (uint64_t)1 << 32;
    for (uint64_t range = atomic_load(&from->range); range % one_end < range / one_end;)
        if (atomic_compare_exchange_weak(&from->range, &range,
                                         is_own ? range + 1 : range - one_end)) {
            *index = is_own ? range % one_end : range / one_end - 1;
            return true;
        }
    return false;
}

static void run_task(dsv4_pool *pool, size_t index, size_t thread)
{
    const double start = pool->times ? dsv4_now() : 0;
    pool->task(pool->context, index, thread);
    if (pool->times) {
        const double seconds = dsv4_now() - start;
        share *mine = &pool->shares[thread];
        mine->work += seconds;
        mine->longest = fmax(mine->longest, seconds);
    }
}

static void take_tasks(dsv4_pool *pool, size_t thread)
{
    size_t done = 0, index;
    for (size_t i = 0; i < pool->threads; i++) {
        for (; claim(&pool->shares[(thread + i) % pool->threads], i == 0, &index); done++)
            run_task(pool, index, thread);
        if (done > 0)
            atomic_fetch_sub(&pool->unfinished, done);
        done = 0;
    }
}

static bool idle(dsv4_pool *pool, size_t runs_seen)
{
    return atomic_load(&pool->runs) == runs_seen && !atomic_load(&pool->closing);
}

static void await_work(dsv4_pool *pool, size_t runs_seen)
{
    const double bedtime = dsv4_now() + SPIN_SECONDS;
    for (size_t spin = 1; idle(pool, runs_seen); spin++)
        if (relax(spin) && dsv4_now() > bedtime) {
            pthread_mutex_lock(&pool->lock);
            atomic_fetch_add(&pool->sleepers, 1);
            if (idle(pool, runs_seen))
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
    for (size_t runs_seen = 0; !atomic_load(&pool->closing);) {
        await_work(pool, runs_seen);
        runs_seen = atomic_load(&pool->runs);
        take_tasks(pool, thread);
    }
    return NULL;
}

void dsv4_pool_time(dsv4_pool *pool, dsv4_task_times *times)
{
    pool->times = times;
}

static void add_times(dsv4_pool *pool, double wall)
{
    double work = 0, longest = 0;
    for (share *s = pool->shares; s < pool->shares + pool->threads; s++) {
        work += s->work;
        longest = fmax(longest, s->longest);
        s->work = s->longest = 0;
    }
    dsv4_task_times *times = pool->times;
    times->wall += wall;
    times->work += work;
    times->longest += longest;
    for (size_t i = 0; i < DSV4_THREAD_COUNTS; i++)
        times->least[i] += fmax(longest, work / (double)dsv4_thread_counts[i]);
}

static void share_out(dsv4_pool *pool, size_t count)
{
    atomic_store(&pool->unfinished, count);
    const size_t threads = pool->threads;
    for (size_t t = 0; t < threads; t++) {
        const uint64_t first = (count * t + threads - 1) / threads,
                       end = (count * (t + 1) + threads - 1) / threads;
        atomic_store_explicit(&pool->shares[t].range, end << 32 | first, memory_order_release);
    }
    atomic_fetch_add(&pool->runs, 1);
    wake_sleepers(pool);
    take_tasks(pool, 0);
    for (size_t spin = 1; atomic_load(&pool->unfinished) > 0; spin++)
        relax(spin);
}

void dsv4_pool_run(dsv4_pool *pool, size_t count, dsv4_pool_task *task, const void *context)
{
    const double start = pool->times ? dsv4_now() : 0;
    pool->task = task;
    pool->context = context;
    if (count > 1 && pool->threads > 1)
        share_out(pool, count);
    else
        for (size_t index = 0; index < count; index++)
            run_task(pool, index, 0);
    if (pool->times)
        add_times(pool, dsv4_now() - start);
}

dsv4_status dsv4_pool_create(size_t threads, dsv4_pool **out, dsv4_error *err)
{
    *out = NULL;
    threads = threads > 0 ? threads : 1;
    dsv4_pool *pool = aligned_alloc(alignof(dsv4_pool), sizeof *pool);
    if (!pool)
        return DSV4_NO_MEMORY(err);
    *pool = (dsv4_pool){.shares = aligned_alloc(alignof(share), threads * sizeof(share)),
                        .threads = threads,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .wake = PTHREAD_COND_INITIALIZER,
                        .workers = calloc(threads, sizeof(pthread_t))};
    dsv4_status status = pool->workers && pool->shares ? DSV4_OK : DSV4_NO_MEMORY(err);
    for (size_t t = 0; status == DSV4_OK && t < threads; t++)
        pool->shares[t] = (share){0};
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
    free(pool->shares);
    free(pool);
}
