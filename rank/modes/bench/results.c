#include "rank/modes/bench/results.h"

#include "io/json_build.h"
#include "rank/modes/bench/model_summary.h"

static json_t *describe_command(dsv4_results_heading heading)
{
    dsv4_buffer line = {0};
    dsv4_buffer_append_text(&line, "bench");
    for (int i = 0; i < heading.count; i++)
        dsv4_buffer_print(&line, " %s", heading.args[i]);
    json_t *command = line.failed ? NULL : dsv4_json_of_name(line.data);
    dsv4_buffer_free(&line);
    return command;
}

static json_t *describe_model(const dsv4_executor *executor)
{
    const dsv4_model_summary model = dsv4_summarise_model(executor);
    const dsv4_config *config = &executor->checkpoint.config;
    return json_pack("{s:o, s:s, s:b, s:I, s:I, s:I, s:I}", "name", dsv4_json_of_name(model.name),
                     "type", model.type, "synthetic", executor->checkpoint.synthetic, "bytes",
                     (json_int_t)model.bytes, "parameters", (json_int_t)model.parameters, "layers",
                     (json_int_t)config->layer_count, "experts", (json_int_t)config->shape.experts);
}

json_t *dsv4_results_start(const dsv4_executor *executor, const dsv4_inventory *inventory,
                           dsv4_results_heading heading)
{
    json_t *document = json_pack(
        "{s:o, s:o, s:o, s:I, s:o, s:[]}", "label", dsv4_json_of_name(heading.label), "started",
        dsv4_json_of_time(time(NULL)), "command", describe_command(heading), "planned_tests",
        (json_int_t)heading.planned_tests, "model", describe_model(executor), "tests");
    return dsv4_with_keys(document, dsv4_inventory_json(inventory));
}
