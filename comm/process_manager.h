/* What mpirun or srun has started this process as, from the environment. Nothing here needs MPI. */
#ifndef DSV4_COMM_PROCESS_MANAGER_H
#define DSV4_COMM_PROCESS_MANAGER_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    DSV4_BY_ITSELF, /* also from a batch script or an interactive shell, whatever the job's tasks */
    DSV4_BY_MPIRUN,
    DSV4_BY_SRUN,
    DSV4_BY_OTHER, /* something else that speaks PMI or PMIx */
} dsv4_process_manager;

typedef struct {
    dsv4_process_manager manager;
    size_t rank, size; /* 0 and 1 unless it tells */
} dsv4_process_group;

dsv4_process_group dsv4_find_process_group(void);

#endif
