/* An engine and an API's config on a scripted forward step, with no ranks and no weights. A prompt
 * that holds k finished replies is answered with the script's reply k, or with its last. */
#ifndef DSV4_TESTS_UNIT_MODES_SCRIPTED_H
#define DSV4_TESTS_UNIT_MODES_SCRIPTED_H

#include <stdatomic.h>

#include "rank/api/admission.h"
#include "rank/engine/replicas.h"
#include "rank/sample/constrain/masker.h"

enum { SCRIPTED_STAGES = 3, SCRIPTED_MOST_REPLIES = 16 };

typedef struct {
    const char *tokenizer; /* its path */
    const dsv4_dialect *dialect;
    const char *const *replies; /* with their markup; they end with NULL */
    size_t context, rows;
    bool serves;
    size_t steps_until_stop; /* or 0 */
} script;

typedef struct {
    dsv4_api_config api;
    dsv4_engine engine;
    atomic_bool stops;
    size_t submitted, collected, steps_until_stop;

    dsv4_tokens replies[SCRIPTED_MOST_REPLIES];
    size_t reply_count;
    dsv4_tokenizer *tokenizer;
    dsv4_config model;
    dsv4_chat_defaults chat;
    dsv4_sampler scratch;
    dsv4_masker masker;
    dsv4_grammar_cache grammars;
    dsv4_arena arena;
    float *logits[SCRIPTED_STAGES];
} scripted_job;

/* `job` must stay where it is. */
dsv4_status scripted_open(const script *given, scripted_job *job, dsv4_error *err);
void scripted_close(scripted_job *job);

#endif
