/* The queues against the definition, on rules in any order and with several ways to one token. */
#include <string.h>

#include "io/text/bpe.h"
#include "tests/unit/unit.h"

/* A token is a string of up to LONGEST letters 'a' and 'b'. Its id is a 1, then a bit a letter. */
enum { LONGEST = 6, RULES = 120, PIECE = 80 };

typedef struct {
    int32_t left, right, result;
} rule;

static uint32_t draw(uint64_t *state, uint32_t limit)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(*state >> 33) % limit;
}

static rule draw_rule(uint64_t *state)
{
    const uint32_t length = 2 + draw(state, LONGEST - 1), cut = 1 + draw(state, length - 1);
    const uint32_t result = 1U << length | draw(state, 1U << length);
    return (rule){(int32_t)(result >> cut), (int32_t)(1U << cut | result % (1U << cut)),
                  (int32_t)result};
}

static int rank_of(const rule *rules, int32_t left, int32_t right)
{
    for (int rank = RULES - 1; rank >= 0; rank--)
        if (rules[rank].left == left && rules[rank].right == right)
            return rank;
    return RULES;
}

static size_t merge_by_definition(const rule *rules, int32_t *ids, size_t count)
{
    for (;; count--) {
        int lowest = RULES;
        size_t at = 0;
        for (size_t i = 0; i + 1 < count; i++) {
            const int rank = rank_of(rules, ids[i], ids[i + 1]);
            if (rank < lowest) {
                lowest = rank;
                at = i;
            }
        }
        if (lowest == RULES)
            return count;
        ids[at] = rules[lowest].result;
        memmove(ids + at + 1, ids + at + 2, (count - at - 2) * sizeof *ids);
    }
}

static void check_piece(dsv4_merger *merger, const rule *rules, uint64_t *state)
{
    char piece[PIECE];
    int32_t expected[PIECE] = {0};
    const size_t size = 1 + draw(state, PIECE), period = 1 + draw(state, 12);
    for (size_t i = 0; i < size; i++) { /* mostly periodic, so that ties overlap */
        expected[i] =
            i >= period && draw(state, 16) ? expected[i - period] : 2 + (int)draw(state, 2);
        piece[i] = expected[i] == 2 ? 'a' : 'b';
    }
    dsv4_tokens tokens = {0};
    assert_true(dsv4_merger_run(merger, piece, size, &tokens));
    assert_int_equal(tokens.count, merge_by_definition(rules, expected, size));
    assert_memory_equal(tokens.ids, expected, tokens.count * sizeof *expected);
    dsv4_tokens_free(&tokens);
}

static void merges_lowest_rank_then_leftmost(void **unused)
{
    (void)unused;
    uint64_t state = 1;
    for (int trial = 0; trial < 300; trial++) {
        rule rules[RULES];
        dsv4_bpe bpe;
        assert_true(dsv4_bpe_init(&bpe, RULES));
        bpe.byte_ids['a'] = 2;
        bpe.byte_ids['b'] = 3;
        for (size_t i = 0; i < RULES; i++) {
            rules[i] = draw_rule(&state);
            dsv4_bpe_add(&bpe, rules[i].left, rules[i].right, rules[i].result);
        }
        dsv4_merger *merger = dsv4_merger_new(&bpe);
        assert_non_null(merger);
        for (int i = 0; i < 10; i++)
            check_piece(merger, rules, &state);
        dsv4_merger_free(merger);
        dsv4_bpe_free(&bpe);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(merges_lowest_rank_then_leftmost)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
