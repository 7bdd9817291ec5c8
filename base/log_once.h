/* Warnings that each of many requests could bring. */
#ifndef DSV4_BASE_LOG_ONCE_H
#define DSV4_BASE_LOG_ONCE_H

#include <stdbool.h>

/* True the first time that the process meets `subject`, but only for the first 64 subjects, since
 * clients choose some of them. Any thread may call it. */
bool dsv4_is_first_mention(const char *subject);

#endif
