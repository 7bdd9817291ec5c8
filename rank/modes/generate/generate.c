/* dsv4-rank generate: one prompt, one streamed reply. */
#include <inttypes.h>

#include "base/log.h"
#include "io/json_build.h"
#include "io/text/python_json.h"
#include "rank/api/openai/fields.h"
#include "rank/api/schema_flags.h"
#include "rank/engine/executor/speculation.h"
#include "rank/engine/scheduler/capacity.h"
#include "rank/modes/generate/printer.h"
#include "rank/modes/generate/prompt_cache.h"
#include "rank/modes/input.h"
#include "rank/modes/mode.h"
#include "rank/modes/one_sequence.h"
#include "rank/sample/serialized_reply.h"

static const char DEFAULT_QUESTION[] = "What is 47 + 38?";

typedef struct {
    int sample_on_last;
    bool json;
} output_flags;

static const dsv4_option OUTPUT_OPTIONS[] = {
    {"--sample-on", "all|last", "which ranks sample; the tokens are the same [all]",
     DSV4_OPTION_CHOICE, offsetof(output_flags, sample_on_last)},
    {"--json", NULL, "print one JSON object at the end instead of streaming", DSV4_OPTION_SWITCH,
     offsetof(output_flags, json)},
    {0},
};

typedef struct {
    dsv4_executor_flags executor_flags;
    dsv4_prompt_flags prompt_flags;
    dsv4_sampling_flags sampling_flags;
    dsv4_schema_flags schema_flags;
    dsv4_speculation_flags speculation_flags;
    output_flags output;

    dsv4_executor executor;

    /* On rank 0. */
    bool asked_default;
    dsv4_input input;
    dsv4_prompt_cache cache;
    dsv4_sampler scratch;
    dsv4_api_config api;
    dsv4_request request;
    dsv4_engine *engine;
    dsv4_printer printer;
    double started, first_token, ended;
} generation;

static dsv4_status on_output(void *context, const dsv4_output *output, dsv4_error *err)
{
    generation *g = context;
    g->ended = dsv4_now();
    if (g->printer.transcript.tokens == 0)
        g->first_token = g->ended;
    return output->kind == DSV4_OUTPUT_TOKEN ? dsv4_printer_add(&g->printer, output, err) : DSV4_OK;
}

static dsv4_status save_prompt(void *context, dsv4_error *err)
{
    generation *g = context;
    return dsv4_prompt_cache_save(&g->cache, g->engine, &g->request.prompts->tokens, err);
}

static json_t *describe_job(const generation *g, dsv4_engine_counts counts)
{
    json_t *object = g->cache.path ? json_pack("{sI}", "cached_tokens", (json_int_t)g->cache.cached)
                                   : json_object();
    if (!g->engine->drafts.source && counts.drafted == 0)
        return object;
    return dsv4_with_keys(object, json_pack("{sI, sI, sI}", "drafted", (json_int_t)counts.drafted,
                                            "accepted", (json_int_t)counts.accepted, "rounds",
                                            (json_int_t)counts.rounds));
}

/* The first token comes with the prompt's step, so the reply's rate counts the others. */
static void log_timings(const generation *g, dsv4_engine_counts counts)
{
    const dsv4_choice *choice = g->request.choices;
    const size_t prompt = choice->prompt->tokens.count, tokens = choice->record.count;
    const bool has_read =
        tokens > 0 || (counts.computed > 0 && choice->finish == DSV4_FINISH_LENGTH);
    const double reading = has_read ? g->first_token - g->started : 0;
    const double writing = g->ended - g->first_token;
    dsv4_log("load %.2f s | prompt %zu tokens, %.2f s, %.1f tokens/s | reply %zu tokens, %.2f s, "
             "%.1f tokens/s | seed %" PRIu64,
             g->executor.load_seconds, prompt, reading,
             has_read ? (double)counts.computed / reading : 0, tokens, writing,
             tokens > 1 ? (double)(tokens - 1) / writing : 0, choice->seed);
    if ((g->engine->drafts.source || counts.drafted > 0) && counts.rounds > 0)
        dsv4_log("%zu of %zu drafts were right: %.2f tokens a round", counts.accepted,
                 counts.drafted, (double)(tokens - 1) / (double)counts.rounds);
}

static dsv4_status run_request(void *context, dsv4_error *err)
{
    generation *g = context;
    dsv4_replicas one;
    const dsv4_tokens *prompt = &g->request.prompts->tokens;
    g->cache.origin.arithmetic = g->executor.arithmetic.data;
    DSV4_TRY(dsv4_executor_open_engines(&g->executor, false, &one, err));
    g->engine = one.engines;
    DSV4_TRY(dsv4_prompt_cache_restore(&g->cache, g->engine, prompt, err));
    g->request.caches_prompt = g->cache.is_outdated;
    g->started = dsv4_now();
    DSV4_TRY(dsv4_request_submit(&g->request, &one, NULL, on_output, g, err));
    const dsv4_status status = dsv4_run_with_progress(
        &g->executor, g->engine, prompt->count - g->cache.cached, save_prompt, g, err);
    if (status != DSV4_STOPPED)
        DSV4_TRY(status);
    DSV4_TRY(dsv4_request_check(&g->request, err));
    return save_prompt(g, err);
}

static dsv4_status lead(generation *g, dsv4_error *err)
{
    const dsv4_choice *choice = g->request.choices;
    if (g->asked_default)
        dsv4_log("no prompt was given, so the question is: %s", DEFAULT_QUESTION);
    g->printer = (dsv4_printer){choice, !g->output.json, dsv4_choice_transcript(choice)};
    DSV4_TRY(dsv4_executor_run(&g->executor, run_request, g, err));
    DSV4_TRY(dsv4_printer_finish(&g->printer, err));
    const dsv4_engine_counts counts = dsv4_engine_count(g->engine);
    if (g->output.json)
        DSV4_TRY(dsv4_printer_json(&g->printer, g->executor.arithmetic.data,
                                   describe_job(g, counts), err));
    /* It was saved after the first token, but a line then would have broken into the reply. */
    if (g->request.caches_prompt && !g->cache.is_outdated && !g->cache.fault.message[0])
        dsv4_log("%s now has the state of this prompt's %zu tokens", g->cache.path,
                 choice->prompt->tokens.count);
    log_timings(g, counts);
    if (g->cache.fault.message[0])
        return DSV4_FAIL(err, "%s", g->cache.fault.message);
    if (choice->finish != DSV4_FINISH_CANCELLED)
        return DSV4_OK;
    dsv4_error_set(err, "stopped by a signal after %zu tokens", choice->record.count);
    return DSV4_STOPPED;
}

/* Unlike a batch's defaults, these flags win over the fields of --messages. */
static dsv4_status admit(generation *g, dsv4_error *err)
{
    dsv4_executor *executor = &g->executor;
    const dsv4_config *model = &executor->checkpoint.config;
    DSV4_TRY(dsv4_executor_check_alone(executor, "generate", err));
    DSV4_TRY(dsv4_input_read(executor, &g->prompt_flags, DSV4_PROMPT_TO_ANSWER, &g->input, err));
    const json_t *body = g->input.prompt.request, *samples = dsv4_json_member(body, "n");
    DSV4_TRY(dsv4_check_fields(body, true, err));
    dsv4_name_unknown_fields(body, "");
    DSV4_TRY(dsv4_take_sampling_fields(body, &g->sampling_flags, err));
    DSV4_TRY(dsv4_reply_scratch_init(&g->scratch, model->shape.vocabulary, executor->context, err));
    DSV4_TRY(dsv4_schema_flags_read(&g->schema_flags, &g->sampling_flags.format, err));
    g->scratch.masker = &executor->masker;
    g->api = (dsv4_api_config){.model = model,
                               .context = executor->context,
                               .tokenizer = g->input.tokenizer,
                               .scratch = &g->scratch};
    g->request = (dsv4_request){&g->api, .samples = 1};
    DSV4_TRY(dsv4_request_make_prompts(&g->request, 1, err));
    *g->request.prompts = g->input.prompt;
    g->input.prompt = (dsv4_prompt){0};
    DSV4_TRY(dsv4_request_admit(&g->request, &g->sampling_flags, 0, err));
    if (samples && json_number_value(samples) != 1)
        dsv4_log("warning: n in --messages is not supported, and has no effect");
    if (g->request.shows_logprobs && !g->output.json)
        return DSV4_REFUSE(err, "log-probabilities are printed only with --json; add it");
    return dsv4_prompt_cache_check(&g->cache, executor, err);
}

static dsv4_status generate(generation *g, dsv4_error *err)
{
    dsv4_executor *executor = &g->executor;
    if (dsv4_executor_leads(executor))
        DSV4_TRY(admit(g, err));
    DSV4_TRY(dsv4_choose_drafts(&g->speculation_flags, executor, err));
    if (!dsv4_executor_leads(executor)) {
        DSV4_TRY(dsv4_executor_start(executor, (dsv4_limits){0}, DSV4_LOGITS_TO_ALL, err));
        return dsv4_executor_run(executor, NULL, NULL, err);
    }
    const dsv4_reply *reply = &g->request.choices->sequence->reply;
    const dsv4_reply_params *params = &reply->params;
    executor->tokenizer = reply->matcher.grammar ? g->input.tokenizer : NULL;
    const size_t drafts =
        dsv4_max(executor->drafts.most, executor->tokenizer ? executor->drafts.most_forced : 0);
    dsv4_limits limits = dsv4_one_reply_limits(
        params->prompt_length, params->prompt_length + params->limit, executor->chunk, drafts);
    limits.serialized_bytes = dsv4_reply_serialized_bytes(reply);
    limits.prefixes = g->cache.path != NULL;
    limits.slots += limits.prefixes;
    /* A greedy choice involves no draw, so there is nothing for the other ranks to repeat. */
    const bool all_sample =
        !g->output.sample_on_last && !dsv4_sampling_is_greedy(&params->sampling);
    DSV4_TRY(dsv4_executor_start(executor, limits,
                                 all_sample ? DSV4_LOGITS_TO_ALL : DSV4_TOKEN_TO_FIRST, err));
    return lead(g, err);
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
    dsv4_add_flags(groups, NULL, dsv4_schema_options, &g->schema_flags);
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
    dsv4_transcript_free(&g->printer.transcript);
    dsv4_request_free(&g->request);
    dsv4_sampler_free(&g->scratch);
    json_decref(g->schema_flags.schema);
    dsv4_input_free(&g->input);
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
