#include "io/text/prompt.h"

#include "io/text/chat.h"
#include "io/text/encoder.h"
#include "io/text/python_json.h"

/* The output limits of DeepSeek's API. */
enum { CHAT_LENGTH = 8192, THINKING_LENGTH = 65536, MAX_EFFORT_LENGTH = 131072 };

static size_t default_length(const dsv4_conversation *conversation)
{
    if (!conversation->thinking)
        return CHAT_LENGTH;
    const dsv4_effort effort = conversation->effort;
    const bool is_max = effort.level == DSV4_EFFORT_MAX || effort.number == DSV4_HIGHEST_EFFORT;
    return is_max ? MAX_EFFORT_LENGTH : THINKING_LENGTH;
}

dsv4_status dsv4_prompt_of_conversation(const dsv4_conversation *conversation,
                                        const dsv4_tokenizer *tokenizer, dsv4_prompt *out,
                                        dsv4_error *err)
{
    out->default_length = default_length(conversation);
    dsv4_chat_lead_in(conversation, &out->lead_in);
    dsv4_chat_continued(conversation, &out->continued);
    out->tools = json_incref(conversation->offered);
    out->markup = conversation->dialect->markup;
    out->must_call = conversation->must_call;
    out->makes_one_call = conversation->makes_one_call;
    if (out->lead_in.failed || out->continued.failed)
        return DSV4_NO_MEMORY(err);
    return dsv4_chat_encode(conversation, tokenizer, &out->tokens, err);
}

static bool leaves_reasoning_open(const dsv4_tokens *tokens, const dsv4_tokenizer *tokenizer)
{
    const int32_t think = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_THINK);
    const int32_t think_end = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_THINK_END);
    for (size_t i = tokens->count; i-- > 0;)
        if (tokens->ids[i] == think || tokens->ids[i] == think_end)
            return tokens->ids[i] == think;
    return false;
}

dsv4_status dsv4_prompt_conclude(dsv4_status status, const dsv4_tokenizer *tokenizer,
                                 dsv4_prompt *prompt)
{
    if (prompt->default_length == 0)
        prompt->default_length = CHAT_LENGTH;
    if (status != DSV4_OK)
        dsv4_prompt_free(prompt);
    else if (tokenizer)
        prompt->in_reasoning = leaves_reasoning_open(&prompt->tokens, tokenizer);
    return status;
}

void dsv4_prompt_free(dsv4_prompt *prompt)
{
    dsv4_tokens_free(&prompt->tokens);
    dsv4_buffer_free(&prompt->lead_in);
    dsv4_buffer_free(&prompt->continued);
    json_decref(prompt->tools);
    json_decref(prompt->request);
    *prompt = (dsv4_prompt){0};
}

static dsv4_status build_from_messages(json_t *body, const dsv4_chat_defaults *defaults,
                                       const dsv4_tokenizer *tokenizer, dsv4_prompt *out,
                                       dsv4_error *err)
{
    if (!tokenizer)
        return DSV4_REFUSE(err, "the model has no tokenizer, so it takes no messages");
    dsv4_conversation c;
    DSV4_TRY(dsv4_conversation_read(body, defaults->dialect, false, &c, err));
    if (!c.thinking_said && c.effort.level == DSV4_EFFORT_DEFAULT)
        c.thinking = defaults->thinking;
    if (c.thinking && c.effort.level == DSV4_EFFORT_DEFAULT)
        c.effort = defaults->effort;
    dsv4_status status = DSV4_OK;
    if (defaults->system && (c.messages->role != DSV4_ROLE_SYSTEM || !c.messages->content))
        status = dsv4_conversation_set_system(&c, defaults->system, err);
    if (status == DSV4_OK)
        status = dsv4_prompt_of_conversation(&c, tokenizer, out, err);
    dsv4_conversation_free(&c);
    return status;
}

static dsv4_status build_from_field(const json_t *prompt, const dsv4_tokenizer *tokenizer,
                                    dsv4_tokens *out, dsv4_error *err)
{
    if (dsv4_json_is_text(prompt)) {
        if (!tokenizer)
            return DSV4_REFUSE(err, "the model has no tokenizer, so \"prompt\" must be token ids");
        dsv4_encoder encoder = {.tokenizer = tokenizer};
        dsv4_encoder_write_markup(&encoder, json_string_value(prompt), json_string_length(prompt));
        return dsv4_encoder_finish(&encoder, out, err);
    }
    bool ids = json_is_array(prompt);
    for (size_t i = 0; ids && i < json_array_size(prompt); i++) {
        const json_t *item = json_array_get(prompt, i);
        const json_int_t id = json_integer_value(item);
        ids = json_is_integer(item) && id >= 0 && id <= INT32_MAX;
        if (ids && !dsv4_tokens_push(out, (int32_t)id))
            return DSV4_NO_MEMORY(err);
    }
    return ids ? DSV4_OK
               : DSV4_REFUSE(err, "\"prompt\" must be a string or an array of token ids; several "
                                  "prompts take a request each");
}

dsv4_status dsv4_prompt_of_messages(json_t *body, const dsv4_chat_defaults *chat,
                                    const dsv4_tokenizer *tokenizer, dsv4_prompt *out,
                                    dsv4_error *err)
{
    *out = (dsv4_prompt){0};
    return dsv4_prompt_conclude(build_from_messages(body, chat, tokenizer, out, err), tokenizer,
                                out);
}

dsv4_status dsv4_prompt_of_text(const json_t *text, const dsv4_tokenizer *tokenizer,
                                dsv4_prompt *out, dsv4_error *err)
{
    *out = (dsv4_prompt){0};
    return dsv4_prompt_conclude(build_from_field(text, tokenizer, &out->tokens, err), tokenizer,
                                out);
}
