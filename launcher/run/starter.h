/* The program that starts the ranks, srun or some MPI's mpirun, and its command lines.
 * Those are appended to `out`, where a lack of memory is left. */
#ifndef DSV4_LAUNCHER_RUN_STARTER_H
#define DSV4_LAUNCHER_RUN_STARTER_H

#include "io/file.h"
#include "launcher/run/flags.h"
#include "launcher/run/hosts.h"
#include "launcher/run/slurm.h"
#include "launcher/run/srun_plugin.h"

typedef enum { DSV4_STARTER_OPEN_MPI, DSV4_STARTER_HYDRA, DSV4_STARTER_SRUN } dsv4_starter_kind;

typedef struct {
    dsv4_starter_kind kind;
    dsv4_path program;
    long major_version; /* Open MPI's */
    dsv4_srun_plugin plugin;
    const dsv4_run_flags *flags; /* borrowed */
    dsv4_slurm_job job;
} dsv4_starter;

/* Borrows `flags`. Inside a Slurm job this also changes the environment, as dsv4_slurm_enter_job
 * does, even if it then fails. */
dsv4_status dsv4_starter_choose(const dsv4_run_flags *flags, dsv4_starter *out, dsv4_error *err);

/* The start of a command line that runs the hosts' ranks; the program follows. A lone host with no
 * name is this one. */
void dsv4_starter_words(const dsv4_starter *starter, const dsv4_hosts *hosts, dsv4_words *out);

/* For an mpirun: the whole command line that has each host describe itself. */
dsv4_status dsv4_starter_survey_words(const dsv4_starter *starter, const dsv4_hosts *hosts,
                                      dsv4_words *out, dsv4_error *err);

#endif
