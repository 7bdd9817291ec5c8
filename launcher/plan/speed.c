#include "launcher/plan/speed.h"

#include <stdlib.h>

#include "base/number_list.h"

enum { USUAL_PROMPT = 4096, MOST_USUAL_RANKS = 32 };
static const double NETWORK_LATENCY = 30e-6; /* for --network: between TCP's and InfiniBand's */
static const double LEAST_GAIN = 1.05;       /* that is more than the measurements' noise */

#define FIELD(name) offsetof(dsv4_speed_flags, name)

const dsv4_option dsv4_speed_options[] = {
    {"--check", "FILE", "what `dsv4 run check --save FILE` has measured", DSV4_OPTION_TEXT,
     FIELD(check)},
    {"--ranks", "LIST", "numbers of ranks, as 1,2,6 or 1-32*2 [those, and the check's own]",
     DSV4_OPTION_TEXT, FIELD(ranks)},
    {"-p, --n-prompt", "N", "tokens of the prompt [4096]", DSV4_OPTION_INTEGER, FIELD(prompt), 1,
     DSV4_LARGEST_LISTED},
    {"-d, --n-depth", "N", "tokens that each sequence holds beforehand [0]", DSV4_OPTION_INTEGER,
     FIELD(depth), 0, DSV4_LARGEST_LISTED},
    {"--network", "GBIT/S", "the speed between nodes [as measured]", DSV4_OPTION_REAL,
     FIELD(network), 0, 1000000},
    {0},
};

static dsv4_status list_counts(const dsv4_speed_plan *plan, dsv4_number_list *out, dsv4_error *err)
{
    const size_t layers = plan->model->config.layer_count;
    const char *split = plan->question->flags.split;
    if (plan->flags->ranks) {
        DSV4_TRY(dsv4_number_list_add(out, "--ranks", plan->flags->ranks, 1, layers, err));
    } else if (split) {
        out->at[out->count++] = dsv4_split_parts(split);
        DSV4_TRY(dsv4_choose_grid(&plan->model->config, out->at[0], 1, 1, &(dsv4_grid){0}, err));
    } else {
        out->at[out->count++] = dsv4_min(plan->cluster.ranks, layers);
        for (size_t ranks = 1; ranks <= dsv4_min(layers, MOST_USUAL_RANKS); ranks *= 2)
            out->at[out->count++] = ranks;
    }
    dsv4_number_list_sort(out);
    dsv4_number_list_drop_repeats(out);
    return DSV4_OK;
}

/* `out` has 0 stages unless all the weights are where they are computed with. */
static dsv4_status try_split(const dsv4_speed_plan *plan, dsv4_speed_row *row,
                             dsv4_layout_wishes wishes, dsv4_split *out, dsv4_error *err)
{
    dsv4_site sites[DSV4_MAX_LAYERS];
    row->nodes = 0;
    for (size_t rank = 0; rank < row->ranks; rank++) {
        sites[rank] = dsv4_site_like(&plan->cluster, rank);
        row->nodes += sites[rank].host == rank;
    }
    dsv4_plan_outcome outcome;
    DSV4_TRY(dsv4_plan_fit_on(plan->question, sites, (dsv4_grid){1, row->ranks, 1}, wishes,
                              &outcome, err));
    row->parallel = dsv4_most_sequences(&outcome.limits);
    const bool fits = !outcome.layout.lacks_room && dsv4_is_all_in_place(&outcome.layout, wishes);
    *out = fits ? outcome.layout.split : (dsv4_split){0};
    return DSV4_OK;
}

/* One sequence's decoding is left aside, since it would have the fastest rank do everything. */
static dsv4_status find_better_split(const dsv4_speed_plan *plan, const dsv4_scenario *scenario,
                                     dsv4_speed_row *row, dsv4_error *err)
{
    const bool for_prompts = plan->question->single;
    const dsv4_step_outline step =
        for_prompts ? dsv4_prompt_step(scenario) : dsv4_batch_step(scenario, row->ranks);
    const size_t parts = plan->model->config.layer_count + 1;
    double *seconds = malloc(row->ranks * parts * sizeof *seconds);
    if (!seconds)
        return DSV4_NO_MEMORY(err);
    for (size_t i = 0; i < row->ranks * parts; i++)
        seconds[i] = dsv4_layer_seconds(
            plan->model, &dsv4_rank_like(&plan->cluster, i / parts)->speeds, i % parts, step);
    dsv4_split split;
    const dsv4_status status =
        try_split(plan, row, (dsv4_layout_wishes){NULL, -1, seconds}, &split, err);
    free(seconds);
    if (status != DSV4_OK || split.stages == 0)
        return status;
    const dsv4_predicted_rates better = dsv4_predict(scenario, &split), usual = row->usual.speed;
    if ((for_prompts ? better.prompt / usual.prompt
                     : better.many_sequences / usual.many_sequences) >= LEAST_GAIN)
        row->better = (dsv4_split_speed){split, better};
    return DSV4_OK;
}

static dsv4_status fill_row(const dsv4_speed_plan *plan, dsv4_speed_row *row, dsv4_error *err)
{
    const dsv4_layout_wishes wishes = {plan->question->flags.split, -1};
    DSV4_TRY(try_split(plan, row, wishes, &row->usual.split, err));
    row->outcome = row->usual.split.stages == 0                       ? DSV4_TOO_LITTLE_MEMORY
                   : dsv4_links_are_known(&plan->cluster, row->ranks) ? DSV4_PREDICTED
                                                                      : DSV4_NETWORK_UNKNOWN;
    if (row->outcome != DSV4_PREDICTED)
        return DSV4_OK;
    dsv4_scenario scenario = plan->scenario;
    scenario.parallel = row->parallel;
    row->usual.speed = dsv4_predict(&scenario, &row->usual.split);
    return find_better_split(plan, &scenario, row, err);
}

static dsv4_status check_scenario(const dsv4_speed_plan *plan, dsv4_error *err)
{
    const dsv4_executor_flags *flags = &plan->question->flags;
    size_t context;
    DSV4_TRY(dsv4_choose_context(&plan->model->config, flags->context, &context, err));
    if (plan->scenario.depth + plan->scenario.prompt > context)
        return DSV4_REFUSE(err, "-d and -p come to %zu tokens, but the context is %zu",
                           plan->scenario.depth + plan->scenario.prompt, context);
    if (flags->host_expert_layers > 0)
        return DSV4_REFUSE(err, "a check does not time experts in host memory, so --n-cpu-moe has "
                                "no prediction");
    for (size_t rank = 0; rank < plan->cluster.ranks; rank++) {
        const dsv4_dtype type = dsv4_unmeasured_type(plan->model, &plan->cluster.at[rank].speeds);
        if (type != DSV4_DTYPE_COUNT)
            return DSV4_REFUSE(err,
                               "the model has %s weights, which %s has no speed for; run the check "
                               "again with this model's -m",
                               dsv4_dtypes[type].name, plan->flags->check);
    }
    return DSV4_OK;
}

dsv4_status dsv4_speed_plan_make(const dsv4_plan_question *question, const dsv4_speed_flags *flags,
                                 dsv4_speed_plan *out, dsv4_error *err)
{
    out->question = question;
    out->flags = flags;
    DSV4_TRY(dsv4_measured_cluster_read(flags->check, &out->cluster, err));
    out->cluster.network = (dsv4_link_speed){NETWORK_LATENCY, flags->network * 1e9 / 8};
    out->model = malloc(sizeof *out->model);
    if (!out->model)
        return DSV4_NO_MEMORY(err);
    dsv4_cost_model(&question->model.checkpoint, out->model);
    if (question->flags.context > 0)
        out->model->context = (size_t)question->flags.context;
    const size_t context = out->model->context;
    const size_t depth = (size_t)flags->depth, left = depth < context ? context - depth : 1;
    out->scenario =
        (dsv4_scenario){out->model, &out->cluster,
                        flags->prompt > 0 ? (size_t)flags->prompt : dsv4_min(USUAL_PROMPT, left),
                        depth, .chunk = dsv4_choose_chunk(question->flags.chunk, false, 1)};
    DSV4_TRY(check_scenario(out, err));

    dsv4_number_list counts = {0};
    DSV4_TRY(list_counts(out, &counts, err));
    out->rows = calloc(DSV4_MOST_LISTED, sizeof *out->rows);
    if (!out->rows)
        return DSV4_NO_MEMORY(err);
    for (; out->row_count < counts.count; out->row_count++) {
        dsv4_speed_row *row = &out->rows[out->row_count];
        row->ranks = counts.at[out->row_count];
        DSV4_TRY(fill_row(out, row, err));
        out->predicted += row->outcome == DSV4_PREDICTED;
    }
    return DSV4_OK;
}

void dsv4_speed_plan_free(dsv4_speed_plan *plan)
{
    free(plan->cluster.at);
    free(plan->model);
    free(plan->rows);
}
