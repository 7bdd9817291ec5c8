/* The table of every test: its speed, its latencies and its share of the memory's bandwidth. */
#include "base/util.h"
#include "launcher/report/sections.h"

static const char *const LATENCY_KEYS[] = {"ttft_p50_ns", "ttft_p99_ns", "itl_p50_ns",
                                           "itl_p99_ns"};

static void write_share(dsv4_buffer *out, double share)
{
    dsv4_html(out, "<td>%s", dsv4_figure_percent(share).text);
    if (!isnan(share))
        dsv4_html(out,
                  "<svg class=\"meter\" aria-hidden=\"true\"><rect width=\"%.2f%%\" "
                  "height=\"100%%\"/></svg>",
                  100 * fmin(share, 1));
    dsv4_html(out, "</td>");
}

static void write_row(dsv4_buffer *out, const dsv4_study *study, const dsv4_bench_run *run,
                      const dsv4_workload *workload)
{
    const json_t *result = dsv4_result_of(run, workload);
    dsv4_html(out, "<tr><th class=\"group\">%.80s</th>", workload->title);
    dsv4_mark_series_cell(out, study, run->series);
    dsv4_html(
        out, "<td>%zu</td><td>%s</td>", run->rank_count,
        dsv4_figure_spread(dsv4_rate_of(run, workload), dsv4_number_at(result, "stddev_ts")).text);
    for (size_t i = 0; i < DSV4_COUNT(LATENCY_KEYS); i++)
        dsv4_html(out, "<td>%s</td>",
                  dsv4_figure_time(dsv4_number_at(result, LATENCY_KEYS[i])).text);
    write_share(out, dsv4_number_at(result, "bandwidth_share"));
    dsv4_html(out, "</tr>\n");
}

static bool is_largest_with(const dsv4_series *series, const dsv4_bench_run *run,
                            const dsv4_workload *workload)
{
    while (++run <= dsv4_largest_run(series))
        if (dsv4_result_of(run, workload))
            return false;
    return true;
}

static void write_table(dsv4_buffer *out, const dsv4_study *study, bool every_run)
{
    dsv4_html_table_start(out);
    dsv4_html(out, "<th class=\"words\">Test</th>");
    dsv4_mark_series_heading(out, study);
    dsv4_html(
        out,
        "<th>Ranks</th><th>Tokens/s</th><th>First token,<br>median</th><th>p99</th>"
        "<th>Between tokens,<br>median</th><th>p99</th><th>Job’s share of<br>its memory limit</th>"
        "</tr></thead>\n");
    for (size_t w = 0; w < study->workload_count; w++) {
        const dsv4_workload *workload = &study->workloads[w];
        dsv4_html(out, "<tbody>");
        for (const dsv4_bench_run *run = study->runs; run < study->runs + study->run_count; run++)
            if (dsv4_result_of(run, workload) &&
                (every_run || is_largest_with(&study->series[run->series], run, workload)))
                write_row(out, study, run, workload);
        dsv4_html(out, "</tbody>");
    }
    dsv4_html_table_end(out);
}

void dsv4_write_latency(dsv4_buffer *out, const dsv4_study *study)
{
    const bool abridged =
        study->test_count > DSV4_MOST_OPEN_ROWS && study->run_count > study->series_count;
    dsv4_html(
        out,
        "<p>The time to the first token after a prompt, and between generated tokens. "
        "Decoding reads the weights anew at each step, so memory bandwidth limits it; the last "
        "column is the share of that limit that the whole job reached, waiting included.%s</p>\n",
        abridged ? " This table has each series at its largest rank count." : "");
    write_table(out, study, !abridged);
    if (!abridged)
        return;
    dsv4_html(out, "<details><summary>Table of every run</summary>\n");
    write_table(out, study, true);
    dsv4_html(out, "</details>\n");
}
