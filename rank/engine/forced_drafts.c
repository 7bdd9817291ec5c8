#include "rank/engine/forced_drafts.h"

#include <string.h>

#include "io/text/dialect.h"
#include "io/text/encoder.h"
#include "io/text/unicode.h"

enum { MOST_BYTES = 128 };

size_t dsv4_forced_drafts(dsv4_matcher *matcher, const dsv4_tokenizer *tokenizer, size_t most,
                          int32_t *drafts)
{
    char text[MOST_BYTES];
    const size_t size = most > 0 ? dsv4_matcher_forced(matcher, text, sizeof text) : 0;
    if (size == 0)
        return 0;
    dsv4_encoder encoder = {.tokenizer = tokenizer};
    size_t at = 0;
    for (dsv4_char next; at < size; at += next.size) {
        next = dsv4_utf8_decode(text + at, size - at);
        if ((uint8_t)text[at] == DSV4_MARKUP_BYTE)
            dsv4_encoder_write_markup(&encoder, DSV4_TOKEN_DSML, strlen(DSV4_TOKEN_DSML));
        else if (next.code >= 0)
            dsv4_encoder_write_text(&encoder, text + at, next.size);
        else
            break;
    }
    dsv4_tokens tokens;
    dsv4_encoder_finish(&encoder, &tokens, &(dsv4_error){0});
    /* The last may be only the start of the model's token. */
    const size_t count = dsv4_min(most, tokens.count - (tokens.count > 0));
    for (size_t i = 0; i < count; i++)
        drafts[i] = tokens.ids[i];
    dsv4_tokens_free(&tokens);
    return count;
}
