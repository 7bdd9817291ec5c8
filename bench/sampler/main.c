/* dsv4-sampler-bench: the time of one draw from DeepSeek's vocabulary, beside the plain formula's.
 * It exits with 1 if a token differs or a target is missed. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "bench/sampler/plain.h"
#include "rank/sample/sampler.h"

enum { VOCABULARY = 129280, DRAWS = 51, SEED = 1 };

typedef struct {
    const char *name;
    plain_settings settings;
    double target_ms; /* 0: none */
} chain;

static const chain CHAINS[] = {
    {"default", {0, 1, 0, 1}, 0.3},
    {"top-p 0.95", {0, 0.95, 0, 1}, 1},
    {"llama.cpp's default", {40, 0.95, 0.05, 0.8}, 0},
};

/* CPU time, so that a busy machine counts for less. */
static double thread_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare(const void *left, const void *right)
{
    const double *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static double median(double times[DRAWS])
{
    qsort(times, DRAWS, sizeof *times, compare);
    return times[DRAWS / 2];
}

static dsv4_status measure(dsv4_sampler *sampler, const chain *c, bool peaked, bool *met,
                           dsv4_error *err)
{
    static float logits[VOCABULARY];
    static dsv4_candidate storage[VOCABULARY];
    double ours[DRAWS], plain[DRAWS];
    uint64_t random = SEED;
    for (size_t i = 0; i < DRAWS; i++) {
        make_test_logits(&random, peaked, logits, VOCABULARY);
        dsv4_sampled draw;
        const double started = thread_ms();
        DSV4_TRY(dsv4_sample(sampler, logits, &(dsv4_occasion){SEED, i}, &draw, err));
        const double between = thread_ms();
        const int32_t wanted =
            plain_draw(plain_filter(logits, VOCABULARY, c->settings, storage), SEED, i);
        plain[i] = thread_ms() - between;
        ours[i] = between - started;
        if (draw.token != wanted)
            return DSV4_FAIL(err, "%s drew %d, but the plain formula %d", c->name, draw.token,
                             wanted);
    }
    const bool missed = c->target_ms > 0 && median(ours) >= c->target_ms;
    printf("| %s | %s | %.3f | %.2f | ", c->name, peaked ? "peaked" : "uniform", median(ours),
           median(plain));
    if (c->target_ms > 0)
        printf("%g, %s ", c->target_ms, missed ? "MISSED" : "met");
    printf("|\n");
    *met &= !missed;
    return DSV4_OK;
}

int main(void)
{
    printf("| chain | logits | ms | plain formula, ms | target, ms |\n|---|---|--:|--:|---|\n");
    bool met = true;
    for (size_t i = 0; i < DSV4_COUNT(CHAINS); i++) {
        const plain_settings s = CHAINS[i].settings;
        const dsv4_sampling sampling = {4,
                                        {{DSV4_TOP_K, (double)s.top_k},
                                         {DSV4_TOP_P, s.top_p},
                                         {DSV4_MIN_P, s.min_p},
                                         {DSV4_TEMPERATURE, s.temperature}}};
        dsv4_sampler sampler;
        dsv4_error err;
        dsv4_status status = dsv4_sampler_init(&sampler, &sampling, VOCABULARY, 0, &err);
        for (int peaked = 1; status == DSV4_OK && peaked >= 0; peaked--)
            status = measure(&sampler, &CHAINS[i], peaked, &met, &err);
        dsv4_sampler_free(&sampler);
        if (status != DSV4_OK) {
            fprintf(stderr, "dsv4-sampler-bench: %s\n", err.message);
            return EXIT_FAILURE;
        }
    }
    return met ? EXIT_SUCCESS : EXIT_FAILURE;
}
