/* Which build of dsv4 this is. */
#ifndef DSV4_RANK_MODES_MEASURE_BUILD_H
#define DSV4_RANK_MODES_MEASURE_BUILD_H

#include "comm/comm.h"

/* Plain data. Its layout never changes, so that any two builds can compare theirs. */
typedef struct {
    char version[32], commit[48];
    char id[20]; /* from a digest of the program's file */
    char compiler[64], mpi[88];
    int number; /* of commits */
} dsv4_build;

/* Not collective. It reads the program's whole file, and leaves `id` empty if it cannot. */
dsv4_build dsv4_describe_build(const dsv4_comm *comm);

#endif
