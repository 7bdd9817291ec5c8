/* dsv4 sweep: the same benchmark at several numbers of ranks, and a report of them all. */
#include <string.h>

#include "base/log.h"
#include "io/store/durable.h"
#include "launcher/commands.h"
#include "launcher/run/supervise.h"
#include "launcher/sweep/results.h"

static void print_help(void)
{
    puts("Usage: dsv4 sweep [--ranks LIST] [--dir FOLDER] [FLAGS OF dsv4 run] [FLAGS OF bench]\n\n"
         "Runs `dsv4 run bench` at each number of ranks, and writes a report. Run again, it\n"
         "measures only what is missing. For example:\n\n"
         "  dsv4 sweep --synthetic v4-flash --ranks 4,8,16 -p 8192 -n 64 -d 0,32768");
    dsv4_options_print(&(dsv4_option_group){"Flags", dsv4_sweep_options}, 1, stdout);
}

static void choose_counts(const dsv4_launch *launch, dsv4_number_list *counts)
{
    const size_t most = dsv4_launch_most_ranks(launch);
    for (size_t ranks = launch->ranks_per_stage; ranks < most; ranks *= 2)
        counts->at[counts->count++] = ranks;
    counts->at[counts->count++] = most;
}

static dsv4_status measure(const dsv4_sweep_flags *flags, dsv4_launch *launch, size_t ranks,
                           dsv4_error *err)
{
    dsv4_sweep_result result;
    DSV4_TRY(dsv4_sweep_result_find(flags, launch, ranks, &result, err));
    dsv4_log("sweep: %zu rank%s%s%s", ranks, ranks > 1 ? "s" : "",
             result.complete ? ", already measured at " : "",
             result.complete ? result.started : "");
    if (result.complete)
        return DSV4_OK;
    dsv4_words args = {0};
    dsv4_words_extend(&args, &flags->run.rank_args);
    dsv4_words_add(&args, "--h5");
    dsv4_words_add(&args, result.target.text);
    const dsv4_status status =
        args.failed ? DSV4_NO_MEMORY(err) : dsv4_launch_run(launch, ranks, &args, err);
    dsv4_words_free(&args);
    if (!flags->run.dry_run)
        DSV4_TRY(dsv4_sweep_result_keep(&result, err));
    return status;
}

/* The most ranks go first, but a run that was cut short before, and may be again, goes last. */
static dsv4_status order_runs(const dsv4_sweep_flags *flags, const dsv4_launch *launch,
                              dsv4_number_list *out, dsv4_error *err)
{
    dsv4_number_list cut_short = {0};
    for (size_t i = flags->counts.count; i-- > 0;) {
        dsv4_sweep_result result;
        DSV4_TRY(dsv4_sweep_result_find(flags, launch, flags->counts.at[i], &result, err));
        dsv4_number_list *list = result.exists && !result.complete ? &cut_short : out;
        list->at[list->count++] = flags->counts.at[i];
    }
    for (size_t i = 0; i < cut_short.count; i++)
        out->at[out->count++] = cut_short.at[i];
    return DSV4_OK;
}

/* If the most ranks refuse the job, the flags are wrong; if only fewer do, the model is too large
 * for them, which is no failure. */
static dsv4_status measure_all(const dsv4_sweep_flags *flags, dsv4_launch *launch,
                               const dsv4_number_list *order, dsv4_error *err)
{
    const size_t most = flags->counts.at[flags->counts.count - 1];
    size_t failures = 0;
    for (size_t i = 0; i < order->count; i++) {
        const size_t ranks = order->at[i];
        const dsv4_status status = measure(flags, launch, ranks, err);
        if ((status == DSV4_BAD_INPUT && ranks == most) || launch->events.lost_results)
            return status;
        if (status != DSV4_OK && status != DSV4_STOPPED && err->message[0])
            dsv4_log("error: %s", err->message);
        if (status == DSV4_STOPPED ||
            (launch->events.signalled && (status != DSV4_OK || i + 1 < order->count))) {
            dsv4_error_set(err, "the sweep was stopped; run it again to measure the rest");
            return DSV4_STOPPED;
        }
        if (status != DSV4_OK)
            dsv4_log("sweep: going on without the run of %zu rank%s", ranks, ranks > 1 ? "s" : "");
        failures += status == DSV4_FAILED;
    }
    return failures == 0
               ? DSV4_OK
               : DSV4_FAIL(err, "%zu of the sweep's %zu runs failed", failures, order->count);
}

/* Of whatever results there are, those of earlier sweeps with these flags too. */
static dsv4_status report(const dsv4_sweep_flags *flags, const dsv4_launch *launch, dsv4_error *err)
{
    dsv4_path page;
    DSV4_TRY(dsv4_path_join(flags->folder.text, "report.html", &page, err));
    const char *lead = flags->folder.text[0] == '-' ? "./" : "";
    dsv4_words args = {0};
    dsv4_words_format(&args, "-o=%s", page.text);
    dsv4_sweep_result result;
    for (size_t ranks = 1; ranks <= DSV4_MOST_RANKS; ranks++)
        if (dsv4_sweep_result_find(flags, launch, ranks, &result, err) == DSV4_OK && result.exists)
            dsv4_words_format(&args, "%s%s", lead, result.path.text);
    const dsv4_status status = args.failed      ? DSV4_NO_MEMORY(err)
                               : args.count > 1 ? dsv4_report_command((int)args.count, args.at, err)
                                                : DSV4_OK;
    if (status == DSV4_OK && args.count > 1)
        dsv4_log("sweep: the report is %s", page.text);
    dsv4_words_free(&args);
    return status;
}

static dsv4_status sweep(dsv4_sweep_flags *flags, dsv4_error *err)
{
    dsv4_launch launch = {0};
    DSV4_TRY(dsv4_launch_prepare(&flags->run, &launch, err));
    if (flags->counts.count == 0)
        choose_counts(&launch, &flags->counts);
    dsv4_number_list order = {0};
    DSV4_TRY(order_runs(flags, &launch, &order, err));
    if (flags->run.dry_run)
        return measure_all(flags, &launch, &order, err);
    DSV4_TRY(dsv4_make_folder(flags->folder.text, 0777, err));

    dsv4_error outcome = {0};
    const dsv4_status status = measure_all(flags, &launch, &order, &outcome);
    if (status != DSV4_BAD_INPUT)
        DSV4_TRY(report(flags, &launch, err));
    *err = outcome;
    return status;
}

dsv4_status dsv4_sweep_command(int count, char *const *args, dsv4_error *err)
{
    dsv4_hold_stop_signal();
    dsv4_sweep_flags flags;
    dsv4_status status = dsv4_sweep_flags_parse(count, args, &flags, err);
    if (status == DSV4_OK && flags.run.help)
        print_help();
    else if (status == DSV4_OK)
        status = sweep(&flags, err);
    dsv4_sweep_flags_free(&flags);
    return status;
}
