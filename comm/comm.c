/* The life of a rank: the job thread, the main thread's loop, and MPI's end. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sleep.h"
#include "comm/internal.h"

static const double MAIN_PAUSE_SECONDS = 4e-3; /* unless it has a send to keep going */
static const double UNWIND_SECONDS = 1;        /* for a job to clean up after a peer's failure */

enum { SHUTDOWN_SECONDS = 20 };

/* Signal handlers must reach it. */
static dsv4_world world = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wake_main = PTHREAD_COND_INITIALIZER,
    .waiting_peer = -1,
    .timeout = DSV4_DEFAULT_TIMEOUT_SECONDS,
};
static volatile sig_atomic_t final_status;

const char *dsv4_comm_library(const dsv4_comm *comm)
{
    return comm->world->library;
}

void dsv4_comm_set_timeout(dsv4_comm *comm, double seconds)
{
    pthread_mutex_lock(&world.lock);
    comm->world->timeout = seconds;
    pthread_mutex_unlock(&world.lock);
}

double dsv4_comm_timeout(const dsv4_comm *comm)
{
    return comm->world->timeout;
}

void dsv4_comm_expect_idling(dsv4_comm *comm)
{
    comm->world->idles = true;
}

void dsv4_comm_set_watchdog(dsv4_comm *comm, dsv4_poll_callback *watchdog, void *context)
{
    pthread_mutex_lock(&world.lock);
    comm->world->watchdog = watchdog;
    comm->world->watchdog_context = context;
    pthread_mutex_unlock(&world.lock);
}

void dsv4_comm_set_busy(dsv4_comm *comm, size_t peer, bool busy)
{
    atomic_store(&comm->world->waiting_peer, busy ? comm->members[peer] : -1);
}

bool dsv4_comm_sender_is_busy(dsv4_comm *comm)
{
    return dsv4_now() < atomic_load(&comm->world->sender_busy);
}

static void request_stop(int signal)
{
    if (signal == SIGTERM)
        atomic_store(&world.terminated, true);
    atomic_store(&world.stop_requested, true);
}

void dsv4_comm_catch_signals(void)
{
    const struct sigaction once = {.sa_handler = request_stop,
                                   .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
}

bool dsv4_comm_interrupted(dsv4_comm *comm)
{
    return atomic_load(&comm->world->stop_requested);
}

void dsv4_comm_conclude(dsv4_comm *comm, dsv4_status status, const dsv4_error *err)
{
    dsv4_world *w = comm->world;
    pthread_mutex_lock(&w->lock);
    if (!w->job_done) {
        w->job_status = status;
        w->job_error = *err;
    }
    w->job_done = true;
    w->last_event = dsv4_now();
    pthread_cond_signal(&w->wake_main);
    pthread_mutex_unlock(&w->lock);
}

typedef struct {
    dsv4_job *job;
    void *context;
    dsv4_comm *all;
} job_call;

static void *run_job(void *argument)
{
    const job_call *call = argument;
    dsv4_error err = {0};
    const dsv4_status status = call->job(call->all, call->context, &err);
    pthread_mutex_lock(&world.lock);
    world.job_returned = true;
    pthread_mutex_unlock(&world.lock);
    dsv4_comm_conclude(call->all, status, &err);
    return NULL;
}

/* This and the next: with the lock held, which the job thread gets while they sleep. */
static void watch_job(dsv4_watch *watch)
{
    for (;;) {
        const double pause = dsv4_transfers_advance(&world);
        if (!world.job_done && world.watchdog) {
            world.job_status = world.watchdog(world.watchdog_context, &world.job_error);
            world.job_done = world.job_status != DSV4_OK;
        }
        if (world.job_done)
            dsv4_watch_report(watch, world.job_status, &world.job_error);
        dsv4_watch_poll(watch, world.timeout);
        if (watch->over)
            return;
        const bool is_needed =
            world.job_done || (!world.waiting_threads && dsv4_is_sending(&world));
        const double rest = world.size > 1 ? MAIN_PAUSE_SECONDS : 0.1;
        dsv4_sleep_on(&world.wake_main, &world.lock, is_needed ? pause : rest);
    }
}

/* Fails the job thread's waits, and says whether it then returned. */
static bool unwind_job(void)
{
    const double deadline = dsv4_now() + UNWIND_SECONDS;
    atomic_store(&world.stop_requested, true);
    world.ended = true;
    while (!world.job_returned && dsv4_now() < deadline)
        dsv4_sleep_on(&world.wake_main, &world.lock, UNWIND_SECONDS / 10);
    return world.job_returned;
}

static void give_up_on_shutdown(int signal)
{
    (void)signal;
    _exit(final_status);
}

static void catch_stop_signal(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = request_stop, .sa_flags = SA_RESTART},
              NULL);
    sigset_t stop; /* the launcher has held it back until now */
    sigemptyset(&stop);
    sigaddset(&stop, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
}

/* Before there are threads that may read the environment. */
static void set_nccl_defaults(void)
{
    setenv("NCCL_DEBUG_FILE", "/dev/stderr", 0); /* or its log would mix with the results */
    setenv("NCCL_NVLS_ENABLE", "0", 0); /* it serves reductions best, and its set-up can fail */
}

int dsv4_comm_run(dsv4_job *job, void *context)
{
    catch_stop_signal();
    set_nccl_defaults();
    dsv4_start_mpi(&world);
    signal(SIGPIPE, SIG_IGN); /* a closed pipe shows as a failed write */

    job_call call = {job, context, dsv4_whole_group(&world)};
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, DSV4_JOB_STACK_BYTES);
    if (!call.all || pthread_create(&thread, &attributes, run_job, &call) != 0)
        dsv4_abort_start("cannot start a thread");
    pthread_attr_destroy(&attributes);

    dsv4_watch watch;
    pthread_mutex_lock(&world.lock);
    dsv4_watch_start(&watch, &world);
    watch_job(&watch);

    final_status = (sig_atomic_t)watch.status;
    signal(SIGTERM, SIG_IGN); /* srun sends it once any rank has exited with 1, 2 or 75 */
    signal(SIGALRM, give_up_on_shutdown);
    alarm(SHUTDOWN_SECONDS);
    dsv4_watch_stop(&watch);
    const bool returned = unwind_job();
    pthread_mutex_unlock(&world.lock);
    dsv4_transfers_cancel(&world);
    MPI_Finalize();
    if (!returned)
        _exit(final_status);

    alarm(0);
    pthread_join(thread, NULL);
    dsv4_arena_free(&world.arena);
    free(world.hosts);
    return (int)watch.status;
}
