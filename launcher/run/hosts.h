/* The hosts of a job, and how many ranks each gets. Zero-initialise a list to start; it owns
 * no memory. After a refusal it has the hosts that came before the bad entry. */
#ifndef DSV4_LAUNCHER_RUN_HOSTS_H
#define DSV4_LAUNCHER_RUN_HOSTS_H

#include <stddef.h>

#include "base/error.h"

enum { DSV4_MOST_HOSTS = 256, DSV4_MOST_RANKS = 1024 };

typedef struct {
    char name[256];
    size_t slots;                  /* the ranks that the user has given it; 0 if none */
    size_t max_slots;              /* the most that it may get; 0 for no limit */
    size_t gpus, numa_nodes, cpus; /* 0 until it has been asked */
    size_t ranks;
} dsv4_host;

typedef struct {
    dsv4_host at[DSV4_MOST_HOSTS];
    size_t count;
} dsv4_hosts;

/* Adds "a,b:2". A host that is named twice gets a slot for each time, as in mpirun. */
dsv4_status dsv4_hosts_add_list(dsv4_hosts *hosts, const char *list, dsv4_error *err);

/* Adds the lines "NAME", "NAME:N" and "NAME slots=N" of a file, in which '#' starts a comment. As
 * in mpirun, "max_slots=N" is a limit, and stands for the slots if those are not given. */
dsv4_status dsv4_hosts_add_file(dsv4_hosts *hosts, const char *path, dsv4_error *err);

dsv4_host *dsv4_hosts_find(dsv4_hosts *hosts, const char *name); /* NULL if it is not there */

/* The ranks that they would have by themselves: each its slots, else its GPUs, else its NUMA
 * nodes. */
size_t dsv4_hosts_room(const dsv4_hosts *hosts);

size_t dsv4_hosts_limit(const dsv4_hosts *hosts); /* the most ranks that max_slots allows */

/* Deals out `ranks`, up to that limit, in proportion to the room. Drops the hosts that get none. */
void dsv4_hosts_deal(dsv4_hosts *hosts, size_t ranks);

size_t dsv4_hosts_ranks(const dsv4_hosts *hosts);

#endif
