#include "tests/fuzz/service.h"

#include "base/random.h"
#include "io/text/python_json.h"

static const dsv4_config CONFIG = {.shape.vocabulary = FUZZ_VOCABULARY,
                                   .context = FUZZ_CONTEXT,
                                   .end_token_count = 1,
                                   .end_tokens = {1}};

static dsv4_tokenizer *tokenizer;
static dsv4_sampler scratch;
static dsv4_masker masker;
static json_t *system_prompt;
static float logits[FUZZ_VOCABULARY];

/* The toy's tokenizer lacks V4.1's two tokens. */
static void set_up(void)
{
    const char *const more[] = {dsv4_dialect_v41.system_token, dsv4_dialect_v41.image_token};
    json_t *toy = fuzz_source_json("demo/model/tokenizer.json");
    for (size_t i = 0; i < DSV4_COUNT(more); i++)
        json_array_append_new(
            json_object_get(toy, "added_tokens"),
            json_pack("{si, ss}", "id", FUZZ_VOCABULARY - 1 - (int)i, "content", more[i]));
    const dsv4_path path = fuzz_path("tokenizer.json");
    REQUIRE(json_dump_file(toy, path.text, 0) == 0);
    json_decref(toy);

    dsv4_error err;
    REQUIRE_OK(dsv4_tokenizer_load(path.text, &tokenizer, &err));
    REQUIRE_OK(dsv4_reply_scratch_init(&scratch, FUZZ_VOCABULARY, FUZZ_CONTEXT, &err));
    dsv4_buffer tokens = {0};
    dsv4_tokens_describe(tokenizer, FUZZ_VOCABULARY, &tokens);
    REQUIRE_OK(dsv4_masker_open(&tokens, &masker, &err));
    dsv4_buffer_free(&tokens);
    scratch.masker = &masker;
    system_prompt = json_string("Be brief.");
    dsv4_random_floats(&(uint64_t){1}, 8, logits, FUZZ_VOCABULARY);
}

dsv4_api_config *fuzz_service(unsigned flags)
{
    static const dsv4_dialect *const DIALECTS[] = {&dsv4_dialect_v4, &dsv4_dialect_v41,
                                                   &dsv4_dialect_v4_preview, &dsv4_dialect_v41};
    static dsv4_chat_defaults chat;
    static dsv4_api_config service;
    if (!tokenizer)
        set_up();
    chat = (dsv4_chat_defaults){flags & 4 ? system_prompt : NULL, DIALECTS[flags & 3],
                                .thinking = flags & 8};
    service = (dsv4_api_config){&CONFIG,      "toy",
                                FUZZ_CONTEXT, tokenizer,
                                &chat,        &dsv4_unset_sampling_flags,
                                &scratch,     .bounds_logprobs = true};
    return &service;
}

static dsv4_status ignore(void *context, const dsv4_output *output, dsv4_error *err)
{
    (void)context, (void)output, (void)err;
    return DSV4_OK;
}

static void rate_prompt(const dsv4_choice *choice)
{
    for (dsv4_ratings *r = choice->ratings; r && r->count < r->length;) {
        dsv4_logprob row[1 + DSV4_MAX_ALTERNATIVES];
        const dsv4_logprobs rating = {
            {choice->prompt->tokens.ids[r->count], 2, -1}, 1, {{5, 1, 0}}};
        dsv4_logprobs_pack(&rating, r->columns, row);
        dsv4_ratings_add(r, row);
    }
}

void fuzz_commit(dsv4_choice *choice, int32_t token)
{
    dsv4_error err;
    rate_prompt(choice);
    choice->request->listener = ignore;
    dsv4_reply_commit(&choice->sequence->reply, token);
    REQUIRE_OK(choice->sequence->hooks->on_token(choice->sequence, &err));
}

void fuzz_draw(dsv4_choice *choice, size_t most)
{
    dsv4_error err;
    dsv4_reply *reply = &choice->sequence->reply;
    rate_prompt(choice);
    for (size_t i = 0; i < most && reply->finish == DSV4_UNFINISHED; i++) {
        int32_t token;
        REQUIRE_OK(dsv4_reply_choose(reply, logits, &token, &err));
        REQUIRE(token >= 0 && token < FUZZ_VOCABULARY);
        fuzz_commit(choice, token);
    }
    if (reply->finish == DSV4_UNFINISHED)
        reply->finish = DSV4_FINISH_LENGTH;
    choice->request->listener = ignore;
    REQUIRE_OK(choice->sequence->hooks->on_finish(choice->sequence, &err));
}

void fuzz_check_printable(const json_t *value)
{
    dsv4_buffer line = {0};
    dsv4_json_print_line(value, &line);
    REQUIRE(!line.failed && strchr(line.data, '\n') == line.data + line.size - 1);
    json_error_t error;
    json_t *parsed = json_loadb(line.data, line.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    /* A response repeats fields of its request, with numbers of any size. */
    REQUIRE(parsed || json_error_code(&error) == json_error_numeric_overflow);
    json_decref(parsed);
    dsv4_error err;
    REQUIRE_OK(dsv4_json_parse(line.data, line.size, &parsed, &(bool){false}, &err));
    REQUIRE(json_equal(parsed, value));
    json_decref(parsed);
    dsv4_buffer_free(&line);
}
