/* From the sampling flags and a prompt to the parameters of a reply that is sure to fit. */
#ifndef DSV4_RANK_API_ADMISSION_H
#define DSV4_RANK_API_ADMISSION_H

#include "io/text/prompt.h"
#include "rank/api/sampling_flags.h"
#include "rank/sample/constrain/grammar_cache.h"
#include "rank/sample/reply.h"

#define DSV4_DEFAULT_MODEL_NAME "deepseek-v4"

/* What all of a job's requests have in common. All is borrowed, and outlives them. */
typedef struct {
    const dsv4_config *model;
    const char *model_name; /* for a request that gives none */
    size_t context;
    const dsv4_tokenizer *tokenizer; /* or NULL */
    const dsv4_chat_defaults *chat;
    const dsv4_sampling_flags *sampling; /* a request's own fields win */
    const dsv4_sampler *scratch;
    bool bounds_logprobs; /* as a job of many requests must. Only that rates prompts */
    bool keeps_logprobs;  /* even of requests that do not ask for them */
    bool serves;          /* it streams, takes lists of prompts, and salts each request afresh */
    dsv4_grammar_cache *grammars;          /* or NULL */
    struct dsv4_response_store *responses; /* or NULL */
} dsv4_api_config;

/* Refuses flags with which no request could run. */
dsv4_status dsv4_api_config_check(const dsv4_api_config *config, dsv4_error *err);

/* Refuses a prompt that is empty, or beyond the vocabulary or the context. */
dsv4_status dsv4_check_prompt(const dsv4_tokens *prompt, const dsv4_config *config, size_t context,
                              dsv4_error *err);

typedef struct {
    dsv4_reply_params params; /* its seed is the flags', or the prompt's hash under their salt */
    dsv4_buffer biases, breakers; /* arrays of dsv4_bias and dsv4_breaker */
    json_t *stop_strings;         /* an array, or NULL */
    dsv4_grammar *grammar;        /* or NULL */
} dsv4_admission;

/* For a checked prompt. The caller frees `out` whether or not this succeeds. */
dsv4_status dsv4_admit(const dsv4_api_config *config, const dsv4_sampling_flags *flags,
                       const dsv4_prompt *prompt, dsv4_admission *out, dsv4_error *err);
void dsv4_admission_free(dsv4_admission *admission);

#endif
