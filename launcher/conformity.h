/* Whether a constraint would allow a reply that is already written. */
#ifndef DSV4_LAUNCHER_CONFORMITY_H
#define DSV4_LAUNCHER_CONFORMITY_H

#include "io/text/tokenizer.h"
#include "rank/sample/constrain/constraint.h"

typedef struct {
    const dsv4_tokenizer *tokenizer;
    const dsv4_tokens *tokens;
    bool is_text; /* so an added token's spelling in the answer may be only that */
    bool in_reasoning;
} dsv4_written_reply;

/* DSV4_FAILED, with the place, if it is not allowed or not whole. */
dsv4_status dsv4_check_conformity(dsv4_grammar *grammar, dsv4_written_reply reply, dsv4_error *err);

#endif
