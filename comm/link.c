/* Each link is a communicator of two, so ranks without a GPU, or with a shared one, need no part
 * in any. They cannot deadlock: a receive is posted only after its send, and every rank uses its
 * two in the order of the pipeline. */
#include "comm/link.h"

#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "base/sleep.h"
#include "base/util.h"
#include "comm/nccl_library.h"

enum { SENDER, RECEIVER }; /* the ends' ranks in the communicator */
enum { PROBE_WORDS = 16384 };
static const double SPIN_SECONDS = 200e-6, LONGEST_PAUSE_SECONDS = 1e-3;

typedef struct {
    void *data;
    cudaEvent_t filled, emptied;
} buffer;

struct dsv4_link {
    dsv4_comm *comm;
    dsv4_link_options options;
    dsv4_nccl nccl;
    ncclComm_t communicator;
    int device;
    cudaStream_t stream;
    buffer buffers[DSV4_LINK_BUFFERS];
    size_t messages;
};

static dsv4_status fail(const dsv4_link *link, const char *cause, dsv4_error *err)
{
    const size_t peer = link->options.peer;
    return DSV4_FAIL(err, "the NCCL link %s rank %zu on %s %s",
                     link->options.sending ? "to" : "from", dsv4_comm_job_rank(link->comm, peer),
                     dsv4_comm_host(link->comm, peer), cause);
}

static dsv4_status from_nccl(const dsv4_link *link, ncclResult_t result, dsv4_error *err)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return DSV4_OK;
    dsv4_error cause;
    dsv4_error_set(&cause, "has failed: %s", link->nccl.GetErrorString(result));
    return fail(link, cause.message, err);
}

#define CUDA(call) DSV4_TRY(dsv4_from_cuda(call, err))
#define NCCL(call) DSV4_TRY(from_nccl(link, link->nccl.call, err))

/* Until NCCL has finished its last call and `event`, if there is one, has happened. */
static dsv4_status await(const dsv4_link *link, cudaEvent_t event, double seconds, dsv4_error *err)
{
    double waited = 0, excused = 0;
    for (double then = dsv4_now();;) {
        ncclResult_t state = ncclSuccess;
        NCCL(CommGetAsyncError(link->communicator, &state));
        DSV4_TRY(from_nccl(link, state, err));
        const cudaError_t reached = event ? cudaEventQuery(event) : cudaSuccess;
        if (reached != cudaErrorNotReady)
            CUDA(reached);
        if (state == ncclSuccess && reached == cudaSuccess)
            return DSV4_OK;
        DSV4_TRY(dsv4_comm_check(link->comm, err));

        /* Time in which this rank was suspended, or the sender computes, is not held against the
         * link. */
        const double now = dsv4_now();
        waited += fmin(now - then, 1);
        if (!link->options.sending && dsv4_comm_sender_is_busy(link->comm))
            excused = waited;
        then = now;
        if (waited - excused > seconds)
            return fail(
                link, "does not answer; check the network, raise --timeout, or use --transport mpi",
                err);
        if (waited > SPIN_SECONDS)
            dsv4_sleep(fmin(waited / 256, LONGEST_PAUSE_SECONDS));
    }
}

static dsv4_status await_in_time(const dsv4_link *link, cudaEvent_t event, dsv4_error *err)
{
    return await(link, event, dsv4_comm_timeout(link->comm), err);
}

/* A call that NCCL has not finished has not reached the stream yet either. */
static dsv4_status transfer(dsv4_link *link, void *data, size_t bytes, cudaEvent_t done,
                            dsv4_error *err)
{
    if (link->options.sending)
        NCCL(Send(data, bytes, ncclUint8, RECEIVER, link->communicator, link->stream));
    else
        NCCL(Recv(data, bytes, ncclUint8, SENDER, link->communicator, link->stream));
    DSV4_TRY(await_in_time(link, NULL, err));
    return dsv4_from_cuda(cudaEventRecord(done, link->stream), err);
}

static void stop_watching(const dsv4_link *link)
{
    dsv4_comm_set_busy(link->comm, link->options.peer, false);
    dsv4_set_thread_poll_callback(NULL, NULL);
}

/* The sender has gone on by the time that its GPU fails or finishes. */
static dsv4_status watch_sends(void *context, dsv4_error *err)
{
    const dsv4_link *link = context;
    const cudaError_t state =
        cudaEventQuery(link->buffers[(link->messages - 1) % DSV4_LINK_BUFFERS].filled);
    if (state == cudaErrorNotReady)
        return DSV4_OK;
    stop_watching(link);
    return dsv4_from_cuda(state, err);
}

dsv4_status dsv4_link_send(dsv4_link *link, const void *data, size_t bytes, dsv4_error *err)
{
    const buffer *b = &link->buffers[link->messages % DSV4_LINK_BUFFERS];
    /* The peer may be busy for long. Heartbeats tell if it dies, its deadline if the link does. */
    DSV4_TRY(await(link, b->emptied, INFINITY, err));
    CUDA(cudaMemcpyAsync(b->data, data, bytes, cudaMemcpyDeviceToDevice, link->options.stream));
    CUDA(cudaEventRecord(b->filled, link->options.stream));
    CUDA(cudaStreamWaitEvent(link->stream, b->filled, 0));
    link->messages++;
    DSV4_TRY(transfer(link, b->data, bytes, b->emptied, err));
    dsv4_comm_set_busy(link->comm, link->options.peer, true);
    dsv4_set_thread_poll_callback(watch_sends, link);
    return DSV4_OK;
}

dsv4_status dsv4_link_receive(dsv4_link *link, void *data, size_t bytes, dsv4_error *err)
{
    const buffer *b = &link->buffers[link->messages++ % DSV4_LINK_BUFFERS];
    DSV4_TRY(await(link, b->emptied, INFINITY, err)); /* on this rank's own work */
    DSV4_TRY(transfer(link, b->data, bytes, b->filled, err));
    DSV4_TRY(await_in_time(link, b->filled, err));
    CUDA(cudaMemcpyAsync(data, b->data, bytes, cudaMemcpyDeviceToDevice, link->options.stream));
    return dsv4_from_cuda(cudaEventRecord(b->emptied, link->options.stream), err);
}

dsv4_status dsv4_link_flush(dsv4_link *link, dsv4_error *err)
{
    size_t theirs;
    DSV4_TRY(dsv4_comm_swap(link->comm, link->options.peer, &link->messages, &theirs, sizeof theirs,
                            err));
    if (theirs != link->messages)
        return fail(link, "has lost count of its messages", err);
    for (size_t i = 0; link->options.sending && i < DSV4_LINK_BUFFERS; i++)
        DSV4_TRY(await_in_time(link, link->buffers[i].emptied, err));
    if (link->options.sending)
        stop_watching(link);
    return DSV4_OK;
}

/* ---- Opening, in phases. After each, the ends tell each other how it went. ---- */

typedef struct {
    dsv4_status status;
    dsv4_error error;
    ncclUniqueId id; /* the sender's */
} progress;

static dsv4_status prepare(dsv4_link *link, ncclUniqueId *id, dsv4_error *err)
{
    DSV4_TRY(dsv4_nccl_load(&link->nccl, err));
    CUDA(cudaGetDevice(&link->device));
    int lowest, highest; /* a transfer should not queue behind a step's blocks */
    CUDA(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    CUDA(cudaStreamCreateWithPriority(&link->stream, cudaStreamNonBlocking, highest));
    for (buffer *b = link->buffers; b < link->buffers + DSV4_LINK_BUFFERS; b++) {
        CUDA(
            cudaMalloc(&b->data, dsv4_max(link->options.capacity, PROBE_WORDS * sizeof(uint32_t))));
        CUDA(cudaEventCreateWithFlags(&b->filled, cudaEventDisableTiming));
        CUDA(cudaEventCreateWithFlags(&b->emptied, cudaEventDisableTiming));
    }
    if (link->options.sending)
        NCCL(GetUniqueId(id));
    return DSV4_OK;
}

static dsv4_status connect_ends(dsv4_link *link, ncclUniqueId *id, dsv4_error *err)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
    config.maxCTAs = DSV4_LINK_CHANNELS;
#endif
    NCCL(CommInitRankConfig(&link->communicator, 2, *id, link->options.sending ? SENDER : RECEIVER,
                            &config));
    return await_in_time(link, NULL, err);
}

static dsv4_status probe(dsv4_link *link, ncclUniqueId *id, dsv4_error *err)
{
    (void)id;
    const buffer *b = link->buffers;
    const bool sending = link->options.sending;
    uint32_t words[PROBE_WORDS];
    for (uint32_t i = 0; i < PROBE_WORDS; i++)
        words[i] = sending ? i * 2654435761u : 0;
    CUDA(cudaMemcpyAsync(b->data, words, sizeof words, cudaMemcpyHostToDevice, link->stream));
    DSV4_TRY(transfer(link, b->data, sizeof words, b->filled, err));
    DSV4_TRY(await_in_time(link, b->filled, err));
    CUDA(cudaMemcpyAsync(words, b->data, sizeof words, cudaMemcpyDeviceToHost, link->stream));
    CUDA(cudaStreamSynchronize(link->stream));
    for (uint32_t i = 0; i < PROBE_WORDS; i++)
        if (words[i] != i * 2654435761u)
            return fail(link, "has damaged a test message", err);
    return DSV4_OK;
}

dsv4_status dsv4_link_open(dsv4_comm *comm, dsv4_link_options options, dsv4_link **out,
                           dsv4_error *err)
{
    static dsv4_status (*const PHASES[])(dsv4_link *, ncclUniqueId *,
                                         dsv4_error *) = {prepare, connect_ends, probe};
    *out = NULL;
    dsv4_link *link = calloc(1, sizeof *link);
    if (!link)
        return DSV4_NO_MEMORY(err);
    link->comm = comm;
    link->options = options;

    progress ends[2] = {0}, *mine = &ends[options.sending ? SENDER : RECEIVER];
    progress *theirs = &ends[options.sending ? RECEIVER : SENDER];
    for (size_t phase = 0; phase < DSV4_COUNT(PHASES); phase++) {
        mine->status = PHASES[phase](link, &ends[SENDER].id, &mine->error);
        const dsv4_status status =
            dsv4_comm_swap(comm, options.peer, mine, theirs, sizeof *mine, err);
        if (status == DSV4_OK && mine->status == DSV4_OK && theirs->status == DSV4_OK)
            continue;
        if (status == DSV4_OK)
            *err = ends[ends[RECEIVER].status != DSV4_OK ? RECEIVER : SENDER].error;
        if (dsv4_link_close(link))
            return status;
        dsv4_error_prefix(err, "NCCL does not let go after a failure");
        return DSV4_FAILED;
    }
    *out = link;
    return DSV4_OK;
}

/* NCCL restores the caller's device, which for a new thread would open a context on device 0. */
static void *abort_communicator(void *argument)
{
    const dsv4_link *link = argument;
    cudaSetDevice(link->device);
    link->nccl.CommAbort(link->communicator);
    return NULL;
}

/* An abort can wait for the peer's, or for other kernels, so it too gets a deadline. */
static bool abort_in_time(dsv4_link *link)
{
    pthread_t thread;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2 * (time_t)dsv4_comm_timeout(link->comm);
    return pthread_create(&thread, NULL, abort_communicator, link) == 0 &&
           pthread_timedjoin_np(thread, NULL, &deadline) == 0;
}

bool dsv4_link_close(dsv4_link *link)
{
    if (!link)
        return true;
    if (link->options.sending)
        stop_watching(link);
    if (link->communicator && !abort_in_time(link))
        return false;
    cudaStreamSynchronize(link->options.stream);
    for (const buffer *b = link->buffers; b < link->buffers + DSV4_LINK_BUFFERS; b++) {
        cudaFree(b->data);
        if (b->filled)
            cudaEventDestroy(b->filled);
        if (b->emptied)
            cudaEventDestroy(b->emptied);
    }
    if (link->stream)
        cudaStreamDestroy(link->stream);
    free(link);
    return true;
}
