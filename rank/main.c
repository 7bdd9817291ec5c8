/* dsv4-rank: the MPI program. */
#include <string.h>

#include "rank/modes/mode.h"

typedef struct {
    int count;
    char **args; /* without the program's name */
} command_line;

static dsv4_status run_mode(dsv4_comm *comm, void *context, dsv4_error *err)
{
    const command_line *line = context;
    if (line->count == 0 || line->args[0][0] == '-')
        return dsv4_modes[0]->run(comm, line->count, line->args, err);

    const char *name = line->args[0];
    for (const dsv4_mode *const *mode = dsv4_modes; *mode; mode++)
        if (strcmp(name, (*mode)->name) == 0)
            return (*mode)->run(comm, line->count - 1, line->args + 1, err);
    for (const dsv4_mode *const *mode = dsv4_modes; *mode; mode++)
        if (dsv4_resembles(name, (*mode)->name))
            return DSV4_REFUSE(err, "unknown mode '%s'; did you mean %s?", name, (*mode)->name);
    return DSV4_REFUSE(err, "unknown mode '%s'; a prompt goes after -p, and --help lists the modes",
                       name);
}

int main(int argc, char **argv)
{
    command_line line = {argc - 1, argv + 1};
    return dsv4_comm_run(run_mode, &line);
}
