/* Throughput and efficiency against the number of ranks. */
#include <stdlib.h>

#include <string.h>

#include "base/util.h"
#include "launcher/report/line_chart.h"
#include "launcher/report/sections.h"

/* The smallest run that has a rate, or NULL. */
static const dsv4_bench_run *baseline_of(const dsv4_series *series, const dsv4_workload *workload)
{
    for (size_t r = 0; r < series->run_count; r++)
        if (dsv4_rate_of(&series->runs[r], workload) > 0)
            return &series->runs[r];
    return NULL;
}

static size_t count_rates(const dsv4_series *series, const dsv4_workload *workload)
{
    size_t count = 0;
    for (size_t r = 0; r < series->run_count; r++)
        count += dsv4_rate_of(&series->runs[r], workload) > 0;
    return count;
}

static bool is_swept(const dsv4_study *study, const dsv4_workload *workload)
{
    for (size_t s = 0; s < study->series_count; s++)
        if (count_rates(&study->series[s], workload) > 1)
            return true;
    return false;
}

bool dsv4_has_rank_counts(const dsv4_study *study)
{
    for (size_t w = 0; w < study->workload_count; w++)
        if (is_swept(study, &study->workloads[w]))
            return true;
    return false;
}

/* A lone run has a throughput to compare, but no efficiency. */
static bool is_shown(const dsv4_series *series, const dsv4_workload *workload, dsv4_chart_kind kind)
{
    return count_rates(series, workload) >= (kind == DSV4_RATE_BY_RANKS ? 1 : 2);
}

static double speedup_of(const dsv4_series *series, const dsv4_bench_run *run,
                         const dsv4_workload *workload)
{
    return dsv4_rate_of(run, workload) / dsv4_rate_of(baseline_of(series, workload), workload);
}

/* The series must be shown. y is NaN if this run lacks the test. */
static dsv4_point point_of(const dsv4_series *series, const dsv4_bench_run *run,
                           const dsv4_workload *workload, dsv4_chart_kind kind)
{
    const double ranks = (double)run->rank_count;
    if (kind == DSV4_RATE_BY_RANKS)
        return (dsv4_point){run, ranks, dsv4_rate_of(run, workload),
                            dsv4_number_at(dsv4_result_of(run, workload), "stddev_ts")};
    const double rank_ratio = ranks / (double)baseline_of(series, workload)->rank_count;
    return (dsv4_point){run, ranks, speedup_of(series, run, workload) / rank_ratio, NAN};
}

/* ---- Charts ---- */

static void write_legend(dsv4_buffer *out, const dsv4_study *study, dsv4_chart_kind kind)
{
    dsv4_html(out, "<ul class=\"legend\">");
    for (size_t s = 0; s < study->series_count; s++) {
        if (kind == DSV4_EFFICIENCY_BY_RANKS && study->series[s].run_count == 1)
            continue;
        dsv4_html(out, "<li>");
        dsv4_mark_series(out, study, s);
        dsv4_mark_synthetic(out, study->series[s].runs);
        dsv4_html(out, "</li>");
    }
    dsv4_html(out, "</ul>\n");
}

static void write_chart(dsv4_buffer *out, const dsv4_study *study, const dsv4_workload *workload,
                        dsv4_chart_kind kind)
{
    dsv4_line_chart chart = {kind, workload->title,
                             workload->decodes_one_sequence ? "one sequence" : "",
                             calloc(study->run_count, sizeof(dsv4_point))};
    if (!chart.points) {
        out->failed = true;
        return;
    }
    for (const dsv4_bench_run *run = study->runs; run < study->runs + study->run_count; run++) {
        const dsv4_series *series = &study->series[run->series];
        if (is_shown(series, workload, kind) && !isnan(dsv4_rate_of(run, workload)))
            chart.points[chart.count++] = point_of(series, run, workload, kind);
    }
    dsv4_line_chart_write(out, study, &chart);
    free(chart.points);
}

/* ---- The table, with a column for each rank count ---- */

/* 0 after the largest. */
static size_t next_rank_count(const dsv4_study *study, size_t after)
{
    size_t next = 0;
    for (const dsv4_bench_run *run = study->runs; run < study->runs + study->run_count; run++)
        if (run->rank_count > after && (next == 0 || run->rank_count < next))
            next = run->rank_count;
    return next;
}

static void write_cell(dsv4_buffer *out, const dsv4_series *series, size_t ranks,
                       const dsv4_workload *workload, dsv4_chart_kind kind)
{
    const dsv4_bench_run *run = series->runs;
    while (run->rank_count < ranks && run < dsv4_largest_run(series))
        run++;
    const dsv4_point point = point_of(series, run, workload, kind);
    if (run->rank_count != ranks || isnan(point.y))
        dsv4_html(out, "<td>–</td>");
    else if (kind == DSV4_RATE_BY_RANKS)
        dsv4_html(out, "<td>%s</td>", dsv4_figure_spread(point.y, point.deviation).text);
    else
        dsv4_html(out, "<td>%s <span class=\"aside\">%s×</span></td>",
                  dsv4_figure_percent(point.y).text,
                  dsv4_figure_rounded(speedup_of(series, run, workload)).text);
}

static void write_rows(dsv4_buffer *out, const dsv4_study *study, const dsv4_workload *workload,
                       dsv4_chart_kind kind)
{
    dsv4_html(out, "<tbody>");
    for (size_t s = 0; s < study->series_count; s++) {
        if (!is_shown(&study->series[s], workload, kind))
            continue;
        dsv4_html(out, "<tr><th class=\"group\">%.80s</th>", workload->title);
        dsv4_mark_series_cell(out, study, s);
        for (size_t ranks = next_rank_count(study, 0); ranks; ranks = next_rank_count(study, ranks))
            write_cell(out, &study->series[s], ranks, workload, kind);
        dsv4_html(out, "</tr>\n");
    }
    dsv4_html(out, "</tbody>");
}

static void write_table(dsv4_buffer *out, const dsv4_study *study, dsv4_chart_kind kind)
{
    dsv4_html_details_start(out,
                            study->workload_count * study->series_count <= DSV4_MOST_OPEN_ROWS);
    dsv4_html(out, "Table of %s</summary>\n",
              kind == DSV4_RATE_BY_RANKS ? "tokens per second" : "efficiency and speed-up");
    dsv4_html_table_start(out);
    dsv4_html(out, "<th class=\"words\">Test</th>");
    dsv4_mark_series_heading(out, study);
    for (size_t ranks = next_rank_count(study, 0); ranks; ranks = next_rank_count(study, ranks))
        dsv4_html(out, "<th>%s</th>", dsv4_figure_count(ranks, "rank").text);
    dsv4_html(out, "</tr></thead>\n");
    for (size_t w = 0; w < study->workload_count; w++)
        if (is_swept(study, &study->workloads[w]))
            write_rows(out, study, &study->workloads[w], kind);
    dsv4_html_table_end(out);
    dsv4_html(out, "</details>\n");
}

/* ---- What else changed with the rank count ---- */

static double setting_of(const dsv4_bench_run *run, const char *key)
{
    return dsv4_number_at(json_array_get(run->tests, 0), key);
}

static bool setting_differs(const dsv4_series *series, const char *key)
{
    double least = INFINITY, most = 0;
    for (size_t r = 0; r < series->run_count; r++) {
        least = fmin(least, setting_of(&series->runs[r], key));
        most = fmax(most, setting_of(&series->runs[r], key));
    }
    return least < most;
}

static void write_caveats(dsv4_buffer *out, const dsv4_series *series)
{
    static const struct {
        const char *key, *subject;
    } SETTINGS[] = {
        {"n_threads", "Threads per rank"},
        {"n_shards", "Shards of a stage"},
        {"n_replicas", "Replicas"},
        {"n_ubatch", "Tokens per step"},
        {"n_cpu_moe", "Layers with experts in host memory"},
        {"n_paged_layers", "Layers paged from disk"},
    };
    for (size_t i = 0; i < DSV4_COUNT(SETTINGS); i++) {
        if (!setting_differs(series, SETTINGS[i].key))
            continue;
        dsv4_html(out,
                  "<p class=\"caveat\">%s differ within <bdi>%.48s</bdi>: ", SETTINGS[i].subject,
                  series->name);
        for (size_t r = 0; r < series->run_count; r++)
            dsv4_html(out, "%s%s on %s", r ? ", " : "",
                      dsv4_figure_whole(setting_of(&series->runs[r], SETTINGS[i].key)).text,
                      dsv4_figure_count(series->runs[r].rank_count, "rank").text);
        dsv4_html(out, ". So its curves show more than the effect of adding ranks.</p>\n");
    }
}

/* ---- The sections ---- */

static void write_section(dsv4_buffer *out, const dsv4_study *study, dsv4_chart_kind kind)
{
    for (size_t s = 0; s < study->series_count; s++)
        write_caveats(out, &study->series[s]);
    write_legend(out, study, kind);
    dsv4_html(out, "<div class=\"panels\">\n");
    for (size_t w = 0; w < study->workload_count; w++)
        if (is_swept(study, &study->workloads[w]))
            write_chart(out, study, &study->workloads[w], kind);
    dsv4_html(out, "</div>\n");
    write_table(out, study, kind);
}

/* Says of the tests that decode one sequence, if there are any, what they `can_expect`. */
static void write_lone_decoding(dsv4_buffer *out, const dsv4_study *study, const char *can_expect)
{
    size_t named = 0;
    for (const dsv4_workload *w = study->workloads; w < study->workloads + study->workload_count;
         w++)
        if (w->decodes_one_sequence &&
            (w == study->workloads || strcmp(w->family, w[-1].family) != 0))
            dsv4_html(out, "%s%.80s", named++ ? "; " : " One sequence’s decoding (", w->family);
    if (named > 0)
        dsv4_html(out, ") %s.", can_expect);
}

void dsv4_write_throughput(dsv4_buffer *out, const dsv4_study *study)
{
    dsv4_html(out, "<p>The upright strokes span one standard deviation each way.");
    write_lone_decoding(out, study, "gains only from more shards, since stages run in turn");
    dsv4_html(out, "</p>\n");
    write_section(out, study, DSV4_RATE_BY_RANKS);
}

void dsv4_write_efficiency(dsv4_buffer *out, const dsv4_study *study)
{
    dsv4_html(out,
              "<p>Efficiency is the speed-up over the series’ smallest rank count that ran the "
              "test, divided by the ratio of ranks. The dashed line is perfect scaling.");
    write_lone_decoding(out, study, "halves its efficiency when the stages double");
    dsv4_html(out, "</p>\n");
    write_section(out, study, DSV4_EFFICIENCY_BY_RANKS);
}
