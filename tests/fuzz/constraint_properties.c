#include "tests/fuzz/constraint_properties.h"

#include "base/random.h"
#include "io/text/python_json.h"
#include "rank/api/openai/chat.h"

enum { REPLIES = 2, MOST_TOKENS = 150, CHECKED_MASKS = 6, END_TOKEN = 1 };

static bool has_byte(const dsv4_token_tries *tries, size_t token, const char *bytes)
{
    for (size_t i = tries->starts[token]; i < tries->starts[token + 1]; i++)
        if (tries->bytes[i] && strchr(bytes, tries->bytes[i]))
            return true;
    return false;
}

/* There is always a way on. Tokens that close something are favoured, so that replies end. */
static int32_t choose(dsv4_matcher *matcher, uint64_t *random)
{
    const dsv4_token_tries *tries = &matcher->masker->tries;
    const uint64_t *mask = dsv4_matcher_is_free(matcher) ? NULL : dsv4_matcher_mask(matcher);
    const bool is_checked = mask && dsv4_random_below(random, CHECKED_MASKS) == 0;
    int32_t chosen = END_TOKEN;
    size_t total = dsv4_matcher_may_end(matcher) ? 300 : 0;
    for (size_t token = END_TOKEN + 1; token < tries->count; token++) {
        const bool is_allowed = !mask || dsv4_mask_has(mask, token);
        REQUIRE(!is_checked || is_allowed == dsv4_matcher_allows(matcher, (int32_t)token));
        const size_t weight = !is_allowed                          ? 0
                              : (int32_t)token == tries->think_end ? 500
                              : has_byte(tries, token, "\xff")     ? 5000
                              : has_byte(tries, token, "\"\\]}</") ? 100
                                                                   : 1;
        total += weight;
        if (weight > 0 && dsv4_random_below(random, total) < weight)
            chosen = (int32_t)token;
    }
    REQUIRE(total > 0);
    return chosen;
}

static void write_reply(dsv4_choice *choice, uint64_t *random)
{
    dsv4_reply *reply = &choice->sequence->reply;
    dsv4_matcher *matcher = &reply->matcher;
    for (size_t i = 0; matcher->grammar && i < MOST_TOKENS && reply->finish == DSV4_UNFINISHED;
         i++) {
        const int32_t token = choose(matcher, random);
        REQUIRE(dsv4_reply_allowed(reply, &token, 1) == 1);
        fuzz_commit(choice, token);
        if (i % 3 == 0)
            dsv4_cursor_store_collect(&matcher->store, &matcher->cursor);
    }
    fuzz_draw(choice, 0);
}

static void check_calls(const json_t *calls)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_object_get(json_array_get(calls, i), "function");
        const json_t *arguments = json_object_get(function, "arguments");
        json_t *parsed;
        bool is_malformed;
        dsv4_json_parse(json_string_value(arguments), json_string_length(arguments), &parsed,
                        &is_malformed, &(dsv4_error){0});
        REQUIRE(!is_malformed);
        json_decref(parsed);
    }
}

static void check_answer(const dsv4_request *request, bool (*is_valid)(const json_t *content))
{
    dsv4_error err;
    json_t *answer;
    REQUIRE_OK(dsv4_response_body(&dsv4_chat_api, request, "id", &answer, &err));
    for (size_t i = 0; i < request->choice_count; i++) {
        const json_t *choice = json_array_get(json_object_get(answer, "choices"), i);
        const json_t *message = json_object_get(choice, "message");
        const json_t *calls = json_object_get(message, "tool_calls");
        if (request->choices[i].finish != DSV4_FINISH_END_TOKEN)
            continue;
        REQUIRE(calls || !request->prompts->must_call);
        check_calls(calls);
        REQUIRE(calls || !is_valid || is_valid(json_object_get(message, "content")));
    }
    json_decref(answer);
}

bool fuzz_try_constraint(json_t *body, unsigned flags, uint64_t random,
                         bool (*is_valid)(const json_t *content))
{
    json_object_set_new(body, "messages", json_pack("[{ss, ss}]", "role", "user", "content", ""));
    json_object_set_new(body, "n", json_integer(REPLIES));
    dsv4_error err;
    dsv4_request request = {0};
    const bool accepted =
        ACCEPTED(dsv4_api_read(&dsv4_chat_api, fuzz_service(flags), body, 0, &request, &err));
    for (size_t i = 0; accepted && i < request.choice_count; i++)
        write_reply(&request.choices[i], &random);
    if (accepted)
        check_answer(&request, is_valid);
    dsv4_request_free(&request);
    json_decref(body);
    return accepted;
}
