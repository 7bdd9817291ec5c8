/* Percentiles, and the division of each rank's time, from made-up timings. */
#include "rank/modes/bench/latency.h"
#include "rank/modes/bench/time_split.h"
#include "tests/unit/unit.h"

static void percentiles_count_sequences_not_steps(void **state)
{
    (void)state;
    dsv4_latencies all = {0};
    assert_true(isnan(dsv4_latencies_percentile(&all, 50)));
    dsv4_latencies_add(&all, 3);
    for (size_t i = 0; i < 99; i++)
        dsv4_latencies_add(&all, i % 2 ? 2 : 1);
    assert_near(dsv4_latencies_percentile(&all, 50), 1, 0);
    assert_near(dsv4_latencies_percentile(&all, 99), 2, 0);
    dsv4_latencies_add(&all, 4);
    assert_near(dsv4_latencies_percentile(&all, 50), 2, 0);
    assert_near(dsv4_latencies_percentile(&all, 99), 3, 0);
    dsv4_buffer_free(&all.waits);
}

#define BUFFER(array)                  \
    {                                  \
        (char *)(array), sizeof(array) \
    }

/* Two steps on two ranks, in a run from 10 to 22. Rank 1's clock is 100 ahead. The first frame
 * keeps it waiting, and the second queues behind the first but comes while it computes. */
static void only_a_transfer_that_is_waited_for_counts(void **state)
{
    (void)state;
    const dsv4_work first[] = {{10, 12, 8, 500}, {12, 14, 8, 600}};
    const dsv4_work second[] = {{115, 118, 8, 64}, {118, 121, 8, 70}};
    const dsv4_receipt results[] = {{14, 18.5, 18.5}, {18.5, 22, 22}};
    const dsv4_receipt frames[] = {{109, 115, 115}, {118, 117, 118}};
    const dsv4_buffer work[] = {BUFFER(first), BUFFER(second)};
    const dsv4_buffer receipts[] = {BUFFER(results), BUFFER(frames)};
    const dsv4_timed_run run = {{1, 2, 1}, work, receipts, (double[]){0, 100}, 10, 22};

    const dsv4_step_times t = dsv4_times_of(&run, 1, 1);
    assert_near(t.sent, 5, 0);
    assert_near(t.arrived, 7, 0);
    assert_near(t.started, 8, 0);
    assert_int_equal(t.bytes, 600);

    dsv4_time_split sums[2] = {{0}};
    dsv4_add_time_splits(&run, sums);
    const dsv4_time_split wanted[] = {{4, 1.5, 6.5}, {6, 3, 3}};
    assert_memory_equal(sums, wanted, sizeof wanted);
}

/* The host queues two steps and asks for a third input, while the GPU works until 5 and then 9. */
static void a_gpu_is_busy_until_it_says_so(void **state)
{
    (void)state;
    dsv4_work work[] = {{1, 1.5}, {3, 3.5}, {12, 12.5}};
    dsv4_receipt receipts[] = {{0, 1, 1}, {1.5, 3, 3}, {3.5, 12, 12}};
    double ends[] = {5, 9, 16};
    dsv4_timeline_settle(&(dsv4_timeline){BUFFER(work), BUFFER(receipts), BUFFER(ends)});
    const dsv4_work busy[] = {{1, 5}, {5, 9}, {12, 16}};
    const dsv4_receipt idle[] = {{0, 1, 1}, {3, 3, 3}, {9, 12, 12}};
    assert_memory_equal(work, busy, sizeof busy);
    assert_memory_equal(receipts, idle, sizeof idle);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_count_sequences_not_steps),
        cmocka_unit_test(only_a_transfer_that_is_waited_for_counts),
        cmocka_unit_test(a_gpu_is_busy_until_it_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
