/* dsv4 plan: shows how a job would lay a model out on given GPUs, or how fast it would be on
 * nodes like those that a check has measured. It needs no weights and no GPUs. */
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "launcher/plan/report.h"
#include "launcher/plan/speed_report.h"

enum { MODE_BATCH, MODE_GENERATE, MODE_SERVE };
enum { TYPE_AUTO, TYPE_NONE, TYPE_DSPARK, TYPE_MTP };

typedef struct {
    const char *model, *gpus, *cpus, *host_memory, *drafter;
    int64_t gpus_per_node;
    int mode, drafter_type;
    bool json, help;
    dsv4_speed_flags speed;
} plan_flags;

#define FIELD(name) offsetof(plan_flags, name)

static const dsv4_option GENERAL_OPTIONS[] = {
    {"-m, --model", "PATH", "a checkpoint's folder, a GGUF file or a config.json [the toy model]",
     DSV4_OPTION_TEXT, FIELD(model)},
    {"--gpus", "[Nx]SIZE|CARD,...",
     "each GPU's free memory or name: 4x80G, 8xH100; G is 2^30 bytes", DSV4_OPTION_TEXT,
     FIELD(gpus)},
    {"--cpus", "[Nx]SIZE,...", "in their place, each NUMA node's free memory: 2x256G",
     DSV4_OPTION_TEXT, FIELD(cpus)},
    {"--gpus-per-node, --cpus-per-node", "N", "how many of those a host has [all]",
     DSV4_OPTION_INTEGER, FIELD(gpus_per_node), 1, DSV4_MAX_RANKS},
    {"--host-memory", "SIZE", "available on each node, for experts that GPUs cannot hold [enough]",
     DSV4_OPTION_TEXT, FIELD(host_memory)},
    {"--json", NULL, "print one JSON object", DSV4_OPTION_SWITCH, FIELD(json)},
    {"-h, --help", NULL, "print this help", DSV4_OPTION_SWITCH, FIELD(help)},
    {0},
};

static const dsv4_option JOB_OPTIONS[] = {
    {"--mode", "batch|generate|serve", "many sequences at once, or one that fills -c [batch]",
     DSV4_OPTION_CHOICE, FIELD(mode)},
    {"--spec-type", "auto|none|draft-dspark|draft-mtp", "[auto: the model's drafter, if it fits]",
     DSV4_OPTION_CHOICE, FIELD(drafter_type)},
    {"-md, --model-draft", "FILE", "a GGUF drafter, in place of the model's own", DSV4_OPTION_TEXT,
     FIELD(drafter)},
    {0},
};

/* Those of a job's flags that bear on memory. */
static const char *const ENGINE_FLAGS[] = {
    "--synthetic",   "--layers", "--experts",   "--ctx-size",
    "--ubatch-size", "--split",  "--precision", "--cache-rounding",
    "--n-cpu-moe",   "-tp",      "-dp"};

static void pick_executor_options(dsv4_option *out)
{
    for (size_t i = 0; i < DSV4_COUNT(ENGINE_FLAGS); i++)
        out[i] = *dsv4_option_named(dsv4_executor_options, ENGINE_FLAGS[i]);
}

static dsv4_status check_cluster_flags(const plan_flags *flags, const dsv4_executor_flags *job,
                                       dsv4_error *err)
{
    const dsv4_speed_flags *speed = &flags->speed;
    if (flags->cpus && (flags->gpus || flags->host_memory))
        return DSV4_REFUSE(err,
                           "--cpus is for a job without GPUs; leave out --gpus and --host-memory");
    if (speed->check && job->shards * job->replicas != 1)
        return DSV4_REFUSE(err,
                           "--check predicts layer splits; -tp and -dp go with --gpus or --cpus");
    if (speed->check && (flags->gpus || flags->cpus || flags->gpus_per_node || flags->host_memory))
        return DSV4_REFUSE(err, "--check describes the cluster; leave out --gpus, --cpus, "
                                "--gpus-per-node and --host-memory");
    if (!speed->check && (speed->ranks || speed->prompt || speed->depth || speed->network > 0))
        return DSV4_REFUSE(err,
                           "--ranks, -p, -d and --network are for predictions, which need --check");
    if (!speed->check && !flags->gpus && !flags->cpus)
        return DSV4_REFUSE(err, "--gpus is missing; describe the GPUs, as in --gpus 4x80G, or give "
                                "--cpus or a --check");
    return DSV4_OK;
}

static dsv4_status ask(const plan_flags *flags, dsv4_plan_question *q, dsv4_error *err)
{
    static const char *const MODES[] = {"batch", "generate", "serve"};
    q->mode = MODES[flags->mode];
    q->serves = flags->mode == MODE_SERVE;
    q->single = flags->mode == MODE_GENERATE;
    DSV4_TRY(check_cluster_flags(flags, &q->flags, err));
    if (q->single && q->flags.replicas > 1)
        return DSV4_REFUSE(err, "-dp is for --mode batch or serve");
    if (q->single && (q->capacity.parallel || q->capacity.cache_tokens || q->capacity.prefixes))
        return DSV4_REFUSE(
            err, "--parallel, --cache-tokens and --cache-prefixes are for --mode batch or serve");
    if (flags->drafter && !*flags->drafter)
        return DSV4_REFUSE(err, "-md needs the name of a file");
    if (!flags->speed.check)
        DSV4_TRY(dsv4_cluster_parse(flags->gpus ? flags->gpus : flags->cpus, flags->gpus,
                                    flags->host_memory, (size_t)flags->gpus_per_node, &q->cluster,
                                    err));
    DSV4_TRY(dsv4_plan_model_open(flags->model, &q->flags.synthetic, &q->model, err));
    if (flags->drafter_type == TYPE_NONE || q->flags.chunk == 1) /* a draft needs a second row */
        return DSV4_OK;
    if (flags->speed.check && flags->drafter_type == TYPE_AUTO && !flags->drafter)
        return DSV4_OK; /* bench loads none */
    const dsv4_drafter_kind kind = flags->drafter_type == TYPE_DSPARK ? DSV4_DSPARK
                                   : flags->drafter_type == TYPE_MTP  ? DSV4_MTP
                                                                      : DSV4_NO_DRAFTER;
    return dsv4_plan_model_add_drafter(&q->model, flags->drafter, kind, err);
}

static dsv4_status answer(const dsv4_plan_question *question, bool json, dsv4_error *err)
{
    dsv4_plan_outcome outcome;
    dsv4_plan_counts counts;
    DSV4_TRY(dsv4_plan_fit(question, &outcome, err));
    DSV4_TRY(dsv4_plan_count(question, outcome.layout.grid, &counts, err));
    dsv4_advice advice;
    DSV4_TRY(dsv4_advise(question, &outcome, &advice, err));
    if (json)
        DSV4_TRY(dsv4_plan_print_json(question, &outcome, &counts, &advice, err));
    else
        dsv4_plan_print(question, &outcome, &counts, &advice);
    if (!outcome.layout.lacks_room)
        return DSV4_OK;
    /* Not the job's status 2, so that a script can tell this answer from a mistake in the flags. */
    fflush(stdout);
    return DSV4_FAIL(err, "%s", outcome.refusal.message);
}

static dsv4_status predict(const dsv4_plan_question *question, const plan_flags *flags,
                           dsv4_error *err)
{
    dsv4_speed_plan plan = {0};
    dsv4_status status = dsv4_speed_plan_make(question, &flags->speed, &plan, err);
    if (status == DSV4_OK)
        status = (flags->json ? dsv4_speed_plan_print_json : dsv4_speed_plan_print)(&plan, err);
    if (status == DSV4_OK && plan.predicted == 0) {
        fflush(stdout);
        status = DSV4_FAIL(err, "none of these numbers of ranks has a prediction");
    }
    dsv4_speed_plan_free(&plan);
    return status;
}

dsv4_status dsv4_plan_command(int count, char *const *args, dsv4_error *err)
{
    plan_flags flags = {0};
    dsv4_plan_question question = {.flags = dsv4_default_executor_flags};
    dsv4_option engine_options[DSV4_COUNT(ENGINE_FLAGS) + 1] = {{0}};
    pick_executor_options(engine_options);
    const dsv4_option_group groups[] = {
        {"Model and cluster", GENERAL_OPTIONS, &flags},
        {"Predicting speed, in place of --gpus", dsv4_speed_options, &flags.speed},
        {"Job", JOB_OPTIONS, &flags},
        {NULL, dsv4_capacity_options, &question.capacity},
        {NULL, engine_options, &question.flags},
    };
    DSV4_TRY(dsv4_take_flags(groups, DSV4_COUNT(groups), count, args, err));
    if (flags.help) {
        puts("Usage: dsv4 plan [-m PATH] (--gpus LIST | --cpus LIST | --check FILE) [FLAGS]\n\n"
             "Shows each rank's layers and memory, how few devices would do, and which grid to "
             "run.\n"
             "With --check, predicts speeds instead. Exits with 1 if the model does not fit.");
        dsv4_options_print(groups, DSV4_COUNT(groups), stdout);
        return DSV4_OK;
    }
    dsv4_status status = ask(&flags, &question, err);
    if (status == DSV4_OK)
        status = flags.speed.check ? predict(&question, &flags, err)
                                   : answer(&question, flags.json, err);
    dsv4_checkpoint_close(&question.model.checkpoint);
    return status;
}
