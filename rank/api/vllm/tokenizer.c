#include "rank/api/vllm/tokenizer.h"

#include "io/json_build.h"
#include "io/text/detokenizer.h"
#include "io/text/python_json.h"
#include "rank/api/openai/answer.h"

static dsv4_status start(dsv4_request *request, dsv4_error *err)
{
    if (!request->config->tokenizer)
        return DSV4_REFUSE(err, "the model has no tokenizer");
    return dsv4_request_make_prompts(request, 1, err);
}

static json_t *text_of(const dsv4_tokenizer *tokenizer, const int32_t *ids, size_t count)
{
    dsv4_detokenizer stream = {.tokenizer = tokenizer};
    dsv4_buffer text = {0};
    for (size_t i = 0; i < count; i++)
        dsv4_detokenizer_push(&stream, ids[i], &text);
    dsv4_detokenizer_finish(&stream, &text);
    json_t *string = text.failed ? NULL : dsv4_json_of_text(text.data, text.size);
    dsv4_buffer_free(&text);
    return string;
}

/* "add_special_tokens" has no effect, since DeepSeek's tokenizers add none. */
static dsv4_status read_text(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                             dsv4_error *err)
{
    (void)flags;
    const dsv4_api_config *config = request->config;
    const json_t *prompt = dsv4_json_member(body, "prompt");
    DSV4_TRY(start(request, err));
    request->notes = json_boolean(json_is_true(json_object_get(body, "return_token_strs")));
    if (!prompt && dsv4_json_member(body, "messages"))
        return dsv4_prompt_of_messages(body, config->chat, config->tokenizer, request->prompts,
                                       err);
    if (!dsv4_json_is_text(prompt))
        return DSV4_REFUSE(err, "the body needs a string \"prompt\", or \"messages\"");
    return dsv4_prompt_of_text(prompt, config->tokenizer, request->prompts, err);
}

static void write_array(dsv4_response *r, bool as_text)
{
    const dsv4_tokens *tokens = &r->request->prompts->tokens;
    for (size_t i = 0; i < tokens->count; i++) {
        dsv4_buffer_append_text(&r->piece, i > 0 ? ", " : "");
        if (as_text)
            dsv4_print_trimmed(text_of(r->request->config->tokenizer, &tokens->ids[i], 1), 0, 0,
                               &r->piece);
        else
            dsv4_buffer_print(&r->piece, "%d", tokens->ids[i]);
    }
}

static dsv4_status write_tokens(dsv4_response *r, dsv4_error *err)
{
    (void)err;
    const bool has_texts = json_is_true(r->request->notes);
    dsv4_buffer_print(&r->piece, "{\"count\": %zu, \"max_model_len\": %zu, \"tokens\": [",
                      r->request->prompts->tokens.count, r->request->config->context);
    write_array(r, false);
    dsv4_buffer_append_text(&r->piece,
                            has_texts ? "], \"token_strs\": [" : "], \"token_strs\": null}");
    if (has_texts) {
        write_array(r, true);
        dsv4_buffer_append_text(&r->piece, "]}");
    }
    r->is_finished = true;
    return DSV4_OK;
}

static dsv4_status read_tokens(json_t *body, dsv4_request *request, dsv4_sampling_flags *flags,
                               dsv4_error *err)
{
    (void)flags;
    const json_t *given = json_object_get(body, "tokens");
    const size_t vocabulary = request->config->model->shape.vocabulary;
    DSV4_TRY(start(request, err));
    bool is_valid = json_is_array(given);
    for (size_t i = 0; is_valid && i < json_array_size(given); i++) {
        json_int_t id = -1;
        is_valid = dsv4_json_whole(json_array_get(given, i), &id) && (size_t)id < vocabulary;
        if (!dsv4_tokens_push(&request->prompts->tokens, (int32_t)id))
            return DSV4_NO_MEMORY(err);
    }
    return is_valid ? DSV4_OK
                    : DSV4_REFUSE(err, "\"tokens\" must be an array of ids from 0 to %zu",
                                  vocabulary - 1);
}

static dsv4_status write_text(dsv4_response *r, dsv4_error *err)
{
    (void)err;
    const dsv4_tokens *tokens = &r->request->prompts->tokens;
    dsv4_print_trimmed(
        json_pack("{so}", "prompt",
                  text_of(r->request->config->tokenizer, tokens->ids, tokens->count)),
        0, 0, &r->piece);
    r->is_finished = true;
    return DSV4_OK;
}

const dsv4_api dsv4_tokenize_api = {
    .route = "/tokenize",
    .read = read_text,
    .is_query = true,
    .write_whole = write_tokens,
    .describe_error = dsv4_openai_describe_error,
};

const dsv4_api dsv4_detokenize_api = {
    .route = "/detokenize",
    .read = read_tokens,
    .is_query = true,
    .write_whole = write_text,
    .describe_error = dsv4_openai_describe_error,
};

json_t *dsv4_tokenizer_info(const dsv4_api_config *config)
{
    return json_pack("{ss, ss, ss, ss, sb, sb, sI}", "tokenizer_class", "PreTrainedTokenizerFast",
                     "bos_token", DSV4_TOKEN_BOS, "eos_token", DSV4_TOKEN_EOS, "pad_token",
                     DSV4_TOKEN_EOS, "add_bos_token", false, "add_eos_token", false,
                     "model_max_length", (json_int_t)config->context);
}
