/* The tools of a Responses request, as the plain functions that the model is shown. */
#ifndef DSV4_RANK_API_RESPONSES_TOOLS_H
#define DSV4_RANK_API_RESPONSES_TOOLS_H

#include "rank/api/translation.h"

/* Set the first three. */
typedef struct {
    dsv4_chat_body *body;
    const dsv4_dialect *dialect;
    /* An object: by each function's name, the {"type", "name", "namespace"} of a call of it. */
    json_t *calls;
    json_t *names; /* the other way round; made on demand, and the owner releases it */
} dsv4_tool_names;

/* Before any declaration: keeps the names of these plain functions from those in namespaces. */
void dsv4_reserve_tool_names(dsv4_tool_names *t, const json_t *tools);

/* Appends to `out` the tools of a chat completion. Those that OpenAI would run are left out. */
dsv4_status dsv4_declare_tools(dsv4_tool_names *t, const json_t *tools, json_t *out);

/* The function of a name and a namespace, which may be NULL. The caller releases it. */
json_t *dsv4_function_name(dsv4_tool_names *t, const json_t *space, json_t *name);

/* The text of the result of a search that has found the tools. The caller releases it. */
json_t *dsv4_describe_found_tools(const json_t *tools);

/* Whether the dialect can declare a tool where a search has found it. */
static inline bool dsv4_loads_tools(const dsv4_dialect *dialect)
{
    return dialect->api->more_tools != NULL;
}

#endif
