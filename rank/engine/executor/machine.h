/* What the operating system lets this process use. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_MACHINE_H
#define DSV4_RANK_ENGINE_EXECUTOR_MACHINE_H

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

/* The most bytes that this process has had resident, mapped files included. 0 if unknown. */
uint64_t dsv4_peak_memory(void);

/* Forgets a peak that a measurement's own memory has caused since that gave `earlier`. */
void dsv4_restore_peak_memory(uint64_t earlier);

/* Empty if unknown. */
void dsv4_processor_name(char *name, size_t capacity);

#endif
