#include "rank/sample/constrain/compile/automaton.h"

#include "base/util.h"
#include "io/text/unicode.h"

dsv4_automaton *dsv4_automaton_new(dsv4_compiler *c, dsv4_alphabet alphabet)
{
    if (alphabet.classes > UINT16_MAX)
        dsv4_too_complex(c, "the characters that a pattern tells apart");
    dsv4_automaton *a = dsv4_take(c, 1, sizeof *a);
    a->alphabet = alphabet;
    dsv4_automaton_add_state(c, a, 0);
    return a;
}

size_t dsv4_automaton_add_state(dsv4_compiler *c, dsv4_automaton *a, uint32_t label)
{
    if (a->labels.count == DSV4_MAX_STATES)
        dsv4_too_complex(c, "a pattern's states");
    a->next.count += a->alphabet.classes;
    while (a->next.capacity < a->next.count)
        a->next.at = dsv4_grow(c, a->next.at, &a->next.capacity, sizeof *a->next.at);
    DSV4_PUSH(c, a->labels, label);
    return a->labels.count - 1;
}

/* A search backwards from the states that accept. */
static uint32_t *measure_distances(dsv4_compiler *c, const dsv4_automaton *a)
{
    const size_t states = a->labels.count, classes = a->alphabet.classes;
    dsv4_indices *sources = dsv4_take(c, states, sizeof *sources), queue = {0};
    uint32_t *distances = dsv4_take(c, states, sizeof *distances);
    dsv4_spend(c, 2 * a->next.count);
    for (uint32_t s = 0; s < states; s++) {
        distances[s] = a->labels.at[s] ? 0 : DSV4_UNLIMITED;
        if (a->labels.at[s])
            DSV4_PUSH(c, queue, s);
        for (size_t k = 0; k < classes; k++) {
            dsv4_indices *into = &sources[dsv4_automaton_row(a, s)[k]];
            if (into != sources && (into->count == 0 || into->at[into->count - 1] != s))
                DSV4_PUSH(c, *into, s);
        }
    }
    for (size_t done = 0; done < queue.count; done++) {
        const uint32_t state = queue.at[done];
        for (size_t i = 0; i < sources[state].count; i++)
            if (distances[sources[state].at[i]] == DSV4_UNLIMITED) {
                distances[sources[state].at[i]] = distances[state] + 1;
                DSV4_PUSH(c, queue, sources[state].at[i]);
            }
    }
    return distances;
}

const dsv4_automaton *dsv4_automaton_trim(dsv4_compiler *c, const dsv4_automaton *a)
{
    const size_t states = a->labels.count;
    const uint32_t *distances = measure_distances(c, a);
    uint32_t *kept_distances = dsv4_take(c, states, sizeof *kept_distances);
    uint16_t *numbers = dsv4_take(c, states, sizeof *numbers);
    dsv4_automaton *out = dsv4_automaton_new(c, a->alphabet);
    for (size_t s = 0; s < states; s++) {
        if (s == DSV4_START_STATE || distances[s] != DSV4_UNLIMITED)
            numbers[s] = (uint16_t)dsv4_automaton_add_state(c, out, a->labels.at[s]);
        kept_distances[numbers[s]] = distances[s];
    }
    for (size_t s = 0; s < states; s++)
        for (size_t k = 0; distances[s] != DSV4_UNLIMITED && k < a->alphabet.classes; k++)
            dsv4_automaton_row(out, numbers[s])[k] = numbers[dsv4_automaton_row(a, s)[k]];
    out->distances = kept_distances;
    return out;
}

/* ---- simple ones ---- */

const dsv4_automaton *dsv4_automaton_of_lengths(dsv4_compiler *c, dsv4_range lengths)
{
    dsv4_automaton *a = dsv4_automaton_new(c, dsv4_alphabet_of(c, NULL, 0, NULL));
    const bool is_open = lengths.most == DSV4_UNLIMITED;
    const size_t last = is_open ? lengths.least : lengths.most;
    for (size_t length = 0; length <= last; length++) {
        const size_t state = dsv4_automaton_add_state(c, a, length >= lengths.least);
        *dsv4_automaton_row(a, state) = (uint16_t)(length < last ? state + 1 : is_open ? state : 0);
    }
    return dsv4_automaton_trim(c, a);
}

static uint32_t next_code(dsv4_span *text)
{
    const dsv4_char next = dsv4_utf8_decode(text->at, text->size);
    *text = (dsv4_span){text->at + next.size, text->size - next.size};
    return (uint32_t)next.code;
}

const dsv4_automaton *dsv4_automaton_of_words(dsv4_compiler *c, dsv4_spans words)
{
    DSV4_VECTOR(dsv4_char_set) sets = {0};
    dsv4_map codes = {0};
    for (size_t i = 0; i < words.count; i++)
        for (dsv4_span rest = words.at[i]; rest.size > 0;) {
            const uint32_t code = next_code(&rest);
            if (dsv4_map_index(c, &codes, &code, sizeof code) < sets.count)
                continue;
            DSV4_PUSH(c, sets, (dsv4_char_set){0});
            dsv4_set_add(c, &sets.at[sets.count - 1], code, code);
        }
    dsv4_automaton *a =
        dsv4_automaton_new(c, dsv4_alphabet_of(c, sets.at, sets.count,
                                               dsv4_take(c, sets.count, sizeof(dsv4_indices))));
    dsv4_automaton_add_state(c, a, 0);
    for (size_t i = 0; i < words.count; i++) {
        size_t state = DSV4_START_STATE;
        for (dsv4_span rest = words.at[i]; rest.size > 0;) {
            const uint32_t class_id = dsv4_class_of(&a->alphabet, next_code(&rest));
            size_t next = dsv4_automaton_row(a, state)[class_id];
            if (next == DSV4_DEAD_STATE)
                next = dsv4_automaton_add_state(c, a, 0);
            dsv4_automaton_row(a, state)[class_id] = (uint16_t)next;
            state = next;
        }
        a->labels.at[state] = 1;
    }
    return dsv4_automaton_trim(c, a);
}

/* ---- products ---- */

typedef struct {
    uint16_t first, second;
} pair;
typedef DSV4_VECTOR(pair) pairs;

static size_t number_pair(dsv4_compiler *c, dsv4_map *numbers, pairs *list, pair next)
{
    const size_t number = dsv4_map_index(c, numbers, &next, sizeof next);
    if (number == list->count)
        DSV4_PUSH(c, *list, next);
    return number;
}

static dsv4_alphabet join_alphabets(dsv4_compiler *c, const dsv4_alphabet *a,
                                    const dsv4_alphabet *b, pairs *classes)
{
    dsv4_alphabet out = {0};
    dsv4_map numbers = {0};
    for (size_t i = 0, j = 0;;) {
        const dsv4_class_run x = a->runs.at[i], y = b->runs.at[j];
        const pair both = {(uint16_t)x.class_id, (uint16_t)y.class_id};
        DSV4_PUSH(c, out.runs,
                  (dsv4_class_run){(uint32_t)dsv4_max(x.first, y.first),
                                   (uint32_t)number_pair(c, &numbers, classes, both)});
        const uint32_t a_end = i + 1 < a->runs.count ? a->runs.at[i + 1].first : DSV4_UNLIMITED;
        const uint32_t b_end = j + 1 < b->runs.count ? b->runs.at[j + 1].first : DSV4_UNLIMITED;
        if (a_end == DSV4_UNLIMITED && b_end == DSV4_UNLIMITED)
            break;
        i += a_end <= b_end;
        j += b_end <= a_end;
    }
    out.classes = classes->count;
    return out;
}

static uint32_t combine(uint32_t first, uint32_t second, dsv4_combination how)
{
    if (how == DSV4_EITHER)
        return first || second;
    if (how == DSV4_APPEND_BIT)
        return first ? first << 1 | (second != 0) : 0;
    return (second != 0) == (how == DSV4_BOTH) ? first : 0;
}

static const dsv4_automaton *multiply(dsv4_compiler *c, const dsv4_automaton *a,
                                      const dsv4_automaton *b, dsv4_combination how)
{
    pairs classes = {0}, states = {0};
    dsv4_map numbers = {0};
    dsv4_automaton *out =
        dsv4_automaton_new(c, join_alphabets(c, &a->alphabet, &b->alphabet, &classes));
    number_pair(c, &numbers, &states, (pair){DSV4_DEAD_STATE, DSV4_DEAD_STATE});
    number_pair(c, &numbers, &states, (pair){DSV4_START_STATE, DSV4_START_STATE});
    for (size_t s = DSV4_START_STATE; s < states.count; s++) {
        const pair from = states.at[s];
        dsv4_automaton_add_state(c, out,
                                 combine(a->labels.at[from.first], b->labels.at[from.second], how));
        for (size_t k = 0; k < classes.count; k++) {
            const pair to = {dsv4_automaton_row(a, from.first)[classes.at[k].first],
                             dsv4_automaton_row(b, from.second)[classes.at[k].second]};
            if ((to.first || how == DSV4_EITHER) && (to.second || how != DSV4_BOTH))
                dsv4_automaton_row(out, s)[k] = (uint16_t)number_pair(c, &numbers, &states, to);
        }
    }
    return dsv4_automaton_trim(c, out);
}

const dsv4_automaton *dsv4_automaton_product(dsv4_compiler *c, const dsv4_automaton *a,
                                             const dsv4_automaton *b, dsv4_combination how)
{
    if (how == DSV4_BOTH && (!a || a == b))
        return b;
    const uintptr_t key[] = {(uintptr_t)a, (uintptr_t)b, how};
    const void **known = (const void **)dsv4_map_at(c, &c->products, key, sizeof key);
    if (!*known)
        *known = multiply(c, a ? a : dsv4_automaton_of_lengths(c, (dsv4_range){0, DSV4_UNLIMITED}),
                          b, how);
    return *known;
}

const dsv4_automaton *dsv4_automaton_relabel(dsv4_compiler *c, const dsv4_automaton *a,
                                             dsv4_indices labels)
{
    return dsv4_automaton_trim(c, &(dsv4_automaton){a->alphabet, a->next, labels});
}

/* ---- what one accepts ---- */

uint32_t dsv4_automaton_run(dsv4_compiler *c, const dsv4_automaton *a, dsv4_span text)
{
    dsv4_spend(c, 2 * text.size);
    size_t state = DSV4_START_STATE;
    while (text.size > 0 && state != DSV4_DEAD_STATE)
        state = dsv4_automaton_row(a, state)[dsv4_class_of(&a->alphabet, next_code(&text))];
    return a->labels.at[state];
}

const uint32_t *dsv4_automaton_shortest(dsv4_compiler *c, const dsv4_automaton *a, size_t least)
{
    if (least == 0)
        return a->distances;
    const uintptr_t key[] = {(uintptr_t)a, least};
    void **known = dsv4_map_at(c, &c->tables, key, sizeof key);
    if (*known)
        return *known;
    const size_t states = a->labels.count;
    dsv4_spend(c, least * a->next.count / 2);
    uint32_t *table = *known = dsv4_take(c, (least + 1) * states, sizeof *table);
    memcpy(table, a->distances, states * sizeof *table);
    for (uint32_t *row = table + states; row <= table + least * states; row += states)
        for (size_t s = 0; s < states; s++) {
            size_t best = DSV4_UNLIMITED - 1;
            for (size_t k = 0; k < a->alphabet.classes; k++)
                best = dsv4_min(best, (row - states)[dsv4_automaton_row(a, s)[k]]);
            row[s] = (uint32_t)best + 1;
        }
    return table;
}

bool dsv4_automaton_has_length(dsv4_compiler *c, const dsv4_automaton *a, dsv4_range lengths)
{
    const uint32_t *table = dsv4_automaton_shortest(c, a, lengths.least);
    const uint32_t shortest = table[lengths.least * a->labels.count + DSV4_START_STATE];
    return shortest != DSV4_UNLIMITED && shortest <= lengths.most;
}

bool dsv4_automaton_has_last_state(const dsv4_automaton *a)
{
    for (size_t s = DSV4_START_STATE; s < a->labels.count; s++) {
        size_t k = 0;
        while (k < a->alphabet.classes && dsv4_automaton_row(a, s)[k] == DSV4_DEAD_STATE)
            k++;
        if (k == a->alphabet.classes)
            return true;
    }
    return false;
}

enum { LONGEST_LISTED = 128 };

typedef struct {
    dsv4_compiler *c;
    const dsv4_automaton *a;
    size_t most;
    dsv4_spans *out;
    char text[LONGEST_LISTED + 4];
} listing;

/* Every path leads to a text, so the search ends soon. */
static bool list_from(listing *l, size_t state, size_t size)
{
    const dsv4_alphabet *alphabet = &l->a->alphabet;
    if (size > LONGEST_LISTED || l->out->count > l->most)
        return false;
    if (l->a->labels.at[state])
        DSV4_PUSH(l->c, *l->out, (dsv4_span){dsv4_take_copy(l->c, l->text, size), size});
    dsv4_spend(l->c, alphabet->runs.count);
    for (size_t i = 0; i < alphabet->runs.count; i++) {
        const dsv4_class_run *run = &alphabet->runs.at[i];
        const size_t next = dsv4_automaton_row(l->a, state)[run->class_id];
        const uint32_t end = i + 1 < alphabet->runs.count ? run[1].first : DSV4_LAST_CODE + 1;
        for (uint32_t code = run->first; next != DSV4_DEAD_STATE && code < end; code++)
            if (code == 0 || code == DSV4_FIRST_SURROGATE ||
                !list_from(l, next, size + dsv4_utf8_encode(code, l->text + size)))
                return false;
    }
    return true;
}

bool dsv4_automaton_list(dsv4_compiler *c, const dsv4_automaton *a, size_t most, dsv4_spans *out)
{
    *out = (dsv4_spans){0};
    return list_from(&(listing){c, a, most, out}, DSV4_START_STATE, 0) && out->count <= most;
}
