#include "launcher/report/page.h"

#include "base/util.h"
#include "launcher/report/sections.h"

static const unsigned char STYLE[] = {
#include "style.inc" /* made from style.css */
};

static bool has_tests(const dsv4_study *study)
{
    return study->workload_count > 0;
}

typedef struct {
    const char *id, *link, *heading;
    dsv4_section *write;
    bool (*has_data)(const dsv4_study *study); /* NULL: always */
    const char *hint;                          /* markup on how to get the data, or NULL */
} section;

static const section SECTIONS[] = {
    {"speed", "Speed", "Speed", dsv4_write_comparison, has_tests, "No file holds a finished test."},
    {"throughput", "Throughput", "Throughput against ranks", dsv4_write_throughput,
     dsv4_has_rank_counts,
     "Throughput and efficiency against ranks need one label and model at several rank counts, "
     "which <code>dsv4 sweep</code> runs."},
    {"efficiency", "Efficiency", "Efficiency against ranks", dsv4_write_efficiency,
     dsv4_has_rank_counts},
    {"depth", "Depth", "Speed against depth", dsv4_write_depth, dsv4_has_depths,
     "Speed against depth needs several depths in one run, as with <code>-d 0,4096,16384</code>."},
    {"latency", "Latency", "Latency and memory bandwidth", dsv4_write_latency, has_tests},
    {"ranks", "Each rank", "Each rank’s time", dsv4_write_rank_time, dsv4_has_rank_times},
    {"machines", "Machines", "Machines, links and environment", dsv4_write_machines},
};

static bool is_shown(const section *part, const dsv4_study *study)
{
    return !part->has_data || part->has_data(study);
}

static void write_head(dsv4_buffer *out, const dsv4_study *study)
{
    dsv4_html(out,
              "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
              "<meta name=\"generator\" content=\"" DSV4_PAGE_FORMAT "\">\n"
              "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
              "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
              "style-src 'unsafe-inline'\">\n"
              "<title>dsv4 benchmark: %.48s%s</title>\n<style>\n",
              study->series->name, study->series_count > 1 ? " and others" : "");
    dsv4_buffer_append(out, STYLE, sizeof STYLE);
    dsv4_html(out, "</style>\n</head>\n");
}

static void write_header(dsv4_buffer *out, const dsv4_study *study)
{
    dsv4_html(out, "<header><h1>dsv4 benchmark</h1>\n<p>%s",
              dsv4_figure_count(study->run_count, "run").text);
    if (study->run_count > 1)
        dsv4_html(out, " in %zu series", study->series_count);
    dsv4_html(out, " · %s</p>\n<nav>", dsv4_figure_count(study->workload_count, "test").text);
    for (const section *part = SECTIONS; part < SECTIONS + DSV4_COUNT(SECTIONS); part++)
        if (is_shown(part, study))
            dsv4_html(out, "<a href=\"#%s\">%s</a> ", part->id, part->link);
    dsv4_html(out, "</nav></header>\n");
}

static void write_section(dsv4_buffer *out, const dsv4_study *study, const section *part)
{
    if (is_shown(part, study)) {
        dsv4_html(out, "<section id=\"%s\"><h2>%s</h2>\n", part->id, part->heading);
        part->write(out, study);
        dsv4_html(out, "</section>\n");
    } else if (part->hint) {
        dsv4_buffer_print(out, "<p class=\"hint\">%s</p>\n", part->hint);
    }
}

void dsv4_page_write(dsv4_buffer *out, const dsv4_study *study)
{
    write_head(out, study);
    dsv4_html(out, "<body>\n");
    write_header(out, study);
    dsv4_html(out, "<main>\n");
    dsv4_write_overview(out, study);
    for (size_t i = 0; i < DSV4_COUNT(SECTIONS); i++)
        write_section(out, study, &SECTIONS[i]);
    dsv4_html(out, "</main>\n<footer>Written by dsv4 %s</footer>\n</body>\n</html>\n",
              DSV4_VERSION);
}
