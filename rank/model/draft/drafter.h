/* A checkpoint's own drafter, DSpark or MTP, on the last stage. It reads the trunk's states and
 * never changes them. Its blocks are ordinary layers with a window alone, so undoing rejected
 * drafts is again just feeding an earlier position. */
#ifndef DSV4_RANK_MODEL_DRAFT_DRAFTER_H
#define DSV4_RANK_MODEL_DRAFT_DRAFTER_H

#include "rank/model/layers/weights.h"

typedef struct dsv4_drafter dsv4_drafter;

/* What it borrows from its stage. */
typedef struct {
    const dsv4_config *config;
    const dsv4_kv_cache *kv;
    const dsv4_layer_kv *block_kv;
    const dsv4_workspace *work; /* for at least config->drafter.block rows */
    size_t max_rows;
} dsv4_drafter_home;

/* Takes its memory from the workspace's back end and from `arena`, which own it. */
dsv4_status dsv4_drafter_plan(dsv4_drafter_home home, dsv4_arena *arena, dsv4_drafter **out,
                              dsv4_error *err);

/* `embedding` is NULL if the stage has none. Faults are kept in the loader. */
void dsv4_drafter_load(dsv4_drafter *drafter, dsv4_loader *loader, const dsv4_matrix *embedding,
                       const dsv4_matrix *output, const float *frequencies);

/* Learns of a step that the trunk has finished, and whose logits have been found: the workspace's
 * streams are used up. `host_rows` and `rows` are the same, on either side. */
void dsv4_drafter_absorb(dsv4_drafter *drafter, const dsv4_row *host_rows, dsv4_rows rows);

typedef struct {
    size_t count;
    int32_t tokens[DSV4_MAX_DRAFTS];
    float confidences[DSV4_MAX_DRAFTS]; /* DSpark's raw logits, or NAN */
} dsv4_drafts;

/* Plain data. */
typedef struct {
    size_t slot, position; /* the last position that the trunk has processed and keeps */
    int32_t token;         /* chosen for the position after it */
    dsv4_drafts
        drafts; /* their count is at most DSpark's block, and no more than fit in the slot */
} dsv4_draft_request;

enum { DSV4_DRAFTED_TOGETHER = 16 };

typedef struct {
    dsv4_draft_request *requests;
    size_t count;
    /* Sets the token `index` of requests[request], given the earlier ones. */
    dsv4_status (*choose)(void *context, size_t request, size_t index, const float *logits,
                          dsv4_error *err);
    void *context;
} dsv4_draft_batch;

/* Guesses the tokens after each request's. The requests share the passes over the weights, which
 * changes no draft. */
dsv4_status dsv4_drafter_run(dsv4_drafter *drafter, const dsv4_draft_batch *batch, dsv4_error *err);

#endif
