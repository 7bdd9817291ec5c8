/* How rank 0 lays a job out over the ranks. A pure function of what they report. */
#ifndef DSV4_RANK_ENGINE_PLACEMENT_LAYOUT_H
#define DSV4_RANK_ENGINE_PLACEMENT_LAYOUT_H

#include "kernels/cuda/cuda.h"
#include "rank/engine/executor/machine.h"
#include "rank/engine/placement/grid.h"
#include "rank/engine/placement/split.h"

/* Of a host's available memory, the most that its GPUs take, since that cannot be paged. */
#define DSV4_MOST_PINNED 0.9

typedef struct {
    dsv4_machine machine;
    size_t host; /* the same number for ranks on the same host */
    dsv4_gpu gpu;
    uint64_t gpu_overhead; /* what the rank takes there beside its stage */
    char near_cpus[64];    /* those that it has been bound to, if any */
    char nccl_host[64];    /* $NCCL_HOSTID */
} dsv4_site;

/* In bytes. All zero for a rank without a GPU. */
typedef struct {
    uint64_t room;                       /* its share of the GPU's free memory */
    uint64_t weights, working, overhead; /* what it takes there */
    uint64_t pinned;                     /* the experts on its host */
    uint64_t expert_cache;               /* the rest of its room, as far as those can use it */
    uint64_t gpu_shortfall, host_shortfall;
    bool lacks_cache; /* it is too small for a step to pass through in the usual waves */
} dsv4_gpu_budget;

typedef struct {
    size_t threads, own_cpus; /* the second is 0 if ranks outnumber the CPUs */
    dsv4_residency residency; /* DSV4_UPLOAD_TO_GPU for just the ranks that have one */
    size_t gpu_owner;         /* the first rank on the same GPU */
    size_t nccl_host;         /* the first rank with the same $NCCL_HOSTID */
    size_t host_expert_layers;
    dsv4_weight_sizes sizes;
    dsv4_gpu_budget budget;
} dsv4_assignment;

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    dsv4_grid grid;
    dsv4_split split; /* of every replica */
    bool lacks_room;
    dsv4_drafter_config drafter; /* the one that room was found for; dsv4_lay_out leaves none */
    size_t step_rows;            /* likewise */
    dsv4_assignment ranks[DSV4_MAX_RANKS];
} dsv4_layout;

/* Those of a rank's stage. */
static inline dsv4_part dsv4_layers_of(const dsv4_layout *layout, size_t rank)
{
    const size_t *cuts = layout->split.cuts + dsv4_place_of(layout->grid, rank).stage;
    return (dsv4_part){cuts[0], cuts[1] - cuts[0]};
}

/* The first replica's first shard of a stage. */
static inline const dsv4_assignment *dsv4_stage_assignment(const dsv4_layout *layout, size_t stage)
{
    return &layout->ranks[stage * layout->grid.shards];
}

typedef struct {
    const char *split;           /* the text of --split, or NULL to balance */
    int64_t host_expert_layers;  /* of the whole model, or negative for as few as will do */
    const double *layer_seconds; /* optional, to balance by: [stages][layers + 1], with the head */
    size_t sequences;            /* that a replica decodes at once; 0 counts as 1 */
} dsv4_layout_wishes;

/* `model` is a shard's. Refuses a model that the GPUs, with their hosts' help, have no room for.
 * `out` is then complete even so, and has `lacks_room` set, as it has after no other failure. */
dsv4_status dsv4_lay_out(const dsv4_model_sizes *model, const dsv4_site *sites, dsv4_grid grid,
                         dsv4_layout_wishes wishes, dsv4_layout *out, dsv4_error *err);

/* Whether no weights are paged from disk, or held by a GPU's host without being asked to be. */
bool dsv4_is_all_in_place(const dsv4_layout *layout, dsv4_layout_wishes wishes);

#endif
