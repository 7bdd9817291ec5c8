#include "rank/sample/constrain/compile/regex.h"

#include "base/util.h"

/* ---- the nondeterministic automaton ---- */

typedef struct {
    enum { ACCEPT, ACCEPT_REST, READ, FORK, AT_START, AT_END } kind;
    uint32_t next, other; /* `other` is a fork's second way, or the set to read */
} nfa_state;

typedef struct {
    dsv4_compiler *c;
    DSV4_VECTOR(nfa_state) states;
    DSV4_VECTOR(dsv4_char_set) sets;
    dsv4_map set_numbers;
    bool has_lookahead;
} nfa;

static uint32_t add(nfa *n, nfa_state state)
{
    DSV4_PUSH(n->c, n->states, state);
    return (uint32_t)n->states.count - 1;
}

static uint32_t build(nfa *n, const dsv4_pattern *pattern, uint32_t next);

static uint32_t build_repetition(nfa *n, const dsv4_pattern *part, dsv4_range times, uint32_t next)
{
    uint32_t start = next;
    if (times.most == DSV4_UNLIMITED) {
        const uint32_t loop = add(n, (nfa_state){FORK, next}), body = build(n, part, loop);
        n->states.at[loop].other = body;
        start = times.least > 0 ? body : loop;
        times.least -= times.least > 0;
    } else {
        for (uint32_t i = times.least; i < times.most; i++)
            start = add(n, (nfa_state){FORK, next, build(n, part, start)});
    }
    for (uint32_t i = 0; i < times.least; i++)
        start = build(n, part, start);
    return start;
}

/* Returns the state from which the pattern leads to `next`. */
static uint32_t build(nfa *n, const dsv4_pattern *pattern, uint32_t next)
{
    const dsv4_pattern *const *parts = pattern->parts.at;
    dsv4_spend(n->c, 4);
    switch (pattern->kind) {
    case DSV4_ONE_OF_SET: {
        const dsv4_char_set set = pattern->set;
        const size_t number =
            dsv4_map_index(n->c, &n->set_numbers, set.at, set.count * sizeof *set.at);
        if (number == n->sets.count)
            DSV4_PUSH(n->c, n->sets, set);
        return add(n, (nfa_state){READ, next, (uint32_t)number});
    }
    case DSV4_SEQUENCE:
        for (size_t i = pattern->parts.count; i-- > 0;)
            next = build(n, parts[i], next);
        return next;
    case DSV4_ALTERNATION: {
        uint32_t start = build(n, parts[0], next);
        for (size_t i = 1; i < pattern->parts.count; i++)
            start = add(n, (nfa_state){FORK, start, build(n, parts[i], next)});
        return start;
    }
    case DSV4_REPETITION:
        return build_repetition(n, parts[0], pattern->times, next);
    case DSV4_TEXT_START:
    case DSV4_TEXT_END:
        return add(n, (nfa_state){pattern->kind == DSV4_TEXT_START ? AT_START : AT_END, next});
    default:
        n->has_lookahead = true;
        return next;
    }
}

/* ---- the subset construction ---- */

/* A subset lists its states that read, and ends with one of these. */
enum { REJECTS, ACCEPTS, ACCEPTS_ALL };

typedef struct {
    const nfa *n;
    uint32_t *visits, visit; /* [state][whether the text has ended] */
    dsv4_indices stack, found;
    dsv4_map numbers;
    DSV4_VECTOR(dsv4_indices) subsets;
} subsets;

/* Sets s->found to the subset that is reached from the states without reading. */
static void close_over(subsets *s, dsv4_indices from, bool is_at_start)
{
    dsv4_compiler *c = s->n->c;
    size_t verdict = REJECTS;
    s->visit++;
    s->found.count = 0;
    for (size_t i = 0; i < from.count; i++)
        DSV4_PUSH(c, s->stack, 2 * from.at[i]);
    while (s->stack.count > 0) {
        const uint32_t place = s->stack.at[--s->stack.count], has_ended = place % 2;
        const nfa_state state = s->n->states.at[place / 2];
        dsv4_spend(c, 2);
        if (s->visits[place] == s->visit)
            continue;
        s->visits[place] = s->visit;
        if (state.kind == ACCEPT || state.kind == ACCEPT_REST)
            verdict = dsv4_max(verdict, state.kind == ACCEPT || has_ended ? ACCEPTS : ACCEPTS_ALL);
        if (state.kind == READ && !has_ended)
            DSV4_PUSH(c, s->found, place / 2);
        if (state.kind == FORK)
            DSV4_PUSH(c, s->stack, 2 * state.other + has_ended);
        if (state.kind == FORK || state.kind == AT_END || (state.kind == AT_START && is_at_start))
            DSV4_PUSH(c, s->stack, 2 * state.next + (has_ended || state.kind == AT_END));
    }
    if (verdict == ACCEPTS_ALL)
        s->found.count = 0;
    dsv4_sort(c, s->found.at, s->found.count, sizeof *s->found.at, dsv4_compare_u32);
    DSV4_PUSH(c, s->found, (uint32_t)verdict);
}

static size_t number_found(subsets *s)
{
    dsv4_compiler *c = s->n->c;
    const size_t bytes = s->found.count * sizeof *s->found.at;
    const size_t number = dsv4_map_index(c, &s->numbers, s->found.at, bytes);
    if (number == s->subsets.count)
        DSV4_PUSH(c, s->subsets,
                  (dsv4_indices){dsv4_take_copy(c, s->found.at, bytes), s->found.count});
    return number;
}

static bool are_equal(dsv4_indices a, dsv4_indices b)
{
    return a.count == b.count && (a.count == 0 || memcmp(a.at, b.at, a.count * sizeof *a.at) == 0);
}

static const dsv4_automaton *determinise(const nfa *n, uint32_t start)
{
    dsv4_compiler *c = n->c;
    dsv4_indices *members = dsv4_take(c, n->sets.count, sizeof *members);
    dsv4_automaton *a =
        dsv4_automaton_new(c, dsv4_alphabet_of(c, n->sets.at, n->sets.count, members));
    const size_t classes = a->alphabet.classes;
    dsv4_indices *targets = dsv4_take(c, classes, sizeof *targets);
    subsets s = {n, dsv4_take(c, 2 * n->states.count, sizeof *s.visits)};
    close_over(&s, (dsv4_indices){0}, false);
    number_found(&s);
    close_over(&s, (dsv4_indices){&start, 1}, true);
    if (number_found(&s) == DSV4_DEAD_STATE)
        dsv4_automaton_add_state(c, a, 0);

    for (size_t state = DSV4_START_STATE; state < s.subsets.count; state++) {
        const dsv4_indices subset = s.subsets.at[state];
        const uint32_t verdict = subset.at[subset.count - 1];
        dsv4_automaton_add_state(c, a, verdict != REJECTS);
        for (size_t k = 0; k < classes; k++)
            targets[k].count = 0;
        for (size_t i = 0; i + 1 < subset.count; i++) {
            const nfa_state reader = n->states.at[subset.at[i]];
            dsv4_spend(c, members[reader.other].count);
            for (size_t j = 0; j < members[reader.other].count; j++)
                DSV4_PUSH(c, targets[members[reader.other].at[j]], reader.next);
        }
        size_t next = verdict == ACCEPTS_ALL ? state : DSV4_DEAD_STATE;
        for (size_t k = 0; k < classes; k++) {
            if (verdict != ACCEPTS_ALL && (k == 0 || !are_equal(targets[k], targets[k - 1]))) {
                close_over(&s, targets[k], false);
                next = number_found(&s);
            }
            dsv4_automaton_row(a, state)[k] = (uint16_t)next;
        }
    }
    return dsv4_automaton_trim(c, a);
}

/* ---- patterns ---- */

typedef struct {
    bool skips_start, skips_rest; /* any text may stand before or after the match */
} margins;

/* A lookahead at the start of the text is one more condition on all of it. */
static const dsv4_automaton *automaton_of(dsv4_compiler *c, const dsv4_pattern *pattern,
                                          margins around)
{
    dsv4_pattern rest = {DSV4_SEQUENCE, .parts = {&pattern, 1}};
    if (pattern->kind == DSV4_SEQUENCE)
        rest = *pattern;
    const dsv4_automaton *conditions = NULL;
    for (; rest.parts.count > 0; rest.parts.at++, rest.parts.count--) {
        const dsv4_pattern *part = *rest.parts.at;
        around.skips_start &= part->kind != DSV4_TEXT_START;
        if (part->kind == DSV4_TEXT_START)
            continue;
        if (around.skips_start || part->kind < DSV4_LOOKAHEAD)
            break;
        const dsv4_automaton *ahead = automaton_of(c, *part->parts.at, (margins){false, true});
        if (!ahead)
            return NULL;
        conditions = dsv4_automaton_product(
            c, conditions, ahead, part->kind == DSV4_LOOKAHEAD ? DSV4_BOTH : DSV4_ONLY_FIRST);
    }

    nfa n = {c};
    uint32_t start =
        build(&n, &rest, add(&n, (nfa_state){around.skips_rest ? ACCEPT_REST : ACCEPT}));
    const dsv4_pattern any = {DSV4_ONE_OF_SET, {&(dsv4_range){0, DSV4_LAST_CODE}, 1}};
    if (around.skips_start)
        start = build_repetition(&n, &any, (dsv4_range){0, DSV4_UNLIMITED}, start);
    return n.has_lookahead
               ? NULL
               : dsv4_automaton_product(c, conditions, determinise(&n, start), DSV4_BOTH);
}

const dsv4_automaton *dsv4_regex(dsv4_compiler *c, dsv4_span pattern, dsv4_anchoring anchoring,
                                 dsv4_reading reading, const char **why)
{
    const void **known =
        (const void **)dsv4_map_at(c, &c->patterns[anchoring][reading], pattern.at, pattern.size);
    if (*known)
        return *known;
    const dsv4_pattern *tree = dsv4_pattern_parse(c, pattern, reading, why);
    if (!tree)
        return NULL;
    const bool skips = anchoring == DSV4_MATCH_ANYWHERE;
    *why = "it has a lookahead that does not follow its first ^";
    return *known = automaton_of(c, tree, (margins){skips, skips});
}
