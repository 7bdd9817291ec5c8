/* dsv4-rank's command line: the mode and its flags, or a question. Nothing here needs MPI. */
#ifndef DSV4_RANK_MODES_COMMAND_LINE_H
#define DSV4_RANK_MODES_COMMAND_LINE_H

#include "rank/modes/mode.h"

typedef struct {
    const dsv4_mode *mode;
    void *job;
    dsv4_flag_groups groups;
    dsv4_call call; /* its comm is not set */
    bool asks_help, asks_version, asks_mpi;
} dsv4_command_line;

/* Borrows `args`, which lacks the program's name. `out` must not move, and the caller frees it
 * whether or not this succeeds. */
dsv4_status dsv4_command_line_parse(int count, char *const *args, dsv4_command_line *out,
                                    dsv4_error *err);
void dsv4_command_line_free(dsv4_command_line *line);

static inline bool dsv4_is_question(const dsv4_command_line *line)
{
    return line->asks_help || line->asks_version || line->asks_mpi;
}

/* Prints the help or a version. */
dsv4_status dsv4_answer_question(const dsv4_command_line *line, dsv4_error *err);

#endif
