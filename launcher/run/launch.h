/* Finds out what the hosts have, and then has mpirun or srun start jobs on them. */
#ifndef DSV4_LAUNCHER_RUN_LAUNCH_H
#define DSV4_LAUNCHER_RUN_LAUNCH_H

#include "launcher/run/starter.h"
#include "launcher/run/supervise.h"

typedef struct {
    dsv4_starter starter;
    dsv4_hosts hosts;
    size_t room;            /* the ranks that they have by themselves */
    size_t layers;          /* of the model, or 0 if only the ranks can tell */
    size_t ranks_per_stage; /* its shards, in all replicas */
    bool has_numa_ranks;    /* each host has several NUMA nodes, and gets a rank for each */
    dsv4_job_events events; /* of all its jobs */
} dsv4_launch;

/* Once in a process, since it changes the environment. It may start a short job on the hosts.
 * `out`, zero-initialised, borrows `flags` and needs no freeing. */
dsv4_status dsv4_launch_prepare(const dsv4_run_flags *flags, dsv4_launch *out, dsv4_error *err);

/* The room, cut to whole stages and to the model's layers. */
size_t dsv4_launch_most_ranks(const dsv4_launch *launch);

/* `rank_args` is the mode and its flags. Returns as dsv4_supervise does. With --dry-run it only
 * prints the command. */
dsv4_status dsv4_launch_run(dsv4_launch *launch, size_t ranks, const dsv4_words *rank_args,
                            dsv4_error *err);

#endif
