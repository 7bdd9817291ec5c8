/* Groups of ranks, and their messages.
 *
 * A dsv4_comm is a group. Ranks are numbered within it, and "collective" means over it; timeouts,
 * signals and failures are the whole job's. The job runs on a second thread, and may
 * start others. One thread at a time may use a group or a channel. The main thread sends
 * heartbeats, and keeps MPI going while the job computes.
 *
 * No wait lasts for ever. Ranks exchange heartbeats, so a slow peer is waited for and a silent one
 * ends the job. Once any rank has failed, every wait fails too, with a message nobody will see.
 * After any failure here, messages may be half sent: all that the job can do is to return. */
#ifndef DSV4_COMM_COMM_H
#define DSV4_COMM_COMM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "comm/grid.h"

typedef struct dsv4_comm dsv4_comm;

enum { DSV4_JOB_STACK_BYTES = 8 << 20 };

typedef dsv4_status dsv4_job(dsv4_comm *comm, void *context, dsv4_error *err);

/* Starts MPI, runs the job on the group of all ranks and shuts MPI down. Returns the same exit
 * status on all ranks. The first failure is printed once; a rank that is still computing then
 * exits. A process calls it once. The dsv4_comm lasts as long as the job. */
int dsv4_comm_run(dsv4_job *job, void *context);

/* All that the MPI library says of itself, which it can before it has started. dsv4-rank prints it
 * for this flag. */
const char *dsv4_mpi_description(void);
#define DSV4_MPI_QUESTION "--mpi-version"

size_t dsv4_comm_rank(const dsv4_comm *comm);
size_t dsv4_comm_size(const dsv4_comm *comm);
size_t dsv4_comm_job_rank(const dsv4_comm *comm, size_t rank); /* by which users know it */

/* These groups last as long as the job, which makes each at most once. NULL means that memory has
 * run out. The first two are the ranks that differ from this one only in their stage, or shard. */
dsv4_comm *dsv4_stages_group(dsv4_comm *job, dsv4_grid grid);
dsv4_comm *dsv4_shards_group(dsv4_comm *job, dsv4_grid grid);

/* The job's rank 0, and then the first shard of each of a replica's stages. Rank 0 is in the first
 * replica's twice, and `as_leader` says which of the two it is to be. */
dsv4_comm *dsv4_replica_group(dsv4_comm *job, dsv4_grid grid, size_t replica, bool as_leader);

/* The texts belong to the dsv4_comm. */
const char *dsv4_comm_host(const dsv4_comm *comm, size_t rank);
const char *dsv4_comm_library(const dsv4_comm *comm); /* the MPI's name and version */

/* Part of the message about a silent rank, by which the launcher knows that the job is lost. */
#define DSV4_SILENCE " has not answered for "

/* Seconds in which all the hosts must have started their ranks; 0 is no limit. A setting that is no
 * whole number brings a warning, and the default. */
static inline unsigned dsv4_start_timeout(void)
{
    enum { USUAL_SECONDS = 300, MOST_DIGITS = 9 };
    const char *setting = getenv("DSV4_START_TIMEOUT");
    if (!setting || !*setting)
        return USUAL_SECONDS;
    const size_t digits = strspn(setting, "0123456789");
    if (!setting[digits] && digits <= MOST_DIGITS)
        return (unsigned)strtoul(setting, NULL, 10);
    dsv4_log("warning: DSV4_START_TIMEOUT takes whole seconds, not '%s'; using %d", setting,
             USUAL_SECONDS);
    return USUAL_SECONDS;
}

/* How long a peer may be silent. */
enum { DSV4_DEFAULT_TIMEOUT_SECONDS = 60 };
void dsv4_comm_set_timeout(dsv4_comm *comm, double seconds);
double dsv4_comm_timeout(const dsv4_comm *comm);

/* A wait polls briefly and then sleeps. A thread that has a core to itself may poll for longer,
 * since a core that has slept is slow to start. One that shares a busy core should not poll. */
typedef enum { DSV4_POLL_BRIEFLY, DSV4_POLL_LONG, DSV4_POLL_NEVER } dsv4_polling;
void dsv4_set_thread_polling(dsv4_polling polling);

/* Long waits are logged, unless this rank expects to have nothing to do at times. */
void dsv4_comm_expect_idling(dsv4_comm *comm);

/* Settles how this rank's job ends before it returns, for a clean-up that might hang. The process
 * then exits a second after the job's end at the latest. No waits may follow. */
void dsv4_comm_conclude(dsv4_comm *comm, dsv4_status status, const dsv4_error *err);

/* For work that goes on behind a thread's back, as a GPU's does. While the calling thread waits, it
 * calls `poll_callback` now and then, and fails if that does. NULL stops that. */
typedef dsv4_status dsv4_poll_callback(void *context, dsv4_error *err);
void dsv4_set_thread_poll_callback(dsv4_poll_callback *poll_callback, void *context);

/* For waits that cannot be left, as for a GPU. The main thread calls `watchdog` every few
 * milliseconds, and its failure concludes the job. It must call nothing here. NULL stops that. */
void dsv4_comm_set_watchdog(dsv4_comm *comm, dsv4_poll_callback *watchdog, void *context);

/* Keeps telling `peer` that this rank is still computing what it has announced. */
void dsv4_comm_set_busy(dsv4_comm *comm, size_t peer, bool busy);
bool dsv4_comm_sender_is_busy(dsv4_comm *comm);

/* For other waits than those here. Calls the poll callback, and fails once the job has ended. */
dsv4_status dsv4_comm_check(dsv4_comm *comm, dsv4_error *err);

/* USR1 always asks for a stop. From now on so does the first INT or TERM, instead of killing. */
void dsv4_comm_catch_signals(void);

/* True once this rank has had such a signal or the job has failed; on rank 0, also once any other
 * rank has had one. */
bool dsv4_comm_interrupted(dsv4_comm *comm);

/* Collective. Copies rank 0's bytes to the others. */
dsv4_status dsv4_comm_broadcast(dsv4_comm *comm, void *data, size_t bytes, dsv4_error *err);

/* Collective. Rank 0 receives all[rank]; the others' `all` is unused. */
dsv4_status dsv4_comm_gather(dsv4_comm *comm, const void *mine, size_t bytes, void *all,
                             dsv4_error *err);

/* Collective. Every rank receives all[rank]. */
dsv4_status dsv4_comm_gather_to_all(dsv4_comm *comm, const void *mine, size_t bytes, void *all,
                                    dsv4_error *err);

/* Collective. As dsv4_comm_gather for runs of any length, which replace what all[rank] held. Rank 0
 * frees those, after a failure too. */
dsv4_status dsv4_comm_gather_buffers(dsv4_comm *comm, const dsv4_buffer *mine, dsv4_buffer *all,
                                     dsv4_error *err);

/* Collective. Returns once every rank has called it. */
dsv4_status dsv4_comm_barrier(dsv4_comm *comm, dsv4_error *err);

/* Collective. Rank 0 learns how far each rank's dsv4_now is ahead of its own, to within half a
 * round trip. */
dsv4_status dsv4_comm_compare_clocks(dsv4_comm *comm, double *ahead, dsv4_error *err);

/* One rank sends, and `peer` receives as many bytes. */
dsv4_status dsv4_comm_send(dsv4_comm *comm, size_t peer, const void *data, size_t bytes,
                           dsv4_error *err);
dsv4_status dsv4_comm_receive(dsv4_comm *comm, size_t peer, void *data, size_t bytes,
                              dsv4_error *err);

/* This rank and `peer` both call it, and each gets the other's bytes. */
dsv4_status dsv4_comm_swap(dsv4_comm *comm, size_t peer, const void *mine, void *theirs,
                           size_t bytes, dsv4_error *err);

#endif
