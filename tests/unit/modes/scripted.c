#include "tests/unit/modes/scripted.h"

#include <math.h>
#include <string.h>

#include "io/text/encoder.h"
#include "rank/engine/scheduler/capacity.h"

static const dsv4_reply *reply_in(const scripted_job *job, size_t slot)
{
    dsv4_sequence *const *sequence = job->engine.scheduler.queue.running;
    while ((*sequence)->slot != slot)
        sequence++;
    return &(*sequence)->reply;
}

static int32_t next_token(const scripted_job *job, const dsv4_reply *reply)
{
    const int32_t end = job->model.end_tokens[0];
    size_t turn = 0;
    for (size_t i = 0; i < reply->params.prompt_length; i++)
        turn += reply->history[i] == end;
    const dsv4_tokens *text = &job->replies[dsv4_min(turn, job->reply_count - 1)];
    return reply->count < text->count ? text->ids[reply->count] : end;
}

static dsv4_status submit(void *context, const dsv4_scheduled_step *scheduled, dsv4_error *err)
{
    (void)err;
    scripted_job *job = context;
    const dsv4_step *step = &scheduled->step;
    float *logits = job->logits[job->submitted++ % SCRIPTED_STAGES];
    for (size_t i = 0; i < step->segment_count; i++)
        for (size_t row = 0; row < step->segments[i].logit_rows; row++) {
            const size_t next = (size_t)next_token(job, reply_in(job, step->segments[i].slot));
            for (size_t token = 0; token < job->model.shape.vocabulary; token++)
                *logits++ = token == next ? 0 : -INFINITY;
        }
    if (job->submitted == job->steps_until_stop)
        atomic_store(&job->stops, true);
    return DSV4_OK;
}

static dsv4_status collect(void *context, dsv4_step_output *out, dsv4_error *err)
{
    (void)err;
    scripted_job *job = context;
    *out = (dsv4_step_output){job->logits[job->collected++ % SCRIPTED_STAGES]};
    return DSV4_OK;
}

static dsv4_status poll_script(void *context, dsv4_error *err)
{
    (void)err;
    scripted_job *job = context;
    return atomic_load(&job->stops) ? DSV4_STOPPED : DSV4_OK;
}

static dsv4_status open_api(const script *given, scripted_job *job, dsv4_error *err)
{
    DSV4_TRY(dsv4_tokenizer_load(given->tokenizer, &job->tokenizer, err));
    for (; job->reply_count < SCRIPTED_MOST_REPLIES && given->replies[job->reply_count];
         job->reply_count++) {
        const char *text = given->replies[job->reply_count];
        dsv4_encoder encoder = {.tokenizer = job->tokenizer};
        dsv4_encoder_write_markup(&encoder, text, strlen(text));
        DSV4_TRY(dsv4_encoder_finish(&encoder, &job->replies[job->reply_count], err));
    }
    size_t vocabulary = 0;
    for (size_t size = 1; size > 0; vocabulary += size > 0)
        dsv4_tokenizer_bytes(job->tokenizer, (int32_t)vocabulary, &size);
    job->model = (dsv4_config){.shape.vocabulary = vocabulary,
                               .context = given->context,
                               .end_token_count = 1,
                               .end_tokens = {dsv4_tokenizer_find(job->tokenizer, DSV4_TOKEN_EOS)}};
    DSV4_TRY(dsv4_reply_scratch_init(&job->scratch, vocabulary, given->context, err));
    job->scratch.masker = &job->masker;
    job->api = (dsv4_api_config){&job->model,
                                 "scripted",
                                 given->context,
                                 job->tokenizer,
                                 &job->chat,
                                 &dsv4_unset_sampling_flags,
                                 &job->scratch,
                                 .serves = given->serves,
                                 .grammars = &job->grammars};
    dsv4_buffer tokens = {0};
    dsv4_tokens_describe(job->tokenizer, vocabulary, &tokens);
    const dsv4_status status = dsv4_masker_open(&tokens, &job->masker, err);
    dsv4_buffer_free(&tokens);
    return status;
}

dsv4_status scripted_open(const script *given, scripted_job *job, dsv4_error *err)
{
    *job = (scripted_job){.steps_until_stop = given->steps_until_stop,
                          .chat.dialect = given->dialect,
                          .grammars.lock = PTHREAD_MUTEX_INITIALIZER};
    DSV4_TRY(open_api(given, job, err));
    const size_t vocabulary = job->model.shape.vocabulary;
    dsv4_engine_config config = {
        {job, submit, collect, poll_script},
        {.page_positions = 8, .stages = SCRIPTED_STAGES, .keeps_turns = given->serves}};
    const dsv4_capacity_facts facts = {SCRIPTED_STAGES, given->context, given->rows, vocabulary,
                                       .serves = given->serves};
    DSV4_TRY(dsv4_capacity_limits(&(dsv4_capacity_flags){4}, facts, &config.scheduler.limits, err));
    for (size_t i = 0; i < SCRIPTED_STAGES; i++)
        job->logits[i] = dsv4_arena_take(
            &job->arena, config.scheduler.limits.logit_rows * vocabulary, sizeof(float));
    return dsv4_engine_open(&config, &job->arena, &job->engine, err);
}

void scripted_close(scripted_job *job)
{
    dsv4_engine_free(&job->engine);
    dsv4_arena_free(&job->arena);
    dsv4_grammar_cache_free(&job->grammars);
    dsv4_masker_free(&job->masker);
    dsv4_sampler_free(&job->scratch);
    for (size_t i = 0; i < job->reply_count; i++)
        dsv4_tokens_free(&job->replies[i]);
    dsv4_tokenizer_free(job->tokenizer);
}
