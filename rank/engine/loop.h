/* The decode loop. It knows nothing of ranks, layers or devices.
 *
 * A *round* feeds the newest token and any drafts after it, and then commits tokens exactly as
 * single steps would, for as long as they agree with the drafts. So drafts change only
 * the speed. */
#ifndef DSV4_RANK_ENGINE_LOOP_H
#define DSV4_RANK_ENGINE_LOOP_H

#include "rank/engine/draft_length.h"
#include "rank/sample/reply.h"

typedef struct {
    const int32_t *tokens;
    size_t count, position; /* of the first token; it undoes whatever was fed from there on */
    size_t drafts;          /* how many of the last tokens are guesses */
    size_t next_drafts;     /* at most how many the next round will ask for */
} dsv4_round;

/* What follows the last token that is no guess, and each guess: the logits, or else the tokens that
 * have been committed elsewhere. Both are valid until the next round. */
typedef struct {
    const float *logits; /* [1 + drafts][vocabulary], or NULL */
    size_t logit_count;
    const int32_t *tokens;
    size_t token_count;
    const dsv4_logprobs *logprobs; /* of those tokens, or NULL */
    double mu;                     /* after them */
    dsv4_sample_fault fault;       /* why there are none */
} dsv4_round_output;

/* A hook that fails ends the decoding, with its status. */
typedef struct {
    void *context;
    /* DSV4_STOPPED means that it gave up because the request was cancelled. */
    dsv4_status (*forward)(void *context, const dsv4_round *round, dsv4_round_output *out,
                           dsv4_error *err);
    bool (*cancelled)(void *context);
    /* Called once the token is committed, so the reply shows whether it is the last. */
    dsv4_status (*emit)(void *context, int32_t token, dsv4_error *err);
    /* Guesses up to *count tokens after the reply's last, and sets *count. NULL if nothing does. */
    dsv4_status (*draft)(void *context, int32_t *drafts, size_t *count, dsv4_error *err);
} dsv4_decode_hooks;

typedef struct {
    size_t rounds, drafted, accepted; /* the prompt's step is no round */
} dsv4_decode_counts;

/* Always leaves the reply finished, with the reason; being cancelled is no failure.
 * The last token generated is never fed, unless as a draft. `draft-length controller` is used only
 * with a drafter. */
dsv4_status dsv4_decode(dsv4_reply *reply, const dsv4_decode_hooks *hooks,
                        dsv4_draft_length *draft_length, dsv4_decode_counts *counts,
                        dsv4_error *err);

/* Commits a round's tokens, and adds to *accepted how many of them were drafts. Of the hooks it
 * uses `emit` and, unless that is NULL, `cancelled`; a rank that only follows has none (NULL).
 * After a failure the reply holds what was committed before it. */
dsv4_status dsv4_commit_round(dsv4_reply *reply, const dsv4_round_output *next,
                              const int32_t *drafts, size_t draft_count,
                              const dsv4_decode_hooks *hooks, size_t *accepted, dsv4_error *err);

/* How many of `wanted` drafts leave room in the reply for the token after them. Since a reply fits
 * its context, so does then every window, and all that a drafter writes. */
size_t dsv4_drafts_that_fit(const dsv4_reply *reply, size_t wanted);

#endif
