/* What /proc tells of a process. One that is hidden or gone tells nothing. */
#ifndef DSV4_BASE_PROCESS_H
#define DSV4_BASE_PROCESS_H

#include <stdbool.h>
#include <sys/stat.h>

typedef struct {
    char text[4096];
} dsv4_process_entry;

/* The start of /proc/PROCESS/NAME, or "". */
dsv4_process_entry dsv4_process_read(int process, const char *name);

int dsv4_process_parent(int process); /* or 0 */

/* What it has open as `descriptor`. */
bool dsv4_process_file(int process, int descriptor, struct stat *out);

static inline bool dsv4_is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
