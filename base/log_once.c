#include "base/log_once.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/util.h"

bool dsv4_is_first_mention(dsv4_mentions *seen, const char *subject)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < seen->count && strncmp(seen->subjects[i], subject, sizeof *seen->subjects - 1) != 0)
        i++;
    const bool is_full = i == DSV4_COUNT(seen->subjects), is_first = i == seen->count && !is_full;
    if (is_first)
        snprintf(seen->subjects[seen->count++], sizeof *seen->subjects, "%s", subject);
    if (is_full && !seen->has_overflowed)
        dsv4_log("warning: after %zu warnings of one kind, further ones are left out", i);
    seen->has_overflowed |= is_full;
    pthread_mutex_unlock(&lock);
    return is_first;
}
