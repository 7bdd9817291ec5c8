/* A model spread over the job's ranks. It opens in two steps, so that a request can be checked
 * against the model, and memory planned for it, before any weights are read.
 * After a failure it can only be closed, unless a function says otherwise. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_EXECUTOR_H
#define DSV4_RANK_ENGINE_EXECUTOR_EXECUTOR_H

#include "rank/engine/engine.h"
#include "rank/engine/executor/pipeline.h"
#include "rank/engine/executor/shard_exchange.h"
#include "rank/engine/placement/flags.h"
#include "rank/engine/placement/layout.h"

/* What rank 0 decides for all. */
typedef struct {
    dsv4_limits limits;
    dsv4_delivery delivery;
    dsv4_precision precision;
    bool cache_rounding;
    dsv4_transport transport;
    dsv4_drafter_config drafter; /* if there is room */
    bool has_constraints;
    dsv4_capture capture;
} dsv4_job_settings;

typedef struct {
    dsv4_comm *comm;            /* the whole job */
    dsv4_comm *stages, *shards; /* the ranks that differ from this one only in those */
    dsv4_grid grid;
    dsv4_place place;
    const dsv4_executor_flags *flags;
    dsv4_checkpoint checkpoint;
    size_t context; /* the most tokens that a sequence may have */
    size_t chunk;   /* the most tokens of a step, until the layout has perhaps lowered that */
    size_t tail;    /* the exact tail, or 0 if every token is to run every layer */

    dsv4_site site;
    dsv4_job_settings settings;
    dsv4_layout layout;
    struct dsv4_profile *profile; /* a mode may set it before dsv4_executor_start */
    size_t threads;
    dsv4_stage *stage;
    dsv4_links links;
    dsv4_shard_exchange exchange;
    dsv4_tracks tracks;
    dsv4_pipeline pipeline;
    dsv4_masker masker; /* on the ranks that sample, if replies may have constraints */
    dsv4_arena arena;
    double load_seconds; /* on rank 0, until the last rank was through */

    /* On rank 0. */
    dsv4_pipeline *led;           /* [replicas]; if there is only one, `pipeline` */
    dsv4_model_sizes whole_sizes; /* without a drafter */
    dsv4_model_sizes sizes;       /* of a shard */
    bool drafter_required;
    bool needs_its_limits;           /* a mode sets it if steps must not shrink to fit */
    const dsv4_tokenizer *tokenizer; /* a mode lends it if replies may have constraints */
    dsv4_capture capture;            /* a mode may set it before the start */
    dsv4_draft_config drafts;
    dsv4_buffer arithmetic; /* "0-5:cpu.2-fast+rounding": the id of each run of layers */
} dsv4_executor;

/* Collective. Reads the model's headers, checks that all ranks see the same model, and claims their
 * GPUs. Borrows `flags`. `out` must stay where it is, and the caller closes it whether or not this
 * succeeds. */
dsv4_status dsv4_executor_open(dsv4_comm *comm, const dsv4_executor_flags *flags,
                               dsv4_executor *out, dsv4_error *err);

/* Refuses replicas, for a mode that has one sequence. */
dsv4_status dsv4_executor_check_alone(const dsv4_executor *executor, const char *mode,
                                      dsv4_error *err);

/* On rank 0, before the start. Checks the drafter's tensors. The job uses it if it is `required`,
 * or else if all the weights fit in memory with it; layout.drafter tells. A failure leaves the
 * executor without a drafter, and fit to start. */
dsv4_status dsv4_executor_add_drafter(dsv4_executor *executor, const dsv4_drafter_config *drafter,
                                      bool required, dsv4_error *err);

/* Collective. Lays the model out, loads each rank's stage and connects the pipeline; see
 * dsv4_pipeline_open. Rank 0's `limits` and `delivery` hold. From here on a signal stops the job in
 * good order. */
dsv4_status dsv4_executor_start(dsv4_executor *executor, dsv4_limits limits, dsv4_delivery delivery,
                                dsv4_error *err);

/* Collective. The two halves of the start, for a mode that has work to do between them. */
dsv4_status dsv4_executor_lay_out(dsv4_executor *executor, dsv4_limits limits,
                                  dsv4_delivery delivery, dsv4_error *err);
dsv4_status dsv4_executor_load(dsv4_executor *executor, dsv4_error *err);

/* What this rank computes with, by its own flags and without shards. `threads` is 0 until the model
 * is laid out. */
dsv4_backend_options dsv4_executor_backend(const dsv4_executor *executor);

/* Not collective. The last thing that a job does. `status` is how it ends, which is made known
 * first in case a GPU does not let go. */
void dsv4_executor_close(dsv4_executor *executor, dsv4_status status, const dsv4_error *err);

static inline bool dsv4_executor_leads(const dsv4_executor *executor)
{
    return dsv4_comm_rank(executor->comm) == 0;
}

#endif
