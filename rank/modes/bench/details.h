/* Markdown tables of what llama-bench's columns leave out. */
#ifndef DSV4_RANK_MODES_BENCH_DETAILS_H
#define DSV4_RANK_MODES_BENCH_DETAILS_H

#include <jansson.h>

/* Prints the latencies of an array of records, and then each rank's time. The caller flushes. */
void dsv4_print_details(const json_t *records);

#endif
