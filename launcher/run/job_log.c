#include "launcher/run/job_log.h"

#include <string.h>

#include "comm/comm.h"
#include "launcher/run/keeper.h"
#include "launcher/words.h"

/* A starter may put the rank's number before each line. */
static const char *untagged(const char *line)
{
    const char *ours = strstr(line, "dsv4: ");
    return ours && ours > line && strchr(": ", ours[-1]) ? ours : line;
}

static void interpret(dsv4_job_log *log, const char *line)
{
    log->ranks_spoke |= dsv4_starts_with(line, "dsv4: ");
    log->explained |= dsv4_starts_with(line, "dsv4: error: ");
    if (!log->rank_lost) /* later deaths are the starter's doing */
        log->rank_lost =
            dsv4_read_death(line, &log->death) ||
            (dsv4_starts_with(line, "dsv4: error: rank ") && strstr(line, DSV4_SILENCE));
}

/* Open MPI puts one above and below each of its messages. */
static bool is_rule(const dsv4_job_log *log)
{
    const size_t dashes = strspn(log->line, "-");
    return dashes >= 40 && log->line[dashes] == '\n' && log->length < sizeof log->rule;
}

static bool begins_notice(const char *line)
{
    return dsv4_starts_with(line, "Primary job  terminated normally") ||
           dsv4_starts_with(line, "MPI_ABORT was invoked") ||
           strstr(line, " detected that one or more processes exited with non-zero status");
}

static void show_line(dsv4_job_log *log)
{
    dsv4_buffer_append(log->out, log->line + log->shown, log->length - log->shown);
    log->shown = log->length;
}

static void show_or_hold(dsv4_job_log *log)
{
    if (log->rule[0] && begins_notice(log->line)) {
        log->in_notice = true;
        dsv4_buffer_append_text(&log->notices, log->rule);
    } else {
        dsv4_buffer_append_text(log->out, log->rule);
    }
    log->rule[0] = '\0';

    if (log->in_notice && !strstr(log->line, "dsv4: ")) {
        dsv4_buffer_append(&log->notices, log->line, log->length);
        log->in_notice = !is_rule(log);
    } else if (is_rule(log)) {
        memcpy(log->rule, log->line, log->length + 1);
    } else {
        show_line(log);
    }
}

static void end_line(dsv4_job_log *log)
{
    log->line[log->length] = '\0';
    show_or_hold(log);
    log->line[strcspn(log->line, "\n")] = '\0';
    interpret(log, untagged(log->line));
    log->length = log->shown = 0;
}

void dsv4_job_log_read(dsv4_job_log *log, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        log->line[log->length++] = bytes[i];
        /* Open MPI 5 ends some messages with a NUL. */
        if (bytes[i] == '\n' || bytes[i] == '\0' || log->length + 1 == sizeof log->line)
            end_line(log);
    }
    /* A starter may be asking something, so an unfinished line waits only if it must. */
    if (!log->rule[0] && !log->in_notice && log->line[0] != '-')
        show_line(log);
}

void dsv4_job_log_close(dsv4_job_log *log, bool show_notices)
{
    dsv4_buffer_append_text(log->out, log->rule);
    show_line(log);
    if (show_notices && log->notices.data)
        dsv4_buffer_append(log->out, log->notices.data, log->notices.size);
    dsv4_buffer_free(&log->notices);
}
