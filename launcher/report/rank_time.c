/* How each rank spent a test's time, as stacked bars. */
#include <string.h>

#include "base/util.h"
#include "launcher/report/axis.h"
#include "launcher/report/sections.h"

/* The names are also the style sheet's classes. */
static const struct {
    const char *key, *name;
} PARTS[] = {
    {"rank_compute_ns", "compute"}, {"rank_transfer_ns", "transfer"}, {"rank_wait_ns", "waiting"}};

/* In pixels. Bars grow thinner until the chart has its usual height, and then it grows taller. */
enum { TALLEST_ROW = 22, THINNEST_ROW = 4, USUAL_HEIGHT = 224, LABEL_HEIGHT = 14 };
enum { ENOUGH_OPEN_CHARTS = 12 };

static double rank_value(const json_t *result, const char *key, size_t rank)
{
    return dsv4_number_of(json_array_get(json_object_get(result, key), rank));
}

static size_t count_timed_ranks(const dsv4_bench_run *run, const json_t *result)
{
    return dsv4_min(json_array_size(json_object_get(result, PARTS[0].key)), run->rank_count);
}

static bool is_timed(const dsv4_bench_run *run)
{
    for (size_t t = 0; t < json_array_size(run->tests); t++)
        if (count_timed_ranks(run, json_array_get(run->tests, t)) > 0)
            return true;
    return false;
}

bool dsv4_has_rank_times(const dsv4_study *study)
{
    for (size_t r = 0; r < study->run_count; r++)
        if (is_timed(&study->runs[r]))
            return true;
    return false;
}

static double total_time(const json_t *result, size_t rank)
{
    double total = 0;
    for (size_t p = 0; p < DSV4_COUNT(PARTS); p++)
        total += fmax(rank_value(result, PARTS[p].key, rank), 0);
    return total;
}

/* ---- Charts ---- */

static void write_bar(dsv4_buffer *out, const dsv4_bench_run *run, const json_t *result,
                      size_t rank, size_t row_height)
{
    const dsv4_axis axis = {.high = total_time(result, rank)};
    const size_t gap = 1 + row_height / 8;
    dsv4_html(out, "<g><title>Rank %zu on %.64s", rank, dsv4_host_of(run, rank));
    for (size_t p = 0; p < DSV4_COUNT(PARTS); p++)
        dsv4_html(out, "%s %s %s", p ? "," : ":", PARTS[p].name,
                  dsv4_figure_time(rank_value(result, PARTS[p].key, rank)).text);
    dsv4_html(out, "</title>");
    double left = 0;
    for (size_t p = 0; p < DSV4_COUNT(PARTS); p++) {
        const double width = dsv4_axis_percent(&axis, rank_value(result, PARTS[p].key, rank));
        dsv4_html(out,
                  "<rect class=\"%s\" x=\"%.2f%%\" y=\"%zu\" width=\"%.2f%%\" height=\"%zu\"/>",
                  PARTS[p].name, left, rank * row_height, width, row_height - gap);
        left += width;
    }
    dsv4_html(out, "</g>\n");
}

/* There is little room, so the host goes without its domain. */
static void write_label(dsv4_buffer *out, const dsv4_bench_run *run, size_t rank, size_t row_height)
{
    const size_t baseline = rank * row_height + row_height / 2 + 3;
    const char *host = dsv4_host_of(run, rank);
    const bool is_address = host[strspn(host, "0123456789.")] == '\0';
    dsv4_buffer name = {0};
    dsv4_buffer_append(&name, host, is_address ? strlen(host) : strcspn(host, "."));
    dsv4_html(out,
              "<text class=\"y\" x=\"-28\" y=\"%zu\">%.12s</text>"
              "<text class=\"y rank\" x=\"-5\" y=\"%zu\">%zu</text>\n",
              baseline, name.data ? name.data : "", baseline, rank);
    out->failed |= name.failed;
    dsv4_buffer_free(&name);
}

static void write_chart(dsv4_buffer *out, const dsv4_bench_run *run, const dsv4_workload *workload)
{
    const json_t *result = dsv4_result_of(run, workload);
    const size_t ranks = count_timed_ranks(run, result);
    if (ranks == 0)
        return;
    const size_t row_height = dsv4_max(dsv4_min(USUAL_HEIGHT / ranks, TALLEST_ROW), THINNEST_ROW);
    dsv4_html(out,
              "<figure><figcaption><b>%.80s</b> <span class=\"aside\">%s</span></figcaption>\n"
              "<div class=\"stacks\"><svg role=\"img\" aria-label=\"%.80s\" height=\"%zu\">\n",
              workload->title, dsv4_figure_time(total_time(result, 0)).text, workload->title,
              ranks * row_height);
    for (size_t rank = 0; rank < ranks; rank++) {
        if (rank % dsv4_ceil_div(LABEL_HEIGHT, row_height) == 0)
            write_label(out, run, rank, row_height);
        write_bar(out, run, result, rank, row_height);
    }
    for (size_t percent = 0; percent <= 100; percent += 25)
        dsv4_html(out, "<text class=\"x\" x=\"%zu%%\" y=\"100%%\" dy=\"14\">%zu%%</text>", percent,
                  percent);
    dsv4_html(out, "</svg></div></figure>\n");
}

/* ---- The table ---- */

static void write_rows(dsv4_buffer *out, const dsv4_bench_run *run, const dsv4_workload *workload)
{
    const json_t *result = dsv4_result_of(run, workload);
    dsv4_html(out, "<tbody>");
    for (size_t rank = 0; rank < count_timed_ranks(run, result); rank++) {
        dsv4_html(out, "<tr><th class=\"group\">%.80s</th><td>%zu</td><th>%.64s</th>",
                  workload->title, rank, dsv4_host_of(run, rank));
        for (size_t p = 0; p < DSV4_COUNT(PARTS); p++)
            dsv4_html(out, "<td>%s</td>",
                      dsv4_figure_time(rank_value(result, PARTS[p].key, rank)).text);
        dsv4_html(out, "<td>%s</td></tr>\n",
                  dsv4_figure_percent(rank_value(result, "rank_bandwidth_share", rank)).text);
    }
    dsv4_html(out, "</tbody>");
}

static void write_table(dsv4_buffer *out, const dsv4_study *study, const dsv4_bench_run *run)
{
    dsv4_html_details_start(out,
                            json_array_size(run->tests) * run->rank_count <= DSV4_MOST_OPEN_ROWS);
    dsv4_html(out, "Table of times</summary>\n");
    dsv4_html_table_start(out);
    dsv4_html(
        out,
        "<th class=\"words\">Test</th><th>Rank</th><th class=\"words\">Host</th><th>Compute</th>"
        "<th>Transfer</th><th>Waiting</th><th>Rank’s bandwidth<br>use while "
        "computing</th></tr></thead>\n");
    for (size_t w = 0; w < study->workload_count; w++)
        write_rows(out, run, &study->workloads[w]);
    dsv4_html_table_end(out);
    dsv4_html(out, "</details>\n");
}

/* ---- The section ---- */

static void write_run(dsv4_buffer *out, const dsv4_study *study, const dsv4_bench_run *run,
                      bool open)
{
    dsv4_html_details_start(out, open);
    dsv4_mark_run(out, study, run);
    dsv4_html(out, "</summary>\n<ul class=\"legend\">");
    for (size_t p = 0; p < DSV4_COUNT(PARTS); p++)
        dsv4_html(
            out,
            "<li><svg class=\"swatch\" aria-hidden=\"true\"><rect class=\"%s\" width=\"100%%\" "
            "height=\"100%%\"/></svg>%s</li>",
            PARTS[p].name, PARTS[p].name);
    dsv4_html(out, "</ul>\n<div class=\"panels\">\n");
    for (size_t w = 0; w < study->workload_count; w++)
        write_chart(out, run, &study->workloads[w]);
    dsv4_html(out, "</div>\n");
    write_table(out, study, run);
    dsv4_html(out, "</details>\n");
}

void dsv4_write_rank_time(dsv4_buffer *out, const dsv4_study *study)
{
    dsv4_html(out,
              "<p>Each bar is one rank’s time in a mean repetition. Transfer is time "
              "held up by an input on its way. If one rank computes much longer than the others, "
              "give it fewer layers with <code>--split</code>.</p>\n");
    size_t open_charts = 0;
    for (const dsv4_series *series = study->series; series < study->series + study->series_count;
         series++) {
        bool is_largest = true;
        for (size_t r = series->run_count; r-- > 0;) {
            const dsv4_bench_run *run = &series->runs[r];
            if (!is_timed(run))
                continue;
            const bool open = is_largest && open_charts < ENOUGH_OPEN_CHARTS;
            write_run(out, study, run, open);
            open_charts += open ? json_array_size(run->tests) : 0;
            is_largest = false;
        }
    }
}
