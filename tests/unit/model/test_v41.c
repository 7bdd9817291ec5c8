/* V4.1's choices and drafts against DeepSeek's reference, on the CPU or a GPU. */
#include <stdlib.h>

#include "rank/model/kv_cache/tail.h"
#include "tests/unit/model/reference.h"
#include "tests/unit/unit.h"

#define TINY "v41-tiny"
static const tiny_model MODEL = {TINY, TINY "/expected.safetensors", TINY "/expected.safetensors",
                                 .watched = true};

static const dspark_names NAMES = {"draft_pos", "draft_logits", "draft_confidence"};

enum { MOST_CHOICES = 16, ROUNDS = 5 };

static size_t compared_rows;

static int ascending(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* The reference has a table for each layer that chooses, with ascending rows padded by -1. */
static void compare_choices(const trial *t, const char *name, size_t table, const int32_t *chosen,
                            size_t width)
{
    dsv4_backend *backend = dsv4_stage_workspace(t->stage)->backend;
    int32_t got[CHUNK * MOST_CHOICES];
    backend->ops.download(backend, got, chosen, t->rows * width * sizeof *got);
    const int32_t *wanted = expected(&t->trunk_results, t->mode, name, NULL);
    wanted += (table * t->length + t->fed) * width;
    for (size_t r = 0; r < t->rows; r++, wanted += width, compared_rows++) {
        size_t count = 0;
        while (count < width && wanted[count] >= 0)
            count++;
        qsort(got + r * width, count, sizeof *got, ascending);
        assert_memory_equal(got + r * width, wanted, count * sizeof *got);
    }
}

static void after_layer(void *context, double share)
{
    const trial *t = context;
    const dsv4_config *config = &t->checkpoint.config;
    const dsv4_workspace *work = dsv4_stage_workspace(t->stage);
    const size_t layer = (size_t)(share * (double)config->layer_count - 0.5);
    size_t earlier_indexers = 0;
    for (size_t l = 0; l < layer; l++)
        earlier_indexers += config->layers[l].makes_topk;
    if (t->rows == 0)
        return;
    compare_choices(t, "experts", layer, work->chosen, config->shape.active_experts);
    if (config->layers[layer].makes_topk)
        compare_choices(t, "selected", earlier_indexers, work->topk_indices,
                        config->shape.index_topk);
    if (config->layers[layer].makes_candidates)
        compare_choices(t, "candidates", 0, work->candidates, config->shape.candidate_blocks);
}

static void check_choices_and_drafts(trial *t)
{
    compared_rows = 0;
    dsv4_stage_watch(t->stage, after_layer, t);
    check_dspark(t, NAMES, 0, ROUNDS);
    feed_prompt(t, t->length);
    assert_int_equal(compared_rows, (12 + 5 + 1) * t->length);
}

static void it_matches_with_cache_rounding(void **state)
{
    (void)state;
    on_each_back_end(&MODEL, "cache", check_choices_and_drafts);
}

static void it_matches_without(void **state)
{
    (void)state;
    on_each_back_end(&MODEL, "exact", check_choices_and_drafts);
}

static void the_exact_tail_is_long_enough_for_the_drafter(void **state)
{
    (void)state;
    static trial room, *const t = &room;
    open_trial(t, &MODEL, "cache", DSV4_BACKEND_CPU);
    const int32_t *positions = expected(&t->dspark_results, "", NAMES.positions, NULL);
    const size_t end = dsv4_shallow_tokens(dsv4_exact_tail(&t->checkpoint.config), 0,
                                           (size_t)positions[ROUNDS - 1] + 1);
    assert_true(end > CHUNK);
    while (t->fed < end) {
        const dsv4_segment segment = {0, (uint32_t)t->fed, (uint32_t)dsv4_min(CHUNK, end - t->fed),
                                      .shallow = true};
        dsv4_error err;
        assert_ok(dsv4_stage_run(t->stage, &(dsv4_step){&segment, 1, t->tokens + t->fed}, NULL,
                                 NULL, &err));
        t->fed += segment.count;
    }
    check_dspark(t, NAMES, ROUNDS - 1, ROUNDS);
    close_trial(t);
}

int main(int count, char **args)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_matches_with_cache_rounding),
        cmocka_unit_test(it_matches_without),
        cmocka_unit_test(the_exact_tail_is_long_enough_for_the_drafter),
    };
    prepare(count, args);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
