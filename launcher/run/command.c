/* dsv4 run: works out how many ranks go where, and has mpirun or srun start them. */
#include "base/log.h"
#include "launcher/commands.h"
#include "launcher/run/launch.h"
#include "launcher/run/supervise.h"
#include "rank/engine/placement/split.h"

static void print_help(void)
{
    puts("Usage: dsv4 run [FLAGS] [--] [MODE] [THE MODE'S FLAGS]\n\n"
         "Starts dsv4-rank once for each GPU, or for each NUMA node where there are no GPUs:\n"
         "with srun inside a Slurm job, and otherwise with mpirun. Ctrl-C stops it in good order.\n"
         "`dsv4 run generate --help` lists the modes and the ranks' flags.");
    dsv4_options_print(&(dsv4_option_group){"Flags", dsv4_run_options}, 1, stdout);
}

static size_t count_ranks(const dsv4_run_flags *flags, const dsv4_launch *launch)
{
    if (flags->ranks > 0)
        return (size_t)flags->ranks;
    const char *split = dsv4_rank_value(flags, DSV4_FLAG_SPLIT);
    if (split)
        return dsv4_split_parts(split);
    const size_t most = dsv4_launch_most_ranks(launch);
    if (most < launch->room)
        dsv4_log("note: there is room for %zu ranks, but the model has only %zu layers",
                 launch->room, most);
    return most;
}

static dsv4_status run(const dsv4_run_flags *flags, dsv4_error *err)
{
    dsv4_launch launch = {0};
    DSV4_TRY(dsv4_launch_prepare(flags, &launch, err));
    return dsv4_launch_run(&launch, count_ranks(flags, &launch), &flags->rank_args, err);
}

dsv4_status dsv4_run_command(int count, char *const *args, dsv4_error *err)
{
    dsv4_hold_stop_signal();
    dsv4_run_flags flags;
    dsv4_status status = dsv4_run_flags_parse(count, args, &flags, err);
    if (status == DSV4_OK && flags.help)
        print_help();
    else if (status == DSV4_OK)
        status = run(&flags, err);
    dsv4_run_flags_free(&flags);
    return status;
}
