/* Hands messages from the job thread to the MPI thread, and back. */
#include "base/log.h"
#include "base/sleep.h"
#include "comm/internal.h"

static const double POLL_SECONDS = 0.25;

/* Call with the lock held. */
static void tell_mpi_thread(dsv4_comm *comm)
{
    comm->news = true;
    pthread_cond_signal(&comm->wake_mpi);
}

void dsv4_transfer_post(dsv4_comm *comm, dsv4_transfer *transfer)
{
    pthread_mutex_lock(&comm->lock);
    if (!comm->ended) {
        transfer->done = false;
        transfer->next = NULL;
        *comm->queue_end = transfer;
        comm->queue_end = &transfer->next;
        tell_mpi_thread(comm);
    }
    pthread_mutex_unlock(&comm->lock);
}

dsv4_status dsv4_transfer_wait(dsv4_comm *comm, const dsv4_transfer *transfer, dsv4_error *err)
{
    pthread_mutex_lock(&comm->lock);
    if (!transfer->done) {
        comm->awaited = transfer;
        tell_mpi_thread(comm);
    }
    /* A peer stuck in its file system still sends heartbeats, so long waits are made visible.
     * Rank 0 speaks for the job, and rank 1 for when rank 0 is the one. */
    dsv4_status status = DSV4_OK;
    for (double waited = 0, next_log = 1.5 * comm->timeout;
         status == DSV4_OK && !transfer->done && !comm->ended;) {
        if (dsv4_sleep_on(&comm->wake_job, &comm->lock, POLL_SECONDS))
            continue;
        waited += POLL_SECONDS;
        if (waited >= next_log && comm->rank < 2 && !comm->idles) {
            next_log *= 2;
            dsv4_log("rank %d has waited %.0f s for rank %d on %s", comm->rank, waited,
                     transfer->first_peer, comm->hosts[transfer->first_peer]);
        }
        pthread_mutex_unlock(&comm->lock);
        status = dsv4_comm_check(comm, err);
        pthread_mutex_lock(&comm->lock);
    }
    comm->awaited = NULL;
    const bool ended = comm->ended;
    pthread_mutex_unlock(&comm->lock);
    return ended ? dsv4_comm_check(comm, err) : status;
}

dsv4_status dsv4_comm_check(dsv4_comm *comm, dsv4_error *err)
{
    pthread_mutex_lock(&comm->lock);
    const bool ended = comm->ended;
    pthread_mutex_unlock(&comm->lock);
    if (ended)
        return DSV4_FAIL(err, "another rank has ended the job");
    return comm->poll_callback ? comm->poll_callback(comm->poll_context, err) : DSV4_OK;
}

static void start(dsv4_transfer *t)
{
    for (int i = 0; i < t->peers; i++)
        if (t->sending)
            MPI_Isend(t->data, (int)t->bytes, MPI_BYTE, t->first_peer + i, t->tag, MPI_COMM_WORLD,
                      &t->requests[i]);
        else
            MPI_Irecv(t->data, (int)t->bytes, MPI_BYTE, t->first_peer + i, t->tag, MPI_COMM_WORLD,
                      &t->requests[i]);
}

bool dsv4_transfers_advance(dsv4_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    dsv4_transfer *queued = comm->queued;
    comm->queued = NULL;
    comm->queue_end = &comm->queued;
    pthread_mutex_unlock(&comm->lock);

    bool moved = queued != NULL;
    for (dsv4_transfer *next; queued; queued = next) {
        next = queued->next;
        start(queued);
        queued->next = comm->active;
        comm->active = queued;
    }

    for (dsv4_transfer **link = &comm->active; *link;) {
        dsv4_transfer *t = *link;
        int finished;
        MPI_Testall(t->peers, t->requests, &finished, MPI_STATUSES_IGNORE);
        if (!finished) {
            link = &t->next;
            continue;
        }
        *link = t->next;
        moved = true;
        t->done_at = dsv4_now();
        pthread_mutex_lock(&comm->lock);
        t->done = true;
        if (comm->awaited == t) {
            comm->awaited = NULL;
            pthread_cond_signal(&comm->wake_job);
        }
        pthread_mutex_unlock(&comm->lock);
    }
    return moved;
}

void dsv4_transfers_cancel(dsv4_comm *comm)
{
    for (dsv4_transfer *t = comm->active; t; t = t->next)
        for (int i = 0; i < t->peers; i++) {
            if (t->requests[i] == MPI_REQUEST_NULL)
                continue;
            if (!t->sending)
                MPI_Cancel(&t->requests[i]);
            MPI_Request_free(&t->requests[i]);
        }
    comm->active = NULL;
}
