#include "base/log_once.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { MOST_SUBJECTS = 64, SUBJECT_BYTES = 128 };

bool dsv4_is_first_mention(const char *subject)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char subjects[MOST_SUBJECTS][SUBJECT_BYTES];
    static size_t count;

    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < count && strncmp(subjects[i], subject, SUBJECT_BYTES - 1) != 0)
        i++;
    const bool is_first = i == count && count < MOST_SUBJECTS;
    if (is_first)
        snprintf(subjects[count++], SUBJECT_BYTES, "%s", subject);
    pthread_mutex_unlock(&lock);
    return is_first;
}
