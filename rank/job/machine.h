/* What the operating system lets this process use. */
#ifndef DSV4_RANK_JOB_MACHINE_H
#define DSV4_RANK_JOB_MACHINE_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    cpu_set_t cpus;   /* the affinity mask */
    bool pinned;      /* to one core, of several */
    double cpu_quota; /* the control group's, in CPUs; INFINITY if it has none */
    uint64_t memory;  /* available now, within the control group's limit */
} dsv4_machine;

dsv4_machine dsv4_describe_machine(void);

#endif
