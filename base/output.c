#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/controls.h"
#include "base/process.h"
#include "base/sleep.h"

static struct {
    FILE *stream; /* the first `stdout`; NULL unless that has been replaced */
    dsv4_destination destination;
    dsv4_control_filter filter;
    dsv4_buffer filtered;
    double log_delay;
    _Atomic double written_at;
    atomic_bool mid_line;
} output;

dsv4_destination dsv4_destination_of(int process)
{
    enum { MEMORY_DEVICES = 1 }; /* /dev/null and its kin */
    struct stat out, log;
    if (!dsv4_process_file(process, STDOUT_FILENO, &out) || !S_ISCHR(out.st_mode) ||
        major(out.st_rdev) == MEMORY_DEVICES)
        return DSV4_TO_FILE;
    return dsv4_process_file(process, STDERR_FILENO, &log) && dsv4_is_same_file(&out, &log)
               ? DSV4_TO_TERMINAL_OF_LOG
               : DSV4_TO_TERMINAL;
}

static ssize_t pass_on(void *cookie, const char *bytes, size_t size)
{
    (void)cookie;
    const char *text = bytes;
    size_t length = size;
    if (output.destination != DSV4_TO_FILE) {
        output.filtered.size = 0;
        dsv4_filter_controls(&output.filter, bytes, size, &output.filtered);
        text = output.filtered.data;
        length = output.filtered.size;
    }
    if (length > 0) {
        fwrite(text, 1, length, output.stream);
        fflush(output.stream);
        atomic_store(&output.mid_line, text[length - 1] != '\n');
        atomic_store(&output.written_at, dsv4_now());
    }
    return ferror(output.stream) || output.filtered.failed ? 0 : (ssize_t)size;
}

static void replace_stdout(void)
{
    if (output.stream)
        return;
    FILE *replacement = fopencookie(NULL, "w", (cookie_io_functions_t){.write = pass_on});
    if (!replacement)
        abort(); /* there is no memory even to start */
    setvbuf(replacement, NULL, _IOLBF, BUFSIZ);
    output.stream = stdout;
    stdout = replacement;
}

static void do_nothing(int signal)
{
    (void)signal;
}

void dsv4_output_open(dsv4_destination destination)
{
    /* Or the next file or socket to be opened would take its number, and get the results. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);

    /* Unlike SIG_IGN, a handler does not pass to the programs that this one starts. */
    const struct sigaction survive = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    sigaction(SIGPIPE, &survive, NULL);
    sigaction(SIGXFSZ, &survive, NULL);

    output.destination = destination;
    if (destination != DSV4_TO_FILE)
        replace_stdout();
}

void dsv4_output_delay_log(double seconds)
{
    output.log_delay = seconds;
    replace_stdout();
}

FILE *dsv4_unfiltered_output(void)
{
    fflush(stdout);
    return output.stream ? output.stream : stdout;
}

size_t dsv4_removed_controls(void)
{
    return output.filter.removed;
}

const char *dsv4_output_before_log(void)
{
    const double wait = atomic_load(&output.written_at) + output.log_delay - dsv4_now();
    if (wait > 0)
        dsv4_sleep(wait);
    const bool shares_line =
        output.destination == DSV4_TO_TERMINAL_OF_LOG && atomic_exchange(&output.mid_line, false);
    return shares_line ? "\n" : "";
}

dsv4_status dsv4_output_failure(int cause, dsv4_error *err)
{
    return DSV4_FAIL(err, "cannot write to standard output: %s", strerror(cause));
}

dsv4_status dsv4_output_finish(dsv4_error *err)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return dsv4_output_failure(errno, err);
    /* NFS may tell of a full disk or quota only when a descriptor is closed. */
    const int copy = dup(STDOUT_FILENO);
    return copy < 0 || close(copy) == 0 ? DSV4_OK : dsv4_output_failure(errno, err);
}
