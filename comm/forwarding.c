#include "comm/forwarding.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "comm/process_manager.h"

/* These write the ranks' output to their own stdout, and these send it on to one that does. */
static const char MPIRUNS[] = "@(mpirun|mpiexec|orterun|prterun)*";
static const char DAEMONS[] = "@(orted|prted|hydra_|slurmstepd)*";

static const double FORWARDING_SECONDS = 0.2; /* ample for a daemon to read what is in a pty */

static bool is_named(int process, const char *pattern)
{
    return fnmatch(pattern, dsv4_process_read(process, "comm").text, FNM_EXTMATCH) == 0;
}

/* The nearest ancestor that has another stdout than `out`, and so has set that up. */
static int find_provider(int process, const struct stat *out)
{
    struct stat other;
    do
        process = dsv4_process_parent(process);
    while (dsv4_process_file(process, STDOUT_FILENO, &other) && dsv4_is_same_file(out, &other));
    return process;
}

/* The process whose stdout is the user's own, or 0 if it is not among `process` and its ancestors.
 * srun never is, nor an mpirun on another host. */
static int find_last_writer(int process)
{
    struct stat out;
    if (!dsv4_process_file(process, STDOUT_FILENO, &out) || S_ISREG(out.st_mode))
        return process;
    const int provider = find_provider(process, &out), above = dsv4_process_parent(provider);
    if (is_named(provider, MPIRUNS))
        return find_last_writer(provider);
    if (is_named(provider, DAEMONS) && is_named(above, MPIRUNS))
        return find_last_writer(above);
    /* The options of /proc or a container may hide the process that started us. */
    const bool is_hidden =
        above == 0 && process == getpid() && dsv4_find_process_group().manager != DSV4_BY_ITSELF;
    const bool is_forwarded = is_hidden || is_named(provider, DAEMONS);
    /* Only srun --pty puts both streams on one pty, and its user has a terminal. */
    return is_forwarded && dsv4_destination_of(process) != DSV4_TO_TERMINAL_OF_LOG ? 0 : process;
}

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

static bool is_in_batch_job(void)
{
    const char *kind = getenv("ENVIRONMENT"); /* sbatch's */
    return kind && strcmp(kind, "BATCH") == 0;
}

bool dsv4_open_forwarded_output(void)
{
    const int writer = find_last_writer(getpid());
    const bool is_raw = is_set(DSV4_RAW_VARIABLE) || (writer == 0 && is_in_batch_job());
    const dsv4_destination destination = is_raw   ? DSV4_TO_FILE
                                         : writer ? dsv4_destination_of(writer)
                                                  : DSV4_TO_TERMINAL;
    dsv4_output_open(destination);
    /* An mpirun keeps the order within a stream, but not between the two. That of Open MPI 5 may
     * even move a line that it has only partly read to stderr, if a log line overtakes the rest. */
    if (destination == DSV4_TO_TERMINAL_OF_LOG && writer != getpid())
        dup2(STDOUT_FILENO, STDERR_FILENO);
    else if (getenv("PRTE_LAUNCHED"))
        dsv4_output_delay_log(FORWARDING_SECONDS);
    return is_raw || writer != 0;
}
