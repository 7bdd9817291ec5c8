#include "launcher/programs.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"

enum { CANNOT_RUN = 127, TICK_MILLISECONDS = 100 };

static bool is_program(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

bool dsv4_find_program(const char *name, dsv4_path *out)
{
    if (strchr(name, '/')) {
        snprintf(out->text, sizeof out->text, "%s", name);
        return is_program(out->text);
    }
    for (const char *folder = getenv("PATH"); folder && *folder;) {
        const size_t length = strcspn(folder, ":");
        snprintf(out->text, sizeof out->text, "%.*s/%s", (int)length, folder, name);
        if (length > 0 && is_program(out->text))
            return true;
        folder += length + (folder[length] == ':');
    }
    return false;
}

_Noreturn void dsv4_become(char *const *argv)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(argv[0], argv);
    dsv4_log("cannot run %s: %s", argv[0], strerror(errno));
    _exit(CANNOT_RUN);
}

int dsv4_shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

static bool read_in_time(int descriptor, dsv4_asking how, dsv4_buffer *out)
{
    struct pollfd readable = {descriptor, POLLIN};
    for (const double deadline = dsv4_now() + how.seconds;
         how.seconds == 0 || dsv4_now() < deadline;) {
        if (poll(&readable, 1, TICK_MILLISECONDS) <= 0)
            continue;
        char bytes[4096];
        const ssize_t size = read(descriptor, bytes, sizeof bytes);
        if (size <= 0)
            return true;
        dsv4_buffer_append(out, bytes, (size_t)size);
        if (how.echoes) {
            fwrite(bytes, 1, (size_t)size, stdout);
            fflush(stdout);
        }
    }
    return false;
}

int dsv4_ask(char *const *argv, dsv4_asking how, dsv4_buffer *answer)
{
    int ends[2];
    dsv4_buffer_append_text(answer, "");
    if (pipe2(ends, O_CLOEXEC) != 0)
        return CANNOT_RUN;
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, there would be no status to collect */
    const pid_t child = fork();
    if (child == 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        if (how.with_stderr)
            dup2(ends[1], STDERR_FILENO);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dsv4_become(argv);
    }
    close(ends[1]);
    if (!read_in_time(ends[0], how, answer) && child > 0)
        kill(child, SIGKILL);
    close(ends[0]);
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child || answer->failed)
        return CANNOT_RUN;
    return dsv4_shell_status(status);
}
