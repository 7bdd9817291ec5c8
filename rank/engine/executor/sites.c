#include "rank/engine/executor/sites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "rank/engine/executor/binding.h"
#include "rank/engine/placement/flags.h"

dsv4_status dsv4_claim_site(dsv4_comm *comm, int choice, const dsv4_shape *shape, dsv4_site *out,
                            dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    const size_t rank = dsv4_comm_rank(comm);
    const bool wanted = choice == DSV4_CHOICE_AUTO || choice == DSV4_CHOICE_CUDA;
    bool wanting[DSV4_MAX_RANKS];
    DSV4_TRY(dsv4_comm_gather_to_all(comm, &wanted, sizeof wanted, wanting, err));
    size_t turn = 0;
    out->host = rank;
    for (size_t other = rank; other-- > 0;)
        if (strcmp(dsv4_comm_host(comm, other), dsv4_comm_host(comm, rank)) == 0) {
            out->host = other;
            turn += wanting[other];
        }

    dsv4_gpu *gpu = &out->gpu;
    if (wanted)
        DSV4_TRY(dsv4_gpu_open(turn, gpu, err));
    if (gpu->present && dsv4_cuda_check_shape(shape, err) != DSV4_OK) {
        gpu->present = false;
        snprintf(gpu->absence, sizeof gpu->absence, "%.159s", err->message);
    }
    if (!gpu->present && choice == DSV4_CHOICE_CUDA)
        return DSV4_REFUSE(err, "--backend cuda cannot run: %s; use --backend cpu", gpu->absence);
    if (gpu->present)
        dsv4_bind_near(gpu->bus_id, out->near_cpus, sizeof out->near_cpus);
    out->machine = dsv4_describe_machine();
    if (gpu->integrated)
        gpu->free_bytes = (uint64_t)(DSV4_MOST_PINNED * (double)out->machine.memory);
    const char *nccl_host = getenv("NCCL_HOSTID");
    snprintf(out->nccl_host, sizeof out->nccl_host, "%s", nccl_host ? nccl_host : "");
    return DSV4_OK;
}

dsv4_status dsv4_check_sites_alike(const dsv4_comm *comm, dsv4_grid grid, const dsv4_site *sites,
                                   dsv4_error *err)
{
    for (size_t rank = 0; rank < dsv4_comm_size(comm); rank++) {
        const size_t first = dsv4_place_of(grid, rank).stage * grid.shards;
        const size_t with = sites[rank].gpu.present ? rank : first, without = rank + first - with;
        if (sites[rank].gpu.present != sites[first].gpu.present)
            return DSV4_REFUSE(
                err,
                "ranks %zu and %zu run the same layers and must give the same bits, "
                "but only rank %zu has a GPU%s%s; give all of them one, or use --backend cpu",
                first, rank, with, *sites[without].gpu.absence ? ", since " : "",
                sites[without].gpu.absence);
        if (sites[rank].gpu.present &&
            sites[rank].gpu.architecture != sites[first].gpu.architecture)
            return DSV4_REFUSE(
                err,
                "ranks %zu and %zu run the same layers and must give the same bits, but their GPUs "
                "are sm_%d and sm_%d; give unlike GPUs different stages",
                first, rank, sites[first].gpu.architecture, sites[rank].gpu.architecture);
    }
    return DSV4_OK;
}

static void note_missing_gpus(const dsv4_comm *comm, const dsv4_site *sites)
{
    const size_t ranks = dsv4_comm_size(comm);
    size_t count = 0, first = 0;
    for (size_t rank = ranks; rank-- > 0;)
        if (sites[rank].gpu.absence[0]) {
            count++;
            first = rank;
        }
    if (count == ranks)
        dsv4_log("using the CPU, since %s", sites->gpu.absence);
    else if (count > 0)
        dsv4_log("warning: %zu of %zu ranks found no GPU and use the CPU; for rank %zu on %s, %s",
                 count, ranks, first, dsv4_comm_host(comm, first), sites[first].gpu.absence);
}

void dsv4_note_sites(const dsv4_comm *comm, const dsv4_site *sites, const dsv4_layout *layout,
                     dsv4_layout_wishes wishes)
{
    note_missing_gpus(comm, sites);
    size_t host_layers = 0, sharer = 0;
    bool pinned = false;
    for (size_t rank = dsv4_comm_size(comm); rank-- > 0;) {
        const dsv4_place place = dsv4_place_of(layout->grid, rank);
        host_layers +=
            place.replica + place.shard == 0 ? layout->ranks[rank].host_expert_layers : 0;
        sharer = layout->ranks[rank].gpu_owner != rank ? rank : sharer;
        pinned |= sites[rank].machine.pinned && !sites[rank].gpu.present;
    }
    if (host_layers > 0 && wishes.host_expert_layers < 0)
        dsv4_log("note: the GPUs lack room, so the routed experts of %zu layer%s stay in host "
                 "memory, as with --n-cpu-moe %zu; a larger number leaves more room to cache them, "
                 "and more GPUs would be faster",
                 host_layers, host_layers > 1 ? "s" : "", host_layers);
    if (host_layers == 0 && wishes.host_expert_layers > 0)
        dsv4_log("note: --n-cpu-moe has no effect without a GPU that has memory of its own");
    if (sharer > 0)
        dsv4_log("note: ranks %zu and %zu share a GPU; one rank for each GPU is faster",
                 layout->ranks[sharer].gpu_owner, sharer);
    if (pinned)
        dsv4_log("note: a rank is pinned to one core; `mpirun --bind-to none` frees it, and under "
                 "srun, --cpus-per-task gives it more");
}
