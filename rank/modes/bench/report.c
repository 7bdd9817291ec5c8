#include "rank/modes/bench/report.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_COLUMNS = 13, CELL_BYTES = 80, DIGITS = JSON_REAL_PRECISION(10) };

dsv4_report dsv4_report_start(dsv4_report_format format, const dsv4_suite *suite, size_t ranks)
{
    dsv4_report report = {.format = format, .shows_ranks = ranks > 1};
    for (size_t i = 0; i < suite->count; i++) {
        report.shows_batch |= suite->tests[i].batch != DSV4_DEFAULT_BATCH;
        report.shows_ubatch |= suite->tests[i].ubatch != DSV4_DEFAULT_UBATCH;
        report.shows_parallel |= suite->tests[i].parallel != 1;
    }
    return report;
}

/* ---- Markdown ---- */

typedef struct {
    const char *title;
    int width; /* negative: aligned left */
    char text[CELL_BYTES];
} cell;

typedef struct {
    size_t count;
    cell cells[MOST_COLUMNS];
} table_row;

DSV4_PRINTF(4)
static void add_cell(table_row *row, const char *title, int width, const char *format, ...)
{
    cell *added = &row->cells[row->count++];
    *added = (cell){title, width};
    va_list args;
    va_start(args, format);
    vsnprintf(added->text, sizeof added->text, format, args);
    va_end(args);
}

static table_row make_row(const dsv4_report *report, const dsv4_test *test, const json_t *record)
{
#define TEXT(key) json_string_value(json_object_get(record, key))
#define NUMBER(key) json_number_value(json_object_get(record, key))
    const double mebibytes = NUMBER("model_size") / (1 << 20);
    const double millions = NUMBER("model_n_params") / 1e6;
    char name[DSV4_TEST_NAME_BYTES];
    table_row row = {0};
    add_cell(&row, "model", -20, "%s", TEXT("model_type"));
    add_cell(&row, "size", 11, "%.2f %s", mebibytes < 1024 ? mebibytes : mebibytes / 1024,
             mebibytes < 1024 ? "MiB" : "GiB");
    add_cell(&row, "params", 10, "%.2f %s", millions < 1000 ? millions : millions / 1000,
             millions < 1000 ? "M" : "B");
    add_cell(&row, "backend", -7, "%s", TEXT("backends"));
    add_cell(&row, "threads", 7, "%.0f", NUMBER("n_threads"));
    if (report->shows_ranks)
        add_cell(&row, "ranks", 5, "%.0f", NUMBER("n_ranks"));
    if (NUMBER("n_replicas") > 1)
        add_cell(&row, "dp", 3, "%.0f", NUMBER("n_replicas"));
    if (NUMBER("n_shards") > 1)
        add_cell(&row, "tp", 3, "%.0f", NUMBER("n_shards"));
    if (report->shows_batch)
        add_cell(&row, "n_batch", 7, "%zu", test->batch);
    if (report->shows_ubatch)
        add_cell(&row, "n_ubatch", 8, "%zu", test->ubatch);
    if (report->shows_parallel)
        add_cell(&row, "parallel", 8, "%zu", test->parallel);
    add_cell(&row, "test", 20, "%s", dsv4_test_name(test, name));
    add_cell(&row, "t/s", 20, "%.2f ± %.2f", NUMBER("avg_ts"), NUMBER("stddev_ts"));
    return row;
#undef TEXT
#undef NUMBER
}

static void print_markdown_header(const table_row *row)
{
    static const char RULE[] = "--------------------";
    for (const cell *c = row->cells; c < row->cells + row->count; c++)
        printf("| %*s ", c->width, c->title);
    puts("|");
    for (const cell *c = row->cells; c < row->cells + row->count; c++)
        printf("| %.*s%c ", abs(c->width) - 1, RULE, c->width < 0 ? '-' : ':');
    puts("|");
}

static void print_markdown(const dsv4_report *report, const dsv4_test *test, const json_t *record)
{
    table_row row = make_row(report, test, record);
    if (report->printed == 0)
        print_markdown_header(&row);
    row.cells[row.count - 1].width++; /* printf counts bytes, and "±" has two */
    for (const cell *c = row.cells; c < row.cells + row.count; c++)
        printf("| %*s ", c->width, c->text);
    puts("|");
}

/* ---- CSV ---- */

/* A spreadsheet runs such a cell even if it is in quotes. */
static bool begins_formula(const char *text)
{
    while (*text && ((unsigned char)*text <= ' ' || *text == '"'))
        text++;
    return *text && strchr("=+-@", *text);
}

/* An apostrophe marks a cell as text. A reader that is set to another separator starts a cell at
 * that too. */
static void print_text(const char *text)
{
    for (const char *c = text; *c; c++) {
        if ((c == text || strchr(";\t\r\n", c[-1])) && begins_formula(c))
            putchar('\'');
        if (*c == '"')
            putchar('"');
        putchar(*c);
    }
}

/* A list is written as tensor_split is, and a null as nothing. */
static void print_quoted(const json_t *value)
{
    putchar('"');
    if (json_is_number(value))
        json_dumpf(value, stdout, JSON_ENCODE_ANY | DIGITS);
    if (json_is_string(value))
        print_text(json_string_value(value));
    if (json_number_value(json_array_get(value, 0)) < 0)
        putchar('\'');
    for (size_t i = 0; i < json_array_size(value); i++) {
        fputs(i ? "/" : "", stdout);
        json_dumpf(json_array_get(value, i), stdout, JSON_ENCODE_ANY | DIGITS);
    }
    putchar('"');
}

static void print_csv_line(json_t *record, bool is_header)
{
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach (record, key, value) {
        if (strncmp(key, "samples_", strlen("samples_")) == 0)
            continue;
        fputs(separator, stdout);
        separator = ",";
        if (is_header)
            fputs(key, stdout);
        else
            print_quoted(value);
    }
    putchar('\n');
}

/* ---- JSON ---- */

/* The closing brace comes with the comma, so that no line is left unfinished while the next test
 * runs and logs. */
static int print_but_last_byte(const char *text, size_t size, void *held)
{
    for (size_t i = 0; i < size; i++) {
        if (*(char *)held)
            putchar(*(char *)held);
        *(char *)held = text[i];
    }
    return 0;
}

void dsv4_report_add(dsv4_report *report, const dsv4_test *test, json_t *record)
{
    switch (report->format) {
    case DSV4_REPORT_MARKDOWN:
        print_markdown(report, test, record);
        break;
    case DSV4_REPORT_CSV:
        if (report->printed == 0)
            print_csv_line(record, true);
        print_csv_line(record, false);
        break;
    case DSV4_REPORT_JSON:
        fputs(report->printed == 0 ? "[\n" : "},\n", stdout);
        json_dump_callback(record, print_but_last_byte, &(char){0}, JSON_INDENT(2) | DIGITS);
        break;
    case DSV4_REPORT_JSONL:
        json_dumpf(record, stdout, DIGITS);
        putchar('\n');
        break;
    }
    report->printed++;
}

void dsv4_report_finish(const dsv4_report *report)
{
    if (report->format == DSV4_REPORT_JSON)
        puts(report->printed > 0 ? "}\n]" : "[]");
}
