/* The decode loop. It knows nothing of ranks, layers or devices. */
#ifndef DSV4_RANK_DECODE_LOOP_H
#define DSV4_RANK_DECODE_LOOP_H

#include "rank/decode/reply.h"

/* What follows the last token fed: its logits, or the token if it has been drawn elsewhere. */
typedef struct {
    const float *logits; /* NULL if `token` holds; valid until the next forward step */
    size_t logit_count;
    int32_t token;
} dsv4_prediction;

typedef struct {
    void *context;
    /* Feeds tokens, the first of which is at `position`. DSV4_STOPPED means that it gave up
     * because the request was cancelled. */
    dsv4_status (*forward)(void *context, const int32_t *tokens, size_t count, size_t position,
                           dsv4_prediction *out, dsv4_error *err);
    bool (*cancelled)(void *context);
    /* Called once the token is committed, so the reply shows whether it is the last. */
    dsv4_status (*emit)(void *context, int32_t token, dsv4_error *err);
} dsv4_decode_hooks;

/* Always leaves the reply finished, with the reason; being cancelled is no failure.
 * The last token generated is never fed. */
dsv4_status dsv4_decode(dsv4_reply *reply, const int32_t *prompt, const dsv4_decode_hooks *hooks,
                        dsv4_error *err);

#endif
