/* The job thread starts its own messages, and polls for those that it waits for, so a hop passes
 * through no other thread. While it computes, the main thread keeps them going. */
#include <math.h>
#include <sched.h>

#include "base/log.h"
#include "base/sleep.h"
#include "comm/internal.h"

static const double CALLBACK_SECONDS = 0.25, LONGEST_PAUSE_SECONDS = 1e-3;
static const double SPIN_SECONDS[] = {
    [DSV4_POLL_BRIEFLY] = 100e-6, [DSV4_POLL_LONG] = 20e-3, [DSV4_POLL_NEVER] = 0};

static _Thread_local struct {
    dsv4_polling polling;
    dsv4_poll_callback *poll_callback;
    void *poll_context;
} this_thread;

void dsv4_set_thread_polling(dsv4_polling polling)
{
    this_thread.polling = polling;
}

bool dsv4_thread_polls_long(void)
{
    return this_thread.polling == DSV4_POLL_LONG;
}

void dsv4_set_thread_poll_callback(dsv4_poll_callback *poll_callback, void *context)
{
    this_thread.poll_callback = poll_callback;
    this_thread.poll_context = context;
}

static void test(dsv4_world *world, dsv4_transfer *t)
{
    int finished;
    MPI_Testall(t->peer_count, t->requests, &finished, MPI_STATUSES_IGNORE);
    t->done = finished;
    if (finished)
        world->last_event = t->done_at = dsv4_now();
}

/* Pauses stay a small share of the time already spent. */
double dsv4_transfers_advance(dsv4_world *world)
{
    for (dsv4_transfer **link = &world->active; *link;) {
        test(world, *link);
        if ((*link)->done)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
    return fmin((dsv4_now() - world->last_event) / 64 + 1e-6, LONGEST_PAUSE_SECONDS);
}

static void start(dsv4_world *world, dsv4_transfer *t)
{
    for (int i = 0; i < t->peer_count; i++) {
        const int peer = t->peers[i], bytes = (int)t->bytes;
        if (t->sending)
            MPI_Isend(t->data, bytes, MPI_BYTE, peer, t->tag, MPI_COMM_WORLD, &t->requests[i]);
        else
            MPI_Irecv(t->data, bytes, MPI_BYTE, peer, t->tag, MPI_COMM_WORLD, &t->requests[i]);
    }
    world->last_event = dsv4_now();
    test(world, t);
    if (t->done)
        return;
    t->next = world->active;
    world->active = t;
    if (t->sending)
        pthread_cond_signal(&world->wake_main);
}

void dsv4_transfer_post(dsv4_world *world, dsv4_transfer *transfer)
{
    pthread_mutex_lock(&world->lock);
    if (!world->ended)
        start(world, transfer);
    pthread_mutex_unlock(&world->lock);
}

/* A peer stuck in its file system still sends heartbeats, so long waits are made visible. Rank 0
 * speaks for the job, and rank 1 for when rank 0 is the one. */
static void log_wait(const dsv4_world *world, int peer, double seconds)
{
    if (world->rank < 2 && !world->idles)
        dsv4_log("rank %d has waited %.0f s for rank %d on %s", world->rank, seconds, peer,
                 world->hosts[peer]);
}

dsv4_status dsv4_wait_until(dsv4_comm *comm, int peer, bool (*has_happened)(const void *),
                            const void *context, dsv4_error *err)
{
    dsv4_world *world = comm->world;
    dsv4_status status = DSV4_OK;
    double checked = dsv4_now(), waited = 0, next_log = 1.5 * world->timeout;
    pthread_mutex_lock(&world->lock);
    world->waiting_threads++;
    world->last_event = checked;
    while (status == DSV4_OK && !world->ended && !has_happened(context)) {
        const double pause = dsv4_transfers_advance(world), now = dsv4_now();
        const bool spins = now - world->last_event < SPIN_SECONDS[this_thread.polling];
        if (has_happened(context))
            break;
        pthread_mutex_unlock(&world->lock);
        if (spins)
            sched_yield();
        else
            dsv4_sleep(pause);
        if (now >= checked + CALLBACK_SECONDS) {
            checked = now;
            if ((waited += CALLBACK_SECONDS) >= next_log) {
                next_log *= 2;
                log_wait(world, peer, waited);
            }
            status = dsv4_comm_check(comm, err);
        }
        pthread_mutex_lock(&world->lock);
    }
    world->waiting_threads--;
    if (dsv4_is_sending(world))
        pthread_cond_signal(&world->wake_main);
    const bool ended = world->ended;
    pthread_mutex_unlock(&world->lock);
    return ended ? dsv4_comm_check(comm, err) : status;
}

static bool is_done(const void *transfer)
{
    return ((const dsv4_transfer *)transfer)->done;
}

dsv4_status dsv4_transfer_wait(dsv4_comm *comm, const dsv4_transfer *transfer, dsv4_error *err)
{
    const int peer = transfer->peer_count > 0 ? transfer->peers[0] : 0;
    return dsv4_wait_until(comm, peer, is_done, transfer, err);
}

bool dsv4_is_sending(const dsv4_world *world)
{
    const dsv4_transfer *t = world->active;
    while (t && !t->sending)
        t = t->next;
    return t != NULL;
}

void dsv4_transfers_cancel(dsv4_world *world)
{
    for (dsv4_transfer *t = world->active; t; t = t->next)
        for (int i = 0; i < t->peer_count; i++) {
            if (t->requests[i] == MPI_REQUEST_NULL)
                continue;
            if (!t->sending)
                MPI_Cancel(&t->requests[i]);
            MPI_Request_free(&t->requests[i]);
        }
    world->active = NULL;
}

dsv4_status dsv4_comm_check(dsv4_comm *comm, dsv4_error *err)
{
    dsv4_world *world = comm->world;
    pthread_mutex_lock(&world->lock);
    const bool ended = world->ended;
    pthread_mutex_unlock(&world->lock);
    if (ended)
        return DSV4_FAIL(err, "another rank has ended the job");
    return this_thread.poll_callback ? this_thread.poll_callback(this_thread.poll_context, err)
                                     : DSV4_OK;
}
