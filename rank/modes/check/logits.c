#include "rank/modes/check/logits.h"

#include <string.h>

#include "base/random.h"
#include "rank/engine/executor/load_watch.h"
#include "rank/engine/placement/fitting.h"
#include "rank/model/cut.h"
#include "rank/modes/one_sequence.h"

/* Chunks of a prompt, a short window, and then single tokens. */
static const size_t STEPS[] = {32, 32, 32, 32, 5, 1, 1, 1};
enum { MOST_ROWS = 32 };

static void make_tokens(const dsv4_config *config, int32_t tokens[DSV4_CHECKED_TOKENS])
{
    uint64_t seed = 1;
    for (size_t i = 0; i < DSV4_CHECKED_TOKENS; i++)
        tokens[i] = (int32_t)dsv4_random_below(&seed, config->shape.vocabulary);
}

/* NCCL's links are timed with messages as large as a step's, so steps have room for -ub. */
dsv4_limits dsv4_check_limits(const dsv4_executor *executor)
{
    return (dsv4_limits){dsv4_max(dsv4_choose_chunk(executor->flags->chunk, false, 1), MOST_ROWS),
                         MOST_ROWS, 1, DSV4_CHECKED_TOKENS, DSV4_CHECKED_TOKENS};
}

typedef struct {
    dsv4_sha256 hash;
    size_t vocabulary;
} digesting;

static void add_logits(digesting *d, size_t rows, const float *logits)
{
    dsv4_sha256_add(&d->hash, logits, rows * d->vocabulary * sizeof *logits);
}

static dsv4_status finish(digesting *d, dsv4_status status, dsv4_digest *out, dsv4_error *err)
{
    if (status == DSV4_OK)
        status = dsv4_sha256_finish(&d->hash, out, err);
    dsv4_sha256_abandon(&d->hash);
    return status;
}

/* ---- One rank ---- */

typedef struct {
    const dsv4_executor *executor;
    const dsv4_model_sizes *sizes;
    digesting digest;
    int32_t tokens[DSV4_CHECKED_TOKENS];
    size_t cut_bytes; /* for each token */
    uint8_t *cuts;    /* what each step left for the next part, and then what it leaves */
    float *logits;
} lone_run;

static dsv4_status run_steps(lone_run *run, dsv4_stage *stage, bool is_last, dsv4_error *err)
{
    for (size_t i = 0, position = 0; i < DSV4_COUNT(STEPS); position += STEPS[i++]) {
        const uint32_t rows = (uint32_t)STEPS[i];
        const dsv4_segment segment = {0, (uint32_t)position, rows, rows};
        uint8_t *cut = run->cuts + position * run->cut_bytes;
        DSV4_TRY(dsv4_stage_run(stage, &(dsv4_step){&segment, 1, run->tokens + position}, cut,
                                is_last ? (void *)run->logits : cut, err));
        if (is_last)
            add_logits(&run->digest, rows, run->logits);
    }
    return DSV4_OK;
}

static dsv4_status run_part(lone_run *run, size_t first, size_t end, dsv4_error *err)
{
    const dsv4_executor *executor = run->executor;
    dsv4_stage_options options = {
        first,
        end,
        {MOST_ROWS, MOST_ROWS, 1, DSV4_CHECKED_TOKENS, DSV4_CHECKED_TOKENS},
        !executor->flags->no_cache_rounding,
        .backend = dsv4_executor_backend(executor)};
    const dsv4_loader loader = {.checkpoint = &executor->checkpoint,
                                .residency = executor->site.gpu.present ? DSV4_UPLOAD_TO_GPU
                                                                        : DSV4_REPACK_ALL,
                                .err = err};
    dsv4_stage *stage;
    const dsv4_weight_sizes part = dsv4_stage_sizes(run->sizes, first, end);
    DSV4_TRY(dsv4_stage_load_watched(
        executor->comm, loader, dsv4_resident_bytes(&part, loader.residency), &options, &stage));
    const dsv4_status status =
        run_steps(run, stage, end == executor->checkpoint.config.layer_count, err);
    dsv4_stage_free(stage);
    return status;
}

/* As many layers as take half of the rank's memory, and at least one. */
static size_t end_of_part(const dsv4_site *site, const dsv4_model_sizes *sizes, size_t first)
{
    const uint64_t room = (site->gpu.present ? site->gpu.free_bytes : site->machine.memory) / 2;
    size_t end = first + 1;
    for (; end < sizes->layer_count; end++) {
        const dsv4_weight_sizes larger = dsv4_stage_sizes(sizes, first, end + 1);
        if (dsv4_resident_bytes(&larger, DSV4_UPLOAD_TO_GPU) > room)
            break;
    }
    return end;
}

dsv4_status dsv4_digest_alone(const dsv4_executor *executor, const dsv4_model_sizes *sizes,
                              dsv4_digest *out, dsv4_error *err)
{
    const dsv4_config *config = &executor->checkpoint.config;
    lone_run run = {executor,
                    sizes,
                    {dsv4_sha256_start(), config->shape.vocabulary},
                    .cut_bytes = dsv4_most_cut_bytes(config)};
    make_tokens(config, run.tokens);
    dsv4_arena arena = {0};
    run.cuts = dsv4_arena_take(&arena, DSV4_CHECKED_TOKENS, run.cut_bytes);
    run.logits = dsv4_arena_take(&arena, MOST_ROWS, config->shape.vocabulary * sizeof(float));
    dsv4_status status = arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
    for (size_t first = 0, end; status == DSV4_OK && first < config->layer_count; first = end) {
        end = end_of_part(&executor->site, sizes, first);
        status = run_part(&run, first, end, err);
    }
    dsv4_arena_free(&arena);
    return finish(&run.digest, status, out, err);
}

/* ---- The whole job ---- */

static dsv4_status on_scores(dsv4_sequence *sequence, size_t position, size_t rows,
                             const dsv4_round_output *output, dsv4_error *err)
{
    (void)position, (void)err;
    add_logits(sequence->owner, rows, output->logits);
    return DSV4_OK;
}

static dsv4_status digest_replica(dsv4_executor *executor, dsv4_engine *engine, dsv4_digest *out,
                                  dsv4_error *err)
{
    static const dsv4_sequence_hooks HOOKS = {.on_scores = on_scores};
    int32_t tokens[DSV4_CHECKED_TOKENS];
    make_tokens(&executor->checkpoint.config, tokens);
    digesting d = {dsv4_sha256_start(), executor->checkpoint.config.shape.vocabulary};
    const dsv4_status status = dsv4_score_tokens(
        executor, engine, &(dsv4_tokens){tokens, DSV4_CHECKED_TOKENS}, STEPS, &HOOKS, &d, err);
    if (status == DSV4_STOPPED)
        dsv4_error_set(err, "stopped by a signal while comparing logits");
    return finish(&d, status, out, err);
}

typedef struct {
    dsv4_executor *executor;
    const dsv4_digest *expected;
    dsv4_digest *out;
} joint_run;

static dsv4_status digest_replicas(void *context, dsv4_error *err)
{
    const joint_run *run = context;
    dsv4_replicas replicas;
    DSV4_TRY(dsv4_executor_open_engines(run->executor, false, &replicas, err));
    for (size_t i = 0; i < replicas.count; i++) {
        DSV4_TRY(digest_replica(run->executor, &replicas.engines[i], run->out, err));
        if (memcmp(run->out, run->expected, sizeof *run->out) != 0)
            break;
    }
    return DSV4_OK;
}

dsv4_status dsv4_digest_together(dsv4_executor *executor, const dsv4_digest *expected,
                                 dsv4_digest *out, dsv4_error *err)
{
    return dsv4_executor_run(executor, digest_replicas, &(joint_run){executor, expected, out}, err);
}
