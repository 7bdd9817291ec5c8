/* The inside of a tokenizer: tokenizer.c builds it and encoder.c reads it. */
#ifndef DSV4_IO_TEXT_TOKENIZER_TABLES_H
#define DSV4_IO_TEXT_TOKENIZER_TABLES_H

#include "base/buffer.h"
#include "io/text/added_tokens.h"
#include "io/text/bpe.h"

struct dsv4_tokenizer {
    size_t token_count;
    dsv4_buffer bytes; /* of all tokens, in order */
    size_t *starts;    /* [token_count + 1], into `bytes` */
    dsv4_added_tokens added;
    dsv4_bpe bpe;
};

#endif
