#include "rank/modes/batch/progress.h"

#include <stdio.h>

#include "base/log.h"

static const double SHORTEST_PAUSE_SECONDS = 2, LONGEST_PAUSE_SECONDS = 60;

const char *dsv4_duration_text(double seconds, char text[DSV4_DURATION_BYTES])
{
    const double minutes = round(seconds / 60);
    if (seconds < 120)
        snprintf(text, DSV4_DURATION_BYTES, "%.0f s", fmax(seconds, 0));
    else if (minutes < 60)
        snprintf(text, DSV4_DURATION_BYTES, "%.0f min", minutes);
    else
        snprintf(text, DSV4_DURATION_BYTES, "%.0f h %.0f min", floor(minutes / 60),
                 fmod(minutes, 60));
    return text;
}

dsv4_batch_progress dsv4_batch_progress_start(size_t total, size_t done_before)
{
    const double now = dsv4_now();
    return (dsv4_batch_progress){total, done_before, .started = now, .reported = now};
}

void dsv4_batch_progress_update(dsv4_batch_progress *p, const dsv4_replicas *replicas)
{
    const double now = dsv4_now(), pause = now - p->reported;
    if (pause <
        fmin(SHORTEST_PAUSE_SECONDS + (p->reported - p->started) / 4, LONGEST_PAUSE_SECONDS))
        return;
    const dsv4_engine_counts counts = dsv4_replicas_count(replicas);
    const size_t done = p->done_before + p->finished, answered = p->finished - p->refused;
    char duration[DSV4_DURATION_BYTES], left[64] = "time left not known yet";
    if (answered > 0)
        snprintf(
            left, sizeof left, "about %s left",
            dsv4_duration_text((now - p->started) * (double)(p->total - done) / (double)p->finished,
                               duration));
    dsv4_log("%zu of %zu requests (%zu%%), %zu running, %.1f prompt and %.1f new tokens/s, %s",
             done, p->total, 100 * done / dsv4_max(p->total, 1), counts.running,
             (double)(counts.computed - p->at_report.computed) / pause,
             (double)(counts.generated - p->at_report.generated) / pause, left);
    p->reported = now;
    p->at_report = counts;
}

void dsv4_batch_progress_finish(const dsv4_batch_progress *p, const dsv4_replicas *replicas)
{
    const dsv4_engine_counts counts = dsv4_replicas_count(replicas);
    const double seconds = dsv4_now() - p->started;
    dsv4_log("this run: %zu requests in %.2f s | prompts: %zu tokens computed, "
             "%zu shared | replies: %zu tokens, %.1f tokens/s | %zu steps",
             p->finished, seconds, counts.computed, counts.cached, counts.generated,
             (double)counts.generated / seconds, counts.steps);
    if (counts.drafted > 0)
        dsv4_log("%zu of %zu drafts were right", counts.accepted, counts.drafted);
    if (counts.preempted > 0)
        dsv4_log("note: a sequence was dropped from the full cache and computed again %zu times; "
                 "more --cache-tokens or a lower --parallel would be faster",
                 counts.preempted);
}
