/* What must hold of any constraint that a request is admitted with. */
#ifndef DSV4_TESTS_FUZZ_CONSTRAINT_PROPERTIES_H
#define DSV4_TESTS_FUZZ_CONSTRAINT_PROPERTIES_H

#include "tests/fuzz/service.h"

/* Adds a message to the body, and returns whether it is accepted. Then it writes random replies, of
 * which `is_valid`, if given, must accept the content of each that is finished. */
bool fuzz_try_constraint(json_t *body, unsigned flags, uint64_t random,
                         bool (*is_valid)(const json_t *content));

#endif
