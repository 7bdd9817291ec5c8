#include "rank/modes/bench/profile_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/log.h"

enum { LABEL_BYTES = 80 };

static int longest_first(const void *a, const void *b)
{
    const dsv4_profile_entry *x = a, *y = b;
    return (x->seconds < y->seconds) - (x->seconds > y->seconds);
}

static const char *label_of(const dsv4_profile_key *key, char label[LABEL_BYTES])
{
    if (key->inputs > 0)
        snprintf(label, LABEL_BYTES, "%.23s %ux%u %.16s", key->operation, key->outputs, key->inputs,
                 dsv4_dtypes[key->type].name);
    else if (key->ratio > 0)
        snprintf(label, LABEL_BYTES, "%.23s ratio %u", key->operation, key->ratio);
    else
        return key->operation;
    return label;
}

static void log_speedups(const dsv4_profile *profile)
{
    dsv4_buffer line = {0};
    for (size_t n = 0; n < DSV4_THREAD_COUNTS; n++) {
        double work = 0, least = 0;
        for (size_t i = 0; i < profile->count; i++) {
            const dsv4_profile_entry *entry = &profile->entries[i];
            work += (double)entry->calls * entry->tasks.work;
            least += (double)entry->calls * entry->tasks.least[n];
        }
        const size_t threads = dsv4_thread_counts[n];
        dsv4_buffer_print(&line, "%s%zu: %.1f (%.0f%%)", n ? ", " : "", threads, work / least,
                          100 * work / least / (double)threads);
    }
    dsv4_log("  best speed-up by threads, predicted: %s", line.failed ? "unknown" : line.data);
    dsv4_buffer_free(&line);
}

void dsv4_log_profile(dsv4_profile *profile, double seconds, size_t repetitions)
{
    qsort(profile->entries, profile->count, sizeof *profile->entries, longest_first);
    const double to_ms = 1e3 / (double)repetitions, to_percent = 100 / seconds;
    double rest = seconds;
    dsv4_log("  %-34s %11s %7s %8s %11s%s", "operation", "ms", "share", "calls", "us/call",
             profile->has_tasks ? "     all tasks  longest task" : "");
    for (size_t i = 0; i < profile->count; i++) {
        const dsv4_profile_entry *entry = &profile->entries[i];
        const double per_call = 1e6 / (double)entry->calls;
        char label[LABEL_BYTES], tasks[LABEL_BYTES] = "";
        if (profile->has_tasks)
            snprintf(tasks, sizeof tasks, " %13.1f %13.1f", 1e6 * entry->tasks.work,
                     1e6 * entry->tasks.longest);
        dsv4_log("  %-34s %11.3f %6.1f%% %8zu %11.1f%s", label_of(&entry->key, label),
                 entry->seconds * to_ms, entry->seconds * to_percent,
                 (size_t)entry->calls / repetitions, entry->seconds * per_call, tasks);
        rest -= entry->seconds;
    }
    dsv4_log("  %-34s %11.3f %6.1f%%", "waiting and the rest", rest * to_ms, rest * to_percent);
    if (profile->has_tasks)
        log_speedups(profile);
}
