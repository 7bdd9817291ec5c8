#include "rank/modes/bench/runner.h"

#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "rank/modes/bench/profile_table.h"

typedef enum {
    RUN_UNTIMED, /* this and the next: follow steps until rank 0 releases them */
    RUN_TIMED,
    GIVE_TIMELINE,
    GIVE_ACCOUNT,
    LEAVE,
} command;

/* What a rank has to say of a test. */
typedef struct dsv4_account {
    dsv4_footprint footprint;
    dsv4_profile profile;
} account;

/* Clocks drift, so they are compared for every run. */
static dsv4_status share_timeline(dsv4_runner *r, dsv4_error *err)
{
    dsv4_comm *comm = r->executor->comm;
    dsv4_timeline_settle(&r->timeline);
    DSV4_TRY(dsv4_comm_compare_clocks(comm, r->clocks_ahead, err));
    DSV4_TRY(dsv4_comm_gather_buffers(comm, &r->timeline.work, r->all_work, err));
    return dsv4_comm_gather_buffers(comm, &r->timeline.receipts, r->all_receipts, err);
}

static dsv4_status share_account(dsv4_runner *r, dsv4_error *err)
{
    const account mine = {dsv4_footprint_of(r->executor), r->profile};
    r->profile = (dsv4_profile){0};
    return dsv4_comm_gather(r->executor->comm, &mine, sizeof mine, r->accounts, err);
}

/* Collective. Rank 0's command reaches the others. */
static dsv4_status share_command(dsv4_runner *r, command *next, dsv4_error *err)
{
    DSV4_TRY(dsv4_comm_broadcast(r->executor->comm, next, sizeof *next, err));
    r->profile.recording = *next == RUN_TIMED;
    r->executor->pipeline.timeline = *next == RUN_TIMED ? &r->timeline : NULL;
    if (*next == RUN_TIMED)
        dsv4_timeline_clear(&r->timeline);
    return *next == GIVE_TIMELINE  ? share_timeline(r, err)
           : *next == GIVE_ACCOUNT ? share_account(r, err)
                                   : DSV4_OK;
}

dsv4_status dsv4_runner_follow(dsv4_runner *runner, dsv4_error *err)
{
    for (command next = RUN_UNTIMED; next != LEAVE;) {
        DSV4_TRY(share_command(runner, &next, err));
        if (next == RUN_UNTIMED || next == RUN_TIMED)
            DSV4_TRY(dsv4_executor_run(runner->executor, NULL, NULL, err));
    }
    return DSV4_OK;
}

void dsv4_runner_free(dsv4_runner *runner)
{
    dsv4_timeline_free(&runner->timeline);
    for (size_t rank = 0; rank < DSV4_MAX_RANKS; rank++) {
        dsv4_buffer_free(&runner->all_work[rank]);
        dsv4_buffer_free(&runner->all_receipts[rank]);
    }
}

/* ---- rank 0 ---- */

static dsv4_status give_command(dsv4_runner *r, command next, dsv4_error *err)
{
    return share_command(r, &next, err);
}

dsv4_status dsv4_runner_lead(dsv4_runner *runner, dsv4_error *err)
{
    dsv4_executor *executor = runner->executor;
    runner->seconds = dsv4_arena_take(&executor->arena, runner->repetitions, sizeof(double));
    runner->accounts =
        dsv4_arena_take(&executor->arena, dsv4_comm_size(executor->comm), sizeof(account));
    return dsv4_workload_open(executor, &runner->work, err);
}

dsv4_status dsv4_runner_dismiss(dsv4_runner *runner, dsv4_error *err)
{
    return give_command(runner, LEAVE, err);
}

typedef struct {
    dsv4_workload *work;
    const dsv4_test *test;
    unsigned seed;
    double ended;
} trial;

static dsv4_status prepare(void *context, dsv4_error *err)
{
    const trial *t = context;
    return dsv4_workload_prepare(t->work, t->test, t->seed, err);
}

static dsv4_status perform(void *context, dsv4_error *err)
{
    trial *t = context;
    const dsv4_status status = dsv4_workload_run(t->work, err);
    t->ended = dsv4_now();
    return status;
}

static dsv4_status run_once(dsv4_runner *r, const dsv4_test *test, command kind, unsigned seed,
                            double *ended, dsv4_error *err)
{
    trial t = {&r->work, test, seed};
    DSV4_TRY(give_command(r, RUN_UNTIMED, err));
    DSV4_TRY(dsv4_executor_run(r->executor, prepare, &t, err));
    DSV4_TRY(give_command(r, kind, err));
    DSV4_TRY(dsv4_executor_run(r->executor, perform, &t, err));
    *ended = t.ended;
    return DSV4_OK;
}

/* One step of each kind touches the buffers and the weights; more would only take time. */
static dsv4_status warm_up(dsv4_runner *r, const dsv4_test *test, dsv4_error *err)
{
    dsv4_test brief = *test;
    brief.prompt = dsv4_min(test->prompt, dsv4_ceil_div(dsv4_test_step_rows(test), test->parallel));
    brief.generated = dsv4_min(test->generated, 1);
    double ignored;
    return run_once(r, &brief, RUN_UNTIMED, 0, &ignored, err);
}

static dsv4_status repeat(dsv4_runner *r, const dsv4_test *test, const char *name, unsigned index,
                          dsv4_error *err)
{
    dsv4_timed_run run = {r->executor->grid, r->all_work, r->all_receipts, r->clocks_ahead};
    DSV4_TRY(run_once(r, test, RUN_TIMED, index + 1, &run.ended, err));
    run.started = r->work.started;
    r->seconds[index] = run.ended - run.started;
    DSV4_TRY(give_command(r, GIVE_TIMELINE, err));
    dsv4_add_time_splits(&run, r->splits);
    return r->trace ? dsv4_trace_add(r->trace, name, &run, err) : DSV4_OK;
}

static void log_profiles(dsv4_runner *r, const char *name)
{
    double seconds = 0;
    for (size_t i = 0; i < r->repetitions; i++)
        seconds += r->seconds[i];
    for (size_t rank = 0; rank < dsv4_comm_size(r->executor->comm); rank++) {
        dsv4_log("profile of %s on rank %zu, per repetition of %.3f ms:", name, rank,
                 1e3 * seconds / (double)r->repetitions);
        dsv4_log_profile(&r->accounts[rank].profile, seconds, r->repetitions);
    }
}

static dsv4_status take_percentiles(dsv4_latencies *all, double out[2], dsv4_error *err)
{
    out[0] = dsv4_latencies_percentile(all, 50);
    out[1] = dsv4_latencies_percentile(all, 99);
    return all->waits.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_runner_measure(dsv4_runner *runner, const dsv4_test *test, dsv4_measurement *out,
                                dsv4_error *err)
{
    char name[DSV4_TEST_NAME_BYTES];
    dsv4_test_name(test, name);
    *out = (dsv4_measurement){time(NULL), runner->seconds, runner->repetitions,
                              .splits = runner->splits};
    if (runner->warms_up)
        DSV4_TRY(warm_up(runner, test, err));
    memset(runner->splits, 0, sizeof runner->splits);
    runner->work.first_token.waits.size = runner->work.next_token.waits.size = 0;
    dsv4_progress progress = dsv4_progress_start(name, runner->repetitions);
    for (unsigned i = 0; i < runner->repetitions; i++) {
        DSV4_TRY(repeat(runner, test, name, i, err));
        dsv4_progress_update(&progress, i + 1);
    }

    DSV4_TRY(give_command(runner, GIVE_ACCOUNT, err));
    for (size_t rank = 0; rank < dsv4_comm_size(runner->executor->comm); rank++) {
        const dsv4_footprint *part = &runner->accounts[rank].footprint;
        if (dsv4_place_of(runner->executor->grid, rank).replica == 0)
            out->footprint.cache_bytes_per_token += part->cache_bytes_per_token;
        out->footprint.peak_bytes += part->peak_bytes;
    }
    if (runner->executor->profile)
        log_profiles(runner, name);
    DSV4_TRY(take_percentiles(&runner->work.first_token, out->first_token, err));
    return take_percentiles(&runner->work.next_token, out->next_token, err);
}
