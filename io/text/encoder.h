/* Turns text into tokens. It is written in parts, since only some of them may spell control
 * tokens: what a user types must not be able to end the turn or open another. */
#ifndef DSV4_IO_TEXT_ENCODER_H
#define DSV4_IO_TEXT_ENCODER_H

#include "base/buffer.h"
#include "io/text/tokenizer.h"

/* Set `tokenizer`, which is borrowed, and zero the rest. After a failure, later writes do nothing
 * and dsv4_encoder_finish reports it, so a writer checks once. */
typedef struct {
    const dsv4_tokenizer *tokenizer;
    dsv4_tokens tokens;
    dsv4_buffer pending; /* text since the last added token; it is split as a whole */
    struct dsv4_merger *merger;
    dsv4_status status;
    dsv4_error error;
} dsv4_encoder;

/* Writes UTF-8 in which the spelling of an added token is ordinary text. */
void dsv4_encoder_write_text(dsv4_encoder *encoder, const char *text, size_t size);

/* Writes UTF-8 in which added tokens are matched: the leftmost first, then the longest. */
void dsv4_encoder_write_markup(dsv4_encoder *encoder, const char *text, size_t size);

/* Releases what the encoder holds, and leaves it ready for another text.
 * The caller frees `out`, which is empty on failure. */
dsv4_status dsv4_encoder_finish(dsv4_encoder *encoder, dsv4_tokens *out, dsv4_error *err);

#endif
