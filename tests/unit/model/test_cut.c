/* What crosses each cut of a model with V4.1-Flash's layers and sizes. */
#include "rank/model/cut.h"
#include "rank/model/kv_cache/tail.h"
#include "tests/unit/unit.h"

enum { STREAMS = 81920 + 16, ENTRY = 288, KEY = 68, TOPK = 2048, CANDIDATES = 8192, TAPS = 61440 };

static dsv4_config flash(void)
{
    dsv4_config config = {{.hidden = 5120,
                           .head_size = 512,
                           .window = 128,
                           .index_size = 128,
                           .index_topk = 512,
                           .candidate_blocks = 2048,
                           .candidate_size = 8},
                          dsv4_v41_traits,
                          .layer_count = 40};
    for (size_t l = 2; l < config.layer_count; l++) {
        const bool source = l <= 20 && l % 6 == 2;
        config.layers[l] = (dsv4_layer_config){.ratio = l < 20 ? 2 : 1,
                                               .indexed = true,
                                               .makes_compressed_kv = source,
                                               .makes_topk = source || (l > 20 && l % 4 == 0),
                                               .makes_candidates = l == 20};
    }
    return config;
}

static size_t bytes_at(const dsv4_config *config, size_t layer, dsv4_segment segment)
{
    dsv4_cache_formats formats;
    dsv4_error err;
    assert_ok(dsv4_choose_formats(config, true, true, &formats, &err));
    const dsv4_shared_cache cache = {{.item_bytes = dsv4_cache_bytes(&formats.entry)},
                                     {.item_bytes = dsv4_cache_bytes(&formats.key)}};
    const dsv4_cut cut = dsv4_cut_before(config, layer, cache);
    const size_t bytes = dsv4_cut_size(&cut, &(dsv4_step){&segment, 1});
    assert_true(bytes <= segment.count * dsv4_most_cut_bytes(config));
    return bytes;
}

static void a_token_takes_only_what_later_layers_read(void **state)
{
    (void)state;
    static const size_t EXTRAS[] = {['.'] = 0,
                                    ['p'] = ENTRY + TOPK,
                                    ['k'] = ENTRY + KEY + CANDIDATES,
                                    ['a'] = ENTRY + KEY + TOPK + CANDIDATES};
    static const char KINDS[] = " ..ppppp.ppppp.ppppp.aaakaaakaaakaaakppp";
    const dsv4_config config = flash();
    for (size_t layer = 1; layer < config.layer_count; layer++)
        assert_int_equal(bytes_at(&config, layer, (dsv4_segment){0, 1000000, 1}),
                         STREAMS + EXTRAS[(int)KINDS[layer]]);
}

static void candidates_cross_once_they_leave_something_out(void **state)
{
    (void)state;
    const dsv4_config config = flash();
    assert_int_equal(bytes_at(&config, 24, (dsv4_segment){0, 16383, 1}), STREAMS + ENTRY + KEY);
    assert_int_equal(bytes_at(&config, 24, (dsv4_segment){0, 16383, 2}),
                     2 * (STREAMS + ENTRY + KEY + CANDIDATES));
}

static void taps_cross_once_one_is_taken(void **state)
{
    (void)state;
    dsv4_config config = flash();
    config.drafter = (dsv4_drafter_config){DSV4_DSPARK, .tap_count = 3, .taps = {37, 38, 39}};
    assert_int_equal(bytes_at(&config, 37, (dsv4_segment){0, 0, 1}), STREAMS + ENTRY + TOPK);
    assert_int_equal(bytes_at(&config, 38, (dsv4_segment){0, 0, 1}), STREAMS + ENTRY + TOPK + TAPS);
}

static void shallow_tokens_leave_their_streams_at_the_last_source(void **state)
{
    (void)state;
    const dsv4_config config = flash();
    const dsv4_segment shallow = {0, 1000000, 1, .shallow = true};
    assert_int_equal(dsv4_exact_tail(&config), 2541);
    assert_int_equal(bytes_at(&config, 20, shallow), STREAMS);
    assert_int_equal(bytes_at(&config, 21, shallow), ENTRY + KEY);
    assert_int_equal(bytes_at(&config, 39, shallow), ENTRY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_takes_only_what_later_layers_read),
        cmocka_unit_test(candidates_cross_once_they_leave_something_out),
        cmocka_unit_test(taps_cross_once_one_is_taken),
        cmocka_unit_test(shallow_tokens_leave_their_streams_at_the_last_source),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
