/* What the job thread and the MPI thread share. */
#ifndef DSV4_COMM_INTERNAL_H
#define DSV4_COMM_INTERNAL_H

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "comm/comm.h"

enum { TAG_NOTICE, TAG_HEARTBEAT, TAG_COLLECTIVE, TAG_FIRST_CHANNEL };
enum { HOST_NAME_BYTES = 256 };

/* One message on its way. The MPI thread owns it from dsv4_transfer_post until it is done.
 * Its memory is the comm's, because after a failure MPI can hold it longer than the job lives. */
typedef struct dsv4_transfer {
    struct dsv4_transfer *next;
    bool sending, done;
    double done_at;
    void *data;
    size_t bytes;
    int tag, first_peer, peers; /* only a send has several */
    MPI_Request *requests;      /* [peers] */
} dsv4_transfer;

struct dsv4_comm {
    int rank, size;
    char (*hosts)[HOST_NAME_BYTES];
    char library[MPI_MAX_LIBRARY_VERSION_STRING];

    /* The job thread's. */
    dsv4_arena arena;
    dsv4_transfer collective;
    size_t collective_capacity;
    dsv4_poll_callback *poll_callback;
    void *poll_context;
    bool idles;

    /* The MPI thread's. */
    dsv4_transfer *active;

    atomic_bool stop_requested, terminated, busy, previous_is_busy;

    /* Under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t wake_mpi, wake_job;
    dsv4_transfer *queued, **queue_end;
    const dsv4_transfer *awaited;
    double timeout;
    bool news;  /* the job thread has changed something since the MPI thread looked */
    bool ended; /* the MPI thread moves no more messages */
    bool job_done, job_returned; /* its status is known; its thread is through */
    dsv4_status job_status;
    dsv4_error job_error;
};

/* ---- start.c. A failure ends the process. ---- */

/* Sets the rank, the size, the hosts and the library. */
void dsv4_start_mpi(dsv4_comm *comm);
_Noreturn void dsv4_abort_start(const char *what);

/* ---- transfer.c ---- */

/* For the job thread. */
void dsv4_transfer_post(dsv4_comm *comm, dsv4_transfer *transfer);
dsv4_status dsv4_transfer_wait(dsv4_comm *comm, const dsv4_transfer *transfer, dsv4_error *err);

/* For the MPI thread. Starts and tests transfers; true if any started or finished. */
bool dsv4_transfers_advance(dsv4_comm *comm);

/* Withdraws the receives that nothing has matched. */
void dsv4_transfers_cancel(dsv4_comm *comm);

/* ---- watch.c: heartbeats, and agreeing how the job ends. For the MPI thread. ---- */

typedef struct {
    int kind;
    dsv4_status status;
    dsv4_error error;
} dsv4_notice;

typedef struct {
    dsv4_comm *comm;
    MPI_Request notice_request, heartbeat_request;
    dsv4_notice incoming, report;
    int heartbeat;
    double clock, last_beat, silence, since_report;
    bool reported, loss_reported, stop_passed_on, heartbeats_over;
    int ranks_done; /* on rank 0 */

    bool over;
    dsv4_status status; /* the job's, once it is over */
} dsv4_watch;

void dsv4_watch_start(dsv4_watch *watch, dsv4_comm *comm);

/* May abort the whole job, when a rank is past talking to. */
void dsv4_watch_poll(dsv4_watch *watch, double timeout);

/* This rank's job has returned. */
void dsv4_watch_report(dsv4_watch *watch, dsv4_status status, const dsv4_error *err);

/* Once the job is over: leaves none of its own messages in flight. */
void dsv4_watch_stop(dsv4_watch *watch);

#endif
