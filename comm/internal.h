/* What the files of comm/ share. */
#ifndef DSV4_COMM_INTERNAL_H
#define DSV4_COMM_INTERNAL_H

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "comm/channel.h"

/* Each group has tags of its own: three for each kind of message. */
enum { KIND_COLLECTIVE, KIND_BLOCK, KIND_FIRST_CHANNEL };
enum { TAGS_PER_GROUP = 3 * (KIND_FIRST_CHANNEL + DSV4_CHANNEL_LABELS) };
enum { TAG_NOTICE, TAG_HEARTBEAT, TAG_FIRST_GROUP };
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

    atomic_bool idles, stop_requested, terminated;
    atomic_int waiting_peer;    /* that is told that this rank is busy; or -1 */
    _Atomic double sender_busy; /* until when */

    /* Under the lock, as is every call of MPI. */
    pthread_mutex_t lock;
    pthread_cond_t wake_main;
    dsv4_arena arena;
    dsv4_poll_callback *watchdog;
    void *watchdog_context;
    dsv4_transfer *active;
    double timeout, last_event;
    int waiting_threads;         /* which keep the transfers going themselves */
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

/* As dsv4_arena_take, for any thread. */
void *dsv4_world_take(dsv4_world *world, size_t count, size_t item_bytes);

/* A group's rank 0 may be in one process with its rank 1, so what it sends and what it receives
 * are told apart. */
static inline int dsv4_tag(const dsv4_comm *comm, int kind, int from, int to)
{
    return comm->first_tag + 3 * kind + (from == 0 ? 1 : to == 0 ? 2 : 0);
}

/* ---- transfer.c ---- */

/* Keeps the transfers going until `has_happened`, which is called with the lock held. `peer` is the
 * rank in the world to name if that takes long. */
dsv4_status dsv4_wait_until(dsv4_comm *comm, int peer, bool (*has_happened)(const void *),
                            const void *context, dsv4_error *err);

/* Whether the calling thread may poll for long. */
bool dsv4_thread_polls_long(void);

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
