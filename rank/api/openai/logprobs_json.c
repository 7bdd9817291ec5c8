#include "rank/api/openai/logprobs_json.h"

#include <string.h>

#include "io/json_build.h"
#include "io/text/detokenizer.h"

static json_t *text_of(const dsv4_tokenizer *tokenizer, int32_t token)
{
    dsv4_detokenizer stream = {.tokenizer = tokenizer};
    dsv4_buffer text = {0};
    dsv4_detokenizer_push(&stream, token, &text);
    dsv4_detokenizer_finish(&stream, &text);
    json_t *string = text.failed ? NULL : dsv4_json_of_text(text.data, text.size);
    dsv4_buffer_free(&text);
    return string;
}

static json_t *bytes_of(const dsv4_tokenizer *tokenizer, int32_t token)
{
    size_t size;
    const char *bytes = dsv4_tokenizer_bytes(tokenizer, token, &size);
    json_t *array = json_array();
    for (size_t i = 0; i < size; i++)
        array = dsv4_with_item(array, json_integer((unsigned char)bytes[i]));
    return array;
}

/* The budget can force a masked token, and JSON has no -inf. This is OpenAI's stand-in. */
static json_t *number_of(dsv4_logprob entry)
{
    return json_real(isinf(entry.logprob) ? -9999 : entry.logprob);
}

static json_t *describe(dsv4_logprob entry, const dsv4_tokenizer *tokenizer)
{
    json_t *object = json_pack("{si, so}", "id", entry.token, "logprob", number_of(entry));
    if (!tokenizer)
        return object;
    object = dsv4_with_key(object, "token", text_of(tokenizer, entry.token));
    return dsv4_with_key(object, "bytes", bytes_of(tokenizer, entry.token));
}

json_t *dsv4_chat_logprob(const dsv4_logprobs *row, const dsv4_tokenizer *tokenizer)
{
    json_t *top = json_array();
    for (size_t i = 0; i < row->top_count; i++)
        top = dsv4_with_item(top, describe(row->top[i], tokenizer));
    return dsv4_with_key(describe(row->chosen, tokenizer), "top_logprobs", top);
}

json_t *dsv4_prompt_logprob(const dsv4_logprobs *row, const dsv4_tokenizer *tokenizer)
{
    if (isnan(row->chosen.logprob))
        return json_null();
    json_t *by_id = json_object();
    for (size_t i = 0; i <= row->top_count; i++) {
        const dsv4_logprob entry = i == 0 ? row->chosen : row->top[i - 1];
        char id[16];
        snprintf(id, sizeof id, "%d", entry.token);
        by_id = dsv4_with_key(by_id, id,
                              json_pack("{so, si, so}", "logprob", number_of(entry), "rank",
                                        entry.rank, "decoded_token",
                                        tokenizer ? text_of(tokenizer, entry.token) : json_null()));
    }
    return by_id;
}

/* A spelling must serve as a key, so a token that is not whole characters goes by its id too. */
static json_t *spelling_of(const dsv4_tokenizer *tokenizer, int32_t token)
{
    size_t size = 0;
    const char *bytes = tokenizer ? dsv4_tokenizer_bytes(tokenizer, token, &size) : NULL;
    json_t *text = size > 0 && !memchr(bytes, 0, size) ? json_stringn(bytes, size) : NULL;
    return text ? text : json_sprintf("token_id:%d", token);
}

static json_t *describe_alternatives(const dsv4_logprobs *row, const dsv4_tokenizer *tokenizer)
{
    json_t *top = json_object();
    for (size_t j = 0; j < row->top_count; j++) {
        json_t *key = spelling_of(tokenizer, row->top[j].token);
        top = dsv4_with_key(top, json_string_value(key), number_of(row->top[j]));
        json_decref(key);
    }
    return top;
}

static size_t characters_begun(const dsv4_tokenizer *tokenizer, int32_t token)
{
    size_t size = 0, count = 0;
    const char *bytes = tokenizer ? dsv4_tokenizer_bytes(tokenizer, token, &size) : NULL;
    for (size_t i = 0; i < size; i++)
        count += ((unsigned char)bytes[i] & 0xC0) != 0x80;
    return count;
}

enum { TOKENS, CHOSEN, ALTERNATIVES, OFFSETS };
const char *const dsv4_text_logprob_keys[] = {"tokens", "token_logprobs", "top_logprobs",
                                              "text_offset", NULL};

json_t *dsv4_text_logprob(const dsv4_logprobs *row, size_t array, const dsv4_tokenizer *tokenizer,
                          size_t *offset)
{
    if (array == TOKENS)
        return spelling_of(tokenizer, row->chosen.token);
    if (array == OFFSETS) {
        const size_t start = *offset;
        *offset += characters_begun(tokenizer, row->chosen.token);
        return json_integer((json_int_t)start);
    }
    if (isnan(row->chosen.logprob))
        return json_null();
    return array == CHOSEN ? number_of(row->chosen) : describe_alternatives(row, tokenizer);
}
