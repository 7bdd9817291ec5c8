#include "rank/engine/executor/transport.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

/* Why NCCL cannot join two ranks, or NULL. Within one GPU it is only good for tests. */
static const char *obstacle(dsv4_transport transport, const dsv4_layout *layout, size_t one,
                            size_t other)
{
    const dsv4_assignment *a = &layout->ranks[one], *b = &layout->ranks[other];
    if (a->residency != DSV4_UPLOAD_TO_GPU || b->residency != DSV4_UPLOAD_TO_GPU)
        return "they do not both have a GPU";
    const bool forced = transport == DSV4_TRANSPORT_NCCL && a->nccl_host != b->nccl_host;
    return a->gpu_owner == b->gpu_owner && !forced ? "they share a GPU" : NULL;
}

bool dsv4_shards_suit_nccl(dsv4_transport transport, const dsv4_layout *layout, size_t first)
{
    for (size_t rank = first; rank < first + layout->grid.shards; rank++)
        for (size_t other = first; other < rank; other++)
            if (obstacle(transport, layout, other, rank))
                return false;
    return true;
}

dsv4_status dsv4_check_transport(dsv4_transport transport, const dsv4_layout *layout,
                                 dsv4_error *err)
{
    const dsv4_grid grid = layout->grid;
    for (size_t rank = 0; transport == DSV4_TRANSPORT_NCCL && rank < dsv4_grid_ranks(grid);
         rank++) {
        const dsv4_place place = dsv4_place_of(grid, rank);
        for (size_t back = 1; back <= grid.shards; back++) {
            const bool are_joined = back <= place.shard || (back == grid.shards && place.stage > 0);
            const char *why = are_joined ? obstacle(transport, layout, rank - back, rank) : NULL;
            if (why)
                return DSV4_REFUSE(err,
                                   "--transport nccl cannot join ranks %zu and %zu, since %s; use "
                                   "--transport auto",
                                   rank - back, rank, why);
        }
    }
    return DSV4_OK;
}

/* Of the cut after a rank. */
typedef struct {
    bool linked;
    char failure[255];
} cut_report;

static void announce(const dsv4_layout *layout, const cut_report *reports)
{
    const size_t ranks = dsv4_grid_ranks(layout->grid), cuts = ranks - ranks / layout->grid.stages;
    size_t linked = 0, failed = 0, first = 0;
    for (size_t rank = ranks; rank-- > 0;) {
        linked += reports[rank].linked;
        failed += reports[rank].failure[0] != '\0';
        first = reports[rank].failure[0] ? rank : first;
    }
    if (failed > 0)
        dsv4_log("warning: %zu of %zu cuts fall back on MPI; after rank %zu, %s", failed, cuts,
                 first, reports[first].failure);
    if (linked > 0)
        dsv4_log("activations cross %zu of %zu cuts by NCCL", linked, cuts);
}

dsv4_status dsv4_links_open(dsv4_comm *job, dsv4_comm *stages, dsv4_transport transport,
                            const dsv4_layout *layout, size_t bytes, void *stream, dsv4_links *out,
                            dsv4_error *err)
{
    if (transport == DSV4_TRANSPORT_MPI)
        return DSV4_OK;
    const size_t rank = dsv4_comm_rank(stages), ranks = dsv4_comm_size(stages);
    cut_report mine = {0}, reports[DSV4_MAX_RANKS];
    /* The cuts after even ranks connect together, and then the others. */
    for (size_t turn = 0; turn < 2; turn++) {
        const bool sending = rank % 2 == turn;
        const size_t peer = sending ? rank + 1 : rank - 1;
        if (peer >= ranks ||
            obstacle(transport, layout, dsv4_comm_rank(job), dsv4_comm_job_rank(stages, peer)))
            continue;
        dsv4_link **link = sending ? &out->out : &out->in;
        DSV4_TRY(
            dsv4_link_open(stages, (dsv4_link_options){peer, sending, bytes, stream}, link, err));
        if (!*link && transport == DSV4_TRANSPORT_NCCL)
            return DSV4_FAILED;
        if (!*link && sending)
            snprintf(out->failure, sizeof out->failure, "%.254s", err->message);
    }
    mine.linked = out->out;
    memcpy(mine.failure, out->failure, sizeof mine.failure);
    DSV4_TRY(dsv4_comm_gather(job, &mine, sizeof mine, reports, err));
    if (dsv4_comm_rank(job) == 0)
        announce(layout, reports);
    return DSV4_OK;
}

void dsv4_links_close(dsv4_links *links)
{
    dsv4_link_close(links->in);
    dsv4_link_close(links->out);
    *links = (dsv4_links){0};
}
