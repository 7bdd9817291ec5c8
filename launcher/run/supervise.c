#include "launcher/run/supervise.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/util.h"
#include "launcher/programs.h"
#include "launcher/run/job_log.h"
#include "launcher/run/relay.h"

static const double GRACE_SECONDS = 4;    /* for a starter to end a lost job by itself */
static const double KILL_SECONDS = 3;     /* after TERM; mpirun needs 2 to kill its ranks */
static const double BOUNCE_SECONDS = 0.3; /* `timeout` and shells send one signal twice */
enum { TICK_MILLISECONDS = 100, MOST_BACKLOG_BYTES = 1 << 20 };

typedef struct {
    pid_t starter;
    int signals;         /* a signalfd */
    int results, errors; /* the starter's stdout and stderr, or -1 after their end */
    int typing;          /* the starter's stdin if ours is a terminal, else -1 */
    dsv4_relay relay;
    dsv4_job_log log;
    bool signalled, stopping, too_early, killed, ended;
    bool unexplained;                     /* only the starter can say why it failed */
    double interrupted, term_at, kill_at; /* times are INFINITY until set */
} job;

void dsv4_hold_stop_signal(void)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGUSR1);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

static int open_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGCHLD);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* nohup */
        sigaddset(&set, SIGHUP);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* The starter gets a session of its own, which keeps the terminal's Ctrl-C from it. */
static dsv4_status start(job *j, const dsv4_words *command, dsv4_error *err)
{
    int results[2], errors[2], typing[2] = {-1, -1};
    if (pipe2(results, O_CLOEXEC) != 0 || pipe2(errors, O_CLOEXEC) != 0 ||
        (isatty(STDIN_FILENO) && pipe2(typing, O_CLOEXEC) != 0) || (j->starter = fork()) < 0)
        return DSV4_FAIL(err, "cannot start %s: %s", command->at[0], strerror(errno));
    if (j->starter == 0) {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* no job outlives a killed launcher */
        dup2(results[1], STDOUT_FILENO);
        dup2(errors[1], STDERR_FILENO);
        if (typing[0] >= 0)
            dup2(typing[0], STDIN_FILENO);
        dsv4_become(command->at);
    }
    close(results[1]);
    j->results = results[0];
    fcntl(j->results, F_SETFL, O_NONBLOCK);
    close(errors[1]);
    j->errors = errors[0];
    fcntl(j->errors, F_SETFL, O_NONBLOCK);
    if (typing[0] >= 0) {
        close(typing[0]);
        j->typing = typing[1];
        fcntl(j->typing, F_SETFL, O_NONBLOCK);
    }
    return DSV4_OK;
}

/* A starter that gets USR1 while it launches may drop it, hang, or exit with 0. But until a rank
 * has said something there is no work to lose. */
static void begin_stop(job *j, bool by_keyboard)
{
    if (j->stopping || j->ended)
        return;
    j->stopping = true;
    j->too_early = !j->log.ranks_spoke;
    if (j->too_early) {
        j->term_at = dsv4_now();
        return;
    }
    dsv4_buffer_print(&j->relay.log, "dsv4: stopping in good order%s\n",
                      by_keyboard ? "; another Ctrl-C kills the ranks" : "");
    kill(j->starter, SIGUSR1);
}

static void take_signals(job *j)
{
    struct signalfd_siginfo info;
    while (read(j->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            continue;
        const double now = dsv4_now();
        const bool insistent = info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM;
        if (insistent && now > j->interrupted + BOUNCE_SECONDS && !j->killed) {
            j->killed = true;
            j->term_at = now;
        }
        if (insistent)
            j->interrupted = fmin(j->interrupted, now);
        begin_stop(j, info.ssi_signo == SIGINT);
        j->signalled = true;
    }
}

/* Returns the bytes read, or 0 if there are none for now. At its end the pipe becomes -1. */
static size_t read_pipe(int *pipe, char bytes[PIPE_BUF])
{
    const ssize_t size = *pipe >= 0 ? read(*pipe, bytes, PIPE_BUF) : -1;
    if (size == 0) {
        close(*pipe);
        *pipe = -1;
    }
    return size > 0 ? (size_t)size : 0;
}

/* A slow reader holds the starter up, but all that one has left behind is taken. */
static bool wants_results(const job *j)
{
    return j->ended || dsv4_relay_backlog(&j->relay) < MOST_BACKLOG_BYTES;
}

static void relay_output(job *j)
{
    char bytes[PIPE_BUF];
    for (size_t size; (size = read_pipe(&j->errors, bytes)) > 0;)
        dsv4_job_log_read(&j->log, bytes, size);
    for (size_t size; wants_results(j) && (size = read_pipe(&j->results, bytes)) > 0;)
        dsv4_relay_add_results(&j->relay, bytes, size);
    dsv4_relay_advance(&j->relay);
    if (j->relay.fault)
        begin_stop(j, false);
}

/* A read in the background would suspend us, and a write to a full pipe lose the line. */
static bool may_relay_typing(const job *j)
{
    struct pollfd room = {j->typing, POLLOUT};
    return j->typing >= 0 && tcgetpgrp(STDIN_FILENO) == getpgrp() && poll(&room, 1, 0) == 1;
}

static void relay_typing(job *j)
{
    char bytes[PIPE_BUF];
    const ssize_t size = read(STDIN_FILENO, bytes, sizeof bytes);
    if (size <= 0 || write(j->typing, bytes, (size_t)size) != size) {
        close(j->typing);
        j->typing = -1;
    }
}

static void send_due_signals(job *j)
{
    const double now = dsv4_now();
    if (j->log.rank_lost && isinf(j->term_at) && isinf(j->kill_at))
        j->term_at = now + GRACE_SECONDS;
    if (now >= j->term_at) {
        kill(j->starter, SIGTERM);
        j->term_at = INFINITY;
        j->kill_at = fmin(j->kill_at, now + KILL_SECONDS);
    }
    if (now >= j->kill_at)
        kill(j->starter, SIGKILL);
}

/* Such as the ssh to a host that is cut off, which would never end. */
static void kill_leftovers(pid_t session)
{
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        const pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process > 0 && getsid(process) == session)
            kill(process, SIGKILL);
    }
    if (processes)
        closedir(processes);
}

static void take_events(job *j)
{
    struct pollfd events[] = {
        {may_relay_typing(j) ? STDIN_FILENO : -1, POLLIN},
        {j->signals, POLLIN},
        {j->errors, POLLIN},
        {wants_results(j) ? j->results : -1, POLLIN},
        {dsv4_relay_backlog(&j->relay) > 0 ? STDOUT_FILENO : -1, POLLOUT},
    };
    poll(events, DSV4_COUNT(events), TICK_MILLISECONDS);
    relay_output(j);
    take_signals(j);
    if (events[0].revents)
        relay_typing(j);
}

static int follow(job *j)
{
    int status = 0;
    while (waitpid(j->starter, &status, WNOHANG) == 0) {
        take_events(j);
        send_due_signals(j);
    }
    j->ended = true;
    relay_output(j);
    if (status != 0 || j->stopping)
        kill_leftovers(j->starter);
    while (dsv4_relay_backlog(&j->relay) > 0 && !j->killed)
        take_events(j);
    return dsv4_shell_status(status);
}

static dsv4_status stopped_early(dsv4_error *err)
{
    dsv4_error_set(err, "stopped before the ranks began");
    return DSV4_STOPPED;
}

static dsv4_status judge(job *j, const char *starter, int status, dsv4_error *err)
{
    err->message[0] = '\0';
    const bool orderly = status == DSV4_OK || status == DSV4_STOPPED;
    if (j->too_early)
        return stopped_early(err);
    if (j->killed && status != DSV4_STOPPED)
        return DSV4_FAIL(err, "the ranks were killed at the second signal");
    if (orderly && !j->log.rank_lost)
        return (dsv4_status)status;
    if (j->log.explained)
        return status == DSV4_BAD_INPUT ? DSV4_BAD_INPUT : DSV4_FAILED;
    if (j->log.death.message[0])
        return DSV4_FAIL(err, "%s", j->log.death.message);
    j->unexplained = true;
    return DSV4_FAIL(err, "%s ended with status %d; see its messages above", starter, status);
}

dsv4_status dsv4_supervise(const dsv4_words *command, dsv4_job_events *events, dsv4_error *err)
{
    job j = {.signals = open_signals(), .results = -1, .errors = -1, .typing = -1};
    j.relay = dsv4_relay_start();
    j.log.out = &j.relay.log;
    j.interrupted = j.term_at = j.kill_at = INFINITY;
    if (j.signals < 0)
        return DSV4_FAIL(err, "cannot watch for signals: %s", strerror(errno));
    take_signals(&j);
    dsv4_status status = j.stopping ? stopped_early(err) : start(&j, command, err);
    if (status == DSV4_OK)
        status = judge(&j, command->at[0], follow(&j), err);
    dsv4_job_log_close(&j.log, j.unexplained);
    if (dsv4_relay_close(&j.relay, err) != DSV4_OK) {
        status = DSV4_FAILED;
        events->lost_results = true;
    }
    events->signalled |= j.signalled;
    const int descriptors[] = {j.signals, j.results, j.errors, j.typing};
    for (size_t i = 0; i < DSV4_COUNT(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    return status;
}
