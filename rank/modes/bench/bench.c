/* dsv4-rank bench: the speed of prompts and of decoding, as llama-bench measures it. */
#include <unistd.h>

#include "base/log.h"
#include "io/store/tree_file.h"
#include "rank/modes/bench/details.h"
#include "rank/modes/bench/report.h"
#include "rank/modes/bench/results.h"
#include "rank/modes/bench/runner.h"
#include "rank/modes/mode.h"

typedef struct {
    int64_t repetitions;
    int format; /* a dsv4_report_format */
    int samples_on_last;
    bool no_warmup, profile, details;
    const char *results_path, *label, *trace_path;
} run_flags;

#define FIELD(name) offsetof(run_flags, name)

static const dsv4_option RUN_OPTIONS[] = {
    {"-r, --repetitions", "N", "how often each test is timed [5]", DSV4_OPTION_INTEGER,
     FIELD(repetitions), 1, 1000000},
    {"--no-warmup", NULL, "skip the short untimed run before each test", DSV4_OPTION_SWITCH,
     FIELD(no_warmup)},
    {"--sample-on", "all|last", "logits go to rank 0, or stay on the last as in a batch [all]",
     DSV4_OPTION_CHOICE, FIELD(samples_on_last)},
    {"-o, --output", DSV4_REPORT_FORMATS, "the format of the results [md]", DSV4_OPTION_CHOICE,
     FIELD(format)},
    {"--details", NULL, "add Markdown tables of latencies and of each rank's time",
     DSV4_OPTION_SWITCH, FIELD(details)},
    {"--h5", "OUT.h5", "also store the results and the environment, for dsv4 report",
     DSV4_OPTION_TEXT, FIELD(results_path)},
    {"--label", "TEXT", "what a report calls this run", DSV4_OPTION_TEXT, FIELD(label)},
    {"--trace", "OUT.json", "write a timeline of all ranks, for Perfetto", DSV4_OPTION_TEXT,
     FIELD(trace_path)},
    {"--profile", NULL, "show each rank's time by operation, on stderr", DSV4_OPTION_SWITCH,
     FIELD(profile)},
    {0},
};

typedef struct {
    dsv4_executor_flags executor_flags;
    dsv4_suite_flags suite_flags;
    run_flags flags;
    dsv4_results_heading heading;
    dsv4_executor executor;
    dsv4_runner runner;

    /* On rank 0. */
    dsv4_suite suite;
    dsv4_inventory inventory;
    dsv4_report report;
    dsv4_trace trace;
    json_t *results;
    double next_save;
} benchmark;

/* The file is written whole, so a long run of short tests does not save after each. */
static dsv4_status save_results(benchmark *b, bool is_final, dsv4_error *err)
{
    const double started = dsv4_now();
    if (!b->flags.results_path || b->report.printed == 0 || (!is_final && started < b->next_save))
        return DSV4_OK;
    DSV4_TRY(dsv4_tree_file_write(b->flags.results_path, DSV4_BENCH_FORMAT, b->results, err));
    b->next_save = started + 10 * (dsv4_now() - started);
    return DSV4_OK;
}

/* A run without a result leaves an earlier run's files alone. */
static dsv4_status save_files(benchmark *b, dsv4_error *err)
{
    DSV4_TRY(save_results(b, true, err));
    return b->flags.trace_path && b->report.printed > 0 ? dsv4_trace_commit(&b->trace, err)
                                                        : DSV4_OK;
}

static dsv4_status run_test(benchmark *b, size_t index, dsv4_error *err)
{
    const dsv4_test *test = &b->suite.tests[index];
    char name[DSV4_TEST_NAME_BYTES];
    dsv4_log("test %zu of %zu: %s", index + 1, b->suite.count, dsv4_test_name(test, name));
    dsv4_measurement measured;
    DSV4_TRY(dsv4_runner_measure(&b->runner, test, &measured, err));
    json_t *record = dsv4_record_make(&b->executor, &b->inventory, test, &measured);
    if (json_array_append_new(json_object_get(b->results, "tests"), record) != 0)
        return DSV4_NO_MEMORY(err);
    dsv4_report_add(&b->report, test, record);
    DSV4_TRY(dsv4_flush_results(err));
    return save_results(b, false, err);
}

static dsv4_status lead(benchmark *b, dsv4_error *err)
{
    b->heading.label = b->flags.label;
    b->heading.planned_tests = b->suite.count;
    b->results = dsv4_results_start(&b->executor, &b->inventory, b->heading);
    if (!b->results)
        return DSV4_NO_MEMORY(err);
    b->runner.repetitions = (size_t)b->flags.repetitions;
    b->runner.warms_up = !b->flags.no_warmup;
    b->runner.trace = b->flags.trace_path ? &b->trace : NULL;
    DSV4_TRY(dsv4_runner_lead(&b->runner, err));

    b->report =
        dsv4_report_start((dsv4_report_format)b->flags.format, &b->suite, b->inventory.ranks);
    dsv4_status status = DSV4_OK;
    for (size_t i = 0; status == DSV4_OK && i < b->suite.count; i++)
        status = run_test(b, i, err);
    dsv4_report_finish(&b->report);
    if (b->flags.details && b->flags.format == DSV4_REPORT_MARKDOWN && b->report.printed > 0)
        dsv4_print_details(json_object_get(b->results, "tests"));
    if (status != DSV4_OK && status != DSV4_STOPPED) {
        save_files(b, &(dsv4_error){0});
        return status;
    }

    DSV4_TRY(dsv4_runner_dismiss(&b->runner, err));
    DSV4_TRY(save_files(b, err));
    DSV4_TRY(dsv4_flush_results(err));
    if (status == DSV4_STOPPED)
        dsv4_error_set(err, "stopped by a signal after %zu of %zu tests", b->report.printed,
                       b->suite.count);
    return status;
}

/* On rank 0. Whatever can be refused is refused before the model is loaded. */
static dsv4_status prepare(benchmark *b, dsv4_limits *limits, dsv4_error *err)
{
    const run_flags *flags = &b->flags;
    DSV4_TRY(dsv4_suite_make(&b->suite_flags, &b->suite, err));
    DSV4_TRY(dsv4_workload_limits(&b->executor, &b->suite, limits, err));
    if (flags->results_path)
        DSV4_TRY(dsv4_tree_file_check_path(flags->results_path, DSV4_BENCH_FORMAT, err));
    if (!flags->trace_path)
        return DSV4_OK;
    DSV4_TRY(
        dsv4_trace_create(flags->trace_path, b->executor.comm, b->executor.grid, &b->trace, err));
    dsv4_draft results;
    if (!flags->results_path)
        return DSV4_OK;
    /* Its draft was removed above, so if there is one now, it is the trace's. */
    DSV4_TRY(dsv4_draft_name(flags->results_path, &results, err));
    return access(results.partial.text, F_OK) == 0
               ? DSV4_REFUSE(err, "--h5 and --trace name the same file, %s", flags->trace_path)
               : DSV4_OK;
}

static dsv4_status bench(benchmark *b, dsv4_error *err)
{
    dsv4_executor *executor = b->runner.executor = &b->executor;
    dsv4_limits limits = {0};
    if (dsv4_executor_leads(executor))
        DSV4_TRY(prepare(b, &limits, err));
    DSV4_TRY(dsv4_comm_broadcast(executor->comm, &b->flags.profile, sizeof b->flags.profile, err));
    executor->needs_its_limits = true;
    executor->profile = b->flags.profile ? &b->runner.profile : NULL;
    DSV4_TRY(dsv4_executor_start(
        executor, limits, b->flags.samples_on_last ? DSV4_TOKEN_TO_FIRST : DSV4_LOGITS_TO_ALL,
        err));
    DSV4_TRY(dsv4_inventory_take(executor, &b->inventory, err));
    return dsv4_executor_leads(executor) ? lead(b, err) : dsv4_runner_follow(&b->runner, err);
}

static void declare(void *job, dsv4_flag_groups *groups)
{
    benchmark *b = job;
    b->executor_flags = dsv4_default_executor_flags;
    b->flags = (run_flags){.repetitions = 5, .label = ""};
    dsv4_add_flags(
        groups, "Tests, for every combination; a LIST is like 16,32 or 1-4 or 16-64+16 or 1-64*2",
        dsv4_suite_options, &b->suite_flags);
    dsv4_add_flags(groups, "Timing and output", RUN_OPTIONS, &b->flags);
    dsv4_add_flags(groups, "Model and ranks", dsv4_executor_options, &b->executor_flags);
}

static dsv4_status run(void *job, const dsv4_call *call, dsv4_error *err)
{
    benchmark *b = job;
    b->heading = (dsv4_results_heading){.count = call->count, .args = call->args};
    dsv4_status status = dsv4_executor_open(call->comm, &b->executor_flags, &b->executor, err);
    if (status == DSV4_OK)
        status = bench(b, err);
    json_decref(b->results);
    dsv4_trace_close(&b->trace);
    dsv4_inventory_free(&b->inventory);
    dsv4_suite_free(&b->suite);
    dsv4_workload_close(&b->runner.work);
    dsv4_executor_close(&b->executor, status, err);
    dsv4_runner_free(&b->runner);
    return status;
}

const dsv4_mode dsv4_bench_mode = {
    "bench",
    "bench [-m MODEL] [-p LIST] [-n LIST] [-d LIST] [--parallel LIST] [FLAGS]",
    "measure speed, as llama-bench does",
    sizeof(benchmark),
    declare,
    run,
};
