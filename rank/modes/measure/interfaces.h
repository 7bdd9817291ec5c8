/* MPI does not say which network it chose, but the kernel counts what passes through each. */
#ifndef DSV4_RANK_MODES_MEASURE_INTERFACES_H
#define DSV4_RANK_MODES_MEASURE_INTERFACES_H

#include <stddef.h>

typedef struct {
    size_t count;
    struct {
        char name[32];
        double sent; /* bytes */
    } at[64];
} dsv4_interfaces;

/* This host's counters as they are now; none if they cannot be read. */
dsv4_interfaces dsv4_read_interfaces(void);

/* The name, within `after`, of the interface that sent the most in between. NULL unless all
 * together sent about `bytes` or more. */
const char *dsv4_carrier(const dsv4_interfaces *before, const dsv4_interfaces *after, double bytes);

#endif
