/* The tokens generated for one sequence. Every rank that samples keeps one, and this is the only
 * code that chooses and commits a token.
 *
 * A *round* feeds the newest token and any drafts after it, and then commits tokens exactly as
 * single steps would, for as long as they agree with the drafts. So drafts change only the speed.
 */
#ifndef DSV4_RANK_SAMPLE_REPLY_H
#define DSV4_RANK_SAMPLE_REPLY_H

#include "rank/model/config.h"
#include "rank/sample/budget.h"
#include "rank/sample/constrained.h"
#include "rank/sample/logprobs.h"

enum { DSV4_MAX_AHEAD = 16, DSV4_MAX_STOP_TOKENS = 32 };

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    size_t prompt_length, limit; /* limit: the most tokens to generate */
    uint64_t seed;
    dsv4_sampling sampling;
    size_t end_token_count;
    int32_t end_tokens[DSV4_MAX_END_TOKENS + DSV4_MAX_STOP_TOKENS];
    dsv4_budget budget;
    bool wants_logprobs;
    size_t alternatives; /* how many of the likeliest tokens they list */
    size_t min_tokens;   /* before which no end token is drawn */
    bool in_reasoning;   /* at its start, which a constraint leaves free */
} dsv4_reply_params;

/* Of a token's packed log-probabilities; 0 if there are none. */
static inline size_t dsv4_logprob_columns(const dsv4_reply_params *params)
{
    return params->wants_logprobs ? 1 + params->alternatives : 0;
}

typedef enum {
    DSV4_UNFINISHED,
    DSV4_FINISH_END_TOKEN,
    DSV4_FINISH_LENGTH,
    DSV4_FINISH_STOP_STRING, /* set by whoever turns the tokens into text */
    DSV4_FINISH_CANCELLED,
    DSV4_FINISH_ERROR,
} dsv4_finish;

typedef struct {
    dsv4_reply_params params;
    dsv4_sampler sampler;
    int32_t *history; /* the prompt, then `tokens` */
    int32_t *tokens;  /* the end token, if there is one, included */
    size_t count;
    uint64_t digest; /* of the tokens, for ranks to compare */
    dsv4_finish finish;
    dsv4_sample_fault fault; /* of the last choice, or of a rating */
    dsv4_logprob
        *logprobs; /* if they are wanted: a packed row for each token that was chosen here */

    dsv4_matcher matcher; /* if it has a constraint */
    dsv4_budget_state budget;
    double mu;
    dsv4_sampled sampled; /* since the last commit; its token is -1 if there was no draw */
} dsv4_reply;

/* One scratch sampler serves all of a rank's replies, and must outlive them. */
dsv4_status dsv4_reply_scratch_init(dsv4_sampler *scratch, size_t vocabulary, size_t context,
                                    dsv4_error *err);

/* Copies `prompt`. The caller then fills the sampler's biases and breakers.
 * It frees the reply whether or not this succeeds. */
dsv4_status dsv4_reply_init(dsv4_reply *reply, const dsv4_reply_params *params,
                            const int32_t *prompt, const dsv4_sampler *scratch, dsv4_error *err);
void dsv4_reply_free(dsv4_reply *reply); /* a zeroed or freed one is allowed */

/* Before its first commit, for a reply with an end token and a scratch sampler with a masker. */
dsv4_status dsv4_reply_constrain(dsv4_reply *reply, dsv4_grammar *grammar, dsv4_error *err);

/* How many of the tokens its constraint, if any, allows next. */
size_t dsv4_reply_allowed(dsv4_reply *reply, const int32_t *tokens, size_t count);

/* Brings the matcher up to tokens that were written without commits. */
void dsv4_reply_catch_up(dsv4_reply *reply);

/* The prompt and the tokens together. */
static inline size_t dsv4_reply_length(const dsv4_reply *reply)
{
    return reply->params.prompt_length + reply->count;
}

/* For a reply that wants them. The first sets those of the next token. */
void dsv4_reply_set_logprobs(dsv4_reply *reply, const dsv4_logprobs *logprobs);
dsv4_logprobs dsv4_reply_logprobs(const dsv4_reply *reply, size_t index);

/* Gives the token to commit next: a draw, unless the thinking budget overrules it. Logits that
 * dsv4_sample refuses leave the reply as it was, but for its `fault`. */
dsv4_status dsv4_reply_choose(dsv4_reply *reply, const float *logits, int32_t *token,
                              dsv4_error *err);

/* What would be drawn if the `count` tokens `ahead`, at most DSV4_MAX_AHEAD, had been committed.
 * It uses the present mu, ignores the budget, and has no effect on later choices and commits. */
dsv4_status dsv4_reply_guess(dsv4_reply *reply, const float *logits, const int32_t *ahead,
                             size_t count, int32_t *token, dsv4_error *err);

/* Only for an unfinished reply, which this may finish. */
void dsv4_reply_commit(dsv4_reply *reply, int32_t token);

/* What a step gives for a round: the logits, or else what the last rank has made of them. */
typedef struct {
    const float *logits; /* [rows][vocabulary], or NULL */
    const int32_t *tokens;
    size_t token_count;
    const dsv4_logprobs *logprobs; /* by row, or NULL */
    double mu;                     /* after the tokens */
    dsv4_sample_fault fault;       /* why there are none */
} dsv4_round_output;

typedef struct {
    const int32_t *drafts;
    size_t draft_count;
    /* Optional. Called after each commit, and may finish the reply. */
    dsv4_status (*on_token)(void *context, dsv4_error *err);
    void *context;
    size_t accepted; /* of the drafts; zero it */
} dsv4_round;

/* After a failure the reply holds what was committed before it. */
dsv4_status dsv4_reply_commit_round(dsv4_reply *reply, const dsv4_round_output *output,
                                    dsv4_round *round, dsv4_error *err);

/* How many of `wanted` drafts leave room in the reply for the token after them. Since a reply fits
 * its context, so does then every round, and all that a drafter writes. */
size_t dsv4_drafts_that_fit(const dsv4_reply *reply, size_t wanted);

#endif
