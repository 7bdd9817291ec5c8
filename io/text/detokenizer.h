/* Turns a stream of tokens into valid UTF-8, though a token may end inside a character. */
#ifndef DSV4_IO_TEXT_DETOKENIZER_H
#define DSV4_IO_TEXT_DETOKENIZER_H

#include "base/buffer.h"
#include "io/text/tokenizer.h"

/* Set `tokenizer`, which is borrowed, and zero the rest. */
typedef struct {
    const dsv4_tokenizer *tokenizer;
    unsigned char held[4]; /* the start of an unfinished character */
    size_t held_size;
} dsv4_detokenizer;

/* Appends the characters that `token` completes. Invalid bytes become U+FFFD, and an id that the
 * tokenizer lacks adds nothing. */
void dsv4_detokenizer_push(dsv4_detokenizer *stream, int32_t token, dsv4_buffer *out);

/* Ends the stream: held bytes become U+FFFD. The stream can then be used again. */
void dsv4_detokenizer_finish(dsv4_detokenizer *stream, dsv4_buffer *out);

#endif
