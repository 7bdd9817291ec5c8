/* Fitting a job's weights, caches and buffers into what its ranks have. Nothing here needs MPI or a
 * device, so `dsv4 plan` comes to the same answer as a job. */
#ifndef DSV4_RANK_ENGINE_PLACEMENT_FITTING_H
#define DSV4_RANK_ENGINE_PLACEMENT_FITTING_H

#include "rank/engine/placement/layout.h"
#include "rank/model/stage.h"

/* `wanted` is -c, or 0 for the model's. Refuses more than the model has. */
dsv4_status dsv4_choose_context(const dsv4_config *config, int64_t wanted, size_t *out,
                                dsv4_error *err);

/* The most that a step sends across a cut. */
size_t dsv4_cut_bytes(const dsv4_config *config, const dsv4_limits *limits);

enum { DSV4_USUAL_CHUNK = 512 };

/* `wanted` is -ub, or 0 for the default. dsv4_fit may lower that. */
size_t dsv4_choose_chunk(int64_t wanted, bool on_gpus, size_t stages);

/* With steps of at most `rows`. */
dsv4_limits dsv4_limit_steps(dsv4_limits limits, size_t rows);

typedef struct {
    dsv4_stage_options stage; /* but for its layers */
    dsv4_layout_wishes wishes;
    bool drafter_required;
    bool chunk_is_default;
} dsv4_demands;

typedef enum {
    DSV4_DRAFTER_KEPT,      /* also when there is none */
    DSV4_DRAFTER_DISPLACES, /* left out, since weights would go to a host or a disk for it */
    DSV4_DRAFTER_TOO_LARGE, /* left out, since the job would be refused */
} dsv4_drafter_fate;

/* Fills in the working memory of `sizes` and the GPU overhead of `sites`, then does as
 * dsv4_lay_out. A drafter that is not required and costs other weights their place is taken out of
 * `config` and `sizes`, whether or not the rest then fits. Steps of a default size shrink, as far
 * as DSV4_USUAL_CHUNK, if all weights then fit the GPUs, or else a cache of experts does. */
dsv4_status dsv4_fit(dsv4_config *config, dsv4_model_sizes *sizes, const dsv4_demands *demands,
                     dsv4_site *sites, dsv4_grid grid, dsv4_layout *out, dsv4_drafter_fate *fate,
                     dsv4_error *err);

/* Puts a drafter in the checkpoint's config and in `sizes`, if its tensors are as they should be.
 * After a failure neither has one. */
dsv4_status dsv4_add_drafter(dsv4_checkpoint *checkpoint, const dsv4_drafter_config *drafter,
                             dsv4_model_sizes *sizes, dsv4_error *err);

#endif
