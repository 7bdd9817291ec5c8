/* A job's side of requests, with the toy model's tokenizer and no model. */
#ifndef DSV4_TESTS_FUZZ_SERVICE_H
#define DSV4_TESTS_FUZZ_SERVICE_H

#include "rank/api/api.h"
#include "tests/fuzz/fuzz.h"

enum { FUZZ_VOCABULARY = 1282, FUZZ_CONTEXT = 4096 };

/* The low four bits of `flags` choose the chat format and the job's defaults. It is valid until the
 * next call. */
dsv4_api_config *fuzz_service(unsigned flags);

/* Commits a token as the engine would, to a choice that is in none. */
void fuzz_commit(dsv4_choice *choice, int32_t token);

/* Samples up to `most` tokens from fixed logits, and finishes the choice. */
void fuzz_draw(dsv4_choice *choice, size_t most);

/* The value can be written as one line of valid JSON. */
void fuzz_check_printable(const json_t *value);

#endif
