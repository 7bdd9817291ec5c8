#include "io/text/dialect.h"

#include <string.h>
#include <unistd.h>

#include "io/file.h"

const char *const dsv4_task_tokens[DSV4_TASK_COUNT] = {
    [DSV4_TASK_ACTION] = "<｜action｜>",       [DSV4_TASK_QUERY] = "<｜query｜>",
    [DSV4_TASK_AUTHORITY] = "<｜authority｜>", [DSV4_TASK_DOMAIN] = "<｜domain｜>",
    [DSV4_TASK_TITLE] = "<｜title｜>",         [DSV4_TASK_READ_URL] = "<｜read_url｜>",
};

static const dsv4_tool_markup V4_MARKUP = {
    .tools_head =
        "## Tools\n\n"
        "You have access to a set of tools to help answer the user's question. You can invoke "
        "tools by writing a \"<｜DSML｜tool_calls>\" block like the following:\n\n"
        "<｜DSML｜tool_calls>\n"
        "<｜DSML｜invoke name=\"$TOOL_NAME\">\n"
        "<｜DSML｜parameter name=\"$PARAMETER_NAME\" "
        "string=\"true|false\">$PARAMETER_VALUE</｜DSML｜parameter>\n"
        "...\n"
        "</｜DSML｜invoke>\n"
        "<｜DSML｜invoke name=\"$TOOL_NAME2\">\n"
        "...\n"
        "</｜DSML｜invoke>\n"
        "</｜DSML｜tool_calls>\n\n"
        "String parameters should be specified as is and set `string=\"true\"`. For all other "
        "types (numbers, booleans, arrays, objects), pass the value in JSON format and set "
        "`string=\"false\"`.\n\n"
        "If thinking_mode is enabled (triggered by <think>), you MUST output your complete "
        "reasoning inside <think>...</think> BEFORE any tool calls or final response.\n\n"
        "Otherwise, output directly after </think> with tool calls or final response.\n\n"
        "### Available Tool Schemas\n\n",
    .tools_tail = "\n\nYou MUST strictly follow the above defined tool name and parameter schemas "
                  "to invoke tool calls.\n",
    .format_head = "## Response Format:\n\n"
                   "You MUST strictly adhere to the following schema to reply:\n",
    .calls_open = "\n\n<｜DSML｜tool_calls>\n",
    .calls_close = "\n</｜DSML｜tool_calls>",
    .invoke_open = "<｜DSML｜invoke name=\"",
    .invoke_open_end = "\">\n",
    .invoke_close = "\n</｜DSML｜invoke>",
    .parameter_open = "<｜DSML｜parameter name=\"",
    .parameter_string = "\" string=\"true\">",
    .parameter_json = "\" string=\"false\">",
    .parameter_close = "</｜DSML｜parameter>",
    .result_open = "<tool_result>",
    .result_close = "</tool_result>",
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

const dsv4_dialect dsv4_dialect_v4_preview = {
    .name = "v4-preview",
    .openings =
        {[DSV4_EFFORT_DEFAULT] = "", [DSV4_EFFORT_HIGH] = "", [DSV4_EFFORT_MAX] = EFFORT_ABSOLUTE},
    .markup = &V4_MARKUP,
};

const dsv4_dialect dsv4_dialect_v4 = {
    .name = "v4",
    .openings = {[DSV4_EFFORT_DEFAULT] = "",
                 [DSV4_EFFORT_LOW] = "",
                 [DSV4_EFFORT_HIGH] = EFFORT_ABSOLUTE,
                 [DSV4_EFFORT_MAX] = EFFORT_BEYOND},
    .markup = &V4_MARKUP,
};

dsv4_status dsv4_dialect_detect(const char *model_folder, const dsv4_dialect **out, dsv4_error *err)
{
    *out = &dsv4_dialect_v4;
    if (!model_folder)
        return DSV4_OK;
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(model_folder, "encoding/encoding_dsv4.py", &path, err));
    if (access(path.text, F_OK) != 0)
        return DSV4_OK;
    dsv4_buffer script = {0};
    DSV4_TRY(dsv4_read_text(path.text, &script, err));
    if (!strstr(script.data, "Beyond maximum"))
        *out = &dsv4_dialect_v4_preview;
    dsv4_buffer_free(&script);
    return DSV4_OK;
}
