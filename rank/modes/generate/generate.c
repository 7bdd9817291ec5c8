/* dsv4-rank generate: one prompt, one streamed reply. */
#include <inttypes.h>

#include "base/log.h"
#include "io/json_build.h"
#include "io/text/python_json.h"
#include "rank/api/admission.h"
#include "rank/api/openai/fields.h"
#include "rank/api/openai/logprobs_json.h"
#include "rank/api/transcript.h"
#include "rank/engine/executor/feed.h"
#include "rank/engine/executor/speculation.h"
#include "rank/engine/scheduler/capacity.h"
#include "rank/modes/generate/prompt_cache.h"
#include "rank/modes/input.h"
#include "rank/modes/mode.h"

static const char DEFAULT_QUESTION[] = "What is 47 + 38?";

typedef struct {
    int sample_on_last;
    bool json;
} output_flags;

static const dsv4_option OUTPUT_OPTIONS[] = {
    {"--sample-on", "all|last", "which ranks draw; the tokens are the same [all]",
     DSV4_OPTION_CHOICE, offsetof(output_flags, sample_on_last)},
    {"--json", NULL, "print one JSON object at the end instead of streaming", DSV4_OPTION_SWITCH,
     offsetof(output_flags, json)},
    {0},
};

typedef struct {
    dsv4_executor_flags executor_flags;
    dsv4_prompt_flags prompt_flags;
    dsv4_sampling_flags sampling_flags;
    dsv4_speculation_flags speculation_flags;
    output_flags output;

    dsv4_executor executor;
    dsv4_reply reply;
    dsv4_speculation speculation;

    /* On rank 0. */
    bool asked_default;
    dsv4_input input;
    dsv4_prompt_cache cache;
    dsv4_admission admission;
    dsv4_transcript transcript;
    dsv4_lookup lookup;
    dsv4_decode_counts counts;
    double first_token_time;
    double silent_seconds; /* spent on a prompt that is read only to be saved */
} generation;

static dsv4_status forward(void *context, const dsv4_round *round, dsv4_round_output *out,
                           dsv4_error *err)
{
    generation *g = context;
    const bool is_prompt = g->reply.count == 0;
    if (!is_prompt)
        DSV4_TRY(dsv4_prompt_cache_save(&g->cache, &g->executor, &g->input.prompt.tokens, err));
    const size_t cached = is_prompt ? g->cache.cached : 0;
    const dsv4_feed feed = {
        round->tokens + cached,
        round->count - cached,
        round->position + cached,
        .drafts = round->drafts,
        .next_drafts = g->speculation.source == DSV4_DRAFTS_BY_MODEL ? round->next_drafts : 0,
        .tail = g->executor.tail};
    dsv4_pipeline *pipeline = &g->executor.pipeline;
    DSV4_TRY(dsv4_feed_run(pipeline, &feed, err));
    *out = dsv4_round_output_of(&pipeline->answer, 0, 0, 1 + round->drafts, pipeline->vocabulary);
    return DSV4_OK;
}

static dsv4_status draft(void *context, int32_t *drafts, size_t *count, dsv4_error *err)
{
    generation *g = context;
    const dsv4_draft_subject subject = {&g->reply, &g->lookup, 0,
                                        g->executor.pipeline.answer.outcomes};
    return dsv4_speculation_draft(&g->speculation, subject, drafts, count, err);
}

static bool cancelled(void *context)
{
    return dsv4_comm_interrupted(((generation *)context)->executor.comm);
}

static dsv4_status emit(void *context, int32_t token, dsv4_error *err)
{
    generation *g = context;
    if (g->reply.count == 1)
        g->first_token_time = dsv4_now();
    DSV4_TRY(
        dsv4_transcript_add(&g->transcript, token, g->reply.finish == DSV4_FINISH_END_TOKEN, err));
    if (g->transcript.stop.found)
        g->reply.finish = DSV4_FINISH_STOP_STRING;
    return DSV4_OK;
}

static json_t *describe(const generation *g)
{
    static const char *const REASONS[] = {[DSV4_FINISH_END_TOKEN] = "stop",
                                          [DSV4_FINISH_LENGTH] = "length",
                                          [DSV4_FINISH_STOP_STRING] = "stop",
                                          [DSV4_FINISH_CANCELLED] = "cancelled"};
    const dsv4_reply *reply = &g->reply;
    const dsv4_buffer *answer = &g->transcript.answer, *reasoning = &g->transcript.reasoning;
    json_t *object = json_pack("{s:I, s:o, s:o, s:o, s:I, s:s, s:s}", "prompt_tokens",
                               (json_int_t)reply->params.prompt_length, "tokens",
                               dsv4_json_of_ids(reply->tokens, reply->count), "text",
                               dsv4_json_of_text(answer->data, answer->size), "reasoning",
                               dsv4_json_of_text(reasoning->data, reasoning->size), "seed",
                               (json_int_t)reply->params.seed, "finish_reason",
                               REASONS[reply->finish], "arithmetic", g->executor.arithmetic.data);
    const bool ran_out =
        reply->finish == DSV4_FINISH_LENGTH && reply->count > 0 && g->transcript.in_reasoning;
    if (ran_out || dsv4_budget_has_cut(&reply->params.budget, reply->budget))
        object = dsv4_with_key(object, "reasoning_truncated", json_true());
    if (g->cache.path)
        object = dsv4_with_key(object, "cached_tokens", json_integer((json_int_t)g->cache.cached));
    if (!g->speculation.source)
        return object;
    object = dsv4_with_key(object, "drafted", json_integer((json_int_t)g->counts.drafted));
    object = dsv4_with_key(object, "accepted", json_integer((json_int_t)g->counts.accepted));
    return dsv4_with_key(object, "rounds", json_integer((json_int_t)g->counts.rounds));
}

static dsv4_status print_reply(const generation *g, dsv4_error *err)
{
    if (!g->reply.logprobs)
        return dsv4_print_json(describe(g), err);
    dsv4_reply_record record;
    dsv4_status status = dsv4_record_of_reply(&g->reply, &record, err);
    if (status == DSV4_OK)
        status = dsv4_print_json(
            dsv4_with_key(describe(g), "logprobs", dsv4_chat_logprobs(&record, g->input.tokenizer)),
            err);
    dsv4_record_free(&record);
    return status;
}

/* The first token comes with the prompt's step, so the reply's rate counts the others. */
static void log_timings(const generation *g, double started, double ended)
{
    const dsv4_reply *reply = &g->reply;
    const bool any = reply->count > 0, has_read = any || g->silent_seconds > 0;
    const double reading = any ? g->first_token_time - started : g->silent_seconds;
    const double writing = any ? ended - g->first_token_time : 0;
    dsv4_log("load %.2f s | prompt %zu tokens, %.2f s, %.1f tokens/s | reply %zu tokens, %.2f s, "
             "%.1f tokens/s | seed %" PRIu64,
             g->executor.load_seconds, reply->params.prompt_length, reading,
             has_read ? (double)(reply->params.prompt_length - g->cache.cached) / reading : 0,
             reply->count, writing, reply->count > 1 ? (double)(reply->count - 1) / writing : 0,
             reply->params.seed);
    if (g->speculation.source && g->counts.rounds > 0)
        dsv4_log("%zu of %zu drafts were right: %.2f tokens a round", g->counts.accepted,
                 g->counts.drafted, (double)(reply->count - 1) / (double)g->counts.rounds);
}

/* For a reply that needed no second step, or with -n 0 none at all. */
static dsv4_status save_at_end(generation *g, dsv4_error *err)
{
    const dsv4_tokens *prompt = &g->input.prompt.tokens;
    const size_t cached = g->cache.cached;
    if (g->cache.is_outdated && g->reply.params.limit == 0) {
        const dsv4_feed feed = {prompt->ids + cached, prompt->count - cached, cached,
                                .tail = g->executor.tail, .is_silent = true};
        const double started = dsv4_now();
        const dsv4_status status = dsv4_feed_run(&g->executor.pipeline, &feed, err);
        g->silent_seconds = status == DSV4_OK ? dsv4_now() - started : 0;
        if (status == DSV4_STOPPED)
            g->reply.finish = DSV4_FINISH_CANCELLED;
        else
            DSV4_TRY(status);
    }
    if (g->reply.count == 0 && g->reply.finish == DSV4_FINISH_CANCELLED)
        return DSV4_OK;
    return dsv4_prompt_cache_save(&g->cache, &g->executor, prompt, err);
}

static dsv4_status lead(generation *g, dsv4_error *err)
{
    if (g->asked_default)
        dsv4_log("no prompt was given, so the question is: %s", DEFAULT_QUESTION);
    g->transcript =
        dsv4_transcript_start(g->input.tokenizer, g->input.prompt.in_reasoning, !g->output.json,
                              g->admission.stop_strings, g->reply.params.limit);
    dsv4_transcript_lead_in(&g->transcript, &g->input.prompt);
    g->transcript.min_tokens = g->reply.params.min_tokens;
    dsv4_speculation_start(&g->speculation);
    DSV4_TRY(dsv4_speculation_prepare(&g->speculation, &g->reply, &g->lookup, err));
    const dsv4_decode_hooks hooks = {g, forward, cancelled, emit,
                                     g->speculation.source ? draft : NULL};
    DSV4_TRY(dsv4_prompt_cache_restore(&g->cache, &g->executor, &g->input.prompt.tokens, err));
    const bool was_outdated = g->cache.is_outdated;
    const double started = dsv4_now();
    DSV4_TRY(dsv4_decode(&g->reply, &hooks, &g->speculation.draft_length, &g->counts, err));
    const double ended = dsv4_now();

    DSV4_TRY(save_at_end(g, err));
    DSV4_TRY(dsv4_end_errands(&g->executor, err));
    DSV4_TRY(dsv4_transcript_finish(&g->transcript, err));
    if (g->output.json)
        DSV4_TRY(print_reply(g, err));
    /* It was saved after the first token, but a line then would have broken into the reply. */
    if (was_outdated && !g->cache.is_outdated && !g->cache.fault.message[0])
        dsv4_log("%s now has the state of this prompt's %zu tokens", g->cache.path,
                 g->input.prompt.tokens.count);
    log_timings(g, started, ended);
    if (g->cache.fault.message[0])
        return DSV4_FAIL(err, "%s", g->cache.fault.message);
    if (g->reply.finish != DSV4_FINISH_CANCELLED)
        return DSV4_OK;
    dsv4_error_set(err, "stopped by a signal after %zu tokens", g->reply.count);
    return DSV4_STOPPED;
}

static dsv4_status generate(generation *g, dsv4_error *err)
{
    dsv4_executor *executor = &g->executor;
    const dsv4_config *config = &executor->checkpoint.config;
    if (dsv4_executor_leads(executor)) {
        DSV4_TRY(
            dsv4_input_read(executor, &g->prompt_flags, DSV4_PROMPT_TO_ANSWER, &g->input, err));
        DSV4_TRY(dsv4_check_fields(g->input.prompt.request, true, err));
        dsv4_name_unknown_fields(g->input.prompt.request, "");
        DSV4_TRY(dsv4_take_request_numbers(g->input.prompt.request, &g->sampling_flags, err));
        DSV4_TRY(dsv4_admit(&g->sampling_flags, &g->input.prompt, g->input.tokenizer, config,
                            executor->context, &g->admission, err));
        const json_t *replies = dsv4_json_member(g->input.prompt.request, "n");
        if (replies && json_number_value(replies) != 1)
            dsv4_log("warning: n in --messages is not supported, and has no effect");
        if (g->admission.request.wants_logprobs && !g->output.json)
            return DSV4_REFUSE(err, "log-probabilities are printed only with --json; add it");
        DSV4_TRY(dsv4_prompt_cache_check(&g->cache, executor, err));
    }
    DSV4_TRY(dsv4_admission_share(executor->comm, &g->admission, config->shape.vocabulary,
                                  &g->reply, err));
    const dsv4_reply_params request = g->admission.request;

    const size_t positions = request.prompt_length + request.limit;
    DSV4_TRY(dsv4_speculation_open(&g->speculation_flags, executor, &g->speculation, err));
    const dsv4_limits limits =
        dsv4_one_reply_limits(request.prompt_length, positions, (size_t)g->executor_flags.chunk,
                              g->speculation.draft_length.most);
    /* A greedy choice involves no draw, so there is nothing for the other ranks to repeat.
     * Log-probabilities need the logits on rank 0. */
    const bool all_draw = request.wants_logprobs || (!g->output.sample_on_last &&
                                                     !dsv4_sampling_is_greedy(&request.sampling));
    DSV4_TRY(dsv4_executor_start(
        executor, limits, all_draw ? DSV4_LOGITS_TO_ALL : DSV4_TOKEN_TO_FIRST, &g->reply, err));
    return dsv4_executor_leads(executor) ? lead(g, err) : dsv4_follow_with_errands(executor, err);
}

static void declare(void *job, dsv4_flag_groups *groups)
{
    generation *g = job;
    g->executor_flags = dsv4_default_executor_flags;
    g->sampling_flags = dsv4_unset_sampling_flags;
    g->speculation_flags = dsv4_default_speculation_flags;
    dsv4_prompt_flags *prompt = &g->prompt_flags;
    dsv4_add_flags(groups, "Prompt", dsv4_text_options, prompt);
    dsv4_add_flags(groups, NULL, dsv4_messages_options, prompt);
    dsv4_add_flags(groups, NULL, dsv4_chat_options, prompt);
    dsv4_add_flags(groups, NULL, dsv4_prompt_cache_options, &g->cache);
    dsv4_add_flags(groups, "Sampling and output", dsv4_sampling_options, &g->sampling_flags);
    dsv4_add_flags(groups, NULL, OUTPUT_OPTIONS, &g->output);
    dsv4_add_flags(groups, "Speculation", dsv4_speculation_options, &g->speculation_flags);
    dsv4_add_flags(groups, "Model and ranks", dsv4_executor_options, &g->executor_flags);
}

static dsv4_status run(void *job, const dsv4_call *call, dsv4_error *err)
{
    generation *g = job;
    dsv4_prompt_flags *prompt = &g->prompt_flags;
    g->asked_default = !g->executor_flags.model && !g->executor_flags.synthetic.name &&
                       !prompt->text && !prompt->file && !prompt->messages_file &&
                       !prompt->tokens_file;
    if (g->asked_default)
        prompt->text = DEFAULT_QUESTION;

    dsv4_status status = dsv4_executor_open(call->comm, &g->executor_flags, &g->executor, err);
    if (status == DSV4_OK)
        status = generate(g, err);
    dsv4_speculation_free(&g->speculation);
    dsv4_transcript_free(&g->transcript);
    dsv4_admission_free(&g->admission);
    dsv4_input_free(&g->input);
    dsv4_reply_free(&g->reply);
    dsv4_executor_close(&g->executor, status, err);
    return status;
}

const dsv4_mode dsv4_generate_mode = {
    "generate",
    "[generate] [-m MODEL] [-p TEXT | -f FILE | --messages FILE | --tokens FILE] [FLAGS]",
    "answer a prompt (the default)",
    sizeof(generation),
    declare,
    run,
};
