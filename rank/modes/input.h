/* A mode's input tokens, read on rank 0 and checked against the model. */
#ifndef DSV4_RANK_MODES_INPUT_H
#define DSV4_RANK_MODES_INPUT_H

#include "io/text/prompt_flags.h"
#include "rank/engine/executor/executor.h"

typedef struct {
    dsv4_tokenizer *tokenizer; /* NULL if the model has none, and --tokens needed none */
    dsv4_prompt prompt;        /* not empty, within the vocabulary and the context */
} dsv4_input;

/* Unless it is `needed`, a model without one leaves *out NULL. */
dsv4_status dsv4_input_tokenizer(const dsv4_checkpoint *checkpoint, bool needed,
                                 dsv4_tokenizer **out, dsv4_error *err);

/* Not collective. The caller frees `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_input_read(const dsv4_executor *executor, const dsv4_prompt_flags *flags,
                            dsv4_prompt_use use, dsv4_input *out, dsv4_error *err);
void dsv4_input_free(dsv4_input *input);

#endif
