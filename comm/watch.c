/* Each rank listens for the heartbeat of the one before it, in a ring. Every outcome goes to rank
 * 0, which prints the first failure and tells all ranks how the job has ended. */
#include <math.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sleep.h"
#include "comm/internal.h"

enum {
    NOTICE_STOP,     /* to rank 0: a signal came */
    NOTICE_RETURNED, /* to rank 0: this rank's job has returned */
    NOTICE_LOST,     /* to rank 0: the rank before this one is silent */
    NOTICE_END,      /* from rank 0 */
    NOTICE_ABORTED,  /* from a rank that has told the user why the job is lost */
    NOTICE_BUSY,     /* to the next stage: what has been announced is still being computed */
};

enum { BEAT_PLAIN, BEAT_LAST };

static const double HEARTBEAT_SECONDS = 0.25;
/* After this long without an answer from rank 0, a rank tells the user itself. */
static const double PATIENCE_SECONDS = 5;
/* TERM is also how srun says that another rank has died, and KILL soon follows it. */
static const double TIMEOUT_AFTER_TERM_SECONDS = 5;

static int neighbour(const dsv4_world *world, int direction)
{
    return (world->rank + world->size + direction) % world->size;
}

/* `data` must stay as it is until MPI is shut down. */
static void send_and_forget(const void *data, size_t bytes, int peer, int tag)
{
    MPI_Request request;
    MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
}

static void send_heartbeat(const dsv4_world *world, int kind)
{
    static const int BEATS[] = {BEAT_PLAIN, BEAT_LAST};
    send_and_forget(&BEATS[kind], sizeof(int), neighbour(world, 1), TAG_HEARTBEAT);
}

static void expect_heartbeat(dsv4_watch *watch)
{
    MPI_Irecv(&watch->heartbeat, sizeof(int), MPI_BYTE, neighbour(watch->world, -1), TAG_HEARTBEAT,
              MPI_COMM_WORLD, &watch->heartbeat_request);
}

static void expect_notice(dsv4_watch *watch)
{
    MPI_Irecv(&watch->incoming, sizeof watch->incoming, MPI_BYTE, MPI_ANY_SOURCE, TAG_NOTICE,
              MPI_COMM_WORLD, &watch->notice_request);
}

static void print_failure(const dsv4_world *world, int rank, const dsv4_error *err)
{
    if (world->size == 1)
        dsv4_log("error: %s", err->message);
    else
        dsv4_log("error: %s (rank %d on %s)", err->message, rank, world->hosts[rank]);
}

/* MPI cannot shut down in good order without all its ranks. srun may let the others outlive
 * MPI_Abort, so they are told, or each in turn would blame the one before it. */
static void abort_job(const dsv4_world *world, int rank, const dsv4_notice *notice)
{
    static dsv4_notice aborted = {.kind = NOTICE_ABORTED};
    aborted.status = notice->status;
    print_failure(world, rank, &notice->error);
    for (int peer = 0; peer < world->size; peer++)
        if (peer != world->rank)
            send_and_forget(&aborted, sizeof aborted, peer, TAG_NOTICE);
    for (const double until = dsv4_now() + HEARTBEAT_SECONDS; dsv4_now() < until;) {
        int ignored; /* messages leave only while MPI is being called */
        MPI_Iprobe(MPI_ANY_SOURCE, TAG_NOTICE, MPI_COMM_WORLD, &ignored, MPI_STATUS_IGNORE);
        dsv4_sleep(1e-3);
    }
    MPI_Abort(MPI_COMM_WORLD, (int)notice->status);
}

static void end_job(dsv4_watch *watch, dsv4_status status)
{
    watch->over = true;
    watch->status = status;
    watch->report = (dsv4_notice){.kind = NOTICE_END, .status = status};
    for (int peer = 1; peer < watch->world->size; peer++)
        send_and_forget(&watch->report, sizeof watch->report, peer, TAG_NOTICE);
}

static void heed(dsv4_watch *watch, int sender, const dsv4_notice *notice)
{
    dsv4_world *world = watch->world;
    if (notice->kind == NOTICE_END) {
        watch->over = true;
        watch->status = notice->status;
    } else if (notice->kind == NOTICE_ABORTED) {
        dsv4_sleep(1); /* the first to leave has the others killed, so the message goes first */
        _exit((int)notice->status);
    } else if (notice->kind == NOTICE_STOP) {
        atomic_store(&world->stop_requested, true);
    } else if (notice->kind == NOTICE_BUSY) {
        atomic_store(&world->sender_busy, dsv4_now() + 2 * HEARTBEAT_SECONDS);
    } else if (notice->kind == NOTICE_LOST) {
        abort_job(world, sender, notice);
    } else if (notice->status != DSV4_OK) {
        if (notice->status == DSV4_STOPPED)
            dsv4_log("%s", notice->error.message);
        else
            print_failure(world, sender, &notice->error);
        end_job(watch, notice->status);
    } else if (++watch->ranks_done == world->size) {
        end_job(watch, DSV4_OK);
    }
}

void dsv4_watch_report(dsv4_watch *watch, dsv4_status status, const dsv4_error *err)
{
    if (watch->reported || watch->over)
        return;
    watch->reported = true;
    watch->report = (dsv4_notice){NOTICE_RETURNED, status, *err};
    if (watch->world->rank == 0)
        heed(watch, 0, &watch->report);
    else
        send_and_forget(&watch->report, sizeof watch->report, 0, TAG_NOTICE);
}

static void report_silence(dsv4_watch *watch, double timeout)
{
    static dsv4_notice loss = {.kind = NOTICE_LOST, .status = DSV4_FAILED};
    const dsv4_world *world = watch->world;
    const int silent = neighbour(world, -1);
    dsv4_error_set(
        &loss.error, "rank %d on %s" DSV4_SILENCE "%g s; %s", silent, world->hosts[silent], timeout,
        atomic_load(&world->terminated) ? "it may have been killed"
                                        : "check that node and its network, or raise --timeout");
    if (world->rank == 0 || silent == 0 || watch->silence > timeout + PATIENCE_SECONDS)
        abort_job(world, world->rank, &loss);
    if (!watch->loss_reported)
        send_and_forget(&loss, sizeof loss, 0, TAG_NOTICE);
    watch->loss_reported = true;
}

static void take_messages(dsv4_watch *watch)
{
    int arrived;
    MPI_Status envelope;
    while (!watch->over && (MPI_Test(&watch->notice_request, &arrived, &envelope), arrived)) {
        heed(watch, envelope.MPI_SOURCE, &watch->incoming);
        expect_notice(watch);
    }
    while (!watch->heartbeats_over &&
           (MPI_Test(&watch->heartbeat_request, &arrived, MPI_STATUS_IGNORE), arrived)) {
        watch->silence = 0;
        watch->heartbeats_over = watch->heartbeat == BEAT_LAST;
        if (!watch->heartbeats_over)
            expect_heartbeat(watch);
    }
}

void dsv4_watch_poll(dsv4_watch *watch, double timeout)
{
    static const dsv4_notice STOP = {.kind = NOTICE_STOP}, BUSY = {.kind = NOTICE_BUSY};
    dsv4_world *world = watch->world;

    /* Time in which this rank was itself suspended is not held against its peers. */
    const double now = dsv4_now(), passed = fmin(now - watch->clock, HEARTBEAT_SECONDS);
    watch->clock = now;
    watch->silence += passed;
    take_messages(watch);
    if (watch->over)
        return;

    if (now - watch->last_beat >= HEARTBEAT_SECONDS) {
        const int waiting_peer = atomic_load(&world->waiting_peer);
        send_heartbeat(world, BEAT_PLAIN);
        if (waiting_peer >= 0 && !watch->reported)
            send_and_forget(&BUSY, sizeof BUSY, waiting_peer, TAG_NOTICE);
        watch->last_beat = now;
    }
    if (atomic_load(&world->terminated))
        timeout = fmin(timeout, TIMEOUT_AFTER_TERM_SECONDS);
    if (watch->silence > timeout)
        report_silence(watch, timeout);
    if (watch->reported && watch->report.status != DSV4_OK &&
        (watch->since_report += passed) > PATIENCE_SECONDS)
        abort_job(world, world->rank, &watch->report);
    if (world->rank != 0 && !watch->reported && !watch->stop_passed_on &&
        atomic_load(&world->stop_requested)) {
        send_and_forget(&STOP, sizeof STOP, 0, TAG_NOTICE);
        watch->stop_passed_on = true;
    }
}

void dsv4_watch_start(dsv4_watch *watch, dsv4_world *world)
{
    *watch = (dsv4_watch){.world = world, .clock = dsv4_now()};
    expect_notice(watch);
    expect_heartbeat(watch);
}

void dsv4_watch_stop(dsv4_watch *watch)
{
    const double deadline = dsv4_now() + PATIENCE_SECONDS;
    send_heartbeat(watch->world, BEAT_LAST);
    for (take_messages(watch); !watch->heartbeats_over && dsv4_now() < deadline;
         take_messages(watch))
        dsv4_sleep(200e-6);
    if (!watch->heartbeats_over)
        MPI_Abort(MPI_COMM_WORLD, (int)watch->status);

    /* Ranks that failed together have reported together. */
    for (int cancelled = false; !cancelled;) {
        MPI_Status envelope;
        MPI_Cancel(&watch->notice_request);
        MPI_Wait(&watch->notice_request, &envelope);
        MPI_Test_cancelled(&envelope, &cancelled);
        if (!cancelled)
            expect_notice(watch);
    }
}
