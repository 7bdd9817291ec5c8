#include "rank/api/breakers.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/text/encoder.h"
#include "rank/sample/settings.h"

/* Each string is looked for in every token. */
enum { MOST_STRINGS = 64, LONGEST_STRING = 256 };

static dsv4_status spell_ending(const dsv4_tokenizer *tokenizer, const char *rest, size_t size,
                                dsv4_breaker *out, dsv4_error *err)
{
    dsv4_encoder encoder = {.tokenizer = tokenizer};
    dsv4_tokens tail = {0};
    dsv4_encoder_write_text(&encoder, rest, size);
    DSV4_TRY(dsv4_encoder_finish(&encoder, &tail, err));
    out->length = 1;
    for (size_t i = 0; i < tail.count && out->length < DSV4_MAX_BREAKER_TOKENS; i++)
        out->tokens[out->length++] = tail.ids[i];
    dsv4_tokens_free(&tail);
    return DSV4_OK;
}

static bool starts_character(char byte)
{
    return ((unsigned char)byte & 0xC0) != 0x80;
}

static dsv4_status add_for_token(const dsv4_tokenizer *tokenizer, int32_t token,
                                 const json_t *string, dsv4_breaker *endings, dsv4_buffer *out,
                                 dsv4_error *err)
{
    const char *text = json_string_value(string);
    const size_t length = json_string_length(string);
    size_t size;
    const char *bytes = dsv4_tokenizer_bytes(tokenizer, token, &size);
    if (size >= length && memmem(bytes, size, text, length)) {
        dsv4_buffer_append(out, &(dsv4_breaker){1, {token}}, sizeof(dsv4_breaker));
        return DSV4_OK;
    }
    for (size_t begun = 1; begun < length && begun <= size; begun++) {
        if (!starts_character(text[begun]) || memcmp(bytes + size - begun, text, begun) != 0)
            continue;
        dsv4_breaker *breaker = &endings[begun];
        if (breaker->length == 0)
            DSV4_TRY(spell_ending(tokenizer, text + begun, length - begun, breaker, err));
        breaker->tokens[0] = token;
        dsv4_buffer_append(out, breaker, sizeof *breaker);
    }
    return DSV4_OK;
}

/* endings[string][bytes begun] keeps a breaker that has been spelt, for other first tokens. */
static dsv4_status add_for_tokens(const dsv4_tokenizer *tokenizer, size_t vocabulary,
                                  const json_t *strings, dsv4_breaker *endings, dsv4_buffer *out,
                                  dsv4_error *err)
{
    for (size_t token = 0; token < vocabulary; token++) {
        for (size_t i = 0; i < json_array_size(strings); i++)
            DSV4_TRY(add_for_token(tokenizer, (int32_t)token, json_array_get(strings, i),
                                   endings + i * LONGEST_STRING, out, err));
        if (out->size / sizeof(dsv4_breaker) > vocabulary)
            return DSV4_REFUSE(err,
                               "DRY's sequence breakers can be spelt in more ways than there are "
                               "tokens; use fewer of them");
    }
    return out->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status add_for_strings(const dsv4_tokenizer *tokenizer, size_t vocabulary,
                                   const json_t *strings, dsv4_buffer *out, dsv4_error *err)
{
    const size_t count = json_array_size(strings);
    if (count == 0)
        return DSV4_OK;
    if (!tokenizer)
        return DSV4_REFUSE(err, "DRY's sequence breakers need the model's tokenizer");
    for (size_t i = 0; i < count; i++)
        if (i == MOST_STRINGS || json_string_length(json_array_get(strings, i)) > LONGEST_STRING)
            return DSV4_REFUSE(err, "DRY takes up to %d sequence breakers of up to %d bytes",
                               MOST_STRINGS, LONGEST_STRING);
    dsv4_breaker *endings = calloc(count * LONGEST_STRING, sizeof *endings);
    const dsv4_status status =
        endings ? add_for_tokens(tokenizer, vocabulary, strings, endings, out, err)
                : DSV4_NO_MEMORY(err);
    free(endings);
    return status;
}

dsv4_status dsv4_collect_breakers(const dsv4_sampling_flags *flags, const dsv4_tokenizer *tokenizer,
                                  size_t vocabulary, dsv4_buffer *out, dsv4_error *err)
{
    if (flags->breakers.count == 1 && strcmp(flags->breakers.at[0], "none") == 0)
        return DSV4_OK;
    json_t *strings;
    dsv4_status status =
        dsv4_take_strings(&flags->breakers, "--dry-sequence-breaker", flags->given_breakers,
                          "dry_sequence_breakers", &strings, err);
    if (status == DSV4_OK && !strings && tokenizer) {
        strings = json_pack("[ssss]", "\n", ":", "\"", "*");
        status = strings ? DSV4_OK : DSV4_NO_MEMORY(err);
    }
    if (status == DSV4_OK)
        status = add_for_strings(tokenizer, vocabulary, strings, out, err);
    json_decref(strings);
    return status;
}
