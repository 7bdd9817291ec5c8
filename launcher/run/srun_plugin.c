#include "launcher/run/srun_plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "comm/comm.h"
#include "launcher/programs.h"

typedef struct {
    const char *mark; /* in the library's description of itself */
    dsv4_mpi_family family;
    const char *usual, *suitable; /* plugins, without a version such as that of pmix_v4 */
} library;

/* The first that matches counts. */
static const library LIBRARIES[] = {
    {"Open MPI", DSV4_MPI_OPEN, "pmix", "pmix"},
    {"CRAY MPICH version 7", DSV4_MPI_CRAY, "none", "pmi2"}, /* an XC needs no plugin */
    {"CRAY MPICH", DSV4_MPI_CRAY, "cray_shasta", "cray_shasta pmi2"},
    /* MPICH and MVAPICH tell how they were configured. */
    {"--with-pmi=pmix", DSV4_MPI_MPICH, "pmix", "pmix"},
    {"--with-pmix=/", DSV4_MPI_MPICH, "pmix", "pmix"},
    {"ParaStation", DSV4_MPI_MPICH, "pmix", "pmix pspmix pspmi"},
    {"MPICH", DSV4_MPI_MPICH, "pmi2", "pmi2"},
    {"MVAPICH", DSV4_MPI_MPICH, "pmi2", "pmi2"},
    {"Intel(R) MPI", DSV4_MPI_MPICH, "pmi2", "pmi2"},
    {"", DSV4_MPI_UNKNOWN, "pmix", NULL}, /* the site knows best */
};

/* What the command prints, or "" if it fails. The caller frees it. */
static dsv4_buffer answer_of(char *const *argv)
{
    dsv4_buffer answer = {0};
    if (dsv4_ask(argv, (dsv4_asking){.with_stderr = true}, &answer) != 0 && answer.data)
        answer.data[0] = '\0';
    return answer;
}

/* The ranks' program is asked, since a module may have swapped its library for a compatible one. */
static const library *find_library(void)
{
    dsv4_path rank;
    dsv4_buffer answer = {0};
    if (dsv4_find_own_file("dsv4-rank", &rank, &(dsv4_error){0}) == DSV4_OK)
        answer = answer_of((char *const[]){rank.text, DSV4_MPI_QUESTION, NULL});
    const library *found = LIBRARIES;
    while (!strstr(answer.data ? answer.data : "", found->mark))
        found++;
    dsv4_buffer_free(&answer);
    return found;
}

/* Takes `setting` if it suits. Slurm itself sets SLURM_MPI_TYPE within a step, even to "none". */
static bool take_setting(const library *linked, const char *setting, dsv4_srun_plugin *out)
{
    if (!setting || !*setting || dsv4_is_flag("none (null) openmpi", setting))
        return false;
    const char *version = strstr(setting, "_v");
    const size_t length = version ? (size_t)(version - setting) : strlen(setting);
    if (linked->suitable && !dsv4_listed(linked->suitable, setting, length))
        return false;
    snprintf(out->name, sizeof out->name, "%s", setting);
    return true;
}

typedef struct {
    char text[32];
} site_setting;

/* The value in scontrol's line `NAME = VALUE`, or "". `start` is "\nNAME ". */
static site_setting find_setting(const dsv4_buffer *config, const char *start)
{
    site_setting found = {0};
    const char *line = config->data ? strstr(config->data, start) : NULL;
    if (line)
        sscanf(line, "%*s =%*[ ]%31[^ \n]", found.text);
    return found;
}

dsv4_srun_plugin dsv4_srun_plugin_choose(void)
{
    const library *linked = find_library();
    dsv4_buffer config = answer_of((char *const[]){"scontrol", "show", "config", NULL});
    const site_setting site_default = find_setting(&config, "\nMpiDefault ");
    const site_setting site_fence = find_setting(&config, "\nPMIxCollFence ");
    dsv4_buffer_free(&config);

    dsv4_srun_plugin plugin = {linked->family, linked->usual};
    plugin.has_chosen_fence =
        getenv("SLURM_PMIX_FENCE") || dsv4_is_flag("mixed ring tree", site_fence.text);
    if (take_setting(linked, getenv("SLURM_MPI_TYPE"), &plugin) ||
        take_setting(linked, site_default.text, &plugin))
        return plugin;
    dsv4_buffer list = answer_of((char *const[]){"srun", "--mpi=list", NULL});
    if (list.data && strstr(list.data, linked->usual))
        snprintf(plugin.name, sizeof plugin.name, "%s", linked->usual);
    dsv4_buffer_free(&list);
    return plugin;
}
