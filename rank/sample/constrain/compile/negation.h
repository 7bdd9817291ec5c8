/* Expands the exclusions that "not", "oneOf" and "if" leave in a clause. One that no value of the
 * clause could meet is dropped; of any other, some keyword must fail. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_NEGATION_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_NEGATION_H

#include "rank/sample/constrain/compile/conjunction.h"

/* Its clauses, without exclusions. */
const dsv4_clauses *dsv4_exact_clauses_of(dsv4_compiler *c, dsv4_conjunction *conjunction);

#endif
