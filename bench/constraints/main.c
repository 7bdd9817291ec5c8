/* dsv4-constraint-bench TOKENIZER: times the matcher for compare_constraints.py.
 *
 * Each line of its input is {"schema", "instances": [token ids, ...], "draws": true or false}. It
 * answers each with a line, whose times are in microseconds. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "bench/sampler/plain.h"
#include "io/json_build.h"
#include "rank/engine/forced_drafts.h"
#include "rank/model/step.h"
#include "rank/sample/constrain/constraint.h"

enum { VOCABULARY = 129280, END_TOKEN = 1, CHAINS = 2, LONGEST = 1 << 16 };

static const dsv4_sampling SAMPLINGS[CHAINS] = {{0}, {1, {{DSV4_TOP_P, 0.95}}}};
static const char *const CHAIN_KEYS[CHAINS] = {"default", "top_p"};

typedef struct {
    dsv4_tokenizer *tokenizer;
    dsv4_masker masker;
    dsv4_sampler samplers[CHAINS];
    float logits[VOCABULARY];
} bench;

static void note(json_t *out, const char *key, json_t *value)
{
    json_array_append_new(json_object_get(out, key), value);
}

static json_t *microseconds(double seconds)
{
    return json_real(1e6 * seconds);
}

static int32_t token_at(const json_t *tokens, size_t index)
{
    return index < json_array_size(tokens)
               ? (int32_t)json_integer_value(json_array_get(tokens, index))
               : -1;
}

/* As MaskBench does: a whole mask for every token. */
static bool time_masks(dsv4_matcher *matcher, const json_t *tokens, json_t *out)
{
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const int32_t token = token_at(tokens, i);
        const double started = dsv4_now();
        const bool is_allowed = dsv4_mask_has(dsv4_matcher_mask(matcher), (size_t)token) &&
                                dsv4_matcher_add(matcher, token);
        dsv4_matcher_settle(matcher);
        note(out, "masks", microseconds(dsv4_now() - started));
        if (!is_allowed)
            return false;
    }
    return dsv4_matcher_may_end(matcher);
}

/* All that a job does more for a token, if the model is sure of it: the check or the mask, the
 * commit and the forced drafts. */
static dsv4_status time_draws(bench *b, size_t chain, dsv4_matcher *matcher, const json_t *tokens,
                              json_t *out, dsv4_error *err)
{
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const int32_t token = token_at(tokens, i);
        const float usual = b->logits[token];
        const dsv4_occasion occasion = {1, i};
        b->logits[token] = 40;
        dsv4_sampled draw;
        const double started = dsv4_now();
        DSV4_TRY(dsv4_sample(&b->samplers[chain], b->logits, &occasion, &draw, err));
        const double between = dsv4_now();
        DSV4_TRY(dsv4_sample_constrained(&b->samplers[chain], matcher,
                                         (dsv4_end_tokens){&(int32_t){END_TOKEN}, 1}, b->logits,
                                         occasion, &draw, err));
        if (draw.token != token || !dsv4_matcher_add(matcher, token))
            return DSV4_FAIL(err, "the draw gave token %d, not %d", draw.token, token);
        dsv4_matcher_settle(matcher);
        int32_t drafts[DSV4_MAX_DRAFTS];
        const size_t count = dsv4_forced_drafts(matcher, b->tokenizer, DSV4_MAX_DRAFTS, drafts);
        note(out, CHAIN_KEYS[chain], microseconds(dsv4_now() - between - (between - started)));
        b->logits[token] = usual;
        if (chain == 0 && count > 0)
            note(out, "drafts", json_boolean(*drafts == token_at(tokens, i + 1)));
    }
    return DSV4_OK;
}

static dsv4_status run_instance(bench *b, dsv4_grammar *grammar, const json_t *tokens, bool draws,
                                json_t *out, dsv4_error *err)
{
    dsv4_status status = DSV4_OK;
    for (size_t pass = 0; status == DSV4_OK && pass < (draws ? 1 + CHAINS : 1); pass++) {
        dsv4_matcher matcher;
        status = dsv4_matcher_init(&matcher, grammar, &b->masker, false, err);
        if (status == DSV4_OK && pass == 0) {
            const bool is_allowed = time_masks(&matcher, tokens, out);
            note(out, "allowed", json_boolean(is_allowed));
            draws &= is_allowed;
        } else if (status == DSV4_OK) {
            status = time_draws(b, pass - 1, &matcher, tokens, out, err);
        }
        dsv4_matcher_free(&matcher);
    }
    return status;
}

static dsv4_status run_case(bench *b, const json_t *given, json_t *out, dsv4_error *err)
{
    const dsv4_constraint constraint = {
        {DSV4_BY_SCHEMA, .value = json_object_get(given, "schema"), .name = "schema"}};
    dsv4_grammar *grammar;
    const double started = dsv4_now();
    dsv4_status status = dsv4_constraint_compile(&constraint, &grammar, err);
    json_object_set_new(out, "compile", microseconds(dsv4_now() - started));
    if (status != DSV4_OK) {
        json_object_set_new(out, "refusal", dsv4_json_of_name(err->message));
        return status == DSV4_BAD_INPUT ? DSV4_OK : status;
    }
    json_object_set_new(out, "bytes", json_integer(grammar->size));
    const json_t *instances = json_object_get(given, "instances");
    for (size_t i = 0; status == DSV4_OK && i < json_array_size(instances); i++)
        status = run_instance(b, grammar, json_array_get(instances, i),
                              json_is_true(json_object_get(given, "draws")), out, err);
    dsv4_grammar_release(grammar);
    return status;
}

static dsv4_status run_cases(bench *b, dsv4_error *err)
{
    dsv4_status status = DSV4_OK;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; status == DSV4_OK && (size = getline(&line, &capacity, stdin)) > 0;) {
        json_t *given, *out = json_pack("{s[], s[], s[], s[], s[]}", "allowed", "masks", "drafts",
                                        CHAIN_KEYS[0], CHAIN_KEYS[1]);
        status = dsv4_json_parse_line(line, (size_t)size, &given, err);
        if (status == DSV4_OK)
            status = run_case(b, given, out, err);
        json_dumpf(out, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
        fflush(stdout);
        json_decref(given);
        json_decref(out);
    }
    free(line);
    return status;
}

static dsv4_status run(bench *b, const char *tokenizer, dsv4_error *err)
{
    DSV4_TRY(dsv4_tokenizer_load(tokenizer, &b->tokenizer, err));
    dsv4_buffer tokens = {0};
    dsv4_tokens_describe(b->tokenizer, VOCABULARY, &tokens);
    const dsv4_status status = dsv4_masker_open(&tokens, &b->masker, err);
    dsv4_buffer_free(&tokens);
    DSV4_TRY(status);
    for (size_t i = 0; i < CHAINS; i++)
        DSV4_TRY(dsv4_sampler_init(&b->samplers[i], &SAMPLINGS[i], VOCABULARY, LONGEST, err));
    make_test_logits(&(uint64_t){1}, true, b->logits, VOCABULARY);
    return run_cases(b, err);
}

int main(int count, char **args)
{
    static bench b;
    dsv4_error err;
    const dsv4_status status = count == 2 ? run(&b, args[1], &err)
                                          : DSV4_REFUSE(&err, "give the path of a tokenizer.json");
    if (status != DSV4_OK)
        fprintf(stderr, "dsv4-constraint-bench: %s\n", err.message);
    for (size_t i = 0; i < CHAINS; i++)
        dsv4_sampler_free(&b.samplers[i]);
    dsv4_masker_free(&b.masker);
    dsv4_tokenizer_free(b.tokenizer);
    return (int)status;
}
