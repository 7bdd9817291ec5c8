/* From llama-bench's flags to the list of tests that they ask for. */
#ifndef DSV4_RANK_MODES_BENCH_SUITE_H
#define DSV4_RANK_MODES_BENCH_SUITE_H

#include "base/options.h"
#include "base/util.h"

/* Each of `parallel` sequences holds `depth` tokens, then reads a prompt, then decodes. */
typedef struct {
    size_t prompt, generated, depth, parallel;
    size_t batch, ubatch;
    bool all_logits; /* of the prompt, rather than its last row's */
} dsv4_test;

static inline size_t dsv4_test_step_rows(const dsv4_test *test)
{
    return dsv4_min(test->batch, test->ubatch);
}

/* Sequences decode in turns, a group for each stage if there are enough of them. */
static inline size_t dsv4_decode_groups(size_t sequences, size_t stages, size_t step_rows)
{
    return dsv4_max(dsv4_min(sequences, stages), dsv4_ceil_div(sequences, step_rows));
}

static inline size_t dsv4_test_groups(const dsv4_test *test, size_t stages)
{
    return dsv4_decode_groups(test->parallel, stages, dsv4_test_step_rows(test));
}

/* "pp512", "tg128 @ d4096", "pp512+tg128" */
enum { DSV4_TEST_NAME_BYTES = 64 };
const char *dsv4_test_name(const dsv4_test *test, char name[DSV4_TEST_NAME_BYTES]);

/* Zero-initialise it. */
typedef struct {
    dsv4_texts prompts, generated, pairs, depths, parallel, batches, ubatches;
    bool all_logits;
} dsv4_suite_flags;

extern const dsv4_option dsv4_suite_options[];

enum { DSV4_DEFAULT_BATCH = 2048, DSV4_DEFAULT_UBATCH = 512 };

typedef struct {
    dsv4_test *tests; /* by rising depth, so that each prefix extends the one before */
    size_t count;     /* at least 1 */
} dsv4_suite;

/* Every combination of the flags' values. The caller frees `out`, zero-initialised, whether or
 * not this succeeds. */
dsv4_status dsv4_suite_make(const dsv4_suite_flags *flags, dsv4_suite *out, dsv4_error *err);
void dsv4_suite_free(dsv4_suite *suite);

#endif
