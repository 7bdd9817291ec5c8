#include "launcher/run/slurm.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "launcher/programs.h"
#include "launcher/run/node.h"

static size_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtoul(text, NULL, 10) : 0;
}

bool dsv4_in_slurm_job(void)
{
    /* A login that Slurm has adopted into a job has the first alone. */
    return number_in("SLURM_JOB_ID") > 0 && number_in("SLURM_JOB_NUM_NODES") > 0;
}

/* The job's tasks on its `index`th node, from a list such as "2(x3),1". */
static size_t tasks_on_node(size_t index)
{
    for (char *list = getenv("SLURM_TASKS_PER_NODE"); list; list = strchr(list, ',')) {
        const size_t tasks = strtoul(list + (*list == ','), &list, 10);
        const size_t nodes = dsv4_starts_with(list, "(x") ? strtoul(list + 2, NULL, 10) : 1;
        if (index < nodes)
            return tasks;
        index -= nodes;
    }
    return 1;
}

void dsv4_slurm_count_task_gpus(const dsv4_slurm_job *job, dsv4_hosts *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (job->gpus_per_task > 0 && nodes->at[i].gpus > 0)
            nodes->at[i].gpus = job->gpus_per_task * tasks_on_node(i);
}

static void export_end_time(void)
{
    /* One task of an array shares its id with the whole array. */
    char job[64];
    const char *array = getenv("SLURM_ARRAY_JOB_ID"), *task = getenv("SLURM_ARRAY_TASK_ID");
    if (array && task)
        snprintf(job, sizeof job, "--jobs=%s_%s", array, task);
    else
        snprintf(job, sizeof job, "--jobs=%zu", number_in("SLURM_JOB_ID"));
    char *const argv[] = {"env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--format=%e", job,
                          NULL};
    dsv4_buffer answer = {0};
    if (dsv4_ask(argv, (dsv4_asking){0}, &answer) == 0) {
        const size_t digits = strspn(answer.data, "0123456789");
        if (digits > 0 && answer.data[digits] == '\n') { /* else the job has no limit */
            answer.data[digits] = '\0';
            setenv("SLURM_JOB_END_TIME", answer.data, 1);
        }
    }
    dsv4_buffer_free(&answer);
}

dsv4_slurm_job dsv4_slurm_enter_job(void)
{
    static const char *const REQUESTS[] = {
        "SLURM_NTASKS",          "SLURM_NPROCS",         "SLURM_NTASKS_PER_NODE",
        "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_SOCKET",
        "SLURM_CPUS_PER_TASK",   "SRUN_CPUS_PER_TASK",   "SLURM_CPUS_PER_GPU",
        "SLURM_TRES_PER_TASK",   "SLURM_GPUS",           "SLURM_GPUS_PER_TASK",
        "SLURM_GPU_BIND",        "SLURM_TRES_BIND",      "SLURM_DISTRIBUTION",
        "SLURM_HOSTFILE",        "SLURM_LABELIO",        "SLURM_EXACT",
    };
    dsv4_slurm_job job = {0};
    if (!dsv4_in_slurm_job())
        return job;
    if (number_in("SLURM_NTASKS") > number_in("SLURM_JOB_NUM_NODES"))
        job.tasks = number_in("SLURM_NTASKS");
    const char *each = getenv("SLURM_GPUS_PER_TASK"); /* N or TYPE:N */
    if (each)
        job.gpus_per_task = strtoul(strchr(each, ':') ? strrchr(each, ':') + 1 : each, NULL, 10);
    job.gpus_in_all = each || getenv("SLURM_GPUS");

    for (size_t i = 0; i < DSV4_COUNT(REQUESTS); i++)
        unsetenv(REQUESTS[i]);
    if (!getenv("SLURM_JOB_END_TIME"))
        export_end_time();
    return job;
}

/* A step gets all that the job has on its nodes, unbound: the ranks divide the CPUs themselves,
 * which a single --cpus-per-task could not do for nodes that differ. */
static void add_srun(size_t tasks, const char *exported, dsv4_words *out)
{
    dsv4_words_add(out, "srun");
    dsv4_words_add(out, "--whole");
    dsv4_words_add(out, "--cpu-bind=none");
    dsv4_words_format(out, "--export=%s", exported);
    if (getenv("SLURM_STEP_ID")) /* from `srun --pty bash`, which holds the CPUs */
        dsv4_words_add(out, "--overlap");
    dsv4_words_format(out, "--ntasks=%zu", tasks);
}

dsv4_status dsv4_slurm_survey_words(dsv4_words *out, dsv4_error *err)
{
    const size_t nodes = number_in("SLURM_JOB_NUM_NODES");
    add_srun(nodes, "ALL", out);
    dsv4_words_format(out, "--nodes=%zu", nodes);
    dsv4_words_add(out, "--ntasks-per-node=1");
    dsv4_words_add(out, "--mpi=none");
    return dsv4_node_describe_words(NULL, out, err);
}

static void add_node_list(const dsv4_hosts *hosts, bool once_per_rank, dsv4_words *out)
{
    dsv4_buffer list = {0};
    for (size_t i = 0; i < hosts->count; i++)
        for (size_t times = once_per_rank ? hosts->at[i].ranks : 1; times > 0; times--) {
            dsv4_buffer_append_text(&list, list.size > 0 ? "," : "--nodelist=");
            dsv4_buffer_append_text(&list, hosts->at[i].name);
        }
    out->failed |= list.failed;
    dsv4_words_add(out, list.data);
    dsv4_buffer_free(&list);
}

void dsv4_slurm_step_words(const dsv4_slurm_job *job, const dsv4_srun_plugin *plugin,
                           const dsv4_hosts *hosts, dsv4_words *out)
{
    bool even = true, crowded = false;
    size_t gpus = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        even &= hosts->at[i].ranks == hosts->at->ranks;
        gpus += hosts->at[i].gpus;
        crowded |= hosts->at[i].ranks > hosts->at[i].cpus;
    }
    /* With Slurm's default, which mixes ring and tree fences, MPI_Init can crash on busy nodes. */
    const bool needs_fence = dsv4_starts_with(plugin->name, "pmix") && !plugin->has_chosen_fence;
    add_srun(dsv4_hosts_ranks(hosts), needs_fence ? "ALL,SLURM_PMIX_FENCE=tree" : "ALL", out);
    add_node_list(hosts, !even, out);
    if (even) { /* Slurm 23.11 and later refuse --nodes beside an arbitrary distribution */
        dsv4_words_format(out, "--nodes=%zu", hosts->count);
        dsv4_words_format(out, "--ntasks-per-node=%zu", hosts->at->ranks);
    }
    dsv4_words_add(out, even ? "--distribution=block" : "--distribution=arbitrary");
    if (crowded)
        dsv4_words_add(out, "--overcommit");
    /* Else the step inherits the job's request, which may not fit its nodes or its tasks. */
    if (job->gpus_in_all && gpus > 0)
        dsv4_words_format(out, "--gpus=%zu", gpus);
    if (plugin->name[0])
        dsv4_words_format(out, "--mpi=%s", plugin->name);
    dsv4_words_add(out, "--kill-on-bad-exit=1");
    dsv4_words_add(out, "--input=0");
}
