#include "rank/api/openai/message_json.h"

#include "io/json_build.h"
#include "io/text/namespaces.h"

/* V4's prompt has a reply's calls in the order of their ids. So that they come back as they were
 * written, and hit the prefix cache, a longer number sorts later: 9, x10, xx100. */
static json_t *call_id(const char *id, size_t choice, size_t index)
{
    const int digits = snprintf(NULL, 0, "%zu", index);
    return json_sprintf("call_%s_%zu_%.*s%zu", id, choice, digits - 1, "xxxxxxxxxxxxxxxxxxx",
                        index);
}

json_t *dsv4_call_json(const dsv4_parsed_reply *reply, const char *id, size_t choice, size_t index)
{
    const dsv4_tool_call *call = dsv4_tool_calls_at(&reply->parser.calls, index);
    dsv4_tool_name parts;
    if (!reply->dialect->markup->has_namespaces ||
        !dsv4_split_tool_name(call->name.data, call->name.size, &parts))
        parts = (dsv4_tool_name){.name = call->name.data, .name_size = call->name.size};
    json_t *out = json_pack("{so, ss, s{ss%, ss%}}", "id", call_id(id, choice, index), "type",
                            "function", "function", "name", parts.name, parts.name_size,
                            "arguments", call->arguments.data, call->arguments.size);
    if (parts.space_size == 0)
        return out;
    return dsv4_with_key(out, "namespace", json_stringn(parts.space, parts.space_size));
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
        calls = dsv4_with_item(calls, dsv4_call_json(reply, id, choice, i));
    return dsv4_with_key(message, "tool_calls", calls);
}
