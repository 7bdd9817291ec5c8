/* Placement on described clusters. */
#include "rank/job/layout.h"
#include "tests/unit/unit.h"

static const uint64_t GB = 1000000000;

/* Each layer stores 10 GB, of which a token reads 1.9. The head is read whole. */
static dsv4_model_sizes model_of(size_t layers, uint64_t head_gb)
{
    dsv4_model_sizes model = {.layer_count = layers, .routed_share = 0.1};
    model.embedding.bytes[DSV4_USE_ONE_ROW] = model.head.bytes[DSV4_USE_WHOLE] = head_gb * GB;
    for (size_t l = 0; l < layers; l++)
        model.layers[l] =
            (dsv4_weight_sizes){{[DSV4_USE_WHOLE] = GB, [DSV4_USE_IF_ROUTED] = 9 * GB}};
    return model;
}

static dsv4_site site(size_t host, uint64_t memory_gb, size_t first_cpu, size_t cpus)
{
    dsv4_site s = {{.cpu_quota = INFINITY, .memory = memory_gb * GB}, host};
    for (size_t cpu = first_cpu; cpu < first_cpu + cpus; cpu++)
        CPU_SET(cpu, &s.machine.cpus);
    return s;
}

static const dsv4_layout *lay_out(dsv4_model_sizes model, const dsv4_site *sites, size_t ranks)
{
    static dsv4_layout layout;
    dsv4_error err;
    assert_ok(dsv4_lay_out(&model, sites, ranks, NULL, &layout, &err));
    return &layout;
}

static void the_head_counts(void **state)
{
    (void)state;
    const dsv4_site sites[] = {site(0, 500, 0, 1), site(1, 500, 0, 1)};
    assert_int_equal(lay_out(model_of(10, 0), sites, 2)->split.cuts[1], 5);
    assert_int_equal(lay_out(model_of(10, 8), sites, 2)->split.cuts[1], 7);
}

static void memory_comes_before_balance(void **state)
{
    (void)state;
    const dsv4_layout *layout =
        lay_out(model_of(10, 0), (dsv4_site[]){site(0, 40, 0, 1), site(1, 500, 0, 1)}, 2);
    assert_int_equal(layout->split.cuts[1], 3);
    assert_int_equal(layout->ranks[0].adoption, DSV4_ADOPT_ALL);
}

static void what_does_not_fit_is_shared_in_proportion_and_stays_mapped(void **state)
{
    (void)state;
    const dsv4_layout *layout =
        lay_out(model_of(12, 0), (dsv4_site[]){site(0, 10, 0, 1), site(1, 30, 0, 1)}, 2);
    assert_int_equal(layout->split.cuts[1], 3);
    assert_int_equal(layout->ranks[1].adoption, DSV4_ADOPT_DENSE);

    layout = lay_out(model_of(12, 0), (dsv4_site[]){site(0, 20, 0, 1), site(0, 20, 0, 1)}, 2);
    assert_int_equal(layout->ranks[0].adoption, DSV4_ADOPT_NONE);
}

static void every_rank_gets_a_layer(void **state)
{
    (void)state;
    dsv4_site sites[61];
    for (size_t ranks = 1; ranks <= 61; ranks++) {
        sites[ranks - 1] = site(ranks, ranks % 3 * 300, 0, 1);
        const dsv4_split *split = &lay_out(model_of(61, 100), sites, ranks)->split;
        assert_true(split->cuts[0] == 0 && split->cuts[ranks] == 61);
        for (size_t rank = 0; rank < ranks; rank++)
            assert_true(split->cuts[rank] < split->cuts[rank + 1]);
    }
}

static void threads_follow_the_mask_and_the_quota(void **state)
{
    (void)state;
    dsv4_site sites[] = {site(0, 500, 0, 16), site(0, 500, 0, 16), site(0, 500, 16, 4),
                         site(1, 500, 0, 16), site(2, 500, 0, 64)};
    sites[4].machine.cpu_quota = 2.5;
    const dsv4_layout *layout = lay_out(model_of(10, 0), sites, 5);
    for (size_t rank = 0; rank < 5; rank++)
        assert_int_equal(layout->ranks[rank].threads, ((size_t[]){8, 8, 4, 16, 2})[rank]);
}

static void a_given_split_must_fit_the_job(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"2,2,2", "for 3 ranks, but the job has 2"},
        {"2,3", "adds up to 5 layers"},
        {"6,0", "at least 1"},
        {"7,-1", "at least 1"},
        {"3,3,", "not '3,3,'"},
        {"3;3", "not '3;3'"},
        {"", "not ''"},
    };
    dsv4_split split;
    dsv4_error err;
    assert_ok(dsv4_split_parse("1, 5", 2, 6, &split, &err));
    assert_memory_equal(split.cuts, ((size_t[]){0, 1, 6}), 3 * sizeof(size_t));
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++)
        assert_fails(dsv4_split_parse(CASES[i][0], 2, 6, &split, &err), DSV4_BAD_INPUT,
                     CASES[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_head_counts),
        cmocka_unit_test(memory_comes_before_balance),
        cmocka_unit_test(what_does_not_fit_is_shared_in_proportion_and_stays_mapped),
        cmocka_unit_test(every_rank_gets_a_layer),
        cmocka_unit_test(threads_follow_the_mask_and_the_quota),
        cmocka_unit_test(a_given_split_must_fit_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
