#include "io/text/encoder.h"

#include "io/text/split.h"
#include "io/text/tokenizer_tables.h"
#include "io/text/unicode.h"

static bool merge_piece(void *context, const char *piece, size_t size)
{
    dsv4_encoder *encoder = context;
    if (!encoder->merger)
        encoder->merger = dsv4_merger_new(&encoder->tokenizer->bpe);
    return encoder->merger && dsv4_merger_run(encoder->merger, piece, size, &encoder->tokens);
}

static bool flush(dsv4_encoder *encoder)
{
    dsv4_buffer *pending = &encoder->pending;
    const size_t size = pending->size;
    pending->size = 0;
    return !pending->failed && dsv4_split(pending->data, size, merge_piece, encoder);
}

static bool accepts(dsv4_encoder *encoder, const char *text, size_t size)
{
    if (encoder->status == DSV4_OK)
        encoder->status = dsv4_utf8_check(text, size, &encoder->error);
    return encoder->status == DSV4_OK && size > 0;
}

void dsv4_encoder_write_text(dsv4_encoder *encoder, const char *text, size_t size)
{
    if (accepts(encoder, text, size))
        dsv4_buffer_append(&encoder->pending, text, size);
}

void dsv4_encoder_write_markup(dsv4_encoder *encoder, const char *text, size_t size)
{
    if (!accepts(encoder, text, size))
        return;
    size_t unwritten = 0;
    for (size_t at = 0; at < size;) {
        const dsv4_added_token *token =
            dsv4_added_tokens_match(&encoder->tokenizer->added, text + at, size - at);
        if (!token) {
            at++;
            continue;
        }
        dsv4_buffer_append(&encoder->pending, text + unwritten, at - unwritten);
        if (!flush(encoder) || !dsv4_tokens_push(&encoder->tokens, token->id)) {
            encoder->status = DSV4_NO_MEMORY(&encoder->error);
            return;
        }
        at += token->size;
        unwritten = at;
    }
    dsv4_buffer_append(&encoder->pending, text + unwritten, size - unwritten);
}

dsv4_status dsv4_encoder_finish(dsv4_encoder *encoder, dsv4_tokens *out, dsv4_error *err)
{
    dsv4_status status = encoder->status;
    if (status != DSV4_OK)
        *err = encoder->error;
    else if (!flush(encoder))
        status = DSV4_NO_MEMORY(err);
    if (status != DSV4_OK)
        dsv4_tokens_free(&encoder->tokens);
    *out = encoder->tokens;
    dsv4_buffer_free(&encoder->pending);
    dsv4_merger_free(encoder->merger);
    *encoder = (dsv4_encoder){.tokenizer = encoder->tokenizer};
    return status;
}
