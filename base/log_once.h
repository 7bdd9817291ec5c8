/* Warnings that each of many requests could bring. */
#ifndef DSV4_BASE_LOG_ONCE_H
#define DSV4_BASE_LOG_ONCE_H

#include <stdbool.h>
#include <stddef.h>

/* Zero-initialise it. It is bounded, since clients choose some subjects. */
typedef struct {
    char subjects[64][128];
    size_t count;
    bool has_overflowed;
} dsv4_mentions;

/* True the first time that `seen` meets `subject`, until it is full, which the log then says. Any
 * thread may call it. */
bool dsv4_is_first_mention(dsv4_mentions *seen, const char *subject);

#endif
