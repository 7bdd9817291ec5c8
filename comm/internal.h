/* What the files of comm/ share. */
#ifndef DSV4_COMM_INTERNAL_H
#define DSV4_COMM_INTERNAL_H

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "comm/channel.h"

/* Each group has tags of its own: one for its collectives, then its channels'. */
enum { TAG_NOTICE, TAG_HEARTBEAT, TAG_FIRST_GROUP, TAGS_PER_GROUP = 1 + DSV4_CHANNEL_LABELS };
enum { HOST_NAME_BYTES = 256 };

/* One message on its way. Its memory is the world's, because after a failure MPI can hold it longer
 * than the job lives. */
typedef struct dsv4_transfer {
    struct dsv4_transfer *next;
    bool sending, done;
    double done_at;
    void *data;
    size_t bytes;
    int tag, peer_count;   /* only a send has several */
    const int *peers;      /* their ranks in the world */
    MPI_Request *requests; /* [peer_count] */
} dsv4_transfer;

/* All of the job's ranks. A process has one. */
typedef struct {
    int rank, size;
    char (*hosts)[HOST_NAME_BYTES]; /* by rank */
    char library[MPI_MAX_LIBRARY_VERSION_STRING];

    /* The job thread's. */
    dsv4_arena arena;
    dsv4_poll_callback *poll_callback;
    void *poll_context;
    bool idles;
    double spin_seconds;

    atomic_bool stop_requested, terminated, busy, previous_is_busy;

    /* Under the lock, as is every call of MPI. */
    pthread_mutex_t lock;
    pthread_cond_t wake_main;
    dsv4_transfer *active;
    double timeout, last_event;
    bool is_job_waiting;         /* and so keeps the transfers going itself */
    bool ended;                  /* no more messages move */
    bool job_done, job_returned; /* its status is known; its thread is through */
    dsv4_status job_status;
    dsv4_error job_error;
} dsv4_world;

struct dsv4_comm {
    dsv4_world *world;
    int rank, size, first_tag;
    const int *members; /* their ranks in the world */
    dsv4_transfer collective;
    size_t collective_capacity;
};

/* ---- start.c. A failure ends the process. ---- */

/* Sets the rank, the size, the hosts and the library. */
void dsv4_start_mpi(dsv4_world *world);
_Noreturn void dsv4_abort_start(const char *what);

/* ---- group.c ---- */

/* Of all ranks. NULL if memory has run out. */
dsv4_comm *dsv4_whole_group(dsv4_world *world);

/* ---- transfer.c ---- */

/* For the job thread. */
void dsv4_transfer_post(dsv4_world *world, dsv4_transfer *transfer);
dsv4_status dsv4_transfer_wait(dsv4_comm *comm, const dsv4_transfer *transfer, dsv4_error *err);

/* With the lock held. The first tests the transfers, and says how long it may be until it is called
 * again. The second withdraws the receives that nothing has matched. */
double dsv4_transfers_advance(dsv4_world *world);
void dsv4_transfers_cancel(dsv4_world *world);
bool dsv4_is_sending(const dsv4_world *world);

/* ---- watch.c: heartbeats, and agreeing how the job ends. For the main thread, locked. ---- */

typedef struct {
    int kind;
    dsv4_status status;
    dsv4_error error;
} dsv4_notice;

typedef struct {
    dsv4_world *world;
    MPI_Request notice_request, heartbeat_request;
    dsv4_notice incoming, report;
    int heartbeat;
    double clock, last_beat, silence, since_report;
    bool reported, loss_reported, stop_passed_on, heartbeats_over;
    int ranks_done; /* on rank 0 */

    bool over;
    dsv4_status status; /* the job's, once it is over */
} dsv4_watch;

void dsv4_watch_start(dsv4_watch *watch, dsv4_world *world);

/* May abort the whole job, when a rank is past talking to. */
void dsv4_watch_poll(dsv4_watch *watch, double timeout);

/* This rank's job has returned. */
void dsv4_watch_report(dsv4_watch *watch, dsv4_status status, const dsv4_error *err);

/* Once the job is over: leaves none of its own messages in flight. */
void dsv4_watch_stop(dsv4_watch *watch);

#endif
