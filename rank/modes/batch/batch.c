/* dsv4-rank batch: a file of requests, answered in order and resumable. */
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <time.h>

#include "base/log.h"
#include "rank/engine/executor/identity.h"
#include "rank/modes/batch/deadline.h"
#include "rank/modes/batch/manifest.h"
#include "rank/modes/batch/paths.h"
#include "rank/modes/batch/progress.h"
#include "rank/modes/batch/run.h"
#include "rank/modes/many.h"

typedef struct {
    const char *shard, *deadline;
    dsv4_store_options store;
    dsv4_activation_flags activations;
} batch_flags;

#define FIELD(name) offsetof(batch_flags, name)

static const dsv4_option BATCH_OPTIONS[] = {
    {"-i, --input-file", "FILE", "requests, one JSON object on each line", DSV4_OPTION_TEXT,
     FIELD(store.input)},
    {"-o, --output-file", "FILE", "answers, in the same order; a job that was stopped goes on",
     DSV4_OPTION_TEXT, FIELD(store.output)},
    {"--h5", "FILE", "also store token ids, log-probabilities and seeds in HDF5", DSV4_OPTION_TEXT,
     FIELD(store.h5)},
    {"--shard", "I/N", "do only block I of N, from 0", DSV4_OPTION_TEXT, FIELD(shard)},
    {"--deadline", "WHEN", "stop after 90s or 1h30m, at 2030-01-31T18:00, or none [Slurm's limit]",
     DSV4_OPTION_TEXT, FIELD(deadline)},
    {"--allow-mixed", NULL, "go on under another arithmetic id", DSV4_OPTION_SWITCH,
     FIELD(store.allow_mixed)},
    {0},
};

typedef struct {
    batch_flags flags;
    dsv4_many many;

    /* On rank 0. */
    dsv4_shard shard;
    double deadline; /* on dsv4_now's clock */
    dsv4_fingerprint model;
    dsv4_batch_input input;
    dsv4_activations activations;
    dsv4_store store;
} batch_job;

/* This and those down to `lead`: on rank 0. */
static dsv4_status read_flags(batch_job *job, dsv4_error *err)
{
    if (!job->flags.store.input || !job->flags.store.output)
        return DSV4_REFUSE(err, "batch needs -i IN.jsonl and -o OUT.jsonl");
    DSV4_TRY(dsv4_shard_parse(job->flags.shard, &job->shard, err));
    struct timespec clock;
    timespec_get(&clock, TIME_UTC);
    const double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    DSV4_TRY(dsv4_deadline_settle(job->flags.deadline, getenv("SLURM_JOB_END_TIME"), now,
                                  &job->deadline, err));
    job->deadline += dsv4_now() - now;
    return DSV4_OK;
}

/* Preambles get places of their own, unless the number of places is given. */
static dsv4_status plan_capacity(batch_job *job, dsv4_error *err)
{
    const int64_t given = job->many.capacity_flags.prefixes;
    const size_t most = job->activations.tracks.has_all_rows ? 0
                        : given > 0                          ? (size_t)given * 3 / 4
                                                             : SIZE_MAX;
    return dsv4_many_plan(&job->many, job->input.has_scoring,
                          dsv4_preambles_limit(&job->input.preambles, most), err);
}

static void tell_size(const batch_job *job)
{
    const char *path = job->flags.store.h5;
    const uint64_t bytes =
        dsv4_activation_bytes(&job->activations, job->input.count, job->input.tokens);
    dsv4_log("%s will hold about %s of activations, and needs twice that room while it is built",
             path, DSV4_AMOUNT(bytes));
    dsv4_path folder;
    snprintf(folder.text, sizeof folder.text, "%s", path);
    struct statvfs disk;
    if (statvfs(dirname(folder.text), &disk) == 0 && disk.f_bavail * disk.f_frsize / 2 < bytes)
        dsv4_log("warning: its disk has %s free", DSV4_AMOUNT(disk.f_bavail * disk.f_frsize));
}

static dsv4_status open_activations(batch_job *job, dsv4_error *err)
{
    dsv4_store_options *store = &job->flags.store;
    dsv4_executor *executor = &job->many.executor;
    DSV4_TRY(dsv4_check_batch_paths(store->input, store->output, store->h5, err));
    DSV4_TRY(dsv4_activations_open(&job->flags.activations, &executor->checkpoint.config, store->h5,
                                   &executor->capture, &job->activations, err));
    store->activations = job->activations.tracks.count > 0 ? &job->activations : NULL;
    return DSV4_OK;
}

static dsv4_status open_files(batch_job *job, dsv4_error *err)
{
    const dsv4_checkpoint *checkpoint = &job->many.executor.checkpoint;
    job->many.api.keeps_logprobs = job->flags.store.h5 != NULL;
    signal(SIGXFSZ, SIG_IGN); /* a file size limit shows as a failed write */
    DSV4_TRY(open_activations(job, err));
    DSV4_TRY(dsv4_batch_input_open(job->flags.store.input, job->shard, &job->many.api, &job->input,
                                   err));
    DSV4_TRY(plan_capacity(job, err));
    if (job->flags.store.activations)
        tell_size(job);
    json_t *manifest;
    DSV4_TRY(dsv4_model_fingerprint(checkpoint, &job->model, err));
    DSV4_TRY(
        dsv4_manifest_make(&job->input, job->shard, &job->model, &job->many.api, &manifest, err));
    job->flags.store.fingerprint = &job->model;
    job->flags.store.model =
        job->many.executor_flags.model ? job->many.executor_flags.model : "built-in";
    return dsv4_store_open(job->flags.store, &job->input, manifest,
                           checkpoint->config.shape.vocabulary, &job->store, err);
}

static dsv4_status lead(void *context, dsv4_error *err)
{
    batch_job *job = context;
    DSV4_TRY(dsv4_store_begin(&job->store, job->many.executor.arithmetic.data, err));
    char duration[DSV4_DURATION_BYTES] = "";
    if (isfinite(job->deadline))
        dsv4_duration_text(job->deadline - dsv4_now(), duration);
    dsv4_log("%zu requests, %zu of them done; up to %zu sequences at once%s%s", job->input.count,
             job->store.done, job->many.replicas.count * dsv4_most_sequences(&job->many.limits),
             *duration ? "; the deadline is in " : "", duration);
    if (dsv4_resume_reply_count(&job->store.resume) > 0)
        dsv4_log("going on from %zu saved replies", dsv4_resume_reply_count(&job->store.resume));
    const dsv4_batch work = {&job->many.replicas, &job->many.api, &job->store, job->deadline,
                             job->many.sample_on_all};
    return dsv4_batch_run(&work, err);
}

static dsv4_status batch(batch_job *job, dsv4_comm *comm, dsv4_error *err)
{
    dsv4_executor *executor = &job->many.executor;
    DSV4_TRY(dsv4_many_open(&job->many, comm, false, err));
    if (dsv4_executor_leads(executor))
        DSV4_TRY(open_files(job, err));
    DSV4_TRY(dsv4_many_start(&job->many, err));
    return dsv4_executor_run(executor, lead, job, err);
}

static void declare(void *context, dsv4_flag_groups *groups)
{
    batch_job *job = context;
    dsv4_add_flags(groups, "The batch", BATCH_OPTIONS, &job->flags);
    dsv4_add_flags(groups, NULL, dsv4_activation_options, &job->flags.activations);
    dsv4_many_declare(&job->many, groups);
}

static dsv4_status run(void *context, const dsv4_call *call, dsv4_error *err)
{
    batch_job *job = context;
    if (dsv4_comm_rank(call->comm) == 0)
        DSV4_TRY(read_flags(job, err));

    const dsv4_status status = batch(job, call->comm, err);
    dsv4_store_close(&job->store);
    dsv4_activations_close(&job->activations);
    dsv4_batch_input_close(&job->input);
    dsv4_many_close(&job->many, status, err);
    return status;
}

const dsv4_mode dsv4_batch_mode = {
    "batch",
    "batch [-m MODEL] -i IN.jsonl -o OUT.jsonl [--parallel N] [--h5 OUT.h5] [--shard I/N] [FLAGS]",
    "answer a file of OpenAI requests, and go on after a stop",
    sizeof(batch_job),
    declare,
    run,
};
