/* What must hold of model files that were accepted, whatever their format. */
#ifndef DSV4_TESTS_FUZZ_MODEL_PROPERTIES_H
#define DSV4_TESTS_FUZZ_MODEL_PROPERTIES_H

#include "io/text/tokenizer.h"
#include "rank/model/load/checkpoint.h"
#include "tests/fuzz/fuzz.h"

void fuzz_check_tensors(const dsv4_tensors *set);
void fuzz_check_config(const dsv4_config *config);

/* Measures the model, as every job does before it loads one. Returns whether that was accepted. */
bool fuzz_check_model(const dsv4_checkpoint *checkpoint);

/* `path` is as for dsv4_find_drafter. A drafter that is found goes into the config. */
bool fuzz_check_drafter(dsv4_checkpoint *checkpoint, const char *path);

/* Returns whether the text was accepted. */
bool fuzz_check_tokenizer(const dsv4_tokenizer *tokenizer, fuzz_bytes text);

#endif
