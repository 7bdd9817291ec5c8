/* The communicator is a blocking one, whose calls go straight into the stream or the graph. */
#include "comm/gpu_gather.h"

#include <math.h>
#include <stdatomic.h>

#include "base/util.h"
#include "comm/nccl_library.h"

enum { PROBE_WORDS = 4096 };

/* So that a silent rank is named by its heartbeats first. */
static const double GRACE_SECONDS = 2;

struct dsv4_gpu_gather {
    dsv4_comm *comm;
    dsv4_nccl nccl;
    ncclUniqueId id;
    ncclComm_t communicator;
    _Atomic uint64_t *progress; /* odd during a gather */
    cudaStream_t stream;        /* this and the next: for the probe */
    uint32_t *blocks;

    /* The watchdog's. */
    uint64_t seen;
    double looked, stalled, timeout;
};

static dsv4_status fail(const dsv4_gpu_gather *g, const char *cause, dsv4_error *err)
{
    return DSV4_FAIL(err, "the NCCL gather of ranks %zu to %zu %s", dsv4_comm_job_rank(g->comm, 0),
                     dsv4_comm_job_rank(g->comm, dsv4_comm_size(g->comm) - 1), cause);
}

static dsv4_status from_nccl(const dsv4_gpu_gather *g, ncclResult_t result, dsv4_error *err)
{
    if (result == ncclSuccess)
        return DSV4_OK;
    dsv4_error cause;
    dsv4_error_set(&cause, "has failed: %s", g->nccl.GetErrorString(result));
    return fail(g, cause.message, err);
}

#define CUDA(call) DSV4_TRY(dsv4_from_cuda(call, err))
#define NCCL(call) DSV4_TRY(from_nccl(g, g->nccl.call, err))

/* Time in which this rank was suspended is not held against the others. */
static dsv4_status watch(void *context, dsv4_error *err)
{
    dsv4_gpu_gather *g = context;
    const uint64_t progress = atomic_load(g->progress);
    const double now = dsv4_now();
    g->stalled = progress == g->seen && progress % 2 ? g->stalled + fmin(now - g->looked, 1) : 0;
    g->seen = progress;
    g->looked = now;
    if (g->stalled <= g->timeout + GRACE_SECONDS)
        return DSV4_OK;
    return fail(g, "does not answer; check the network, raise --timeout, or use --transport mpi",
                err);
}

uint64_t *dsv4_gpu_gather_progress(const dsv4_gpu_gather *gather)
{
    return (uint64_t *)gather->progress;
}

dsv4_status dsv4_gpu_gather_share(dsv4_gpu_gather *gather, void *blocks, size_t bytes, void *stream,
                                  dsv4_error *err)
{
    const char *own = (const char *)blocks + dsv4_comm_rank(gather->comm) * bytes;
    return from_nccl(
        gather, gather->nccl.AllGather(own, blocks, bytes, ncclUint8, gather->communicator, stream),
        err);
}

/* ---- Opening, in phases. After each, the ranks tell one another how it went. ---- */

static dsv4_status prepare(dsv4_gpu_gather *g, dsv4_error *err)
{
    DSV4_TRY(dsv4_nccl_load(&g->nccl, err));
    CUDA(cudaHostAlloc((void **)&g->progress, sizeof *g->progress, cudaHostAllocMapped));
    atomic_init(g->progress, 0);
    CUDA(cudaStreamCreateWithFlags(&g->stream, cudaStreamNonBlocking));
    CUDA(cudaMalloc((void **)&g->blocks, dsv4_comm_size(g->comm) * PROBE_WORDS * sizeof(uint32_t)));
    if (dsv4_comm_rank(g->comm) == 0)
        NCCL(GetUniqueId(&g->id));
    return DSV4_OK;
}

static dsv4_status connect_ranks(dsv4_gpu_gather *g, dsv4_error *err)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
    config.maxCTAs = DSV4_GPU_GATHER_CHANNELS;
#endif
    DSV4_TRY(dsv4_comm_broadcast(g->comm, &g->id, sizeof g->id, err));
    atomic_store(g->progress, 1);
    dsv4_comm_set_watchdog(g->comm, watch, g);
    NCCL(CommInitRankConfig(&g->communicator, (int)dsv4_comm_size(g->comm), g->id,
                            (int)dsv4_comm_rank(g->comm), &config));
    return DSV4_OK;
}

static uint32_t probe_word(size_t rank, size_t index)
{
    return (uint32_t)(rank * PROBE_WORDS + index) * 2654435761u;
}

static dsv4_status probe(dsv4_gpu_gather *g, dsv4_error *err)
{
    const size_t own = dsv4_comm_rank(g->comm);
    uint32_t words[PROBE_WORDS];
    for (size_t i = 0; i < PROBE_WORDS; i++)
        words[i] = probe_word(own, i);
    atomic_store(g->progress, 3);
    CUDA(cudaMemcpyAsync(g->blocks + own * PROBE_WORDS, words, sizeof words, cudaMemcpyHostToDevice,
                         g->stream));
    DSV4_TRY(dsv4_gpu_gather_share(g, g->blocks, sizeof words, g->stream, err));
    for (size_t rank = 0; rank < dsv4_comm_size(g->comm); rank++) {
        CUDA(cudaMemcpyAsync(words, g->blocks + rank * PROBE_WORDS, sizeof words,
                             cudaMemcpyDeviceToHost, g->stream));
        CUDA(cudaStreamSynchronize(g->stream));
        for (size_t i = 0; i < PROBE_WORDS; i++)
            if (words[i] != probe_word(rank, i))
                return fail(g, "has damaged a test message", err);
    }
    return DSV4_OK;
}

/* `err` has this rank's reason if it has `failed`, and gets that of the first that has. */
static dsv4_status compare_notes(dsv4_comm *comm, bool *failed, dsv4_error *err)
{
    bool all[DSV4_MAX_RANKS];
    dsv4_error reason = *err;
    DSV4_TRY(dsv4_comm_gather_to_all(comm, failed, sizeof *failed, all, err));
    const bool *first = memchr(all, true, dsv4_comm_size(comm));
    *failed = first;
    if (!first)
        return DSV4_OK;
    const size_t culprit = (size_t)(first - all), rank = dsv4_comm_rank(comm);
    if (culprit > 0 && rank == culprit)
        DSV4_TRY(dsv4_comm_send(comm, 0, &reason, sizeof reason, err));
    if (culprit > 0 && rank == 0)
        DSV4_TRY(dsv4_comm_receive(comm, culprit, &reason, sizeof reason, err));
    DSV4_TRY(dsv4_comm_broadcast(comm, &reason, sizeof reason, err));
    *err = reason;
    return DSV4_OK;
}

dsv4_status dsv4_gpu_gather_open(dsv4_comm *comm, dsv4_gpu_gather **out, dsv4_error *err)
{
    static dsv4_status (*const PHASES[])(dsv4_gpu_gather *, dsv4_error *) = {prepare, connect_ranks,
                                                                             probe};
    *out = NULL;
    dsv4_gpu_gather *g = calloc(1, sizeof *g);
    if (!g)
        return DSV4_NO_MEMORY(err);
    g->comm = comm;
    g->timeout = dsv4_comm_timeout(comm);
    for (size_t phase = 0; phase < DSV4_COUNT(PHASES); phase++) {
        bool failed = PHASES[phase](g, err) != DSV4_OK;
        if (g->progress)
            atomic_store(g->progress, 0);
        const dsv4_status status = compare_notes(comm, &failed, err);
        if (status != DSV4_OK || failed) {
            dsv4_gpu_gather_close(g);
            return status;
        }
    }
    *out = g;
    return DSV4_OK;
}

void dsv4_gpu_gather_close(dsv4_gpu_gather *gather)
{
    if (!gather)
        return;
    if (gather->communicator) {
        atomic_store(gather->progress, 1); /* an abort can wait for the others' */
        gather->nccl.CommAbort(gather->communicator);
    }
    dsv4_comm_set_watchdog(gather->comm, NULL, NULL);
    cudaFree(gather->blocks);
    if (gather->progress)
        cudaFreeHost((void *)gather->progress);
    if (gather->stream)
        cudaStreamDestroy(gather->stream);
    free(gather);
}
