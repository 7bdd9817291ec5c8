/* The fields beside a conversation's messages that say how it thinks, how its prompt ends, and
 * which release it is for. */
#ifndef DSV4_IO_TEXT_CONVERSATION_OPTIONS_H
#define DSV4_IO_TEXT_CONVERSATION_OPTIONS_H

#include "io/text/conversation.h"

/* `out` holds the messages, the defaults and the dialect, and after a refusal some of what was
 * read. */
dsv4_status dsv4_conversation_read_options(const json_t *source, dsv4_conversation *out,
                                           dsv4_error *err);

#endif
