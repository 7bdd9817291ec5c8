/* The input items of a Responses request, as the messages that DeepSeek's API makes of them. */
#ifndef DSV4_RANK_API_RESPONSES_INPUT_H
#define DSV4_RANK_API_RESPONSES_INPUT_H

#include "rank/api/responses/tools.h"

/* The first `earlier` items come from the store, and are not counted in messages. */
dsv4_status dsv4_read_input_items(dsv4_tool_names *tools, const json_t *items, size_t earlier);

#endif
