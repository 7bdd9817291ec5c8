#include "launcher/run/launch.h"

#include <stdlib.h>
#include <string.h>

#include "comm/forwarding.h"
#include "comm/process_manager.h"
#include "io/weights/model_path.h"
#include "launcher/run/node.h"
#include "launcher/run/survey.h"
#include "rank/model/load/config_formats.h"
#include "rank/model/load/synthetic.h"

static dsv4_status refuse_nesting(dsv4_error *err)
{
    const dsv4_process_group group = dsv4_find_process_group();
    if (group.manager == DSV4_BY_MPIRUN || group.size > 1)
        return DSV4_REFUSE(err, "`dsv4 run` calls mpirun or srun itself; run it alone, or give "
                                "them dsv4-rank");
    return DSV4_OK;
}

/* srun and MPICH hand the whole environment on, and Open MPI reads its parameters there. */
static dsv4_status set_variables(const dsv4_run_flags *flags, dsv4_error *err)
{
    for (size_t i = 0; i < flags->variables.count; i++) {
        char *setting = (char *)flags->variables.at[i];
        if (strchr(setting, '=') ? setting[0] == '=' || putenv(setting) != 0 : !getenv(setting))
            return DSV4_REFUSE(err, "-x takes NAME=VALUE or a variable that is set, not '%s'",
                               setting);
    }
    for (size_t i = 0; i < flags->mca.count; i += 2) {
        char name[256];
        snprintf(name, sizeof name, "OMPI_MCA_%s", flags->mca.at[i]);
        if (setenv(name, flags->mca.at[i + 1], 1) != 0)
            return DSV4_REFUSE(err, "--mca: '%s' is not a parameter's name", flags->mca.at[i]);
    }
    /* A command that is only printed will run without our relay. */
    if (!flags->dry_run && setenv(DSV4_RAW_VARIABLE, "1", 1) != 0)
        return DSV4_NO_MEMORY(err);
    return DSV4_OK;
}

/* 0 if there is no config.json to tell. The ranks report whatever is wrong with the model. */
static size_t count_layers(const dsv4_run_flags *flags)
{
    dsv4_path model, path;
    dsv4_model_format format;
    dsv4_error ignored;
    json_t *config = NULL;
    const char *kept = dsv4_rank_value(flags, DSV4_FLAG_LAYERS);
    const char *given = dsv4_rank_value(flags, DSV4_FLAG_MODEL);
    dsv4_synthetic synthetic = {dsv4_rank_value(flags, DSV4_FLAG_SYNTHETIC),
                                kept ? strtol(kept, NULL, 10) : 0};
    if (!given && !synthetic.name && flags->rank_args.count > 0 &&
        strcmp(flags->rank_args.at[0], "check") == 0)
        synthetic.name = DSV4_SMALLEST_SYNTHETIC;
    if (synthetic.name)
        dsv4_synthetic_config(&synthetic, &config, &ignored);
    else if (dsv4_find_model(given, &model, &format, &ignored) == DSV4_OK &&
             dsv4_path_join(model.text, "config.json", &path, &ignored) == DSV4_OK)
        dsv4_read_json(path.text, &config, &ignored);
    const json_int_t layers =
        json_integer_value(json_object_get(dsv4_text_config(config), "num_hidden_layers"));
    json_decref(config);
    return layers > 0 ? (size_t)layers : 0;
}

static bool keeps_off_gpus(const dsv4_run_flags *flags)
{
    const char *backend = dsv4_rank_value(flags, DSV4_FLAG_BACKEND);
    return backend && dsv4_is_flag("cpu ref", backend);
}

/* The ranks report a value that is wrong. */
static size_t count_given(const dsv4_run_flags *flags, dsv4_flag_role role)
{
    const char *value = dsv4_rank_value(flags, role);
    const long count = value ? strtol(value, NULL, 10) : 0;
    return count > 0 && count <= DSV4_MOST_RANKS ? (size_t)count : 1;
}

dsv4_status dsv4_launch_prepare(const dsv4_run_flags *flags, dsv4_launch *out, dsv4_error *err)
{
    dsv4_hosts *hosts = &out->hosts;
    DSV4_TRY(refuse_nesting(err));
    DSV4_TRY(set_variables(flags, err));
    if (flags->hosts)
        DSV4_TRY(dsv4_hosts_add_list(hosts, flags->hosts, err));
    if (flags->hostfile)
        DSV4_TRY(dsv4_hosts_add_file(hosts, flags->hostfile, err));
    DSV4_TRY(dsv4_starter_choose(flags, &out->starter, err));
    DSV4_TRY(dsv4_survey(&out->starter, hosts, err));

    bool settled = flags->hosts || flags->hostfile;
    out->has_numa_ranks = flags->binding != DSV4_BIND_NONE;
    for (dsv4_host *host = hosts->at; host < hosts->at + hosts->count; host++) {
        out->has_numa_ranks &=
            host->numa_nodes > 1 && host->slots == 0 && (host->gpus == 0 || keeps_off_gpus(flags));
        settled |= host->gpus > 0 && !keeps_off_gpus(flags);
        if (keeps_off_gpus(flags) && host->slots == 0)
            host->slots = host->numa_nodes;
    }
    const size_t tasks = out->starter.job.tasks;
    out->room = tasks > 0 && !settled ? tasks : dsv4_hosts_room(hosts);
    out->has_numa_ranks &= out->room == dsv4_hosts_room(hosts);
    out->layers = count_layers(flags);
    out->ranks_per_stage =
        count_given(flags, DSV4_FLAG_SHARDS) * count_given(flags, DSV4_FLAG_REPLICAS);
    return DSV4_OK;
}

size_t dsv4_launch_most_ranks(const dsv4_launch *launch)
{
    const size_t stages = dsv4_max(launch->room / launch->ranks_per_stage, 1);
    return launch->ranks_per_stage *
           (launch->layers > 0 ? dsv4_min(launch->layers, stages) : stages);
}

dsv4_status dsv4_launch_run(dsv4_launch *launch, size_t ranks, const dsv4_words *rank_args,
                            dsv4_error *err)
{
    const dsv4_run_flags *flags = launch->starter.flags;
    const dsv4_binding binding = flags->binding == DSV4_BIND_AUTO && keeps_off_gpus(flags)
                                     ? DSV4_BIND_NUMA
                                     : (dsv4_binding)flags->binding;
    dsv4_hosts hosts = launch->hosts;
    if (ranks > dsv4_hosts_limit(&hosts))
        return DSV4_REFUSE(err, "%zu ranks are more than the %zu that max_slots allows in %s",
                           ranks, dsv4_hosts_limit(&hosts), flags->hostfile);
    dsv4_hosts_deal(&hosts, ranks);
    dsv4_words command = {0};
    dsv4_starter_words(&launch->starter, &hosts, &command);
    dsv4_status status = dsv4_node_start_words(binding, rank_args, &command, err);
    if (status == DSV4_OK && command.failed)
        status = DSV4_NO_MEMORY(err);
    if (status == DSV4_OK && flags->dry_run)
        dsv4_words_print(&command);
    else if (status == DSV4_OK)
        status = dsv4_supervise(&command, &launch->events, err);
    dsv4_words_free(&command);
    return status;
}
