/* Masks with the real vocabulary, the draw under one, and the cache of grammars. */
#include "base/random.h"
#include "base/util.h"
#include "rank/sample/constrain/grammar_cache.h"
#include "rank/sample/constrained.h"
#include "tests/unit/external.h"

enum { VOCABULARY = 129280 };
static const int32_t END_TOKEN = 1;

static dsv4_masker masker;

static void open_masker(void)
{
    if (masker.mask)
        return;
    dsv4_error err;
    dsv4_tokenizer *tokenizer;
    assert_ok(
        dsv4_tokenizer_load(external_file("tokenizers/v4/tokenizer.json").text, &tokenizer, &err));
    dsv4_buffer tokens = {0};
    dsv4_tokens_describe(tokenizer, VOCABULARY, &tokens);
    assert_ok(dsv4_masker_open(&tokens, &masker, &err));
    dsv4_buffer_free(&tokens);
    dsv4_tokenizer_free(tokenizer);
}

/* As a tool's parameters if it has `markup`. */
static dsv4_matcher matcher_of(const char *schema, const dsv4_tool_markup *markup)
{
    open_masker();
    json_t *json = json_loads(schema, 0, NULL);
    json_t *tools = json_pack("[{ss, sb, so}]", "name", "f", "strict", true, "parameters", json);
    const dsv4_constraint constraint = {{DSV4_BY_SCHEMA, .value = json, .name = "schema"},
                                        markup ? tools : NULL,
                                        markup,
                                        markup != NULL};
    dsv4_error err;
    dsv4_grammar *grammar;
    dsv4_matcher matcher;
    assert_ok(dsv4_constraint_compile(&constraint, &grammar, &err));
    assert_ok(dsv4_matcher_init(&matcher, grammar, &masker, false, &err));
    dsv4_grammar_release(grammar);
    json_decref(tools);
    return matcher;
}

/* At each | of the text. */
static void check_masks(dsv4_matcher matcher, const char *text)
{
    for (const char *at = text; *at; at++) {
        if (*at != '|') {
            assert_true(dsv4_matcher_add_byte(&matcher, (uint8_t)*at));
            continue;
        }
        const uint64_t *mask = dsv4_matcher_mask(&matcher);
        for (int32_t token = 0; token < VOCABULARY; token++)
            if (dsv4_mask_has(mask, (size_t)token) != dsv4_matcher_allows(&matcher, token))
                fail_msg("token %d, before '%s'", token, at);
    }
    assert_true(dsv4_matcher_may_end(&matcher));
    dsv4_matcher_free(&matcher);
}

static void a_mask_has_just_the_tokens_that_are_allowed(void **state)
{
    (void)state;
    static const char SCHEMA[] =
        "{\"properties\": {\"name\": {\"maxLength\": 6, \"minLength\": 2}, \"n\": {\"maximum\": "
        "500},"
        " \"p\": {\"anyOf\": [{\"pattern\": \"^[a-z一-龥 ]+\\\\.$\", \"minLength\": 4, "
        "\"maxLength\": 9},"
        " {\"enum\": [\"Big \\\"one\\\"\"]}], \"type\": \"string\"}},"
        " \"patternProperties\": {\"^x\": {}}, \"additionalProperties\": false}";
    check_masks(matcher_of(SCHEMA, NULL), "|{|\"|na|me\"|:|\"|a|\\|u|d83d|\\ude00|\xe4|\xb8|\x80|"
                                          "\"|,\"p\":\"|a|bcdef|g.\",\"n\":4|2|.|5|,"
                                          "\"x|y\":[|\"|free|\"]}|");
    check_masks(matcher_of(SCHEMA, dsv4_dialect_v41.markup),
                "|\n\n<|\xff calls>\n<\xff invoke name=\"|f|\">\n|<\xff parameter name=\"|p\" "
                "string=\"|true\">|"
                "abc|.|<|/|\xff parameter>\n<\xff parameter name=\"x|\" "
                "string=\"true\">|a<|/|b</\xff parameter>\n"
                "<\xff parameter name=\"n\" string=\"false\">|1|</\xff parameter>\n</\xff "
                "invoke>\n|</\xff calls>|");
}

static void the_shortcut_gives_the_masked_draw(void **state)
{
    (void)state;
    static const dsv4_sampling SAMPLINGS[] = {
        {0}, {1, {{DSV4_TEMPERATURE, 0}}}, {1, {{DSV4_TEMPERATURE, 3}}}, {1, {{DSV4_TOP_K, 3}}}};
    static float logits[VOCABULARY], masked[VOCABULARY];
    dsv4_matcher matcher = matcher_of("{\"pattern\": \"^[ a-m].*$\"}", NULL);
    assert_true(dsv4_matcher_add_byte(&matcher, '"'));
    uint64_t random = 1;
    size_t shortcuts = 0;
    for (size_t i = 0; i < 40; i++) {
        dsv4_random_floats(&random, 8, logits, VOCABULARY);
        const uint64_t *mask = dsv4_matcher_mask(&matcher);
        for (size_t token = 0; token < VOCABULARY; token++)
            masked[token] = dsv4_mask_has(mask, token) ? logits[token] : -INFINITY;
        dsv4_error err;
        dsv4_sampler sampler;
        dsv4_sampled unmasked, wanted, got;
        const dsv4_occasion occasion = {7, i};
        assert_ok(dsv4_sampler_init(&sampler, &SAMPLINGS[i % DSV4_COUNT(SAMPLINGS)], VOCABULARY, 1,
                                    &err));
        assert_ok(dsv4_sample(&sampler, logits, &occasion, &unmasked, &err));
        assert_ok(dsv4_sample(&sampler, masked, &occasion, &wanted, &err));
        assert_ok(dsv4_sample_constrained(&sampler, &matcher, (dsv4_end_tokens){&END_TOKEN, 1},
                                          logits, occasion, &got, &err));
        assert_int_equal(got.token, wanted.token);
        shortcuts += unmasked.token == got.token;
        dsv4_sampler_free(&sampler);
    }
    assert_in_range(shortcuts, 5, 35);
    dsv4_matcher_free(&matcher);
}

static void a_long_reply_takes_little_memory(void **state)
{
    (void)state;
    dsv4_matcher matcher = matcher_of("{\"items\": {\"required\": [\"a\"]}}", NULL);
    assert_true(dsv4_matcher_add_byte(&matcher, '['));
    for (size_t i = 0; i < 20000; i++)
        for (const char *at = "{\"a\": [1, \"text\"], \"b\": {}}, "; *at; at++) {
            assert_true(dsv4_matcher_add_byte(&matcher, (uint8_t)*at));
            dsv4_matcher_settle(&matcher);
        }
    assert_in_range(matcher.store.capacity, 1, 100000);
    dsv4_matcher_free(&matcher);
}

static dsv4_status get(dsv4_grammar_cache *cache, json_t *schema, dsv4_error *err)
{
    dsv4_grammar *grammar;
    const dsv4_status status = dsv4_grammar_cache_get(
        cache, &(dsv4_constraint){{DSV4_BY_SCHEMA, .value = schema, .name = "schema"}}, &grammar,
        err);
    dsv4_grammar_release(grammar);
    json_decref(schema);
    return status;
}

static void the_cache_keeps_the_latest_grammars_and_refusals(void **state)
{
    (void)state;
    static dsv4_grammar_cache cache = {PTHREAD_MUTEX_INITIALIZER};
    dsv4_error err;
    for (int i = 0; i < 2 * DSV4_CACHED_GRAMMARS; i++) {
        assert_ok(get(&cache, json_pack("{si}", "const", i), &err));
        assert_ok(get(&cache, json_pack("{si}", "const", 0), &err));
        assert_fails(get(&cache, json_false(), &err), DSV4_BAD_INPUT, "schema: no value");
    }
    assert_int_equal(cache.compilations, 2 * DSV4_CACHED_GRAMMARS + 1);
    assert_ok(get(&cache, json_pack("{si}", "const", 1), &err));
    assert_int_equal(cache.compilations, 2 * DSV4_CACHED_GRAMMARS + 2);
    dsv4_grammar_cache_free(&cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_has_just_the_tokens_that_are_allowed),
        cmocka_unit_test(the_shortcut_gives_the_masked_draw),
        cmocka_unit_test(a_long_reply_takes_little_memory),
        cmocka_unit_test(the_cache_keeps_the_latest_grammars_and_refusals),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    dsv4_masker_free(&masker);
    return failures;
}
