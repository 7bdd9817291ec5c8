/* The life of a rank: the job thread, the MPI thread's loop, and MPI's end. */
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sleep.h"
#include "comm/internal.h"

static const double SPIN_SECONDS = 100e-6;
static const double LONGEST_PAUSE_SECONDS = 1e-3;
static const double BUSY_PAUSE_SECONDS = 4e-3; /* while the job computes and sends nothing */
static const double UNWIND_SECONDS = 1;        /* for a job to clean up after a peer's failure */
enum { SHUTDOWN_SECONDS = 20, JOB_STACK_BYTES = 8 << 20 };

/* A process has one, which signal handlers must reach. */
static dsv4_comm world = {
    .collective.done = true,
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wake_mpi = PTHREAD_COND_INITIALIZER,
    .wake_job = PTHREAD_COND_INITIALIZER,
    .queue_end = &world.queued,
    .timeout = DSV4_DEFAULT_TIMEOUT_SECONDS,
};
static volatile sig_atomic_t final_status;

size_t dsv4_comm_rank(const dsv4_comm *comm)
{
    return (size_t)comm->rank;
}

size_t dsv4_comm_size(const dsv4_comm *comm)
{
    return (size_t)comm->size;
}

const char *dsv4_comm_host(const dsv4_comm *comm, size_t rank)
{
    return comm->hosts[rank];
}

const char *dsv4_comm_library(const dsv4_comm *comm)
{
    return comm->library;
}

void dsv4_comm_set_timeout(dsv4_comm *comm, double seconds)
{
    pthread_mutex_lock(&comm->lock);
    comm->timeout = seconds;
    pthread_mutex_unlock(&comm->lock);
}

double dsv4_comm_timeout(const dsv4_comm *comm)
{
    return comm->timeout;
}

void dsv4_comm_expect_idling(dsv4_comm *comm)
{
    comm->idles = true;
}

void dsv4_comm_set_poll_callback(dsv4_comm *comm, dsv4_poll_callback *poll_callback, void *context)
{
    comm->poll_callback = poll_callback;
    comm->poll_context = context;
}

void dsv4_comm_set_busy(dsv4_comm *comm, bool busy)
{
    atomic_store(&comm->busy, busy);
}

bool dsv4_comm_previous_is_busy(dsv4_comm *comm)
{
    return atomic_load(&comm->previous_is_busy);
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
    return atomic_load(&comm->stop_requested);
}

typedef struct {
    dsv4_job *job;
    void *context;
} job_call;

void dsv4_comm_conclude(dsv4_comm *comm, dsv4_status status, const dsv4_error *err)
{
    pthread_mutex_lock(&comm->lock);
    if (!comm->job_done) {
        comm->job_status = status;
        comm->job_error = *err;
    }
    comm->job_done = comm->news = true;
    pthread_cond_signal(&comm->wake_mpi);
    pthread_mutex_unlock(&comm->lock);
}

static void *run_job(void *argument)
{
    const job_call *call = argument;
    dsv4_error err = {0};
    const dsv4_status status = call->job(&world, call->context, &err);
    pthread_mutex_lock(&world.lock);
    world.job_returned = true;
    pthread_mutex_unlock(&world.lock);
    dsv4_comm_conclude(&world, status, &err);
    return NULL;
}

/* Call with the lock held. Returns early if the job thread has news. */
static void sleep_on(dsv4_comm *comm, double seconds)
{
    dsv4_sleep_on(&comm->wake_mpi, &comm->lock, seconds);
}

/* Spinning would take a core from the workers, this rank's or a neighbour's. So a wait soon
 * sleeps, in pauses that stay a small share of the time already spent. */
static double pause_after(const dsv4_comm *comm, double quiet_seconds)
{
    const bool blocked = comm->awaited || comm->job_done;
    bool sending = false;
    for (const dsv4_transfer *t = comm->active; t; t = t->next)
        sending |= t->sending;
    if (!blocked && !sending)
        return comm->size > 1 ? BUSY_PAUSE_SECONDS : 0.1;
    if (blocked && quiet_seconds < SPIN_SECONDS)
        return 0;
    return fmin(quiet_seconds / 64 + 1e-6, LONGEST_PAUSE_SECONDS);
}

static void serve(dsv4_comm *comm, dsv4_watch *watch)
{
    double last_event = dsv4_now();
    while (!watch->over) {
        if (dsv4_transfers_advance(comm))
            last_event = dsv4_now();

        pthread_mutex_lock(&comm->lock);
        const double pause = pause_after(comm, dsv4_now() - last_event);
        if (!comm->news && pause > 0)
            sleep_on(comm, pause);
        if (comm->news)
            last_event = dsv4_now();
        comm->news = false;
        const bool job_done = comm->job_done;
        const double timeout = comm->timeout;
        pthread_mutex_unlock(&comm->lock);

        if (pause == 0)
            sched_yield();
        if (job_done)
            dsv4_watch_report(watch, comm->job_status, &comm->job_error);
        dsv4_watch_poll(watch, timeout);
    }
}

/* Fails the job thread's waits, and says whether it then returned. */
static bool unwind_job(dsv4_comm *comm)
{
    const double deadline = dsv4_now() + UNWIND_SECONDS;
    atomic_store(&comm->stop_requested, true);
    pthread_mutex_lock(&comm->lock);
    comm->ended = true;
    pthread_cond_signal(&comm->wake_job);
    while (!comm->job_returned && dsv4_now() < deadline)
        sleep_on(comm, UNWIND_SECONDS / 10);
    const bool returned = comm->job_returned;
    pthread_mutex_unlock(&comm->lock);
    return returned;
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
    setenv("NCCL_NVLS_ENABLE", "0", 0); /* it serves only collectives, and its set-up can fail */
}

int dsv4_comm_run(dsv4_job *job, void *context)
{
    dsv4_comm *comm = &world;
    catch_stop_signal();
    set_nccl_defaults();
    dsv4_start_mpi(comm);
    signal(SIGPIPE, SIG_IGN); /* a closed pipe shows as a failed write */

    job_call call = {job, context};
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, JOB_STACK_BYTES);
    if (pthread_create(&thread, &attributes, run_job, &call) != 0)
        dsv4_abort_start("cannot start a thread");
    pthread_attr_destroy(&attributes);

    dsv4_watch watch;
    dsv4_watch_start(&watch, comm);
    serve(comm, &watch);

    final_status = (sig_atomic_t)watch.status;
    signal(SIGTERM, SIG_IGN); /* srun sends it once any rank has exited with 1, 2 or 75 */
    signal(SIGALRM, give_up_on_shutdown);
    alarm(SHUTDOWN_SECONDS);
    dsv4_watch_stop(&watch);
    const bool returned = unwind_job(comm);
    dsv4_transfers_cancel(comm);
    MPI_Finalize();
    if (!returned)
        _exit(final_status);

    alarm(0);
    pthread_join(thread, NULL);
    dsv4_arena_free(&comm->arena);
    free(comm->hosts);
    return (int)watch.status;
}
