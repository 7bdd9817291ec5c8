/* An OpenAI request for a chat or text completion, from its body to its finished choices. */
#ifndef DSV4_RANK_API_COMPLETION_H
#define DSV4_RANK_API_COMPLETION_H

#include "rank/api/admission.h"
#include "rank/api/record.h"
#include "rank/api/repeats.h"
#include "rank/api/transcript.h"
#include "rank/engine/lookup.h"
#include "rank/engine/scheduler/scheduler.h"

enum { DSV4_MAX_CHOICES = 128, DSV4_MAX_NESTING = 128, DSV4_MAX_LOGPROBS = 1 << 24 };
#define DSV4_DEFAULT_MODEL_NAME "deepseek-v4"

/* What all of a job's requests have in common. All is borrowed, and outlives them. */
typedef struct {
    const dsv4_config *config;
    size_t context;
    const dsv4_tokenizer *tokenizer; /* or NULL */
    const dsv4_chat_defaults *chat;
    const dsv4_sampling_flags *sampling; /* a request's own fields win */
    const dsv4_sampler *scratch;
    bool keeps_logprobs; /* even of requests that do not ask for them */
    bool echoes;         /* else "echo" is refused */
    bool salts_afresh;   /* for each request, unless the flags have a salt */
} dsv4_service;

/* Refuses flags with which no request could run. */
dsv4_status dsv4_service_check(const dsv4_service *service, dsv4_error *err);

/* A choice while its tokens are drawn. */
typedef struct {
    dsv4_sequence sequence; /* first, so that the scheduler's hooks can cast it back */
    struct dsv4_choice *choice;
    dsv4_transcript transcript; /* kept only to find stop strings */
    dsv4_lookup lookup;
} dsv4_drawing;

typedef struct dsv4_choice {
    struct dsv4_completion *completion;
    uint64_t seed;
    dsv4_reply_record
        prompt_record;     /* if that is echoed with log-probabilities; the first is NAN */
    dsv4_drawing *drawing; /* NULL once it is finished; then the rest is set */
    dsv4_finish finish;
    dsv4_reply_record record;
    size_t cached;           /* tokens of the prompt that were cached */
    dsv4_sample_fault fault; /* if it finished with an error */
    bool reasoning_was_cut;  /* by the budget */
} dsv4_choice;

typedef struct dsv4_completion {
    const dsv4_service *service;
    bool is_chat, shows_logprobs, shows_token_ids, echoes, makes_one_call;
    json_t *model; /* the name to answer with */
    dsv4_prompt prompt;
    json_t *stop_strings; /* an array, or NULL */
    size_t choice_count, unfinished;
    dsv4_choice *choices;
    void *owner; /* the caller's to set */

    bool has_seed;
    int64_t salt;         /* if it has none */
    uint64_t cache_scope; /* from its cache_salt, or 0; the caller may mix in more before it runs */
    size_t min_tokens, most_logprobs;
    bool overflows; /* it was refused for want of room in the context */
} dsv4_completion;

/* Every choice is then drawing, though its reply is already finished if the limit is 0. A refusal
 * is the request's fault. `out` must stay where it is, and the caller frees it whether or not this
 * succeeds. */
dsv4_status dsv4_completion_read(const dsv4_service *service, json_t *body, bool is_chat,
                                 dsv4_completion *out, dsv4_error *err);
void dsv4_completion_free(dsv4_completion *completion);

/* Before it runs: draws other samples than the `earlier` ones that its prompt has had. */
dsv4_status dsv4_completion_skip_samples(dsv4_completion *completion, size_t earlier,
                                         dsv4_error *err);

/* Adds the body to `repeats`, unless it has a seed or no prompt can be made of it. */
dsv4_status dsv4_completion_note_samples(const dsv4_service *service, json_t *body, bool is_chat,
                                         size_t index, dsv4_repeats *repeats, dsv4_error *err);

/* Once it is finished: refuses it if a choice met logits that could not be drawn from. */
dsv4_status dsv4_completion_check(const dsv4_completion *completion, dsv4_error *err);

/* A transcript that splits and ends a choice's text as the request asks. */
dsv4_transcript dsv4_completion_transcript(const dsv4_completion *completion, size_t tokens);

/* The scheduler's `emit`. */
dsv4_status dsv4_drawing_emit(dsv4_drawing *drawing, int32_t token, dsv4_error *err);

/* Gives a new drawing the tokens of an earlier run, unless the record lacks what it needs. */
dsv4_status dsv4_drawing_restore(dsv4_drawing *drawing, const dsv4_reply_record *record,
                                 dsv4_error *err);

/* Once its reply is finished. Frees the drawing, unless it fails. */
dsv4_status dsv4_drawing_conclude(dsv4_drawing *drawing, dsv4_error *err);

#endif
