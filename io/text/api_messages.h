/* How DeepSeek's API rearranges a request's messages before it renders them. */
#ifndef DSV4_IO_TEXT_API_MESSAGES_H
#define DSV4_IO_TEXT_API_MESSAGES_H

#include "io/text/conversation.h"

/* Copies the messages that are rendered to `out`, which has room for all, in their new order.
 * Returns their number, which may be 0. */
size_t dsv4_arrange_api_messages(const dsv4_conversation *conversation, dsv4_message *out);

/* Sorts an assistant's calls by their ids, in place and stably. False without memory. */
bool dsv4_sort_calls(json_t *calls);

#endif
