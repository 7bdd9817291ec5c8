/* A range of layers with its weights and KV cache. It knows nothing of ranks, but its tensor
 * shards must all run the same steps and drafts. The first stage also has the embedding, and the
 * last the head and the config's drafter. */
#ifndef DSV4_RANK_MODEL_STAGE_H
#define DSV4_RANK_MODEL_STAGE_H

#include "rank/model/capture.h"
#include "rank/model/draft/drafter.h"

typedef struct dsv4_stage dsv4_stage;

typedef struct {
    size_t first_layer, end_layer;
    dsv4_limits limits;
    bool cache_rounding;
    size_t
        host_expert_layers; /* how many of its first layers keep their routed experts off a GPU */
    uint64_t expert_cache_bytes;  /* that the GPU has for those */
    dsv4_backend_options backend; /* its max_rows and max_entries are worked out here */
} dsv4_stage_options;

/* `loader` brings the checkpoint, which must outlive the stage, and takes the error.
 * The caller frees *out, which is NULL on failure. */
dsv4_status dsv4_stage_load(dsv4_loader loader, const dsv4_stage_options *options,
                            dsv4_stage **out);
void dsv4_stage_free(dsv4_stage *stage); /* NULL is allowed */

/* What the stage's back end is made with. The shape has room for the drafter's experts too. */
dsv4_shape dsv4_stage_backend_shape(const dsv4_config *config);
dsv4_backend_options dsv4_stage_backend_options(const dsv4_config *config,
                                                const dsv4_stage_options *options);

/* Fills in the back-end memory that stages take beside their weights, wherever they are cut. */
dsv4_status dsv4_measure_working_memory(const dsv4_config *config, dsv4_stage_options options,
                                        dsv4_model_sizes *sizes, dsv4_error *err);

const dsv4_config *dsv4_stage_config(const dsv4_stage *stage);
size_t dsv4_stage_first_layer(const dsv4_stage *stage);
size_t dsv4_stage_end_layer(const dsv4_stage *stage);
const dsv4_backend *dsv4_stage_backend(const dsv4_stage *stage);
const dsv4_kv_cache *dsv4_stage_kv_cache(const dsv4_stage *stage);
const dsv4_workspace *dsv4_stage_workspace(const dsv4_stage *stage);

/* What crosses a cut, in back-end memory: a step's input before it, and its output after. */
void *dsv4_stage_cut(const dsv4_stage *stage);
size_t dsv4_stage_input_bytes(const dsv4_stage *stage, const dsv4_step *step);
size_t dsv4_stage_output_bytes(const dsv4_stage *stage, const dsv4_step *step);

/* `input` is what the stage before gave, and is ignored by the first. `output` receives what
 * crosses the next cut, or from the last stage the logits that the step asks for. Both are host
 * memory, or NULL to leave a cut at dsv4_stage_cut and logits unread. With nothing to put in
 * `output` it may return before the work is done. Allocates nothing. After a failure the step's
 * slots must be started afresh. Fails if a weight file that the stage uses has changed. */
dsv4_status dsv4_stage_run(dsv4_stage *stage, const dsv4_step *step, const void *input,
                           void *output, dsv4_error *err);

/* Where a stage puts what segments want read out. All is borrowed. */
typedef struct {
    const dsv4_tracks *tracks;
    char *captured; /* host memory for a step's tracks, in which the stage fills in its layers' */
    /* On the last stage: takes the logits of the step's next rated rows. */
    void (*rate)(void *context, const float *logits, size_t rows);
    void *context;
} dsv4_readout;

/* For the steps from now on. */
void dsv4_stage_read_out(dsv4_stage *stage, dsv4_readout readout);

/* For the last stage of a model with a drafter, after a step. */
dsv4_status dsv4_stage_draft(dsv4_stage *stage, const dsv4_draft_batch *batch, dsv4_error *err);

dsv4_status dsv4_stage_wait(dsv4_stage *stage, dsv4_error *err);

/* After each layer, `watcher` is told what share of the step is done. NULL stops that. */
typedef void dsv4_stage_watcher(void *context, double share);
void dsv4_stage_watch(dsv4_stage *stage, dsv4_stage_watcher *watcher, void *context);

#endif
