#include "rank/modes/bench/profile_table.h"

#include <stdio.h>
#include <stdlib.h>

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

void dsv4_log_profile(dsv4_profile *profile, double seconds, size_t repetitions)
{
    qsort(profile->entries, profile->count, sizeof *profile->entries, longest_first);
    const double to_ms = 1e3 / (double)repetitions, to_percent = 100 / seconds;
    double rest = seconds;
    dsv4_log("  %-34s %11s %7s %8s %11s", "operation", "ms", "share", "calls", "us/call");
    for (size_t i = 0; i < profile->count; i++) {
        const dsv4_profile_entry *entry = &profile->entries[i];
        char label[LABEL_BYTES];
        dsv4_log("  %-34s %11.3f %6.1f%% %8zu %11.1f", label_of(&entry->key, label),
                 entry->seconds * to_ms, entry->seconds * to_percent,
                 (size_t)entry->calls / repetitions, 1e6 * entry->seconds / (double)entry->calls);
        rest -= entry->seconds;
    }
    dsv4_log("  %-34s %11.3f %6.1f%%", "waiting and the rest", rest * to_ms, rest * to_percent);
}
