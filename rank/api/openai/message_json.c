#include "rank/api/openai/message_json.h"

#include "io/json_build.h"

/* V4's prompt has a reply's calls in the order of their ids. So that they come back as they were
 * written, and hit the prefix cache, a longer number sorts later: 9, x10, xx100. */
json_t *dsv4_call_id(const char *id, size_t choice, size_t index)
{
    const int digits = snprintf(NULL, 0, "%zu", index);
    return json_sprintf("call_%s_%zu_%.*s%zu", id, choice, digits - 1, "xxxxxxxxxxxxxxxxxxx",
                        index);
}

json_t *dsv4_call_json(dsv4_parsed_call call, const char *id, size_t choice)
{
    json_t *out = json_pack("{so, ss, s{ss%, ss%}}", "id", dsv4_call_id(id, choice, call.index),
                            "type", "function", "function", "name", call.name.at, call.name.size,
                            "arguments", call.arguments.at, call.arguments.size);
    if (call.space.size == 0)
        return out;
    return dsv4_with_key(out, "namespace", json_stringn(call.space.at, call.space.size));
}

json_t *dsv4_message_json(const dsv4_parsed_reply *reply, const char *id, size_t choice)
{
    const size_t count = dsv4_parsed_reply_call_count(reply);
    const dsv4_buffer *reasoning = &reply->parser.reasoning;
    const dsv4_span text = dsv4_parsed_reply_content(reply);
    json_t *content =
        count > 0 && text.size == 0 ? json_null() : dsv4_json_of_text(text.at, text.size);
    json_t *message = json_pack("{ss, so}", "role", "assistant", "content", content);
    if (reply->has_reasoning)
        message = dsv4_with_key(message, "reasoning_content",
                                dsv4_json_of_text(reasoning->data, reasoning->size));
    if (count == 0)
        return message;
    json_t *calls = json_array();
    for (size_t i = 0; i < count; i++)
        calls = dsv4_with_item(calls, dsv4_call_json(dsv4_parsed_reply_call(reply, i), id, choice));
    return dsv4_with_key(message, "tool_calls", calls);
}
