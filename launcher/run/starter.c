#include "launcher/run/starter.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/util.h"
#include "launcher/programs.h"
#include "launcher/run/node.h"

/* What the program prints for one flag, or "" if it fails. It lasts until the next call. */
static const char *answer_to(const dsv4_path *program, const char *flag)
{
    static char text[4096];
    dsv4_buffer answer = {0};
    char *const argv[] = {(char *)program->text, (char *)flag, NULL};
    const int status = dsv4_ask(argv, (dsv4_asking){.with_stderr = true}, &answer);
    snprintf(text, sizeof text, "%s", status == 0 ? answer.data : "");
    dsv4_buffer_free(&answer);
    return text;
}

static dsv4_status find_mpirun(const char *name, dsv4_starter *out, dsv4_error *err)
{
    if (name && !dsv4_find_program(name, &out->program))
        return DSV4_REFUSE(err, "--starter: there is no program '%s'", name);
    if (!name && !dsv4_find_program("mpirun", &out->program) &&
        !dsv4_find_program("mpiexec", &out->program))
        return DSV4_FAIL(err, "neither mpirun nor mpiexec is on PATH; load the MPI that dsv4 was "
                              "built with, or name its mpirun with --starter");
    /* Open MPI's versions call themselves by several names, but all give its address. */
    const char *version = answer_to(&out->program, "--version"), *number = strstr(version, ") ");
    out->kind = strstr(version, "open-mpi.org") ? DSV4_STARTER_OPEN_MPI : DSV4_STARTER_HYDRA;
    out->major_version = number ? strtol(number + 1, NULL, 10) : 0;
    return DSV4_OK;
}

static bool starts_family(dsv4_starter_kind mpirun, dsv4_mpi_family family)
{
    return family == DSV4_MPI_UNKNOWN ||
           family == (mpirun == DSV4_STARTER_OPEN_MPI ? DSV4_MPI_OPEN : DSV4_MPI_MPICH);
}

dsv4_status dsv4_starter_choose(const dsv4_run_flags *flags, dsv4_starter *out, dsv4_error *err)
{
    *out = (dsv4_starter){.flags = flags, .job = dsv4_slurm_enter_job()};
    const bool wants_srun = flags->starter && strcmp(flags->starter, "srun") == 0;
    if (wants_srun && !dsv4_in_slurm_job())
        return DSV4_REFUSE(err, "--starter srun needs a Slurm job; use salloc or `dsv4 submit`");
    if (!dsv4_in_slurm_job() || (flags->starter && !wants_srun))
        return find_mpirun(flags->starter, out, err);

    dsv4_starter srun = {DSV4_STARTER_SRUN, .flags = flags, .job = out->job};
    if (!dsv4_find_program("srun", &srun.program))
        return DSV4_FAIL(err, "SLURM_JOB_ID is set, but srun is not on PATH");
    srun.plugin = dsv4_srun_plugin_choose();
    if (srun.plugin.name[0] || wants_srun || find_mpirun(NULL, out, err) != DSV4_OK ||
        !starts_family(out->kind, srun.plugin.family))
        *out = srun;
    else
        dsv4_log("note: this srun lacks --mpi=%s, so mpirun starts the ranks", srun.plugin.usual);
    return DSV4_OK;
}

/* ---- mpirun ---- */

static void add_pair(dsv4_words *out, const char *flag, const char *value)
{
    dsv4_words_add(out, flag);
    dsv4_words_add(out, value);
}

/* Open MPI hands other hosts only the variables that it is told to. */
static void add_exports(const dsv4_run_flags *flags, bool remote, dsv4_words *out)
{
    static const char *const PREFIXES[] = {"LD_LIBRARY_PATH=",
                                           "CUDA_",
                                           "NCCL_",
                                           "UCX_",
                                           "FI_",
                                           "HDF5_",
                                           "DSV4_",
                                           "SLURM_JOB_END_TIME=",
                                           "HF_HOME=",
                                           "HF_HUB_CACHE=",
                                           "HUGGINGFACE_HUB_CACHE=",
                                           "XDG_CACHE_HOME="};
    for (char **entry = environ; remote && *entry; entry++) {
        bool wanted = false;
        for (size_t i = 0; i < DSV4_COUNT(PREFIXES); i++)
            wanted |= dsv4_starts_with(*entry, PREFIXES[i]);
        if (dsv4_in_slurm_job() && dsv4_starts_with(*entry, "CUDA_VISIBLE_DEVICES="))
            wanted = false; /* Slurm sets it for each node */
        if (wanted) {
            dsv4_words_add(out, "-x");
            dsv4_words_format(out, "%.*s", (int)strcspn(*entry, "="), *entry);
        }
    }
    for (size_t i = 0; i < flags->variables.count; i++)
        add_pair(out, "-x", flags->variables.at[i]);
}

static void add_starter_flags(const dsv4_run_flags *flags, dsv4_words *out)
{
    for (size_t i = 0; i < flags->starter_flags.count; i++)
        dsv4_words_add(out, flags->starter_flags.at[i]);
}

/* By its full path, so that Open MPI finds its daemon on hosts that have not loaded its module. */
static void add_mpirun(const dsv4_starter *starter, dsv4_words *out)
{
    const dsv4_run_flags *flags = starter->flags;
    dsv4_words_add(out, starter->program.text);
    if (starter->kind == DSV4_STARTER_OPEN_MPI) {
        add_pair(out, "--bind-to", "none");
        add_pair(out, "--map-by", "slot:OVERSUBSCRIBE");
        /* Else it holds back a line until its end, and may then write its start to stderr. */
        if (starter->major_version >= 5)
            add_pair(out, "--output", ":raw");
        if (flags->as_root)
            dsv4_words_add(out, "--allow-run-as-root");
        for (size_t i = 0; i < flags->mca.count; i += 2) {
            dsv4_words_add(out, "--mca");
            add_pair(out, flags->mca.at[i], flags->mca.at[i + 1]);
        }
    } else {
        add_pair(out, "-bind-to", "none");
    }
    add_starter_flags(flags, out);
}

static void add_host_list(const dsv4_starter *starter, const dsv4_hosts *hosts, bool one_each,
                          dsv4_words *out)
{
    dsv4_buffer list = {0};
    for (size_t i = 0; i < hosts->count; i++)
        dsv4_buffer_print(&list, "%s%s:%zu", i > 0 ? "," : "", hosts->at[i].name,
                          one_each ? 1 : hosts->at[i].ranks);
    out->failed |= list.failed;
    add_pair(out, starter->kind == DSV4_STARTER_OPEN_MPI ? "--host" : "-hosts", list.data);
    dsv4_buffer_free(&list);
}

void dsv4_starter_words(const dsv4_starter *starter, const dsv4_hosts *hosts, dsv4_words *out)
{
    if (starter->kind == DSV4_STARTER_SRUN) {
        dsv4_slurm_step_words(&starter->job, &starter->plugin, hosts, out);
        add_starter_flags(starter->flags, out);
        return;
    }
    add_mpirun(starter, out);
    const bool named = hosts->at->name[0];
    if (named)
        add_host_list(starter, hosts, false, out);
    if (starter->kind == DSV4_STARTER_OPEN_MPI)
        add_exports(starter->flags, named, out);
    dsv4_words_add(out, "-np");
    dsv4_words_format(out, "%zu", dsv4_hosts_ranks(hosts));
}

/* One program for each host, since a host may know itself by another name than the user's. */
dsv4_status dsv4_starter_survey_words(const dsv4_starter *starter, const dsv4_hosts *hosts,
                                      dsv4_words *out, dsv4_error *err)
{
    add_mpirun(starter, out);
    if (starter->kind == DSV4_STARTER_HYDRA)
        add_host_list(starter, hosts, true, out);
    for (size_t i = 0; i < hosts->count; i++) {
        if (i > 0)
            dsv4_words_add(out, ":");
        if (starter->kind == DSV4_STARTER_OPEN_MPI) {
            add_pair(out, "--host", hosts->at[i].name);
            add_exports(starter->flags, true, out);
        }
        add_pair(out, "-np", "1");
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        DSV4_TRY(dsv4_node_describe_words(index, out, err));
    }
    return DSV4_OK;
}
