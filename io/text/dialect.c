#include "io/text/dialect.h"

const char *const dsv4_task_tokens[DSV4_TASK_COUNT] = {
    [DSV4_TASK_ACTION] = "<｜action｜>",       [DSV4_TASK_QUERY] = "<｜query｜>",
    [DSV4_TASK_AUTHORITY] = "<｜authority｜>", [DSV4_TASK_DOMAIN] = "<｜domain｜>",
    [DSV4_TASK_TITLE] = "<｜title｜>",         [DSV4_TASK_READ_URL] = "<｜read_url｜>",
};

/* The releases differ only in the names of the three tags. */
#define TOOLS_HEAD(calls, invoke, parameter)                                                \
    "## Tools\n\n"                                                                          \
    "You have access to a set of tools to help answer the user's question. You can invoke " \
    "tools by writing a \"<｜DSML｜" calls ">\" block like the following:\n\n"              \
    "<｜DSML｜" calls ">\n"                                                                 \
    "<｜DSML｜" invoke " name=\"$TOOL_NAME\">\n"                                            \
    "<｜DSML｜" parameter " name=\"$PARAMETER_NAME\" "                                      \
    "string=\"true|false\">$PARAMETER_VALUE</｜DSML｜" parameter ">\n"                      \
    "...\n"                                                                                 \
    "</｜DSML｜" invoke ">\n"                                                               \
    "<｜DSML｜" invoke " name=\"$TOOL_NAME2\">\n"                                           \
    "...\n"                                                                                 \
    "</｜DSML｜" invoke ">\n"                                                               \
    "</｜DSML｜" calls ">\n\n"                                                              \
    "String parameters should be specified as is and set `string=\"true\"`. For all other " \
    "types (numbers, booleans, arrays, objects), pass the value in JSON format and set "    \
    "`string=\"false\"`.\n\n"                                                               \
    "If thinking_mode is enabled (triggered by <think>), you MUST output your complete "    \
    "reasoning inside <think>...</think> BEFORE any tool calls or final response.\n\n"      \
    "Otherwise, output directly after </think> with tool calls or final response.\n\n"      \
    "### Available Tool Schemas\n\n"

static const char TOOLS_TAIL[] = "\n\nYou MUST strictly follow the above defined tool name and "
                                 "parameter schemas to invoke tool calls.\n";
#define FORMAT_HEAD \
    "## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n"

#define TOOL_MARKUP(calls, invoke, parameter, namespaces)                                      \
    {                                                                                          \
        .tools_head = TOOLS_HEAD(calls, invoke, parameter), .tools_tail = TOOLS_TAIL,          \
        .format_head = FORMAT_HEAD, .calls_open = "\n\n<｜DSML｜" calls ">\n",                 \
        .calls_close = "\n</｜DSML｜" calls ">", .invoke_open = "<｜DSML｜" invoke " name=\"", \
        .invoke_open_end = "\">\n", .invoke_close = "\n</｜DSML｜" invoke ">",                 \
        .parameter_open = "<｜DSML｜" parameter " name=\"",                                    \
        .parameter_string = "\" string=\"true\">", .parameter_json = "\" string=\"false\">",   \
        .parameter_close = "</｜DSML｜" parameter ">", .result_open = "<tool_result>",         \
        .result_close = "</tool_result>", .has_namespaces = (namespaces),                      \
    }

static const dsv4_tool_markup V4_MARKUP = TOOL_MARKUP("tool_calls", "invoke", "parameter", false);
static const dsv4_tool_markup V41_MARKUP = TOOL_MARKUP(" calls", " invoke", " parameter", true);

static const dsv4_api_wording V4_API = {
    .numbers = DSV4_NUMBERS_API_V4,
    .any_json = "You are a helpful assistant designed to output JSON.\n"
                "## Response Format:\n\nReply with JSON object ONLY.",
    .sorts_calls = true,
    .closes_empty_calls = true,
};
static const dsv4_api_wording V41_API = {
    .numbers = DSV4_NUMBERS_API_V41,
    .any_json = FORMAT_HEAD "{\"type\": \"json_object\"}",
    .more_tools = "### Updated Tool Schemas\n\n",
};

static const char EFFORT_ABSOLUTE[] =
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to "
    "resolve the root cause, rigorously stress-testing your logic against all potential paths, "
    "edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, "
    "considered alternative, and rejected hypothesis to ensure absolutely no assumption is left "
    "unchecked.\n\n";

static const char EFFORT_BEYOND[] =
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n"
    "You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: "
    "exhaustively decompose the problem into its most fundamental components, trace every causal "
    "chain to its root, and resolve the underlying cause rather than any surface symptom.\n"
    "Do not stop reasoning until you have independently verified the solution from multiple angles "
    "and are certain that no assumption remains unchecked and no error remains undiscovered.\n\n";

static const dsv4_effort_scale V41_SCALE = {
    .head = "Reasoning Effort: ",
    .tail = " (range 1-100, the higher the value, the more thorough the reasoning)\n\n",
    .numbers = {[DSV4_EFFORT_DEFAULT] = 75,
                [DSV4_EFFORT_LOW] = 50,
                [DSV4_EFFORT_HIGH] = 75,
                [DSV4_EFFORT_MAX] = DSV4_HIGHEST_EFFORT},
};

const dsv4_dialect dsv4_dialect_v4_preview = {
    .name = "v4-preview",
    .first_release = &dsv4_dialect_v4_preview,
    .openings =
        {[DSV4_EFFORT_DEFAULT] = "", [DSV4_EFFORT_HIGH] = "", [DSV4_EFFORT_MAX] = EFFORT_ABSOLUTE},
    .markup = &V4_MARKUP,
    .api = &V4_API,
    .has_developer_role = true,
};

const dsv4_dialect dsv4_dialect_v4 = {
    .name = "v4",
    .first_release = &dsv4_dialect_v4_preview,
    .openings = {[DSV4_EFFORT_DEFAULT] = "",
                 [DSV4_EFFORT_LOW] = "",
                 [DSV4_EFFORT_HIGH] = EFFORT_ABSOLUTE,
                 [DSV4_EFFORT_MAX] = EFFORT_BEYOND},
    .markup = &V4_MARKUP,
    .api = &V4_API,
    .has_developer_role = true,
};

const dsv4_dialect dsv4_dialect_v41 = {
    .name = "v41",
    .scale = &V41_SCALE,
    .markup = &V41_MARKUP,
    .api = &V41_API,
    .system_token = "<｜System｜>",
    .image_token = "<｜deepseek_image｜>",
    .has_parts_in_any_role = true,
    .takes_any_arguments = true,
    .results_continue_answer = true,
};

dsv4_status dsv4_dialect_check_effort(const dsv4_dialect *dialect, dsv4_effort effort,
                                      dsv4_error *err)
{
    const bool is_number = effort.level == DSV4_EFFORT_NUMBER;
    if (dialect->scale || (!is_number && dialect->openings[effort.level]))
        return DSV4_OK;
    const dsv4_effort_text spelt = dsv4_effort_spell(effort);
    return DSV4_REFUSE(err, "the %s chat format has no reasoning effort %s%s", dialect->name,
                       spelt.text, is_number ? "; give a name, such as high or max" : "");
}
