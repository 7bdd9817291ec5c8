#include "launcher/plan/speed_report.h"

#include <stdio.h>

#include "base/table.h"
#include "io/json_build.h"

static const char *const OUTCOMES[] = {
    [DSV4_PREDICTED] = "predicted",
    [DSV4_TOO_LITTLE_MEMORY] = "too little memory",
    [DSV4_NETWORK_UNKNOWN] = "network unknown",
};

static const char *const TITLES[] = {">ranks",     ">nodes",       ">prompt", ">one sequence",
                                     ">sequences", ">all of them", "<split"};

static void add_row(dsv4_table *table, const dsv4_speed_row *row, const dsv4_split_speed *at)
{
    char split[DSV4_SPLIT_TEXT_BYTES];
    dsv4_table_add(table, "%zu", row->ranks);
    dsv4_table_add(table, "%zu", row->nodes);
    if (row->outcome != DSV4_PREDICTED) {
        for (size_t column = 2; column + 1 < table->columns; column++)
            dsv4_table_add(table, "-");
        dsv4_table_add(table, "(%s)", OUTCOMES[row->outcome]);
        return;
    }
    dsv4_table_add(table, "%.1f", at->speed.prompt);
    dsv4_table_add(table, "%.1f", at->speed.one_sequence);
    dsv4_table_add(table, "%zu", row->parallel);
    dsv4_table_add(table, "%.1f", at->speed.many_sequences);
    dsv4_table_add(table, "%s", dsv4_split_text(&at->split, ',', split));
}

static void print_heading(const dsv4_speed_plan *plan)
{
    const dsv4_scenario *s = &plan->scenario;
    const dsv4_measured_cluster *cluster = &plan->cluster;
    printf("Model: %s\nCheck: %s, of %zu rank%s", plan->question->model.checkpoint.path.text,
           plan->flags->check, cluster->ranks, cluster->ranks > 1 ? "s" : "");
    if (cluster->problems > 0)
        printf(", which found %zu problem%s", cluster->problems, cluster->problems > 1 ? "s" : "");
    printf("\nRanks: each has the speed that it had there, and they fill one node after another\n");
    if (cluster->network.bandwidth > 0)
        printf("Links: %g Gbit/s between nodes, assumed\n", plan->flags->network);
    printf(
        "Job:   a prompt of %zu tokens at -ub %zu, and decoding without a drafter, at depth %zu\n",
        s->prompt, s->chunk, s->depth);
    printf("\nPredicted tokens per second, not measured:\n");
}

dsv4_status dsv4_speed_plan_print(const dsv4_speed_plan *plan, dsv4_error *err)
{
    print_heading(plan);
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    bool lacks_network = false, has_better = false;
    for (const dsv4_speed_row *row = plan->rows; row < plan->rows + plan->row_count; row++) {
        add_row(&table, row, &row->usual);
        lacks_network |= row->outcome == DSV4_NETWORK_UNKNOWN;
        has_better |= row->better.split.stages > 0;
    }
    DSV4_TRY(dsv4_table_print(&table, err));
    if (lacks_network)
        puts("\nThe check saw no link between nodes. Run it on two, or give --network GBIT/S.");
    if (!has_better)
        return DSV4_OK;
    printf("\nA --split that suits the ranks' speeds is predicted to be faster for %s:\n",
           plan->question->single ? "prompts" : "many sequences");
    for (const dsv4_speed_row *row = plan->rows; row < plan->rows + plan->row_count; row++)
        if (row->better.split.stages > 0)
            add_row(&table, row, &row->better);
    return dsv4_table_print(&table, err);
}

static json_t *describe_speed(const dsv4_split_speed *at)
{
    char split[DSV4_SPLIT_TEXT_BYTES];
    return json_pack("{s:s, s:f, s:f, s:f}", "split", dsv4_split_text(&at->split, ',', split),
                     "prompt_ts", at->speed.prompt, "one_sequence_ts", at->speed.one_sequence,
                     "many_sequences_ts", at->speed.many_sequences);
}

static json_t *describe_row(const dsv4_speed_row *row)
{
    json_t *json = json_pack("{s:I, s:I, s:I, s:s}", "ranks", (json_int_t)row->ranks, "nodes",
                             (json_int_t)row->nodes, "parallel", (json_int_t)row->parallel,
                             "outcome", OUTCOMES[row->outcome]);
    if (row->outcome != DSV4_PREDICTED)
        return json;
    return dsv4_with_key(dsv4_with_keys(json, describe_speed(&row->usual)), "better",
                         row->better.split.stages > 0 ? describe_speed(&row->better) : json_null());
}

dsv4_status dsv4_speed_plan_print_json(const dsv4_speed_plan *plan, dsv4_error *err)
{
    const dsv4_scenario *s = &plan->scenario;
    json_t *rows = json_array();
    for (size_t i = 0; i < plan->row_count; i++)
        rows = dsv4_with_item(rows, describe_row(&plan->rows[i]));
    json_t *all =
        json_pack("{s:I, s:I, s:I, s:o}", "n_prompt", (json_int_t)s->prompt, "n_depth",
                  (json_int_t)s->depth, "n_ubatch", (json_int_t)s->chunk, "predictions", rows);
    if (!all)
        return DSV4_NO_MEMORY(err);
    json_dumpf(all, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(all);
    return DSV4_OK;
}
