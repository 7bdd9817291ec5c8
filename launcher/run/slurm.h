/* The Slurm job that `dsv4 run` finds itself in. It takes Slurm 20.11 or later.
 * Command lines are appended to `out`, where a lack of memory is left. */
#ifndef DSV4_LAUNCHER_RUN_SLURM_H
#define DSV4_LAUNCHER_RUN_SLURM_H

#include "launcher/run/hosts.h"
#include "launcher/run/srun_plugin.h"
#include "launcher/words.h"

bool dsv4_in_slurm_job(void);

/* What the job was asked to have. All zero outside a job. */
typedef struct {
    size_t tasks;         /* 0 unless that is more than one for each node */
    size_t gpus_per_task; /* 0 if it was not put that way */
    bool gpus_in_all;     /* by --gpus or --gpus-per-task, and not for each node */
} dsv4_slurm_job;

/* Takes the job's requests out of the environment, where srun would read them as the step's, and
 * sets SLURM_JOB_END_TIME if this Slurm is too old to. */
dsv4_slurm_job dsv4_slurm_enter_job(void);

/* The whole command line that has each of the job's nodes describe itself. */
dsv4_status dsv4_slurm_survey_words(dsv4_words *out, dsv4_error *err);

/* In a job with --gpus-per-task, that survey sees only one task's GPUs on each node. This corrects
 * the counts of `nodes`, which are all the job's, in its order. */
void dsv4_slurm_count_task_gpus(const dsv4_slurm_job *job, dsv4_hosts *nodes);

/* srun and its flags for the hosts' ranks. A plugin without a name leaves --mpi to the site. */
void dsv4_slurm_step_words(const dsv4_slurm_job *job, const dsv4_srun_plugin *plugin,
                           const dsv4_hosts *hosts, dsv4_words *out);

#endif
