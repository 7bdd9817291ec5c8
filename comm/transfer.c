/* The job thread starts its own messages, and polls for those that it waits for, so a hop passes
 * through no other thread. While it computes, the main thread keeps them going. */
#include <math.h>
#include <sched.h>

#include "base/log.h"
#include "base/sleep.h"
#include "comm/internal.h"

static const double CALLBACK_SECONDS = 0.25, LONGEST_PAUSE_SECONDS = 1e-3;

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

dsv4_status dsv4_transfer_wait(dsv4_comm *comm, const dsv4_transfer *transfer, dsv4_error *err)
{
    dsv4_world *world = comm->world;
    dsv4_status status = DSV4_OK;
    double checked = dsv4_now(), waited = 0, next_log = 1.5 * world->timeout;
    pthread_mutex_lock(&world->lock);
    world->is_job_waiting = true;
    world->last_event = checked;
    while (status == DSV4_OK && !world->ended && !transfer->done) {
        const double pause = dsv4_transfers_advance(world), now = dsv4_now();
        const bool spins = now - world->last_event < world->spin_seconds;
        if (transfer->done)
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
                log_wait(world, transfer->peers[0], waited);
            }
            status = dsv4_comm_check(comm, err);
        }
        pthread_mutex_lock(&world->lock);
    }
    world->is_job_waiting = false;
    if (dsv4_is_sending(world))
        pthread_cond_signal(&world->wake_main);
    const bool ended = world->ended;
    pthread_mutex_unlock(&world->lock);
    return ended ? dsv4_comm_check(comm, err) : status;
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
    return world->poll_callback ? world->poll_callback(world->poll_context, err) : DSV4_OK;
}
