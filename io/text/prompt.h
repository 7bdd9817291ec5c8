/* A prompt's tokens, and how an OpenAI request becomes them. */
#ifndef DSV4_IO_TEXT_PROMPT_H
#define DSV4_IO_TEXT_PROMPT_H

#include "io/text/conversation.h"
#include "io/text/tokenizer.h"

typedef struct {
    dsv4_tokens tokens;
    bool in_reasoning;     /* it leaves a <think> open */
    size_t default_length; /* DeepSeek's output limit for this mode and effort */
    json_t *request;       /* the object of --messages, for its sampling fields; or NULL */
    dsv4_buffer lead_in;   /* the start of the answer, which it ends with */
    dsv4_buffer continued; /* or the earlier part of the answer, which is not shown again */

    /* The calls that the reply may make. */
    json_t *tools; /* an array of functions, or NULL */
    const dsv4_tool_markup *markup;
    bool must_call, makes_one_call;
} dsv4_prompt;

void dsv4_prompt_free(dsv4_prompt *prompt);

/* For a request that does not say. */
typedef struct {
    json_t *system; /* a string, or NULL */
    const dsv4_dialect *dialect;
    bool thinking;
    dsv4_effort effort;
} dsv4_chat_defaults;

/* From the body of a chat completion, or from a string or an array of token ids. `tokenizer` may be
 * NULL. The caller frees `out`, which is left empty on failure. */
dsv4_status dsv4_prompt_of_messages(json_t *body, const dsv4_chat_defaults *chat,
                                    const dsv4_tokenizer *tokenizer, dsv4_prompt *out,
                                    dsv4_error *err);
dsv4_status dsv4_prompt_of_text(const json_t *text, const dsv4_tokenizer *tokenizer,
                                dsv4_prompt *out, dsv4_error *err);

/* For other sources. The first gives a prompt the tokens of a conversation. The second ends any
 * making of one that came to `status`: it fills in the rest or frees it, and returns `status`. */
dsv4_status dsv4_prompt_of_conversation(const dsv4_conversation *conversation,
                                        const dsv4_tokenizer *tokenizer, dsv4_prompt *out,
                                        dsv4_error *err);
dsv4_status dsv4_prompt_conclude(dsv4_status status, const dsv4_tokenizer *tokenizer,
                                 dsv4_prompt *prompt);

#endif
