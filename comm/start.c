/* Starts MPI, and makes sure that it has joined all the processes that were started. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/sleep.h"
#include "base/util.h"
#include "comm/forwarding.h"
#include "comm/internal.h"
#include "comm/process_manager.h"

/* The first to exit may have the others killed, so the one with the message gets this long. */
static const double HEAD_START_SECONDS = 2;

void dsv4_abort_start(const char *what)
{
    dsv4_log("error: %s", what);
    dsv4_await_log_forwarding();
    MPI_Abort(MPI_COMM_WORLD, DSV4_FAILED);
    _exit(DSV4_FAILED);
}

static char late_start_message[2 * HOST_NAME_BYTES];

static void give_up_on_start(int signal)
{
    (void)signal;
    const ssize_t written = write(STDERR_FILENO, late_start_message, strlen(late_start_message));
    (void)written;
    dsv4_await_log_forwarding();
    _exit(DSV4_FAILED);
}

/* There are no heartbeats yet, and MPI waits for ever for a rank that does not turn up. */
static void limit_start(const char *host)
{
    const unsigned seconds = dsv4_start_timeout();
    snprintf(late_start_message, sizeof late_start_message,
             "dsv4: error: a rank on %s waited %u s for the others to start; check the nodes and "
             "their network, or raise DSV4_START_TIMEOUT\n",
             host, seconds);
    signal(SIGALRM, give_up_on_start);
    alarm(seconds);
}

const char *dsv4_mpi_description(void)
{
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(text, &length);
    return text;
}

/* Each would run the whole job by itself, and write the same files. */
static void report_unconnected(const dsv4_process_group *group, int connected)
{
    if (group->rank > 0) {
        dsv4_sleep(HEAD_START_SECONDS);
        return;
    }
    char seen[16] = "one";
    if (connected > 1)
        snprintf(seen, sizeof seen, "%d", connected);
    if (group->manager == DSV4_BY_SRUN)
        dsv4_log("error: srun started %zu ranks, but MPI sees %s; use `dsv4 run`, or give srun the "
                 "--mpi of the MPI that dsv4 was built with: pmix for Open MPI, pmi2 for MPICH, "
                 "cray_shasta for Cray MPICH",
                 group->size, seen);
    else
        dsv4_log("error: %zu ranks were started, but MPI sees %s; use the mpirun of the MPI that "
                 "dsv4 was built with",
                 group->size, seen);
    dsv4_await_log_forwarding();
}

#ifdef OPEN_MPI
/* Up to version 4 it can be built for Slurm's or Cray's own PMI library. */
static bool has_pmi_component(void)
{
    static const char *const VARIABLES[] = {"pmix_s1_major_version", "pmix_s2_major_version",
                                            "pmix_cray_major_version"};
    int threading, index;
    bool found = MPI_T_init_thread(MPI_THREAD_SERIALIZED, &threading) != MPI_SUCCESS;
    for (size_t i = 0; !found && i < DSV4_COUNT(VARIABLES); i++)
        found = MPI_T_cvar_get_index(VARIABLES[i], &index) == MPI_SUCCESS;
    return found;
}

/* In a Slurm step without PMIx, version 4 aborts every process with a page of text, even one that
 * is meant to be alone. */
static void prepare_open_mpi(const dsv4_process_group *group)
{
    if (getenv("PMIX_RANK"))
        return;
    if (group->size == 1) {
        unsetenv("SLURM_STEP_ID");
    } else if (group->manager == DSV4_BY_SRUN && !has_pmi_component()) {
        report_unconnected(group, 1);
        _exit(DSV4_FAILED);
    }
}
#endif

/* MPI's own errors stay fatal: it knows best how to describe them, and none can be recovered. */
void dsv4_start_mpi(dsv4_world *world)
{
    char host[HOST_NAME_BYTES] = "";
    gethostname(host, sizeof host - 1);
    limit_start(host);
    const dsv4_process_group group = dsv4_find_process_group();
#ifdef OPEN_MPI
    prepare_open_mpi(&group);
#endif

    int threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    if (threading < MPI_THREAD_SERIALIZED)
        dsv4_abort_start("this MPI library does not allow threads");
    MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world->size);
    if ((size_t)world->size < group.size) {
        report_unconnected(&group, world->size);
        MPI_Finalize();
        _exit(DSV4_FAILED);
    }
    const char *library = dsv4_mpi_description();
    snprintf(world->library, sizeof world->library, "%.*s", (int)strcspn(library, ",\n"), library);

    world->hosts = calloc((size_t)world->size, sizeof host);
    if (!world->hosts)
        dsv4_abort_start("out of memory");
    MPI_Allgather(host, sizeof host, MPI_BYTE, world->hosts, sizeof host, MPI_BYTE, MPI_COMM_WORLD);
    alarm(0);
}
