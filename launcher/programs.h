/* Finding other programs, and asking them short questions. */
#ifndef DSV4_LAUNCHER_PROGRAMS_H
#define DSV4_LAUNCHER_PROGRAMS_H

#include "io/own_files.h"
#include "launcher/words.h"

/* Looks for a program as a shell does. */
bool dsv4_find_program(const char *name, dsv4_path *out);

typedef struct {
    bool with_stderr; /* otherwise its stderr is ours */
    unsigned seconds; /* after which it is killed; 0 for no limit */
    bool echoes;      /* what it prints also goes to our stdout, at once */
} dsv4_asking;

/* Runs `argv` with no input and appends what it prints to `answer`, which is then never NULL unless
 * it has failed. Returns the exit status as a shell reports it. */
int dsv4_ask(char *const *argv, dsv4_asking how, dsv4_buffer *answer);

/* For a child of fork: becomes `argv`, with no signal blocked, or says why not and exits. */
_Noreturn void dsv4_become(char *const *argv);

/* An exit status, or 128 plus the signal, from what waitpid gives. */
int dsv4_shell_status(int wait_status);

#endif
