/* A request, whatever its protocol: prompts, and some samples of each. Each sample is a *choice*,
 * which the engine runs as a sequence. */
#ifndef DSV4_RANK_API_REQUEST_H
#define DSV4_RANK_API_REQUEST_H

#include <stdatomic.h>

#include "rank/api/admission.h"
#include "rank/api/record.h"
#include "rank/api/transcript.h"
#include "rank/engine/replicas.h"

enum { DSV4_MAX_SAMPLES = 128, DSV4_MAX_NESTING = 128, DSV4_MAX_LOGPROBS = 1 << 24 };

typedef struct dsv4_request dsv4_request;

typedef struct {
    dsv4_request *request;
    size_t index;
    const dsv4_prompt *prompt;
    uint64_t seed;
    dsv4_ratings *ratings;       /* of the prompt, if the request asks for them */
    dsv4_transcript stop_search; /* if there are stop strings */

    dsv4_sequence *sequence; /* NULL once it is finished; then the rest is set */
    dsv4_finish finish;
    dsv4_reply_record record;
    size_t cached;           /* tokens of the prompt */
    dsv4_sample_fault fault; /* if it finished with an error */
    bool reasoning_was_cut;  /* by the budget */
} dsv4_choice;

/* What comes of a request in the engine. It can be read on another thread. */
typedef struct {
    dsv4_request *request;
    enum {
        DSV4_OUTPUT_TOKEN,
        DSV4_OUTPUT_TRACK,
        DSV4_OUTPUT_CHOICE,
        DSV4_OUTPUT_END
    } kind; /* the last two: finished */
    size_t choice;
    int32_t token;
    bool is_end_token;
    dsv4_logprobs logprobs; /* if the request shows them */
    size_t cached;          /* tokens of the prompt */
    /* As in a sequence's on_capture. The items last only during the listener's call. */
    size_t track, end, rows;
    const void *items;
} dsv4_output;

typedef dsv4_status dsv4_listener(void *context, const dsv4_output *output, dsv4_error *err);

/* Zero-initialise it, and keep it where it is. */
struct dsv4_request {
    const dsv4_api_config *config;
    void *owner;
    uint64_t caller; /* tells the keys of a server apart */

    /* What a translator reads. */
    dsv4_prompt *prompts;
    size_t prompt_count, samples;
    json_t *model;        /* the name to answer with */
    uint64_t cache_scope; /* or 0; the caller may mix in more before it runs */
    json_t *notes;        /* the translator's own, for the answer; or NULL */
    bool is_raw_text;     /* its replies have no reasoning and no calls */
    bool lowers_limit;    /* which is only a default, to what fits */
    bool has_tools, echoes, shows_token_ids, streams, streams_usage;
    bool shows_prompt_logprobs; /* as vLLM's field of that name does, with so many alternatives */
    size_t prompt_alternatives;

    /* From its admission. */
    dsv4_choice *choices; /* by prompt, then by sample */
    size_t choice_count, unfinished, min_tokens;
    json_t *stop_strings; /* an array, or NULL */
    bool shows_logprobs, has_format;
    size_t alternatives;

    /* While it runs. */
    dsv4_listener *listener;
    void *listener_context;
    bool caches_prompt; /* even in an engine that keeps no turns */
    bool captures;      /* the job's tracks, of its first choice's prompt */
    size_t preamble;    /* as in a sequence */
    bool is_last_of_preamble;
    dsv4_sequence_group *groups; /* in a server, one for each replica */
    dsv4_request *next;          /* for whoever has it in a list */
    atomic_bool abandoned;
};

/* For a translator, which then fills them in. */
dsv4_status dsv4_request_make_prompts(dsv4_request *request, size_t count, dsv4_error *err);

/* Makes the choices: other samples than the `earlier` ones that its prompt has had in this job.
 * A refusal is the request's fault. */
dsv4_status dsv4_request_admit(dsv4_request *request, const dsv4_sampling_flags *flags,
                               size_t earlier, dsv4_error *err);

/* Gives a new choice the tokens of an earlier run, unless the record lacks what it needs. */
dsv4_status dsv4_choice_resume(dsv4_choice *choice, const dsv4_reply_record *record,
                               dsv4_error *err);

/* Called for the first choice of each prompt, once its engine is chosen. */
typedef dsv4_status dsv4_placement_hook(void *context, dsv4_engine *engine,
                                        const dsv4_choice *choice, dsv4_error *err);

/* Gives each prompt's sequences to a replica. `on_placed` may be NULL. The listener hears of the
 * request from now on, up to DSV4_OUTPUT_END, and must not free it. */
dsv4_status dsv4_request_submit(dsv4_request *request, const dsv4_replicas *replicas,
                                dsv4_placement_hook *on_placed, dsv4_listener *listener,
                                void *context, dsv4_error *err);
dsv4_status dsv4_request_cancel(dsv4_request *request, dsv4_error *err);

/* Once it is finished: refuses it if a choice met logits that could not be sampled from. */
dsv4_status dsv4_request_check(const dsv4_request *request, dsv4_error *err);

void dsv4_request_free(dsv4_request *request); /* after a failure too */

/* How many of the prompt's tokens come before the reply's in its log-probabilities. */
static inline size_t dsv4_echoed_logprobs(const dsv4_choice *choice)
{
    return choice->request->echoes && choice->request->shows_logprobs ? choice->prompt->tokens.count
                                                                      : 0;
}

/* A transcript that splits and ends the choice's text as the request asks. */
dsv4_transcript dsv4_choice_transcript(const dsv4_choice *choice);

#endif
