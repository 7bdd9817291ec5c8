#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static const double FIRST_REPORT_SECONDS = 2;
static const double LONGEST_SILENCE_SECONDS = 30;

void dsv4_log(const char *format, ...)
{
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "dsv4: %s\n", line);
}

const char *dsv4_bytes_text(double bytes, char text[DSV4_AMOUNT_BYTES])
{
    const double unit = bytes < 1e5 ? 1e3 : bytes < 1e9 ? 1e6 : 1e9;
    snprintf(text, DSV4_AMOUNT_BYTES, "%.1f %cB", bytes / unit,
             unit == 1e3   ? 'k'
             : unit == 1e6 ? 'M'
                           : 'G');
    return text;
}

double dsv4_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

dsv4_progress dsv4_progress_start(const char *what, uint64_t total)
{
    const double now = dsv4_now();
    return (dsv4_progress){what, total, now, now + FIRST_REPORT_SECONDS};
}

void dsv4_progress_update(dsv4_progress *progress, uint64_t done)
{
    const double now = dsv4_now();
    if (now < progress->next_report || done == 0 || done >= progress->total)
        return;
    const double elapsed = now - progress->started;
    const double share = (double)done / (double)progress->total;
    dsv4_log("%s: %d%%, about %.0f s left", progress->what, (int)(100 * share),
             elapsed * (1 - share) / share);

    /* The longer it takes, the rarer the reports. */
    const double pause = FIRST_REPORT_SECONDS + elapsed / 4;
    progress->next_report =
        now + (pause < LONGEST_SILENCE_SECONDS ? pause : LONGEST_SILENCE_SECONDS);
}
