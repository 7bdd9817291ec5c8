/* What a model may say. After a byte for the job's defaults, the input's parts are a request and
 * the bytes of a reply to it, which are cut into tokens in two ways. */
#include "base/random.h"
#include "io/text/python_json.h"
#include "rank/api/openai/chat.h"
#include "rank/api/openai/completions.h"
#include "tests/fuzz/service.h"
#include "tests/unit/api/joined_calls.h"
#include "tests/unit/api/streamed.h"

/* The tokens that start with each byte, as linked lists. 0 ends one, so BOS is in none. */
static int32_t first_with[256], next_with[FUZZ_VOCABULARY];

/* Any token whose bytes come next. Control tokens, which go by their ids, are taken whole. */
static int32_t take_token(const dsv4_tokenizer *tokenizer, fuzz_bytes *text, uint64_t *random)
{
    int32_t chosen = -1;
    size_t seen = 0, size;
    for (int32_t id = first_with[(uint8_t)text->data[0]]; id > 0; id = next_with[id]) {
        const char *bytes = dsv4_tokenizer_bytes(tokenizer, id, &size);
        if (size > text->size || memcmp(bytes, text->data, size) != 0 ||
            memchr(bytes + 1, '<', size - 1))
            continue;
        if (size > 2 && bytes[0] == '<' && bytes[size - 1] == '>') {
            chosen = id;
            break;
        }
        if (dsv4_random_below(random, ++seen) == 0)
            chosen = id;
    }
    REQUIRE(chosen > 0);
    dsv4_tokenizer_bytes(tokenizer, chosen, &size);
    *text = (fuzz_bytes){text->data + size, text->size - size};
    return chosen;
}

static const dsv4_api *api_of(const dsv4_request *request)
{
    return request->is_raw_text ? &dsv4_completions_api : &dsv4_chat_api;
}

/* Commits the tokens as a job does, and returns the elements that the server would stream. */
static json_t *stream(dsv4_choice *choice, fuzz_bytes text, uint64_t random)
{
    dsv4_request *request = choice->request;
    dsv4_reply *reply = &choice->sequence->reply;
    dsv4_response response = {api_of(request), request, "id"};
    json_t *elements = json_array();
    while (text.size > 0 && reply->finish == DSV4_UNFINISHED) {
        const int32_t token = take_token(request->config->tokenizer, &text, &random);
        if (dsv4_reply_allowed(reply, &token, 1) == 0)
            break;
        const dsv4_logprobs rating = {{token, .logprob = -1}};
        if (reply->logprobs)
            dsv4_reply_set_logprobs(reply, &rating);
        fuzz_commit(choice, token);
        const bool ends = reply->finish == DSV4_FINISH_END_TOKEN;
        REQUIRE(stream_output(&response,
                              (dsv4_output){request, DSV4_OUTPUT_TOKEN, 0, token, ends, rating},
                              elements));
    }
    fuzz_draw(choice, 0);
    REQUIRE(stream_output(&response, (dsv4_output){request, DSV4_OUTPUT_CHOICE}, elements));
    dsv4_response_free(&response);
    return elements;
}

static void check_joined(const json_t *elements, const json_t *said, const char *key)
{
    dsv4_buffer joined = {0};
    for (size_t i = 0; i < json_array_size(elements); i++) {
        const json_t *element = json_array_get(elements, i);
        const json_t *delta = json_object_get(element, "delta");
        const json_t *part = json_object_get(delta ? delta : element, key);
        dsv4_buffer_append(&joined, json_string_value(part), json_string_length(part));
    }
    const json_t *whole = json_object_get(said, key);
    REQUIRE(fuzz_holds(&joined, (fuzz_bytes){json_string_value(whole), json_string_length(whole)}));
    dsv4_buffer_free(&joined);
}

static void check_calls(const json_t *elements, const json_t *calls)
{
    json_t *joined = joined_calls(elements);
    REQUIRE(calls ? json_equal(joined, calls) : json_array_size(joined) == 0);
    json_decref(joined);
}

/* Where markup is dropped, its neighbours may join to one. */
static void check_stop_strings_are_gone(const dsv4_request *c, fuzz_bytes text,
                                        const json_t *content)
{
    if (!c->is_raw_text && json_is_string(content) &&
        !memmem(text.data, text.size, json_string_value(content), json_string_length(content)))
        return;
    for (size_t i = 0; i < json_array_size(c->stop_strings) && json_is_string(content); i++) {
        const json_t *stop = json_array_get(c->stop_strings, i);
        REQUIRE(c->echoes || c->prompts->lead_in.size > 0 ||
                !memmem(json_string_value(content), json_string_length(content),
                        json_string_value(stop), json_string_length(stop)));
    }
}

/* Returns the message or the text, which the caller releases. */
static json_t *stream_and_compare(dsv4_request *c, fuzz_bytes text, uint64_t cut)
{
    dsv4_error err;
    json_t *elements = stream(c->choices, text, cut), *body;
    for (size_t i = 1; i < c->choice_count; i++)
        fuzz_draw(&c->choices[i], 0);
    REQUIRE_OK(dsv4_response_body(api_of(c), c, "id", &body, &err));
    fuzz_check_printable(body);

    json_t *whole = json_array_get(json_object_get(body, "choices"), 0);
    json_t *message = json_object_get(whole, "message");
    const json_t *last = json_array_get(elements, json_array_size(elements) - 1);
    REQUIRE(json_equal(json_object_get(last, "finish_reason"),
                       json_object_get(whole, "finish_reason")));
    check_joined(elements, whole, "text");
    check_joined(elements, message, "content");
    check_joined(elements, message, "reasoning_content");
    check_calls(elements, json_object_get(message, "tool_calls"));

    json_t *said = json_incref(message ? message : json_object_get(whole, "text"));
    check_stop_strings_are_gone(c, text, message ? json_object_get(message, "content") : said);
    json_decref(elements);
    json_decref(body);
    return said;
}

/* NULL if the request is refused. Sets *fits to false if a limit or a constraint may cut the reply.
 */
static json_t *reply_to(const dsv4_api_config *service, json_t *body, fuzz_bytes text, uint64_t cut,
                        bool *fits)
{
    dsv4_error err;
    dsv4_request c = {0};
    json_t *said = NULL;
    if (ACCEPTED(dsv4_api_read(json_object_get(body, "messages") ? &dsv4_chat_api
                                                                 : &dsv4_completions_api,
                               service, body, 0, &c, &err))) {
        const dsv4_reply *reply = &c.choices->sequence->reply;
        *fits &= reply->params.limit >= text.size && !reply->matcher.grammar;
        said = stream_and_compare(&c, text, cut);
    }
    dsv4_request_free(&c);
    return said;
}

bool fuzz_try(fuzz_bytes input)
{
    dsv4_api_config *service = fuzz_service(fuzz_take_byte(&input));
    service->serves = true;
    const fuzz_bytes request = fuzz_take_part(&input);
    json_t *body = json_loadb(request.data, request.size, JSON_ALLOW_NUL, NULL);
    if (!json_is_object(body)) {
        json_decref(body);
        return false;
    }
    bool fits = true;
    json_t *first = reply_to(service, body, input, 1, &fits);
    json_t *second = reply_to(service, body, input, input.size, &fits);
    REQUIRE(!first || !fits || json_equal(first, second));
    const bool accepted = first != NULL;
    json_decref(first);
    json_decref(second);
    json_decref(body);
    return accepted;
}

static void add_replies(const char *file, char flags)
{
    static const char *const EXTRAS[] = {
        "",
        ", \"stop\": [\"ue<\", \"\\n\\n<x\", \"\\ufffd\\ufffd\"]",
        ", \"parallel_tool_calls\": false, \"logprobs\": true",
        ", \"tools\": [{\"function\": {\"name\": \"f\"}}], \"tool_choice\": \"required\"",
        ", \"tools\": [{\"function\": {\"name\": \"get_weather\"}}]",
    };
    json_t *cases = fuzz_source_json(file);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *each = json_array_get(cases, i);
        const char *text = json_string_value(json_object_get(each, "text"));
        const bool thinks = dsv4_json_equals(json_object_get(each, "thinking_mode"), "thinking");
        dsv4_buffer seed = {0};
        dsv4_buffer_print(&seed,
                          "%c{\"messages\": [{\"role\": \"user\", \"content\": \"\"}], "
                          "\"thinking\": %s%s}" FUZZ_NEXT "%s",
                          flags, thinks ? "true" : "false", EXTRAS[i % DSV4_COUNT(EXTRAS)], text);
        fuzz_add_seed(seed.data, seed.size);
        dsv4_buffer_free(&seed);
    }
    json_decref(cases);
}

void fuzz_set_up(void)
{
    static const char TEXT[] = "@{\"prompt\": \"é\", \"echo\": true, \"logprobs\": 1, "
                               "\"max_tokens\": 30, \"stop\": \"aab\"}" FUZZ_NEXT "\xe4\xb8 aaab";
    const dsv4_tokenizer *tokenizer = fuzz_service(0)->tokenizer;
    for (int32_t id = 1; id < FUZZ_VOCABULARY; id++) {
        size_t size;
        int32_t *first = &first_with[(uint8_t)*dsv4_tokenizer_bytes(tokenizer, id, &size)];
        next_with[id] = *first;
        *first = id;
    }
    fuzz_add_seed(TEXT, strlen(TEXT));
    add_replies("tests/data/chat/v4-replies.json", '@');
    add_replies("tests/data/chat/v41-replies.json", 'A');
    add_replies("tests/data/reports/replies.json", '@');
}
