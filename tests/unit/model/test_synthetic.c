/* Synthetic models against the configs that DeepSeek ships, and their values' sizes. */
#include "rank/model/load/checkpoint.h"
#include "tests/unit/external.h"

static void each_is_its_release(void **state)
{
    (void)state;
    static const char *const PAIRS[][2] = {{"v4-flash", "configs/v4-flash-0731.json"},
                                           {"v4-pro", "configs/v4-pro-0813.json"},
                                           {"v41-flash", "configs/v41-flash.json"}};
    static dsv4_checkpoint made, real;
    dsv4_error err;
    for (size_t i = 0; i < DSV4_COUNT(PAIRS); i++) {
        assert_ok(dsv4_checkpoint_open_config(external_file(PAIRS[i][1]).text, &real, &err));
        assert_ok(dsv4_checkpoint_open_synthetic(&(dsv4_synthetic){PAIRS[i][0]}, &made, &err));
        assert_memory_equal(&made.config.shape, &real.config.shape, sizeof real.config.shape);
        assert_memory_equal(&made.config.engram, &real.config.engram, sizeof real.config.engram);
        assert_memory_equal(&made.storage, &real.storage,
                            offsetof(dsv4_storage, experts_are_assumed));
        assert_int_equal(made.config.fp8_block_rows, real.config.fp8_block_rows);
        assert_int_equal(made.config.layer_count, real.config.layer_count);
        for (size_t l = 0; l < real.config.layer_count; l++) {
            const dsv4_layer_config *a = &made.config.layers[l], *b = &real.config.layers[l];
            assert_true(a->ratio == b->ratio && a->hash_routed == b->hash_routed &&
                        a->makes_compressed_kv == b->makes_compressed_kv &&
                        a->makes_topk == b->makes_topk &&
                        a->makes_candidates == b->makes_candidates &&
                        a->engram_rows == b->engram_rows);
        }
    }
}

static void v41_can_be_cut_after_any_layer(void **state)
{
    (void)state;
    static dsv4_checkpoint made;
    dsv4_error err;
    for (int64_t layers = 1; layers <= 40; layers++) {
        assert_ok(
            dsv4_checkpoint_open_synthetic(&(dsv4_synthetic){"v41-flash", layers}, &made, &err));
        assert_int_equal(made.config.layer_count, layers);
    }
}

static void a_product_keeps_the_size_of_its_input(void **state)
{
    (void)state;
    enum { ROWS = 33, COLS = 2304 };
    static uint8_t room[4 * ROWS * COLS];
    static const dsv4_matrix FORMATS[] = {
        {DSV4_F32, ROWS, COLS},
        {DSV4_BF16, ROWS, COLS},
        {DSV4_E4M3, ROWS, COLS, .scales = {NULL, DSV4_E8M0, 32, 32, COLS / 32}},
        {DSV4_E2M1, ROWS, COLS, .scales = {NULL, DSV4_E8M0, 1, 32, COLS / 32}},
    };
    for (size_t i = 0; i < DSV4_COUNT(FORMATS); i++) {
        dsv4_matrix matrix = FORMATS[i];
        dsv4_synthetic_fill("w1.weight", matrix.scales.block_rows, room, &matrix);
        float row[COLS];
        double sum = 0, squares = 0;
        dsv4_matrix_row(&matrix, ROWS - 1, row);
        for (size_t c = 0; c < COLS; c++) {
            sum += row[c];
            squares += row[c] * row[c];
        }
        assert_near(log2(sqrt(squares)), 0, 0.6);
        assert_near(sum, 0, 5);
    }
}

static void a_token_never_has_an_expert_twice(void **state)
{
    (void)state;
    enum { TOKENS = 500, ACTIVE = 6 };
    int32_t table[TOKENS][ACTIVE];
    for (size_t experts = ACTIVE; experts < 40; experts++) {
        dsv4_synthetic_indices("tid2eid", TOKENS, ACTIVE, experts, table[0]);
        uint64_t all = 0;
        for (size_t t = 0; t < TOKENS; t++) {
            uint64_t chosen = 0;
            for (size_t i = 0; i < ACTIVE; i++)
                chosen |= (uint64_t)1 << table[t][i];
            assert_int_equal(__builtin_popcountll(chosen), ACTIVE);
            all |= chosen;
        }
        assert_int_equal(all, ((uint64_t)1 << experts) - 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_is_its_release),
        cmocka_unit_test(v41_can_be_cut_after_any_layer),
        cmocka_unit_test(a_product_keeps_the_size_of_its_input),
        cmocka_unit_test(a_token_never_has_an_expert_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
