/* dsv4-rank: the MPI program. */
#include "base/log.h"
#include "comm/forwarding.h"
#include "comm/process_manager.h"
#include "rank/engine/executor/identity.h"
#include "rank/modes/command_line.h"

typedef struct {
    dsv4_command_line line;
    dsv4_status status; /* of parsing it */
    dsv4_error error;
    bool knows_destination; /* of stdout */
} invocation;

static dsv4_status run_mode(invocation *given, dsv4_error *err)
{
    dsv4_command_line *line = &given->line;
    const dsv4_status status = line->mode->run(line->job, &line->call, err);
    if (status == DSV4_OK || status == DSV4_STOPPED)
        DSV4_TRY(dsv4_output_finish(err));
    if (!given->knows_destination && dsv4_removed_controls() > 0)
        dsv4_log("warning: %zu control characters were left out, since the output may be going to "
                 "a terminal; to keep them, use `dsv4 run` or set " DSV4_RAW_VARIABLE "=1",
                 dsv4_removed_controls());
    return status;
}

/* A faulty command line is reported from here, so that many ranks give one message. */
static dsv4_status run_on_ranks(dsv4_comm *comm, void *context, dsv4_error *err)
{
    invocation *given = context;
    dsv4_command_line *line = &given->line;
    *err = given->error;
    DSV4_TRY(given->status);
    const bool is_question = dsv4_is_question(line);
    DSV4_TRY(
        dsv4_agree_on_command(comm, is_question ? "--help or --version" : line->mode->name, err));
    if (is_question)
        return dsv4_comm_rank(comm) == 0 ? dsv4_answer_question(line, err) : DSV4_OK;
    line->call.comm = comm;
    return run_mode(given, err);
}

static int answer_alone(invocation *given)
{
    if (given->status == DSV4_OK)
        given->status = dsv4_answer_question(&given->line, &given->error);
    if (given->status != DSV4_OK)
        dsv4_log("error: %s", given->error.message);
    return (int)given->status;
}

int main(int argc, char **argv)
{
    invocation given = {.knows_destination = dsv4_open_forwarded_output()};
    given.status = dsv4_command_line_parse(argc - 1, argv + 1, &given.line, &given.error);
    /* Help and bad flags need no MPI, which may not start on a login node. */
    const bool has_work = given.status == DSV4_OK && !dsv4_is_question(&given.line);
    const bool has_peers = dsv4_find_process_group().manager != DSV4_BY_ITSELF;
    /* The launcher asks for the library's name, possibly from within a Slurm step. */
    const bool needs_mpi = has_work || (has_peers && !given.line.asks_mpi);
    const int status = needs_mpi ? dsv4_comm_run(run_on_ranks, &given) : answer_alone(&given);
    dsv4_command_line_free(&given.line);
    return status;
}
