/* dsv4-rank bench: the speed of prompts and of decoding, as llama-bench measures it.
 *
 * Only rank 0 knows the tests. It gives the other ranks one order after another. */
#include "base/log.h"
#include "rank/bench/profile_table.h"
#include "rank/bench/record.h"
#include "rank/bench/report.h"
#include "rank/bench/workload.h"
#include "rank/modes/mode.h"

typedef struct {
    int64_t repetitions;
    int format; /* a dsv4_report_format */
    bool no_warmup, profile;
} run_flags;

static const dsv4_option RUN_OPTIONS[] = {
    {"-r, --repetitions", "N", "how often each test is timed [5]", DSV4_OPTION_INTEGER,
     offsetof(run_flags, repetitions), 1, 1000000},
    {"--no-warmup", NULL, "skip the short untimed run before each test", DSV4_OPTION_SWITCH,
     offsetof(run_flags, no_warmup)},
    {"-o, --output", DSV4_REPORT_FORMATS, "the format of the results [md]", DSV4_OPTION_CHOICE,
     offsetof(run_flags, format)},
    {"--profile", NULL, "show each rank's time by operation, on stderr", DSV4_OPTION_SWITCH,
     offsetof(run_flags, profile)},
    {0},
};

typedef enum {
    RUN_UNTIMED, /* this and the next: follow steps until the pipeline closes */
    RUN_TIMED,
    GIVE_ACCOUNT,
    LEAVE,
} order;

/* What a rank has to say of a test. */
typedef struct {
    dsv4_footprint footprint;
    dsv4_profile profile;
} account;

typedef struct {
    dsv4_engine_flags engine_flags;
    dsv4_suite_flags suite_flags;
    run_flags flags;
    dsv4_engine engine;
    dsv4_profile profile;

    /* On rank 0. */
    dsv4_suite suite;
    dsv4_workload work;
    dsv4_report report;
    double *seconds;   /* [repetitions] */
    account *accounts; /* [ranks] */
} benchmark;

/* Collective. Rank 0's order reaches the others. */
static dsv4_status share_order(benchmark *b, order *next, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_broadcast(b->engine.comm, next, sizeof *next, err));
    b->profile.recording = *next == RUN_TIMED;
    if (*next != GIVE_ACCOUNT)
        return DSV4_OK;
    const account mine = {dsv4_footprint_of(&b->engine), b->profile};
    b->profile = (dsv4_profile){0};
    return dsv4_comm_gather(b->engine.comm, &mine, sizeof mine, b->accounts, err);
}

static dsv4_status follow(benchmark *b, dsv4_error *err)
{
    for (order next = RUN_UNTIMED; next != LEAVE;) {
        DSV4_TRY(share_order(b, &next, err));
        if (next == RUN_UNTIMED || next == RUN_TIMED)
            DSV4_TRY(dsv4_pipeline_follow(&b->engine.pipeline, err));
    }
    return DSV4_OK;
}

/* ---- rank 0 ---- */

static dsv4_status give_order(benchmark *b, order next, dsv4_error *err)
{
    return share_order(b, &next, err);
}

/* Ends a run of steps that came to `status`, so that the others await an order again. */
static dsv4_status end_run(benchmark *b, dsv4_status status, dsv4_error *err)
{
    if (status == DSV4_OK || status == DSV4_STOPPED)
        DSV4_TRY(dsv4_pipeline_close(&b->engine.pipeline, err));
    return status;
}

/* Runs a test once. `seconds` is NULL for a run that does not count. */
static dsv4_status repeat(benchmark *b, const dsv4_test *test, unsigned seed, double *seconds,
                          dsv4_error *err)
{
    DSV4_TRY(give_order(b, RUN_UNTIMED, err));
    DSV4_TRY(end_run(b, dsv4_workload_prepare(&b->work, test, err), err));

    DSV4_TRY(give_order(b, seconds ? RUN_TIMED : RUN_UNTIMED, err));
    const double started = dsv4_now();
    const dsv4_status status = dsv4_workload_run(&b->work, test, seed, err);
    if (seconds)
        *seconds = dsv4_now() - started;
    return end_run(b, status, err);
}

/* One step of each kind touches the buffers and the weights; more would only take time. */
static dsv4_status warm_up(benchmark *b, const dsv4_test *test, dsv4_error *err)
{
    dsv4_test brief = *test;
    brief.prompt = dsv4_min(test->prompt, dsv4_ceil_div(dsv4_test_step_rows(test), test->parallel));
    brief.generated = dsv4_min(test->generated, 1);
    return repeat(b, &brief, 0, NULL, err);
}

static void log_profiles(benchmark *b, const char *name, size_t repetitions)
{
    double seconds = 0;
    for (size_t i = 0; i < repetitions; i++)
        seconds += b->seconds[i];
    for (size_t rank = 0; rank < dsv4_comm_size(b->engine.comm); rank++) {
        dsv4_log("profile of %s on rank %zu, per repetition of %.3f ms:", name, rank,
                 1e3 * seconds / (double)repetitions);
        dsv4_log_profile(&b->accounts[rank].profile, seconds, repetitions);
    }
}

static dsv4_status run_test(benchmark *b, size_t index, dsv4_error *err)
{
    const dsv4_test *test = &b->suite.tests[index];
    char name[DSV4_TEST_NAME_BYTES];
    dsv4_log("test %zu of %zu: %s", index + 1, b->suite.count, dsv4_test_name(test, name));
    dsv4_measurement measured = {time(NULL), b->seconds, (size_t)b->flags.repetitions};
    if (!b->flags.no_warmup)
        DSV4_TRY(warm_up(b, test, err));
    dsv4_progress progress = dsv4_progress_start(name, measured.repetitions);
    for (unsigned i = 0; i < measured.repetitions; i++) {
        DSV4_TRY(repeat(b, test, i + 1, &b->seconds[i], err));
        dsv4_progress_update(&progress, i + 1);
    }

    DSV4_TRY(give_order(b, GIVE_ACCOUNT, err));
    for (size_t rank = 0; rank < dsv4_comm_size(b->engine.comm); rank++) {
        const dsv4_footprint *part = &b->accounts[rank].footprint;
        measured.footprint.cache_bytes_per_token += part->cache_bytes_per_token;
        measured.footprint.peak_bytes += part->peak_bytes;
    }
    if (b->flags.profile)
        log_profiles(b, name, measured.repetitions);
    json_t *record = dsv4_record_make(&b->engine, test, &measured);
    if (!record)
        return DSV4_NO_MEMORY(err);
    dsv4_report_add(&b->report, test, record);
    json_decref(record);
    return dsv4_flush_results(err);
}

static dsv4_status lead(benchmark *b, dsv4_error *err)
{
    dsv4_engine *engine = &b->engine;
    const size_t ranks = dsv4_comm_size(engine->comm);
    DSV4_TRY(dsv4_workload_open(engine, &b->work, err));
    b->seconds = dsv4_arena_take(&engine->arena, (size_t)b->flags.repetitions, sizeof *b->seconds);
    b->accounts = dsv4_arena_take(&engine->arena, ranks, sizeof *b->accounts);
    if (!b->seconds || !b->accounts)
        return DSV4_NO_MEMORY(err);

    b->report = dsv4_report_start((dsv4_report_format)b->flags.format, &b->suite, ranks);
    dsv4_status status = DSV4_OK;
    for (size_t i = 0; status == DSV4_OK && i < b->suite.count; i++)
        status = run_test(b, i, err);
    dsv4_report_finish(&b->report);
    if (status != DSV4_OK && status != DSV4_STOPPED)
        return status;

    DSV4_TRY(give_order(b, LEAVE, err));
    DSV4_TRY(dsv4_flush_results(err));
    if (status == DSV4_STOPPED)
        dsv4_error_set(err, "stopped by a signal after %zu of %zu tests", b->report.printed,
                       b->suite.count);
    return status;
}

static dsv4_status bench(benchmark *b, dsv4_error *err)
{
    dsv4_engine *engine = &b->engine;
    dsv4_limits limits = {0};
    if (dsv4_engine_leads(engine)) {
        DSV4_TRY(dsv4_suite_make(&b->suite_flags, &b->suite, err));
        DSV4_TRY(dsv4_workload_limits(engine, &b->suite, &limits, err));
    }
    DSV4_TRY(dsv4_comm_broadcast(engine->comm, &b->flags.profile, sizeof b->flags.profile, err));
    engine->profile = b->flags.profile ? &b->profile : NULL;
    DSV4_TRY(dsv4_engine_start(engine, limits, DSV4_LOGITS_TO_FIRST, NULL, err));
    return dsv4_engine_leads(engine) ? lead(b, err) : follow(b, err);
}

static dsv4_status run(dsv4_comm *comm, int count, char *const *args, dsv4_error *err)
{
    benchmark b = {.engine_flags = dsv4_default_engine_flags, .flags.repetitions = 5};
    const dsv4_option_group groups[] = {
        {"Tests, for every combination; a LIST is like 16,32 or 1-4 or 16-64+16 or 1-64*2",
         dsv4_suite_options, &b.suite_flags},
        {"Timing and output", RUN_OPTIONS, &b.flags},
        {"Model and ranks", dsv4_engine_options, &b.engine_flags},
    };
    bool answered;
    DSV4_TRY(dsv4_mode_parse(comm, &dsv4_bench_mode, groups, DSV4_COUNT(groups), count, args,
                             &answered, err));
    if (answered)
        return DSV4_OK;

    dsv4_status status = dsv4_engine_open(comm, &b.engine_flags, &b.engine, err);
    if (status == DSV4_OK)
        status = bench(&b, err);
    dsv4_suite_free(&b.suite);
    dsv4_engine_close(&b.engine, status, err);
    return status;
}

const dsv4_mode dsv4_bench_mode = {
    "bench",
    "bench [-m MODEL] [-p LIST] [-n LIST] [-d LIST] [--parallel LIST] [FLAGS]",
    "measure speed, as llama-bench does",
    run,
};
