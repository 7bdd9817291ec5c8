#include "comm/process_manager.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/output.h"
#include "base/process.h"
#include "base/util.h"

static size_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtoul(text, NULL, 10) : 0;
}

static dsv4_process_group group_of(dsv4_process_manager manager, const char *rank, const char *size)
{
    return (dsv4_process_group){manager, number_in(rank), dsv4_max(number_in(size), 1)};
}

/* A job that was submitted from within a step inherits that step's variables. Only slurmstepd's
 * title tells them apart, or where that is hidden, the control group. */
static bool is_in_batch_script(int task)
{
    return strstr(dsv4_process_read(dsv4_process_parent(task), "cmdline").text, ".batch]") ||
           strstr(dsv4_process_read(getpid(), "cgroup").text, "/step_batch");
}

static bool has_controlling_terminal(void)
{
    const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return terminal >= 0 && close(terminal) == 0;
}

/* As from `srun -n 4 --pty bash`. A step that is started there inherits SLURM_PTY_PORT, but its
 * tasks have no terminal. We lose ours through setsid, and sight of the shell's in a container. */
static bool is_in_interactive_shell(int task)
{
    return getenv("SLURM_PTY_PORT") && task != getpid() &&
           (has_controlling_terminal() || dsv4_destination_of(task) == DSV4_TO_TERMINAL_OF_LOG);
}

dsv4_process_group dsv4_find_process_group(void)
{
    static const dsv4_process_group ALONE = {DSV4_BY_ITSELF, 0, 1};
    /* An mpirun comes first, since its daemons may be the tasks of a Slurm step. */
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        return group_of(DSV4_BY_MPIRUN, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
    if (getenv("MPI_LOCALNRANKS"))
        return group_of(DSV4_BY_MPIRUN, "PMI_RANK", "PMI_SIZE");
    if (getenv("SLURM_STEP_NUM_TASKS")) {
        const int task = (int)number_in("SLURM_TASK_PID");
        return is_in_batch_script(task) || is_in_interactive_shell(task)
                   ? ALONE
                   : group_of(DSV4_BY_SRUN, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
    }
    if (getenv("PMI_SIZE") || getenv("PMI_RANK") || getenv("PMIX_RANK"))
        return group_of(DSV4_BY_OTHER, "PMI_RANK", "PMI_SIZE");
    return ALONE;
}
