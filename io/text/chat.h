/* Renders a conversation as the prompt that the model was trained on. */
#ifndef DSV4_IO_TEXT_CHAT_H
#define DSV4_IO_TEXT_CHAT_H

#include "io/text/conversation.h"
#include "io/text/tokenizer.h"

/* Only the format's own strings become control tokens; spelt in a message, they stay text.
 * Refuses an effort that the dialect lacks, and a prompt that needs a token the tokenizer lacks.
 * The caller frees `out`, which is empty on failure. */
dsv4_status dsv4_chat_encode(const dsv4_conversation *conversation, const dsv4_tokenizer *tokenizer,
                             dsv4_tokens *out, dsv4_error *err);

/* These append what such a prompt has of the reply: the opener of a block of calls that it must
 * make, and the content of a message that it continues. */
void dsv4_chat_lead_in(const dsv4_conversation *conversation, dsv4_buffer *out);
void dsv4_chat_continued(const dsv4_conversation *conversation, dsv4_buffer *out);

#endif
