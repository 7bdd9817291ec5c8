/* dsv4-rank check: whether the ranks are placed and wired properly, and their answers right. */
#include <string.h>

#include "base/log.h"
#include "io/json_build.h"
#include "io/store/durable.h"
#include "rank/modes/check/logits.h"
#include "rank/modes/check/tables.h"
#include "rank/modes/mode.h"

/* Every rank runs a model of up to this size by itself, so that a wrong one can be named. */
static const uint64_t SMALL_MODEL_BYTES = (uint64_t)256 << 20;
enum { FEWEST_LAYERS = 4, MOST_MINI_LAYERS = 64, DIGITS = JSON_REAL_PRECISION(5) };

typedef struct {
    const char *save_path;
    bool json;
} output_flags;

static const dsv4_option OUTPUT_OPTIONS[] = {
    {"--save", "OUT.json", "also time the kernels, and store it all for dsv4 plan --check",
     DSV4_OPTION_TEXT, offsetof(output_flags, save_path)},
    {"--json", NULL, "print one JSON object", DSV4_OPTION_SWITCH, offsetof(output_flags, json)},
    {0},
};

typedef struct {
    dsv4_executor_flags executor_flags;
    output_flags output;
    bool times_kernels;
    dsv4_executor executor;
    dsv4_examination mine;

    /* On rank 0. */
    dsv4_inventory inventory;
    dsv4_findings findings;
    json_t *document;
} checkup;

/* Builds of other sources may not even understand each other, so this comes before all else. */
static dsv4_status agree_on_sources(dsv4_comm *comm, dsv4_error *err)
{
    const dsv4_build mine = dsv4_describe_build(comm);
    dsv4_build first = mine;
    DSV4_TRY(dsv4_comm_broadcast(comm, &first, sizeof first, err));
    if (strcmp(mine.commit, first.commit) != 0)
        return DSV4_FAIL(err,
                         "mixed builds: this rank is built from commit %s, but rank 0 from "
                         "%s; " DSV4_MIXED_BUILDS_REMEDY,
                         mine.commit, first.commit);
    return dsv4_comm_barrier(comm, err);
}

/* The real job's --split suits the default model too. A malformed one is refused later. */
static size_t count_default_layers(const char *split, size_t stages)
{
    const size_t given = split ? dsv4_split_layers(split) : 0;
    return dsv4_min(given >= stages && split ? given : dsv4_max(stages, FEWEST_LAYERS),
                    MOST_MINI_LAYERS);
}

static dsv4_status agree_on_flags(checkup *c, dsv4_comm *comm, dsv4_error *err)
{
    dsv4_executor_flags *flags = &c->executor_flags;
    int settings[] = {
        c->output.save_path != NULL, flags->precision, flags->no_cache_rounding,
        (int)count_default_layers(flags->split,
                                  dsv4_comm_size(comm) /
                                      dsv4_max(1, (size_t)(flags->shards * flags->replicas)))};
    DSV4_TRY(dsv4_comm_broadcast(comm, settings, sizeof settings, err));
    c->times_kernels = settings[0];
    flags->precision = settings[1];
    flags->no_cache_rounding = settings[2];
    if (!flags->model && !flags->synthetic.name) {
        flags->synthetic.name = DSV4_SMALLEST_SYNTHETIC;
        if (!flags->synthetic.layers)
            flags->synthetic.layers = settings[3];
    }
    return DSV4_OK;
}

static dsv4_status run_alone(checkup *c, dsv4_error *err)
{
    const dsv4_executor *executor = &c->executor;
    dsv4_model_sizes sizes = executor->whole_sizes;
    DSV4_TRY(dsv4_comm_broadcast(executor->comm, &sizes, sizeof sizes, err));
    const dsv4_weight_sizes all = dsv4_stage_sizes(&sizes, 0, sizes.layer_count);
    const bool small = dsv4_resident_bytes(&all, DSV4_UPLOAD_TO_GPU) <= SMALL_MODEL_BYTES;
    if (!small && dsv4_executor_leads(executor))
        dsv4_log("running the whole model on rank 0");
    c->mine.ran_alone = small || dsv4_executor_leads(executor);
    return c->mine.ran_alone ? dsv4_digest_alone(executor, &sizes, &c->mine.logits, err) : DSV4_OK;
}

static json_t *digest_json(const dsv4_digest *digest)
{
    char hex[65];
    dsv4_digest_hex(digest, hex);
    return json_string(hex);
}

static json_t *describe_examination(const checkup *c, const dsv4_examination *e)
{
    json_t *json = json_pack("{s:b, s:f, s:f, s:o}", "kernels_pass", !e->kernel_fault[0],
                             "cpu_share", e->cpu_share, "flops", e->flops, "logits_sha256",
                             e->ran_alone ? digest_json(&e->logits) : json_null());
    return c->times_kernels ? dsv4_with_key(json, "speeds", dsv4_speeds_json(&e->speeds)) : json;
}

static json_t *describe(const checkup *c)
{
    const dsv4_findings *f = &c->findings;
    const dsv4_verdict verdict = dsv4_judge_logits(f);
    json_t *document =
        json_pack("{s:s, s:i, s:s, s:o, s:o, s:{s:o, s:i, s:o, s:o}}", "format", DSV4_CHECK_FORMAT,
                  "format_version", DSV4_CHECK_FORMAT_VERSION, "dsv4_version", DSV4_VERSION, "time",
                  dsv4_json_of_time(time(NULL)), "problems", dsv4_diagnose(f), "logits", "model",
                  dsv4_json_of_name(c->executor.checkpoint.path.text), "tokens",
                  DSV4_CHECKED_TOKENS, "sha256", digest_json(&f->logits), "same_as_one_rank",
                  verdict == DSV4_LOGITS_INCOMPARABLE ? json_null()
                                                      : json_boolean(verdict == DSV4_LOGITS_SAME));
    document = dsv4_with_keys(document, dsv4_inventory_json(&c->inventory));
    for (size_t rank = 0; document && rank < f->ranks; rank++)
        if (json_object_update_new(json_array_get(json_object_get(document, "ranks"), rank),
                                   describe_examination(c, &f->examinations[rank])) != 0) {
            json_decref(document);
            return NULL;
        }
    return document;
}

static dsv4_status save(const json_t *document, const char *path, dsv4_error *err)
{
    char *text = json_dumps(document, JSON_INDENT(1) | DIGITS);
    const dsv4_status status =
        text ? dsv4_replace_file(path, text, strlen(text), err) : DSV4_NO_MEMORY(err);
    free(text);
    return status;
}

static dsv4_status conclude(checkup *c, dsv4_error *err)
{
    c->findings.ranks = c->inventory.ranks;
    c->findings.facts = c->inventory.at;
    c->document = describe(c);
    if (!c->document)
        return DSV4_NO_MEMORY(err);
    const json_t *problems = json_object_get(c->document, "problems");
    if (c->output.json)
        DSV4_TRY(dsv4_print_json(json_incref(c->document), err));
    else
        DSV4_TRY(
            dsv4_print_findings(&c->findings, c->executor.checkpoint.path.text, problems, err));
    DSV4_TRY(dsv4_flush_results(err));
    if (c->output.save_path)
        DSV4_TRY(save(c->document, c->output.save_path, err));

    char kinds[256] = "";
    for (size_t i = 0, used = 0; i < json_array_size(problems); i++)
        used += (size_t)snprintf(
            kinds + used, sizeof kinds - used, "%s%s", i ? ", " : "",
            json_string_value(json_object_get(json_array_get(problems, i), "kind")));
    return *kinds ? DSV4_FAIL(err, "the check found problems: %s", kinds) : DSV4_OK;
}

static dsv4_status check(checkup *c, dsv4_error *err)
{
    dsv4_executor *executor = &c->executor;
    const bool leads = dsv4_executor_leads(executor);
    if (leads && c->output.save_path)
        DSV4_TRY(dsv4_check_replaceable(c->output.save_path, DSV4_CHECK_FORMAT,
                                        dsv4_text_has_format, err));
    dsv4_examination *all =
        dsv4_arena_take(&executor->arena, leads ? dsv4_comm_size(executor->comm) : 0, sizeof *all);
    if (!all)
        return DSV4_NO_MEMORY(err);
    c->findings.examinations = all;

    DSV4_TRY(
        dsv4_executor_lay_out(executor, dsv4_check_limits(executor), DSV4_LOGITS_TO_FIRST, err));
    DSV4_TRY(run_alone(c, err));
    DSV4_TRY(dsv4_executor_load(executor, err));
    DSV4_TRY(dsv4_digest_together(executor, &c->mine.logits, &c->findings.logits, err));
    DSV4_TRY(dsv4_inventory_take(executor, &c->inventory, err));
    DSV4_TRY(dsv4_examine_rank(executor, &c->mine, err));
    if (leads && c->times_kernels)
        dsv4_log("timing the kernels");
    if (c->times_kernels)
        DSV4_TRY(dsv4_measure_speeds(executor, &c->mine.speeds, err));
    DSV4_TRY(dsv4_comm_gather(executor->comm, &c->mine, sizeof c->mine, all, err));
    return leads ? conclude(c, err) : DSV4_OK;
}

static void declare(void *job, dsv4_flag_groups *groups)
{
    checkup *c = job;
    c->executor_flags = dsv4_default_executor_flags;
    dsv4_add_flags(groups, "Output", OUTPUT_OPTIONS, &c->output);
    dsv4_add_flags(
        groups, "Ranks, and the model whose logits are compared (by default a small synthetic one)",
        dsv4_executor_options, &c->executor_flags);
}

static dsv4_status run(void *job, const dsv4_call *call, dsv4_error *err)
{
    checkup *c = job;
    DSV4_TRY(agree_on_sources(call->comm, err));
    DSV4_TRY(agree_on_flags(c, call->comm, err));

    dsv4_status status = dsv4_executor_open(call->comm, &c->executor_flags, &c->executor, err);
    if (status == DSV4_OK)
        status = check(c, err);
    json_decref(c->document);
    dsv4_inventory_free(&c->inventory);
    dsv4_executor_close(&c->executor, status, err);
    return status;
}

const dsv4_mode dsv4_check_mode = {
    "check",
    "check [--save OUT.json] [FLAGS]",
    "test the ranks, their links and their answers, with no download",
    sizeof(checkup),
    declare,
    run,
};
