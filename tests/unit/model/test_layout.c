/* Placement on described clusters. */
#include "rank/engine/placement/layout.h"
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
    assert_ok(dsv4_lay_out(&model, sites, (dsv4_grid){1, ranks, 1}, (dsv4_layout_wishes){NULL, -1},
                           &layout, &err));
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
    assert_int_equal(layout->ranks[0].residency, DSV4_REPACK_ALL);
}

static void what_does_not_fit_is_shared_in_proportion_and_stays_mapped(void **state)
{
    (void)state;
    const dsv4_layout *layout =
        lay_out(model_of(12, 0), (dsv4_site[]){site(0, 10, 0, 1), site(1, 30, 0, 1)}, 2);
    assert_int_equal(layout->split.cuts[1], 3);
    assert_int_equal(layout->ranks[1].residency, DSV4_REPACK_DENSE);

    layout = lay_out(model_of(12, 0), (dsv4_site[]){site(0, 20, 0, 1), site(0, 20, 0, 1)}, 2);
    assert_int_equal(layout->ranks[0].residency, DSV4_REPACK_NONE);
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

/* With 2 GB that the rank needs for itself. */
static dsv4_site gpu_site(size_t host, uint64_t host_gb, uint8_t gpu, uint64_t free_gb)
{
    dsv4_site s = site(host, host_gb, 0, 1);
    s.gpu = (dsv4_gpu){.present = true, .uuid = {gpu}, .free_bytes = free_gb * GB};
    s.gpu_overhead = 2 * GB;
    return s;
}

static void gpus_are_filled_by_their_free_memory(void **state)
{
    (void)state;
    dsv4_site sites[] = {gpu_site(0, 8, 1, 24), gpu_site(0, 8, 2, 96)};
    dsv4_model_sizes model = model_of(10, 0);
    const dsv4_layout *layout = lay_out(model, sites, 2);
    assert_int_equal(layout->split.cuts[1], 2);
    assert_int_equal(layout->ranks[0].host_expert_layers + layout->ranks[1].host_expert_layers, 0);
    assert_int_equal(layout->ranks[0].residency, DSV4_UPLOAD_TO_GPU);

    model.layers[1].working = 2 * GB;
    assert_int_equal(lay_out(model, sites, 2)->split.cuts[1], 1);
}

static void a_cpu_rank_gets_what_a_gpu_cannot_hold(void **state)
{
    (void)state;
    const dsv4_layout *layout =
        lay_out(model_of(10, 0), (dsv4_site[]){gpu_site(0, 500, 1, 80), site(0, 500, 0, 1)}, 2);
    assert_int_equal(layout->split.cuts[1], 7);
    assert_int_equal(layout->ranks[1].residency, DSV4_REPACK_ALL);
}

static void as_few_experts_as_will_do_stay_on_the_host(void **state)
{
    (void)state;
    dsv4_site sites[] = {gpu_site(0, 500, 1, 40), gpu_site(0, 500, 2, 40)};
    /* Seven would fit, but leave the cache less than an eighth of a layer's experts. */
    const dsv4_assignment *alone = lay_out(model_of(10, 0), sites, 1)->ranks;
    const dsv4_gpu_budget *budget = &alone->budget;
    assert_int_equal(alone->host_expert_layers, 8);
    assert_int_equal(budget->weights + budget->working + budget->overhead + budget->expert_cache,
                     budget->room);
    assert_in_range(budget->expert_cache, budget->pinned / 8, budget->pinned / 8 * 9 / 8);
    assert_int_equal(lay_out(model_of(10, 0), sites, 2)->ranks[1].host_expert_layers, 2);

    sites[1].gpu.uuid[0] = 1; /* each now has 18 GB */
    const dsv4_layout *layout = lay_out(model_of(10, 0), sites, 2);
    assert_int_equal(layout->ranks[1].host_expert_layers, 4);
    assert_int_equal(layout->ranks[1].gpu_owner, 0);
}

static void a_given_number_of_host_layers_goes_where_it_is_needed(void **state)
{
    (void)state;
    static dsv4_layout layout;
    const dsv4_model_sizes model = model_of(10, 0);
    const dsv4_site sites[] = {gpu_site(0, 500, 1, 80), gpu_site(0, 500, 2, 40)};
    dsv4_error err;
    assert_ok(dsv4_lay_out(&model, sites, (dsv4_grid){1, 2, 1}, (dsv4_layout_wishes){"5,5", 3},
                           &layout, &err));
    assert_true(layout.ranks[0].host_expert_layers == 0 && layout.ranks[1].host_expert_layers == 3);
    assert_ok(dsv4_lay_out(&model, sites, (dsv4_grid){1, 2, 1}, (dsv4_layout_wishes){"5,5", 99},
                           &layout, &err));
    assert_true(layout.ranks[0].host_expert_layers == 5 && layout.ranks[1].host_expert_layers == 5);
    assert_fails(dsv4_lay_out(&model, sites, (dsv4_grid){1, 2, 1}, (dsv4_layout_wishes){"5,5", 1},
                              &layout, &err),
                 DSV4_BAD_INPUT, ": rank 1 lacks 3.6 GB on its GPU; use GPUs with more memory");
}

static void a_refusal_has_every_shortfall(void **state)
{
    (void)state;
    static dsv4_layout layout;
    const dsv4_model_sizes model = model_of(12, 0);
    const dsv4_site sites[] = {gpu_site(0, 500, 1, 4), gpu_site(1, 500, 2, 80),
                               gpu_site(2, 10, 3, 8)};
    dsv4_error err;
    assert_fails(dsv4_lay_out(&model, sites, (dsv4_grid){1, 3, 1},
                              (dsv4_layout_wishes){"4,4,4", -1}, &layout, &err),
                 DSV4_BAD_INPUT,
                 ": rank 0 lacks 2.1 GB on its GPU, rank 2 lacks 27.6 GB on its host;");
}

static void an_integrated_gpu_counts_the_hosts_memory_once(void **state)
{
    (void)state;
    static dsv4_layout layout;
    const dsv4_layout_wishes automatic = {NULL, -1};
    dsv4_site sites[] = {gpu_site(0, 100, 1, 90), site(0, 100, 0, 1)};
    sites[0].gpu.integrated = true;
    assert_int_equal(lay_out(model_of(8, 0), sites, 1)->ranks[0].host_expert_layers, 0);

    const dsv4_model_sizes model = model_of(10, 0);
    dsv4_error err;
    assert_fails(dsv4_lay_out(&model, sites, (dsv4_grid){1, 1, 1}, automatic, &layout, &err),
                 DSV4_BAD_INPUT,
                 "does not fit: rank 0 lacks 13.6 GB on its GPU; use GPUs with more memory");

    /* A CPU rank beside it has 57 GB left for its 60. */
    assert_ok(dsv4_lay_out(&model, sites, (dsv4_grid){1, 2, 1}, (dsv4_layout_wishes){"4,6", -1},
                           &layout, &err));
    assert_int_equal(layout.ranks[0].budget.room, 45 * GB);
    assert_int_equal(layout.ranks[1].residency, DSV4_REPACK_DENSE);
}

static void a_given_split_must_fit_the_job(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"2,2,2", "for 3 stages, but the job has 2"},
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
        cmocka_unit_test(gpus_are_filled_by_their_free_memory),
        cmocka_unit_test(a_cpu_rank_gets_what_a_gpu_cannot_hold),
        cmocka_unit_test(as_few_experts_as_will_do_stay_on_the_host),
        cmocka_unit_test(a_given_number_of_host_layers_goes_where_it_is_needed),
        cmocka_unit_test(a_refusal_has_every_shortfall),
        cmocka_unit_test(an_integrated_gpu_counts_the_hosts_memory_once),
        cmocka_unit_test(a_given_split_must_fit_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
