/* dsv4-rank score: the logits of a given text, their digest and its perplexity. */
#include <math.h>

#include "base/log.h"
#include "base/maths.h"
#include "io/store/logits_file.h"
#include "rank/modes/input.h"
#include "rank/modes/mode.h"
#include "rank/modes/one_sequence.h"

/* Every row's logits travel to rank 0, so a large vocabulary shortens the steps. */
static const size_t MOST_LOGIT_BYTES_PER_STEP = (size_t)256 << 20;

typedef struct {
    const char *logits_path;
    bool json;
} output_flags;

static const dsv4_option OUTPUT_OPTIONS[] = {
    {"--logits", "OUT.h5", "write every position's logits to an HDF5 file", DSV4_OPTION_TEXT,
     offsetof(output_flags, logits_path)},
    {"--json", NULL, "print one JSON object", DSV4_OPTION_SWITCH, offsetof(output_flags, json)},
    {0},
};

typedef struct {
    dsv4_executor_flags executor_flags;
    dsv4_prompt_flags prompt_flags;
    output_flags output;
    dsv4_executor executor;

    /* On rank 0. */
    dsv4_input input;
    dsv4_logits_file *file;
    dsv4_sha256 hash;
    double surprise; /* the sum of -log p over all tokens but the first */
} scoring;

static double surprise_at(const float *logits, size_t vocabulary, int32_t token)
{
    double top = -INFINITY, total = 0;
    for (size_t t = 0; t < vocabulary; t++)
        top = logits[t] > top ? logits[t] : top;
    for (size_t t = 0; t < vocabulary; t++)
        total += dsv4_exp(logits[t] - top);
    return dsv4_ln(total) + (top - logits[token]);
}

static dsv4_status take_logits(dsv4_sequence *sequence, size_t first_row, size_t rows,
                               const dsv4_round_output *output, dsv4_error *err)
{
    scoring *s = sequence->owner;
    const float *logits = output->logits;
    const dsv4_tokens *tokens = &s->input.prompt.tokens;
    const size_t vocabulary = s->executor.checkpoint.config.shape.vocabulary;
    for (size_t r = 0; r < rows; r++) {
        const size_t next = first_row + r + 1;
        DSV4_TRY(dsv4_explain_sample_fault(
            dsv4_logits_fault(logits + r * vocabulary, vocabulary, next), err));
        if (next < tokens->count)
            s->surprise += surprise_at(logits + r * vocabulary, vocabulary, tokens->ids[next]);
    }
    dsv4_sha256_add(&s->hash, logits, rows * vocabulary * sizeof *logits);
    return s->file ? dsv4_logits_file_append(s->file, logits, rows, err) : DSV4_OK;
}

static dsv4_status print_scores(scoring *s, dsv4_error *err)
{
    dsv4_digest digest;
    char hex[65];
    DSV4_TRY(dsv4_sha256_finish(&s->hash, &digest, err));
    dsv4_digest_hex(&digest, hex);
    const size_t count = s->input.prompt.tokens.count;
    const double perplexity = count > 1 ? dsv4_exp(s->surprise / (double)(count - 1)) : NAN;
    const char *arithmetic = s->executor.arithmetic.data;

    if (s->output.json)
        return dsv4_print_json(json_pack("{s:I, s:o, s:s, s:s}", "prompt_tokens", (json_int_t)count,
                                         "perplexity",
                                         isfinite(perplexity) ? json_real(perplexity) : json_null(),
                                         "logits_sha256", hex, "arithmetic", arithmetic),
                               err);
    printf("prompt_tokens %zu\nperplexity %.6f\nlogits_sha256 %s\narithmetic %s\n", count,
           perplexity, hex, arithmetic);
    return dsv4_flush_results(err);
}

static dsv4_status feed(void *context, dsv4_error *err)
{
    static const dsv4_sequence_hooks HOOKS = {.on_scores = take_logits};
    scoring *s = context;
    dsv4_replicas one;
    DSV4_TRY(dsv4_executor_open_engines(&s->executor, false, &one, err));
    return dsv4_score_tokens(&s->executor, one.engines, &s->input.prompt.tokens, NULL, &HOOKS, s,
                             err);
}

static dsv4_status lead(scoring *s, dsv4_error *err)
{
    const dsv4_tokens *tokens = &s->input.prompt.tokens;
    s->hash = dsv4_sha256_start();
    const double started = dsv4_now();
    const dsv4_status status = dsv4_executor_run(&s->executor, feed, s, err);
    const double seconds = dsv4_now() - started;
    if (status == DSV4_STOPPED)
        dsv4_error_set(err, "stopped by a signal before the end of the text");
    DSV4_TRY(status);

    if (s->file)
        DSV4_TRY(dsv4_logits_file_commit(s->file, s->executor.arithmetic.data, err));
    DSV4_TRY(print_scores(s, err));
    dsv4_log("load %.2f s | prompt %zu tokens, %.2f s, %.1f tokens/s", s->executor.load_seconds,
             tokens->count, seconds, (double)tokens->count / seconds);
    return DSV4_OK;
}

static dsv4_status score(scoring *s, dsv4_error *err)
{
    dsv4_executor *executor = &s->executor;
    const dsv4_tokens *tokens = &s->input.prompt.tokens;
    const size_t vocabulary = executor->checkpoint.config.shape.vocabulary;
    if (dsv4_executor_leads(executor)) {
        DSV4_TRY(dsv4_executor_check_alone(executor, "score", err));
        DSV4_TRY(dsv4_input_read(executor, &s->prompt_flags, DSV4_PROMPT_TO_SCORE, &s->input, err));
        if (s->output.logits_path)
            DSV4_TRY(dsv4_logits_file_create(s->output.logits_path, tokens->ids, tokens->count,
                                             vocabulary, &s->file, err));
    }
    const size_t rows = dsv4_min(dsv4_min(executor->chunk, tokens->count),
                                 MOST_LOGIT_BYTES_PER_STEP / (vocabulary * sizeof(float)));
    const dsv4_limits limits = {rows, rows, 1, tokens->count, tokens->count};
    DSV4_TRY(dsv4_executor_start(executor, limits, DSV4_LOGITS_TO_FIRST, err));
    return dsv4_executor_leads(executor) ? lead(s, err)
                                         : dsv4_executor_run(executor, NULL, NULL, err);
}

static void declare(void *job, dsv4_flag_groups *groups)
{
    scoring *s = job;
    s->executor_flags = dsv4_default_executor_flags;
    dsv4_add_flags(groups, "Text, which gets no chat markup", dsv4_text_options, &s->prompt_flags);
    dsv4_add_flags(groups, "Output", OUTPUT_OPTIONS, &s->output);
    dsv4_add_flags(groups, "Model and ranks", dsv4_executor_options, &s->executor_flags);
}

static dsv4_status run(void *job, const dsv4_call *call, dsv4_error *err)
{
    scoring *s = job;
    dsv4_status status = dsv4_executor_open(call->comm, &s->executor_flags, &s->executor, err);
    if (status == DSV4_OK)
        status = score(s, err);
    dsv4_sha256_abandon(&s->hash);
    dsv4_logits_file_close(s->file);
    dsv4_input_free(&s->input);
    dsv4_executor_close(&s->executor, status, err);
    return status;
}

const dsv4_mode dsv4_score_mode = {
    "score",
    "score [-m MODEL] (-p TEXT | -f FILE | --tokens FILE) [FLAGS]",
    "give a text's perplexity and logits",
    sizeof(scoring),
    declare,
    run,
};
