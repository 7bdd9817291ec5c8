/* Chooses srun's --mpi, without which the ranks cannot find each other. */
#ifndef DSV4_LAUNCHER_RUN_SRUN_PLUGIN_H
#define DSV4_LAUNCHER_RUN_SRUN_PLUGIN_H

#include <stdbool.h>

typedef enum { DSV4_MPI_UNKNOWN, DSV4_MPI_OPEN, DSV4_MPI_MPICH, DSV4_MPI_CRAY } dsv4_mpi_family;

typedef struct {
    dsv4_mpi_family family; /* of the library that dsv4-rank links */
    const char *usual;      /* the plugin for that library */
    char name[32];          /* the one to use, or "" if this srun has none that suits */
    bool has_chosen_fence;  /* the user or the site has said how PMIx synchronizes the nodes */
} dsv4_srun_plugin;

/* Asks dsv4-rank, srun and scontrol. */
dsv4_srun_plugin dsv4_srun_plugin_choose(void);

#endif
