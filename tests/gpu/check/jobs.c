#include "tests/gpu/check/jobs.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"

enum { CANNOT_RUN = 127, TICK_MICROSECONDS = 10000, MOST_LOGGED_BYTES = 1 << 16 };
static const double GRACE_SECONDS = 2; /* in which mpirun ends its ranks */

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
    interrupted = number;
}

void jobs_catch_signals(void)
{
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    signal(SIGHUP, on_signal);
    signal(SIGPIPE, on_signal);
    signal(SIGCHLD, SIG_DFL);
}

bool jobs_were_interrupted(void)
{
    return interrupted;
}

static bool is_over(const job_pool *pool)
{
    return interrupted || dsv4_now() >= pool->deadline;
}

static int open_output(const job *j, const char *stream, int flags)
{
    char name[32];
    snprintf(name, sizeof name, "%zu.%s", j->number, stream);
    return open(name, flags | O_CLOEXEC, 0600);
}

static void read_output(const job *j, const char *stream, dsv4_buffer *out)
{
    const int descriptor = open_output(j, stream, O_RDONLY);
    char bytes[4096];
    out->size = 0;
    for (ssize_t size; descriptor >= 0 && (size = read(descriptor, bytes, sizeof bytes)) > 0;)
        dsv4_buffer_append(out, bytes, (size_t)size);
    dsv4_buffer_append_text(out, "");
    if (descriptor >= 0)
        close(descriptor);
    if (out->failed)
        abort();
}

static void note_end(const job_pool *pool, job *j, int status)
{
    j->pid = 0;
    j->status = status;
    read_output(j, "out", &j->out);
    read_output(j, "err", &j->err);
    if (!pool->log)
        return;
    fprintf(pool->log, "$ %s\n%.*s%.*s[%s %d after %.1f s]\n\n", j->command, MOST_LOGGED_BYTES,
            j->err.data, MOST_LOGGED_BYTES, j->out.data,
            j->cut_short ? "cut short, status" : "status", status, dsv4_now() - j->started);
    fflush(pool->log);
}

/* Returns how many still run. */
static size_t reap(const job_pool *pool)
{
    size_t running = 0;
    for (job *j = pool->newest; j; j = j->older) {
        int status;
        if (j->pid > 0 && waitpid(j->pid, &status, WNOHANG) == j->pid)
            note_end(pool, j, WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
        running += j->pid > 0;
    }
    return running;
}

/* A process that is stuck in the driver outlives SIGKILL, so none is waited for after that. */
static void end_all(const job_pool *pool)
{
    for (job *j = pool->newest; j; j = j->older)
        if (j->pid > 0) {
            j->cut_short = true;
            kill(-j->pid, SIGTERM);
        }
    for (const double end = dsv4_now() + GRACE_SECONDS; reap(pool) > 0 && dsv4_now() < end;)
        usleep(TICK_MICROSECONDS);
    for (job *j = pool->newest; j; j = j->older)
        if (j->pid > 0) {
            kill(-j->pid, SIGKILL);
            note_end(pool, j, 128 + SIGKILL);
        }
}

static void tick(const job_pool *pool)
{
    usleep(TICK_MICROSECONDS);
    reap(pool);
    if (is_over(pool))
        end_all(pool);
}

/* Open MPI jobs that start together race over a session folder, so each has a TMPDIR. */
static _Noreturn void become(const job *j)
{
    char *line;
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
        dup2(open_output(j, "out", O_WRONLY | O_CREAT | O_TRUNC), STDOUT_FILENO) >= 0 &&
        dup2(open_output(j, "err", O_WRONLY | O_CREAT | O_TRUNC), STDERR_FILENO) >= 0 &&
        asprintf(&line, "exec env TMPDIR=\"$(mktemp -d \"$PWD/XXXXXX\")\" %s", j->command) >= 0)
        execl("/bin/sh", "sh", "-c", line, (char *)NULL);
    _exit(CANNOT_RUN);
}

static job *start(job_pool *pool, const char *format, va_list args)
{
    static size_t count;
    job *j = calloc(1, sizeof *j);
    if (!j || vasprintf(&j->command, format, args) < 0)
        abort();
    j->older = pool->newest;
    pool->newest = j;
    j->number = ++count;
    j->started = dsv4_now();
    j->cut_short = is_over(pool);
    j->pid = j->cut_short ? -1 : fork();
    if (j->pid == 0)
        become(j);
    if (j->pid < 0)
        note_end(pool, j, CANNOT_RUN);
    else
        setpgid(j->pid, j->pid); /* the child may not have got that far when it must be ended */
    return j;
}

job *job_start(job_pool *pool, const char *format, ...)
{
    while (reap(pool) >= pool->most_at_once)
        tick(pool);
    va_list args;
    va_start(args, format);
    job *j = start(pool, format, args);
    va_end(args);
    return j;
}

job *job_run(job_pool *pool, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    job *j = start(pool, format, args);
    va_end(args);
    job_wait(pool, j);
    return j;
}

void job_wait(job_pool *pool, job *j)
{
    while (j->pid > 0)
        tick(pool);
}

const char *job_wait_for_text(job_pool *pool, job *j, const char *text)
{
    for (; j->pid > 0; tick(pool)) {
        read_output(j, "err", &j->err);
        const char *found = strstr(j->err.data, text);
        if (found && strchr(found, '\n'))
            return found + strlen(text);
    }
    return NULL;
}

void jobs_free(job_pool *pool)
{
    end_all(pool);
    for (job *j; (j = pool->newest); free(j)) {
        pool->newest = j->older;
        dsv4_buffer_free(&j->out);
        dsv4_buffer_free(&j->err);
        free(j->command);
    }
}
