/* However a reply is cut into tokens, its deltas add up to the whole answer. */
#include <stdlib.h>

#include "base/random.h"
#include "io/file.h"
#include "io/text/unicode.h"
#include "rank/api/openai/chat.h"
#include "tests/unit/api/joined_calls.h"
#include "tests/unit/api/streamed.h"
#include "tests/unit/unit.h"

enum { CUTS = 20, MUTANTS = 20, TOY_VOCABULARY = 1280 };

static dsv4_tokenizer *tokenizer;
static uint64_t random_state = 1;

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Any token whose bytes come next, be they half a character. Those that end a part are whole. */
static int32_t some_token(const char *text, size_t *size)
{
    static const char *const ENDS[] = {DSV4_TOKEN_THINK_END, DSV4_TOKEN_EOS};
    for (size_t i = 0; i < DSV4_COUNT(ENDS); i++)
        if (strncmp(text, ENDS[i], *size = strlen(ENDS[i])) == 0)
            return dsv4_tokenizer_find(tokenizer, ENDS[i]);
    int32_t chosen = -1;
    for (int32_t id = 0, seen = 0; id < TOY_VOCABULARY; id++) {
        size_t length;
        const char *bytes = dsv4_tokenizer_bytes(tokenizer, id, &length);
        const bool fits = length > 0 && *bytes == *text && strncmp(text, bytes, length) == 0 &&
                          (length == 1 || !memchr(bytes + 1, '<', length - 1));
        if (fits && dsv4_random_below(&random_state, (uint32_t)++seen) == 0) {
            chosen = id;
            *size = length;
        }
    }
    assert_true(chosen >= 0);
    return chosen;
}

static void join(json_t *message, const json_t *delta, const char *key)
{
    if (json_object_get(delta, key))
        json_object_set_new(message, key,
                            json_sprintf("%s%s", text_of(message, key), text_of(delta, key)));
}

static json_t *message_of(const json_t *elements)
{
    json_t *message = json_pack("{sn}", "content");
    for (size_t i = 0; i < json_array_size(elements); i++) {
        const json_t *delta = json_object_get(json_array_get(elements, i), "delta");
        join(message, delta, "role");
        join(message, delta, "reasoning_content");
        join(message, delta, "content");
    }
    json_t *calls = joined_calls(elements);
    if (json_array_size(calls) > 0)
        json_object_set(message, "tool_calls", calls);
    json_decref(calls);
    return message;
}

/* The tokens' bytes are the part's text, and only the last token may have more. After a slip any
 * may, since markup can have been dropped from the middle. */
static void check_spelling(const json_t *entries, const char *text, bool has_slips)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *bytes = json_object_get(json_array_get(entries, i), "bytes");
        assert_true(has_slips || *text);
        for (size_t j = 0; j < json_array_size(bytes) && *text; j++) {
            const bool matches = (uint8_t)*text == json_integer_value(json_array_get(bytes, j));
            assert_true(has_slips || matches);
            text += matches;
        }
    }
    assert_string_equal(text, "");
}

static void check_logprobs(const json_t *elements, const json_t *whole, const char *key,
                           bool has_slips)
{
    json_t *joined = json_array();
    for (size_t i = 0; i < json_array_size(elements); i++)
        json_array_extend(
            joined, json_object_get(json_object_get(json_array_get(elements, i), "logprobs"), key));
    const json_t *entries = json_object_get(json_object_get(whole, "logprobs"), key);
    assert_true(entries ? json_equal(joined, entries) : json_array_size(joined) == 0);
    check_spelling(entries, text_of(json_object_get(whole, "message"), key), has_slips);
    json_decref(joined);
}

/* Returns the message. */
static json_t *stream_and_compare(dsv4_request *request, const char *text, bool has_slips)
{
    dsv4_error err;
    dsv4_choice choice = {request, .prompt = request->prompts, .finish = DSV4_FINISH_LENGTH};
    request->choices = &choice;
    assert_ok(dsv4_record_init(strlen(text), 1, &choice.record, &err));
    choice.record.count = 0;
    dsv4_response response = {&dsv4_chat_api, request, "id"};
    dsv4_transcript stop_search = dsv4_choice_transcript(&choice);
    json_t *elements = json_array(), *body;
    for (size_t size = 0; *text && choice.finish == DSV4_FINISH_LENGTH; text += size) {
        const int32_t token = choice.record.tokens[choice.record.count++] = some_token(text, &size);
        const bool ends = token == dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_EOS);
        const dsv4_logprobs rating = {{token, .logprob = -(double)choice.record.count}};
        choice.record.logprobs[choice.record.count - 1] = rating.chosen;
        assert_true(stream_output(&response,
                                  (dsv4_output){request, DSV4_OUTPUT_TOKEN, 0, token, ends, rating},
                                  elements));
        assert_ok(dsv4_transcript_add(&stop_search, token, ends, &err));
        if (ends || stop_search.stop.found)
            choice.finish = ends ? DSV4_FINISH_END_TOKEN : DSV4_FINISH_STOP_STRING;
    }
    assert_true(stream_output(&response, (dsv4_output){request, DSV4_OUTPUT_CHOICE}, elements));
    assert_ok(dsv4_response_body(&dsv4_chat_api, request, "id", &body, &err));
    const json_t *whole = json_array_get(json_object_get(body, "choices"), 0);
    json_t *message = message_of(elements);
    assert_true(json_equal(message, json_object_get(whole, "message")));
    check_logprobs(elements, whole, "content", has_slips);
    check_logprobs(elements, whole, "reasoning_content", has_slips);
    assert_string_equal(
        text_of(json_array_get(elements, json_array_size(elements) - 1), "finish_reason"),
        text_of(whole, "finish_reason"));
    json_decref(body);
    json_decref(elements);
    dsv4_response_free(&response);
    dsv4_transcript_free(&stop_search);
    dsv4_record_free(&choice.record);
    request->choices = NULL;
    return message;
}

static void check_reply(dsv4_request *request, const json_t *reply)
{
    const json_t *wanted = json_object_get(reply, "message");
    const size_t calls = json_array_size(json_object_get(wanted, "tool_calls"));
    request->prompts->in_reasoning = strcmp(text_of(reply, "thinking_mode"), "thinking") == 0;
    const bool has_slips = !wanted || json_object_get(reply, "finish_reason");
    json_t *stops = json_pack("[ss]", "\n\n<｜DSML｜x", "ue<");
    for (size_t cut = 0; cut < CUTS; cut++) {
        request->stop_strings = cut % 4 == 3 ? stops : NULL;
        request->prompts->makes_one_call = cut % 4 == 2;
        json_t *message = stream_and_compare(request, text_of(reply, "text"), has_slips);
        if (wanted && !request->stop_strings) {
            assert_string_equal(text_of(message, "content"), text_of(wanted, "content"));
            assert_string_equal(text_of(message, "reasoning_content"),
                                text_of(wanted, "reasoning_content"));
            assert_int_equal(json_array_size(json_object_get(message, "tool_calls")),
                             request->prompts->makes_one_call ? calls > 0 : calls);
        }
        json_decref(message);
    }
    json_decref(stops);
}

/* Drops, doubles or overwrites some characters, so that the text stays UTF-8. */
static void check_mutants(dsv4_request *request, const char *text)
{
    request->stop_strings = NULL;
    for (int round = 0; round < MUTANTS; round++) {
        dsv4_buffer mutant = {0};
        dsv4_buffer_reserve(&mutant, 0);
        for (const char *at = text; *at;) {
            const size_t size = dsv4_utf8_decode(at, strlen(at)).size;
            const size_t fate = dsv4_random_below(&random_state, 150);
            for (size_t copies = fate < 2 ? 0 : fate == 2 ? 2 : 1; copies > 0; copies--)
                dsv4_buffer_append(&mutant, at, size);
            if (fate == 0)
                dsv4_buffer_append(&mutant, &"<>/\"\n "[dsv4_random_below(&random_state, 6)], 1);
            at += size;
        }
        json_t *first = stream_and_compare(request, mutant.data, true);
        json_t *second = stream_and_compare(request, mutant.data, true);
        assert_true(json_equal(first, second));
        assert_null(strstr(text_of(first, "content"), DSV4_TOKEN_DSML));
        json_decref(first);
        json_decref(second);
        dsv4_buffer_free(&mutant);
    }
}

static void check_replies(const dsv4_dialect *dialect, const char *path)
{
    dsv4_error err;
    json_t *replies;
    assert_ok(dsv4_tokenizer_load(DSV4_SOURCE_DIR "/demo/model/tokenizer.json", &tokenizer, &err));
    assert_ok(dsv4_read_json(path, &replies, &err));
    assert_true(json_array_size(replies) > 10);
    const dsv4_api_config config = {.tokenizer = tokenizer,
                                    .chat = &(dsv4_chat_defaults){.dialect = dialect}};
    dsv4_request request = {&config,
                            .prompts = &(dsv4_prompt){.in_reasoning = false},
                            .prompt_count = 1,
                            .samples = 1,
                            .shows_logprobs = true,
                            .model = json_null(),
                            .choice_count = 1};
    for (size_t i = 0; i < json_array_size(replies); i++) {
        check_reply(&request, json_array_get(replies, i));
        check_mutants(&request, text_of(json_array_get(replies, i), "text"));
    }
    json_decref(replies);
    dsv4_tokenizer_free(tokenizer);
}

static void the_replies_of_both_formats(void **state)
{
    (void)state;
    check_replies(&dsv4_dialect_v4, DSV4_SOURCE_DIR "/tests/data/chat/v4-replies.json");
    check_replies(&dsv4_dialect_v41, DSV4_SOURCE_DIR "/tests/data/chat/v41-replies.json");
    check_replies(&dsv4_dialect_v4, DSV4_SOURCE_DIR "/tests/data/reports/replies.json");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_replies_of_both_formats)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
