/* What was measured: a card for each series, and what to bear in mind about them. */
#include "launcher/report/sections.h"

enum { MOST_NAMED = 2 };

static void write_model(dsv4_buffer *out, const dsv4_bench_run *run)
{
    dsv4_html(out, "<dt>Model</dt><dd><bdi>%.120s</bdi>", dsv4_text_at(run->model, "name"));
    dsv4_mark_synthetic(out, run);
    dsv4_html(out,
              "<br><span class=\"aside\">%.48s</span></dd>\n"
              "<dt>Size</dt><dd>%s parameters, %s</dd>\n",
              dsv4_text_at(run->model, "type"),
              dsv4_figure_parameters(dsv4_number_at(run->model, "parameters")).text,
              dsv4_figure_bytes(dsv4_number_at(run->model, "bytes")).text);
}

/* The first few of the values that the ranks have under `key`. */
static void write_distinct(dsv4_buffer *out, const json_t *ranks, const char *key)
{
    json_t *seen = json_object();
    for (size_t r = 0; r < json_array_size(ranks); r++) {
        const char *text = dsv4_text_or(json_array_get(ranks, r), key, NULL);
        if (!text || json_object_get(seen, text))
            continue;
        if (json_object_size(seen) < MOST_NAMED)
            dsv4_html(out, "%s<bdi>%.64s</bdi>", json_object_size(seen) ? ", " : "", text);
        out->failed |= json_object_set_new(seen, text, json_null()) != 0;
    }
    if (json_object_size(seen) > MOST_NAMED)
        dsv4_html(out, " and %zu more", json_object_size(seen) - MOST_NAMED);
    json_decref(seen);
}

static void write_grid(dsv4_buffer *out, const dsv4_bench_run *run)
{
    const json_t *test = json_array_get(run->tests, 0);
    const double replicas = dsv4_number_at(test, "n_replicas"),
                 shards = dsv4_number_at(test, "n_shards");
    if (replicas > 1)
        dsv4_html(out, " <span class=\"aside\">dp %s</span>", dsv4_figure_whole(replicas).text);
    if (shards > 1)
        dsv4_html(out, " <span class=\"aside\">tp %s</span>", dsv4_figure_whole(shards).text);
}

static void write_card(dsv4_buffer *out, const dsv4_series *series)
{
    const dsv4_bench_run *largest = dsv4_largest_run(series);
    const bool has_gpu = json_object_get(json_array_get(largest->ranks, 0), "device");
    dsv4_html(out, "<article class=\"c%zu\"><h3>", dsv4_colour_of(largest->series));
    dsv4_mark_swatch(out, largest->series);
    dsv4_html(out, "<bdi>%.120s</bdi></h3>\n<dl>", series->name);
    write_model(out, largest);
    dsv4_html(out, "<dt>%.16s</dt><dd>", dsv4_backend_of(largest));
    write_distinct(out, largest->ranks, has_gpu ? "device" : "processor");
    dsv4_html(out, "</dd>\n<dt>Hosts</dt><dd>");
    write_distinct(out, largest->ranks, "host");
    dsv4_html(out, "</dd>\n<dt>Ranks</dt><dd>");
    for (size_t r = 0; r < series->run_count; r++) {
        dsv4_html(out, "%s%zu", r ? ", " : "", series->runs[r].rank_count);
        write_grid(out, &series->runs[r]);
        dsv4_mark_incomplete(out, &series->runs[r]);
    }
    dsv4_html(out, "</dd>\n<dt>Date</dt><dd>%.32s</dd></dl></article>\n",
              dsv4_text_at(series->runs->document, "started"));
}

static void write_caveats(dsv4_buffer *out, const dsv4_study *study)
{
    bool any_synthetic = false;
    for (const dsv4_bench_run *run = study->runs; run < study->runs + study->run_count; run++) {
        any_synthetic |= dsv4_is_synthetic(run);
        if (!dsv4_is_incomplete(run))
            continue;
        dsv4_html(out,
                  "<p class=\"caveat\"><bdi>%.80s</bdi> is incomplete: <bdi>%.48s</bdi> on %s "
                  "finished %zu of %s tests.</p>\n",
                  run->file_name, study->series[run->series].name,
                  dsv4_figure_count(run->rank_count, "rank").text, json_array_size(run->tests),
                  dsv4_figure_whole(dsv4_number_at(run->document, "planned_tests")).text);
    }
    if (any_synthetic)
        dsv4_html(out, "<p class=\"caveat\">A synthetic model has random weights. A trained one "
                       "of the same shape chooses other experts, so its speed can differ.</p>\n");
}

static void write_tests(dsv4_buffer *out, const dsv4_study *study)
{
    enum { MOST_TESTS = 12 };
    dsv4_html(out, "<p>Tests: ");
    for (size_t w = 0; w < study->workload_count && w < MOST_TESTS; w++)
        dsv4_html(out, "%s%.80s", w ? "; " : "", study->workloads[w].title);
    if (study->workload_count > MOST_TESTS)
        dsv4_html(out, "; and %zu more", study->workload_count - MOST_TESTS);
    dsv4_html(out, ". In a name, pp counts a prompt’s tokens, tg the generated ones, and d those "
                   "that came before.</p>\n");
}

void dsv4_write_overview(dsv4_buffer *out, const dsv4_study *study)
{
    if (study->workload_count > 0)
        write_tests(out, study);
    dsv4_html(out, "<div class=\"panels\">\n");
    for (size_t s = 0; s < study->series_count; s++)
        write_card(out, &study->series[s]);
    dsv4_html(out, "</div>\n");
    write_caveats(out, study);
}
