/* dsv4 run: works out how many ranks go where, and has mpirun or srun start them. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "io/own_files.h"
#include "launcher/commands.h"
#include "launcher/run/launch.h"
#include "launcher/run/supervise.h"
#include "rank/engine/placement/split.h"

static void print_help(void)
{
    puts("Usage: dsv4 run [FLAGS] [--] [MODE] [THE MODE'S FLAGS]\n\n"
         "Starts dsv4-rank once for each GPU, or for each NUMA node where there are no GPUs:\n"
         "with srun inside a Slurm job, and otherwise with mpirun. Ctrl-C stops it in good order.\n"
         "`dsv4 help generate` lists the modes and the ranks' flags.");
    dsv4_options_print(&(dsv4_option_group){"Flags", dsv4_run_options}, 1, stdout);
}

static size_t count_ranks(const dsv4_run_flags *flags, const dsv4_launch *launch)
{
    if (flags->ranks > 0)
        return (size_t)flags->ranks;
    const char *split = dsv4_rank_value(flags, DSV4_FLAG_SPLIT);
    if (split)
        return dsv4_split_parts(split) * launch->ranks_per_stage;
    const size_t most = dsv4_launch_most_ranks(launch);
    if (most < launch->room && most + launch->ranks_per_stage > launch->room)
        dsv4_log("note: there is room for %zu ranks, but -tp and -dp need a multiple of %zu",
                 launch->room, launch->ranks_per_stage);
    else if (most < launch->room)
        dsv4_log("note: there is room for %zu ranks, but the model has only %zu layers",
                 launch->room, launch->layers);
    return most;
}

/* A chat's server takes one sequence at a time. */
static bool makes_one_reply(const dsv4_run_flags *flags)
{
    const char *mode = flags->rank_args.count > 0 ? flags->rank_args.at[0] : "-";
    const char *parallel = dsv4_rank_value(flags, DSV4_FLAG_PARALLEL);
    return mode[0] == '-' || strcmp(mode, "generate") == 0 ||
           (strcmp(mode, "serve") == 0 && parallel && strcmp(parallel, "1") == 0);
}

static dsv4_status run(dsv4_run_flags *flags, dsv4_error *err)
{
    dsv4_launch launch = {0};
    DSV4_TRY(dsv4_launch_prepare(flags, &launch, err));
    const size_t ranks = count_ranks(flags, &launch);
    const bool is_chosen =
        flags->ranks > 0 ||
        dsv4_rank_flag(flags, DSV4_FLAG_SPLIT | DSV4_FLAG_SHARDS | DSV4_FLAG_REPLICAS);
    if (launch.has_numa_ranks && !is_chosen && makes_one_reply(flags)) {
        dsv4_log(
            "each layer is sharded across a host's NUMA nodes, as with -tp 0, so that one reply "
            "has all their bandwidth; -tp 1 splits the layers instead");
        /* Before the others, the last of which may lack its value. */
        const size_t modes = flags->rank_args.count > 0 && flags->rank_args.at[0][0] != '-';
        dsv4_words args = {0};
        for (size_t i = 0; i <= flags->rank_args.count; i++) {
            if (i == modes)
                dsv4_words_add(&args, "-tp=0");
            if (i < flags->rank_args.count)
                dsv4_words_add(&args, flags->rank_args.at[i]);
        }
        dsv4_words_free(&flags->rank_args);
        flags->rank_args = args;
    }
    return flags->rank_args.failed ? DSV4_NO_MEMORY(err)
                                   : dsv4_launch_run(&launch, ranks, &flags->rank_args, err);
}

/* A rank answers without MPI, under the name that it is given. */
static dsv4_status show_ranks_help(const dsv4_run_flags *flags, dsv4_error *err)
{
    dsv4_path program;
    DSV4_TRY(dsv4_find_own_file("dsv4-rank", &program, err));
    dsv4_words command = {0};
    dsv4_words_add(&command, "dsv4 run");
    for (size_t i = 0; i < flags->rank_args.count; i++)
        dsv4_words_add(&command, flags->rank_args.at[i]);
    if (!command.failed)
        execv(program.text, command.at);
    const int cause = errno;
    dsv4_words_free(&command);
    return DSV4_FAIL(err, "cannot start %s: %s", program.text, strerror(cause));
}

dsv4_status dsv4_run_command(int count, char *const *args, dsv4_error *err)
{
    dsv4_hold_stop_signal();
    dsv4_run_flags flags;
    dsv4_status status = dsv4_run_flags_parse(count, args, &flags, err);
    if (status == DSV4_OK && flags.help)
        print_help();
    else if (status == DSV4_OK && dsv4_rank_flag(&flags, DSV4_FLAG_HELP))
        status = show_ranks_help(&flags, err);
    else if (status == DSV4_OK)
        status = run(&flags, err);
    dsv4_run_flags_free(&flags);
    return status;
}
