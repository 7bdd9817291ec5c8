/* Requests, from their bytes to their answers. The input's first byte chooses the job's defaults,
 * and whether the rest is a batch file or a body that is sent to the server. */
#include "io/text/detokenizer.h"
#include "io/text/python_json.h"
#include "rank/api/openai/answer.h"
#include "rank/api/responses/store.h"
#include "rank/modes/batch/input.h"
#include "rank/modes/serve/body.h"
#include "tests/fuzz/service.h"

enum { TO_SERVER = 16, FIRST_ROUTE = 32 };
static const char *const ROUTES[] = {"/v1/chat/completions", "/v1/completions", "/v1/messages",
                                     "/v1/responses"};

static void check_json_round_trip(fuzz_bytes text)
{
    dsv4_error err;
    json_t *first, *second;
    bool malformed;
    const bool accepted = ACCEPTED(dsv4_json_parse(text.data, text.size, &first, &malformed, &err));
    json_t *plain = json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    REQUIRE(!plain || memchr(text.data, 0, text.size) || json_equal(plain, first));
    json_decref(plain);
    if (!accepted)
        return;
    dsv4_buffer printed = {0};
    dsv4_json_print(first, &printed);
    REQUIRE_OK(dsv4_json_parse(printed.data, printed.size, &second, &malformed, &err));
    REQUIRE(json_equal(first, second));
    json_decref(first);
    json_decref(second);
    dsv4_buffer_free(&printed);
}

/* No text in a message can begin another sequence, and the answer starts as the prompt ends. */
static void check_chat_prompt(const dsv4_prompt *prompt, const dsv4_tokenizer *tokenizer)
{
    const int32_t first = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_BOS);
    dsv4_detokenizer stream = {.tokenizer = tokenizer};
    dsv4_buffer text = {0};
    for (size_t i = 0; i < prompt->tokens.count; i++) {
        REQUIRE((prompt->tokens.ids[i] == first) == (i == 0));
        dsv4_detokenizer_push(&stream, prompt->tokens.ids[i], &text);
    }
    const size_t size = prompt->lead_in.size;
    REQUIRE(text.data && size < text.size && stream.held_size == 0);
    REQUIRE(fuzz_holds(&prompt->lead_in, (fuzz_bytes){text.data + text.size - size, size}));
    dsv4_buffer_free(&text);
}

/* What is admitted must run, since a later fault would end the whole job. */
static void answer(const dsv4_api *api, dsv4_request *c)
{
    const dsv4_reply_params *request = &c->choices[c->choice_count - 1].sequence->reply.params;
    const dsv4_prompt *prompt = &c->prompts[c->prompt_count - 1];
    REQUIRE(request->prompt_length > 0 && request->prompt_length <= FUZZ_CONTEXT);
    REQUIRE(request->limit <= FUZZ_CONTEXT - request->prompt_length);
    for (size_t i = 0; i < prompt->tokens.count; i++)
        REQUIRE((size_t)prompt->tokens.ids[i] < FUZZ_VOCABULARY);
    for (size_t i = 0; i < json_array_size(c->stop_strings); i++)
        fuzz_check_printable(json_array_get(c->stop_strings, i));
    if (!c->is_raw_text)
        check_chat_prompt(prompt, c->config->tokenizer);

    for (size_t i = 0; i < c->choice_count; i++)
        fuzz_draw(&c->choices[i], i < 2 ? 3 : 0);
    dsv4_error err;
    json_t *body;
    REQUIRE_OK(dsv4_response_body(api, c, "id", &body, &err));
    fuzz_check_printable(body);
    json_decref(body);
}

static void check_refusal(const dsv4_error *why)
{
    json_t *message = dsv4_json_of_error(why);
    REQUIRE(json_string_length(message) > 0);
    json_decref(message);
}

static bool try_body(dsv4_api_config *service, fuzz_bytes body, const dsv4_api *api)
{
    dsv4_response_store store;
    dsv4_response_store_init(&store, 4096);
    service->serves = true;
    service->responses = &store;
    const dsv4_serve_config rules = {service, &(dsv4_texts){1, {"ignored"}}};
    dsv4_error err;
    dsv4_request request = {0};
    const bool accepted =
        ACCEPTED(dsv4_read_body(&rules, api, body.data, body.size, &request, &err));
    if (accepted)
        answer(api, &request);
    else
        check_refusal(&err);
    dsv4_request_free(&request);
    dsv4_response_store_free(&store);
    service->responses = NULL;
    return accepted;
}

static bool try_next_line(const dsv4_api_config *service, dsv4_batch_input *input,
                          size_t *last_line)
{
    dsv4_error err = {""};
    dsv4_envelope envelope;
    dsv4_request request = {.config = service};
    REQUIRE_OK(dsv4_batch_input_take(input, &envelope, &err));
    REQUIRE(envelope.line > *last_line && strlen(envelope.id) == DSV4_ID_DIGITS);
    *last_line = envelope.line;
    if (envelope.custom_id)
        fuzz_check_printable(envelope.custom_id);
    const bool accepted =
        !envelope.fault &&
        ACCEPTED(dsv4_api_translate(envelope.api, &envelope.body, &request, &err)) &&
        ACCEPTED(dsv4_api_read(envelope.api, service, envelope.body, 0, &request, &err));
    if (accepted)
        answer(envelope.api, &request);
    else
        check_refusal(&err);
    dsv4_request_free(&request);
    dsv4_envelope_free(&envelope);
    return accepted;
}

static bool try_batch(const dsv4_api_config *service, fuzz_bytes file)
{
    fuzz_write("in.jsonl", file);
    const dsv4_path path = fuzz_path("in.jsonl");
    dsv4_error err;
    dsv4_batch_input input = {0};
    bool accepted =
        ACCEPTED(dsv4_batch_input_open(path.text, (dsv4_shard){0, 1}, service, &input, &err));
    for (size_t last_line = 0; input.taken < input.count;)
        accepted &= try_next_line(service, &input, &last_line);
    dsv4_batch_input_close(&input);
    return accepted;
}

bool fuzz_try(fuzz_bytes input)
{
    const uint8_t flags = fuzz_take_byte(&input);
    dsv4_api_config *service = fuzz_service(flags);
    check_json_round_trip(input);
    const char *route = ROUTES[flags / FIRST_ROUTE % DSV4_COUNT(ROUTES)];
    return flags & TO_SERVER ? try_body(service, input, dsv4_api_of_route(route, strlen(route)))
                             : try_batch(service, input);
}

/* Those that a job can run; the others' prompts are too long, or have images. */
static void add_conversations(const char *file, unsigned dialect)
{
    json_t *cases = fuzz_source_json(file);
    size_t added = 0;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        dsv4_buffer seed = {0};
        dsv4_buffer_print(&seed, "%c", (int)(0x80 | dialect | (i % 2 ? TO_SERVER : 0)));
        dsv4_json_print(json_object_get(json_array_get(cases, i), "input"), &seed);
        if (fuzz_try((fuzz_bytes){seed.data, seed.size})) {
            fuzz_add_seed(seed.data, seed.size);
            added++;
        }
        dsv4_buffer_free(&seed);
    }
    REQUIRE(added > json_array_size(cases) / 2);
    json_decref(cases);
}

void fuzz_set_up(void)
{
    add_conversations("tests/data/chat/v4-prompts.json", 0);
    add_conversations("tests/data/chat/v41-prompts.json", 1);

    json_t *bodies = fuzz_source_json("tests/fuzz/requests.json");
    dsv4_buffer batch = {0};
    dsv4_buffer_append_text(&batch, "M\xef\xbb\xbf");
    for (size_t i = 0; i < json_array_size(bodies); i++) {
        const json_t *body = json_array_get(bodies, i);
        const unsigned route = json_object_get(body, "input") ? 3
                               : json_object_get(body, "system")
                                   ? 2
                                   : !json_object_get(body, "messages");
        const char flags = (char)(1 | TO_SERVER | route * FIRST_ROUTE);
        fuzz_add_json_seed((char[]){flags, 0}, body);
        if (json_object_get(body, "echo"))
            continue;
        if (route < 2)
            fuzz_add_json_seed("A", body);
        dsv4_buffer_print(&batch,
                          "{\"custom_id\": \"%zu\", \"method\": \"POST\", \"url\": "
                          "\"%s\", \"body\": ",
                          i, ROUTES[route]);
        dsv4_json_print(body, &batch);
        dsv4_buffer_append_text(&batch, "}\r\n\n");
    }
    fuzz_add_seed(batch.data, batch.size);
    dsv4_buffer_free(&batch);
    json_decref(bodies);
}
