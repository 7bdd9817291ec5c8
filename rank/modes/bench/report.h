/* Prints records on stdout as they come, in llama-bench's formats. The caller flushes. */
#ifndef DSV4_RANK_MODES_BENCH_REPORT_H
#define DSV4_RANK_MODES_BENCH_REPORT_H

#include <jansson.h>

#include "rank/modes/bench/suite.h"

#define DSV4_REPORT_FORMATS "md|csv|json|jsonl"
typedef enum {
    DSV4_REPORT_MARKDOWN,
    DSV4_REPORT_CSV,
    DSV4_REPORT_JSON,
    DSV4_REPORT_JSONL,
} dsv4_report_format;

typedef struct {
    dsv4_report_format format;
    size_t printed;
    /* A setting has a Markdown column only if some test departs from its default. */
    bool shows_ranks, shows_batch, shows_ubatch, shows_parallel;
} dsv4_report;

dsv4_report dsv4_report_start(dsv4_report_format format, const dsv4_suite *suite, size_t ranks);

/* `record` is what dsv4_record_make gave for `test`, and stays the caller's. */
void dsv4_report_add(dsv4_report *report, const dsv4_test *test, json_t *record);

/* Leaves a whole document, however few records were added. */
void dsv4_report_finish(const dsv4_report *report);

#endif
