#include "rank/request/breakers.h"

#include <string.h>

#include "base/util.h"
#include "io/text/encoder.h"
#include "rank/sample/settings.h"

/* Adds the breaker that starts with `token` and goes on with the tokens of `rest`. */
static dsv4_status add_sequence(const dsv4_tokenizer *tokenizer, int32_t token, const char *rest,
                                size_t size, dsv4_buffer *out, dsv4_error *err)
{
    dsv4_encoder encoder = {.tokenizer = tokenizer};
    dsv4_tokens tail = {0};
    dsv4_encoder_write_text(&encoder, rest, size);
    DSV4_TRY(dsv4_encoder_finish(&encoder, &tail, err));
    dsv4_breaker breaker = {1, {token}};
    for (size_t i = 0; i < tail.count && breaker.length < DSV4_MAX_BREAKER_TOKENS; i++)
        breaker.tokens[breaker.length++] = tail.ids[i];
    dsv4_buffer_append(out, &breaker, sizeof breaker);
    dsv4_tokens_free(&tail);
    return DSV4_OK;
}

static bool starts_character(char byte)
{
    return ((unsigned char)byte & 0xC0) != 0x80;
}

static dsv4_status add_for_token(const dsv4_tokenizer *tokenizer, int32_t token,
                                 const json_t *string, dsv4_buffer *out, dsv4_error *err)
{
    const char *text = json_string_value(string);
    const size_t length = json_string_length(string);
    size_t size;
    const char *bytes = dsv4_tokenizer_bytes(tokenizer, token, &size);
    if (size >= length && memmem(bytes, size, text, length)) {
        dsv4_buffer_append(out, &(dsv4_breaker){1, {token}}, sizeof(dsv4_breaker));
        return DSV4_OK;
    }
    for (size_t begun = 1; begun < length && begun <= size; begun++)
        if (starts_character(text[begun]) && memcmp(bytes + size - begun, text, begun) == 0)
            DSV4_TRY(add_sequence(tokenizer, token, text + begun, length - begun, out, err));
    return DSV4_OK;
}

static dsv4_status add_for_strings(const dsv4_tokenizer *tokenizer, size_t vocabulary,
                                   const json_t *strings, dsv4_buffer *out, dsv4_error *err)
{
    if (!tokenizer && json_array_size(strings) > 0)
        return DSV4_REFUSE(err, "DRY's sequence breakers need the model's tokenizer");
    for (size_t token = 0; token < vocabulary; token++)
        for (size_t i = 0; i < json_array_size(strings); i++)
            DSV4_TRY(
                add_for_token(tokenizer, (int32_t)token, json_array_get(strings, i), out, err));
    return out->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_collect_breakers(const dsv4_sampling_flags *flags, const json_t *request,
                                  const dsv4_tokenizer *tokenizer, size_t vocabulary,
                                  dsv4_buffer *out, dsv4_error *err)
{
    if (flags->breakers.count == 1 && strcmp(flags->breakers.at[0], "none") == 0)
        return DSV4_OK;
    json_t *strings;
    dsv4_status status = dsv4_take_strings(&flags->breakers, "--dry-sequence-breaker", request,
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
