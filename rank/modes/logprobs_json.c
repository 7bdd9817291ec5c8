#include "rank/modes/logprobs_json.h"

#include "io/text/detokenizer.h"

/* These take over their arguments, and pass on NULL for lack of memory. */
static json_t *with_key(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_item(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *text_of(const dsv4_tokenizer *tokenizer, int32_t token)
{
    dsv4_detokenizer stream = {.tokenizer = tokenizer};
    dsv4_buffer text = {0};
    dsv4_detokenizer_push(&stream, token, &text);
    dsv4_detokenizer_finish(&stream, &text);
    json_t *string = text.failed ? NULL : json_stringn(text.data ? text.data : "", text.size);
    dsv4_buffer_free(&text);
    return string;
}

static json_t *bytes_of(const dsv4_tokenizer *tokenizer, int32_t token)
{
    size_t size;
    const char *bytes = dsv4_tokenizer_bytes(tokenizer, token, &size);
    json_t *array = json_array();
    for (size_t i = 0; i < size; i++)
        array = with_item(array, json_integer((unsigned char)bytes[i]));
    return array;
}

static json_t *describe(dsv4_logprob entry, const dsv4_tokenizer *tokenizer)
{
    /* The budget can force a masked token, and JSON has no -inf. This is OpenAI's stand-in. */
    const double logprob = isinf(entry.logprob) ? -9999 : entry.logprob;
    json_t *object = json_pack("{s:i, s:f}", "id", entry.token, "logprob", logprob);
    if (!tokenizer)
        return object;
    object = with_key(object, "token", text_of(tokenizer, entry.token));
    return with_key(object, "bytes", bytes_of(tokenizer, entry.token));
}

json_t *dsv4_with_logprobs(json_t *object, const dsv4_reply *reply, const dsv4_tokenizer *tokenizer)
{
    if (!reply->logprobs)
        return object;
    json_t *entries = json_array();
    for (size_t i = 0; i < reply->count; i++) {
        const dsv4_logprobs *row = &reply->logprobs[i];
        json_t *top = json_array();
        for (size_t j = 0; j < row->top_count; j++)
            top = with_item(top, describe(row->top[j], tokenizer));
        entries =
            with_item(entries, with_key(describe(row->chosen, tokenizer), "top_logprobs", top));
    }
    return with_key(object, "logprobs", entries);
}
