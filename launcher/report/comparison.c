/* The headline speeds: each series' fastest run of each test, side by side. */
#include "launcher/report/axis.h"
#include "launcher/report/sections.h"

/* NULL if no run has a rate. */
static const dsv4_bench_run *fastest_run(const dsv4_series *series, const dsv4_workload *workload)
{
    const dsv4_bench_run *fastest = NULL;
    for (const dsv4_bench_run *run = series->runs; run < series->runs + series->run_count; run++)
        if (dsv4_rate_of(run, workload) > (fastest ? dsv4_rate_of(fastest, workload) : -1))
            fastest = run;
    return fastest;
}

static double deviation_of(const dsv4_bench_run *run, const dsv4_workload *workload)
{
    return fmax(dsv4_number_at(dsv4_result_of(run, workload), "stddev_ts"), 0);
}

/* A lone bar would say nothing, so a lone series gets a number. */
static void write_headline(dsv4_buffer *out, const dsv4_series *series,
                           const dsv4_workload *workload)
{
    const dsv4_bench_run *run = fastest_run(series, workload);
    if (!run)
        return;
    dsv4_html(out,
              "<p class=\"headline\"><strong>%s</strong> <span class=\"aside\">tokens/s on "
              "%s</span></p>\n",
              dsv4_figure_spread(dsv4_rate_of(run, workload), deviation_of(run, workload)).text,
              dsv4_figure_count(run->rank_count, "rank").text);
}

static void write_bar(dsv4_buffer *out, const dsv4_study *study, const dsv4_bench_run *run,
                      const dsv4_workload *workload, const dsv4_axis *axis)
{
    const double rate = dsv4_rate_of(run, workload), deviation = deviation_of(run, workload);
    dsv4_html(out, "<div class=\"bar\"><span>");
    dsv4_mark_series(out, study, run->series);
    dsv4_html(out, " <span class=\"aside\">on %s</span></span> <span>%s</span>\n",
              dsv4_figure_count(run->rank_count, "rank").text,
              dsv4_figure_spread(rate, deviation).text);
    dsv4_html(out,
              "<svg class=\"c%zu\" aria-hidden=\"true\"><rect width=\"%.2f%%\" height=\"100%%\" "
              "rx=\"2\"/>",
              dsv4_colour_of(run->series), dsv4_axis_percent(axis, rate));
    if (deviation > 0)
        dsv4_html(out, "<line x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"50%%\" y2=\"50%%\"/>",
                  dsv4_axis_percent(axis, rate - deviation),
                  dsv4_axis_percent(axis, rate + deviation));
    dsv4_html(out, "</svg></div>\n");
}

static void write_bars(dsv4_buffer *out, const dsv4_study *study, const dsv4_workload *workload)
{
    dsv4_axis axis = {0};
    for (size_t s = 0; s < study->series_count; s++) {
        const dsv4_bench_run *run = fastest_run(&study->series[s], workload);
        if (run)
            axis.high = fmax(axis.high, dsv4_rate_of(run, workload) + deviation_of(run, workload));
    }
    for (size_t s = 0; s < study->series_count; s++) {
        const dsv4_bench_run *run = fastest_run(&study->series[s], workload);
        if (run)
            write_bar(out, study, run, workload, &axis);
    }
}

void dsv4_write_comparison(dsv4_buffer *out, const dsv4_study *study)
{
    dsv4_html(out,
              "<p>Tokens per second%s, as the mean ± the standard deviation. With several "
              "sequences, the rate counts them all.</p>\n",
              study->run_count > study->series_count ? " of each series at its fastest rank count"
                                                     : "");
    dsv4_html(out, "<div class=\"panels\">\n");
    for (size_t w = 0; w < study->workload_count; w++) {
        dsv4_html(out, "<figure><figcaption><b>%.80s</b></figcaption>\n",
                  study->workloads[w].title);
        if (study->series_count == 1)
            write_headline(out, study->series, &study->workloads[w]);
        else
            write_bars(out, study, &study->workloads[w]);
        dsv4_html(out, "</figure>\n");
    }
    dsv4_html(out, "</div>\n");
}
