/* Deterministic automata over code points, as the compiler combines them. One never changes once
 * it is trimmed. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_AUTOMATON_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_AUTOMATON_H

#include "io/text/tags.h"
#include "rank/sample/constrain/compile/char_set.h"

enum { DSV4_MAX_STATES = 30000 };

/* Its states are as in a dsv4_dfa, except that an empty one's start is dead too. */
typedef struct {
    dsv4_alphabet alphabet;
    DSV4_VECTOR(uint16_t) next; /* [states][classes] */
    dsv4_indices labels;        /* by state */
    const uint32_t *distances;  /* to acceptance, or DSV4_UNLIMITED; once it is trimmed */
} dsv4_automaton;

typedef DSV4_VECTOR(dsv4_span) dsv4_spans;

/* With only the dead state. Add the start, and so on, and then trim it. */
dsv4_automaton *dsv4_automaton_new(dsv4_compiler *c, dsv4_alphabet alphabet);
size_t dsv4_automaton_add_state(dsv4_compiler *c, dsv4_automaton *a, uint32_t label);
const dsv4_automaton *dsv4_automaton_trim(dsv4_compiler *c, const dsv4_automaton *a);

static inline uint16_t *dsv4_automaton_row(const dsv4_automaton *a, size_t state)
{
    return a->next.at + state * a->alphabet.classes;
}

const dsv4_automaton *dsv4_automaton_of_lengths(dsv4_compiler *c, dsv4_range lengths);
const dsv4_automaton *dsv4_automaton_of_words(dsv4_compiler *c, dsv4_spans words);

/* How a product's label follows from the two. */
typedef enum {
    DSV4_BOTH,       /* the first's, where the second accepts */
    DSV4_EITHER,     /* 1, where either does */
    DSV4_ONLY_FIRST, /* the first's, where the second does not */
    DSV4_APPEND_BIT, /* where the first accepts: its label, and a bit for whether the second does */
} dsv4_combination;

/* `a` may be NULL, for all texts. */
const dsv4_automaton *dsv4_automaton_product(dsv4_compiler *c, const dsv4_automaton *a,
                                             const dsv4_automaton *b, dsv4_combination how);

const dsv4_automaton *dsv4_automaton_relabel(dsv4_compiler *c, const dsv4_automaton *a,
                                             dsv4_indices labels);

/* The label of the state that valid UTF-8 leads to. */
uint32_t dsv4_automaton_run(dsv4_compiler *c, const dsv4_automaton *a, dsv4_span text);

/* The table that dsv4_alternative describes. */
const uint32_t *dsv4_automaton_shortest(dsv4_compiler *c, const dsv4_automaton *a, size_t least);

bool dsv4_automaton_has_length(dsv4_compiler *c, const dsv4_automaton *a, dsv4_range lengths);

/* Whether some text that it accepts cannot be continued. */
bool dsv4_automaton_has_last_state(const dsv4_automaton *a);

/* Lists what it accepts, each with a NUL after it, unless that is more than `most` short texts. */
bool dsv4_automaton_list(dsv4_compiler *c, const dsv4_automaton *a, size_t most, dsv4_spans *out);

#endif
