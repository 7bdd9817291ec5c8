#include "rank/modes/bench/details.h"

#include <stdio.h>

#include "base/util.h"

static double number(const json_t *record, const char *key)
{
    return json_number_value(json_object_get(record, key));
}

/* A null leaves the cell empty. */
static void print_cell(const json_t *value, double factor, int width, int decimals)
{
    if (json_is_number(value))
        printf(" %*.*f |", width, decimals, factor * json_number_value(value));
    else
        printf(" %*s |", width, "");
}

static void print_test(const json_t *record)
{
    printf("| %20s | %8.0f | %8.0f |", json_string_value(json_object_get(record, "test")),
           number(record, "n_parallel"), number(record, "n_ubatch"));
}

static void print_latencies(const json_t *record)
{
    static const char *const KEYS[] = {"ttft_p50_ns", "ttft_p99_ns", "itl_p50_ns", "itl_p99_ns"};
    print_test(record);
    for (size_t i = 0; i < DSV4_COUNT(KEYS); i++)
        print_cell(json_object_get(record, KEYS[i]), 1e-6, 11, 2);
    print_cell(json_object_get(record, "bandwidth_share"), 100, 17, 0);
    putchar('\n');
}

static void print_rank(const json_t *record, size_t rank)
{
    static const char *const KEYS[] = {"rank_compute_ns", "rank_transfer_ns", "rank_wait_ns"};
    print_test(record);
    printf(" %4zu |", rank);
    for (size_t i = 0; i < DSV4_COUNT(KEYS); i++)
        print_cell(json_array_get(json_object_get(record, KEYS[i]), rank),
                   100 / number(record, "avg_ns"), 10, 1);
    print_cell(json_array_get(json_object_get(record, "rank_bandwidth_share"), rank), 100, 22, 0);
    putchar('\n');
}

#define TEST_TITLES "\n|                 test | parallel | n_ubatch |"
#define TEST_RULES "| -------------------: | -------: | -------: |"

void dsv4_print_details(const json_t *records)
{
    puts(TEST_TITLES
         " TTFT p50 ms | TTFT p99 ms |  ITL p50 ms |  ITL p99 ms | % of memory limit |");
    puts(TEST_RULES " ----------: | ----------: | ----------: | ----------: | ----------------: |");
    for (size_t i = 0; i < json_array_size(records); i++)
        print_latencies(json_array_get(records, i));

    puts(TEST_TITLES " rank |  % compute | % transfer |  % waiting | % bandwidth in compute |");
    puts(TEST_RULES " ---: | ---------: | ---------: | ---------: | ---------------------: |");
    for (size_t i = 0; i < json_array_size(records); i++)
        for (size_t rank = 0; (double)rank < number(json_array_get(records, i), "n_ranks"); rank++)
            print_rank(json_array_get(records, i), rank);
}
