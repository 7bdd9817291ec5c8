/* Sets of code points, and the classes that several of them divide the alphabet into. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_CHAR_SET_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_CHAR_SET_H

#include "rank/sample/constrain/compile/compiler.h"
#include "rank/sample/constrain/grammar.h"

/* Normalised, its ranges ascend and do not touch. Zero-initialised, it is empty. */
typedef DSV4_VECTOR(dsv4_range) dsv4_char_set;

void dsv4_set_add(dsv4_compiler *c, dsv4_char_set *set, uint32_t first, uint32_t last);
void dsv4_set_add_all(dsv4_compiler *c, dsv4_char_set *set, dsv4_char_set more);
void dsv4_set_normalise(dsv4_compiler *c, dsv4_char_set *set);

/* These take and give normalised sets. */
dsv4_char_set dsv4_set_complement(dsv4_compiler *c, dsv4_char_set set);
dsv4_char_set dsv4_set_union(dsv4_compiler *c, dsv4_char_set a, dsv4_char_set b);
dsv4_char_set dsv4_set_intersection(dsv4_compiler *c, dsv4_char_set a, dsv4_char_set b);

/* No text has a surrogate, so those count as U+D7FF, and never make a class of their own. */
typedef struct {
    DSV4_VECTOR(dsv4_class_run) runs;
    size_t classes;
} dsv4_alphabet;

typedef DSV4_VECTOR(uint32_t) dsv4_indices;

/* Each set becomes whole classes, which members[i] lists. */
dsv4_alphabet dsv4_alphabet_of(dsv4_compiler *c, const dsv4_char_set *sets, size_t count,
                               dsv4_indices *members);

static inline uint32_t dsv4_class_of(const dsv4_alphabet *alphabet, uint32_t code)
{
    return alphabet->runs.at[dsv4_run_of(alphabet->runs.at, alphabet->runs.count, code)].class_id;
}

#endif
