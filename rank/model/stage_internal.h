/* Shared by stage.c, which makes a stage, stage_run.c, which takes steps through it, and
 * stage_readout.c, which gives the host what they ask for. */
#ifndef DSV4_RANK_MODEL_STAGE_INTERNAL_H
#define DSV4_RANK_MODEL_STAGE_INTERNAL_H

#include "rank/model/cut.h"
#include "rank/model/layers/engram.h"
#include "rank/model/stage.h"

/* Layers that run without a word from the host. A new one starts at each Engram layer, whose rows
 * must be uploaded first. */
typedef struct {
    dsv4_stage *stage;
    size_t first, end; /* counted from the stage's first */
} dsv4_span;

struct dsv4_stage {
    dsv4_backend *backend;
    dsv4_arena arena;
    dsv4_limits limits;
    const dsv4_checkpoint *checkpoint;
    const dsv4_config *config;
    size_t first_layer, stream_floats;
    size_t last_source; /* of the model */
    bool is_first, is_last;
    dsv4_cut before, after;

    dsv4_matrix embedding;
    dsv4_layer *layers;
    dsv4_span *spans;
    size_t layer_count, span_count;
    dsv4_head_weights head;
    dsv4_engram *engram;   /* or NULL */
    dsv4_drafter *drafter; /* or NULL */

    dsv4_kv_cache kv;
    dsv4_workspace work;
    dsv4_row *host_rows, *rows;                  /* the deep ones first */
    float *head_streams, *head_carried, *logits; /* [logit_rows] each */

    dsv4_readout readout;
    const dsv4_step *capturing; /* the step under way, if it captures any rows */
    dsv4_stage_watcher *watcher;
    void *watcher_context;
};

/* Right after the layer has run. */
void dsv4_stage_capture(const dsv4_stage *stage, size_t layer);

/* After the last layer: rates rows, and leaves in `output` the logits that the step asks for. */
void dsv4_stage_run_head(dsv4_stage *stage, const dsv4_step *step, float *output);

#endif
