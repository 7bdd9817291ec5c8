/* Keeps a rank on the cores, and so in the memory, next to its GPU. */
#ifndef DSV4_RANK_ENGINE_EXECUTOR_BINDING_H
#define DSV4_RANK_ENGINE_EXECUTOR_BINDING_H

#include <stddef.h>

/* Narrows the process's CPUs to those near the PCI device, and writes their list. It changes
 * nothing, and leaves `list` empty, if all of them are near, none is, or hwloc cannot tell. */
void dsv4_bind_near(const char *bus_id, char *list, size_t capacity);

#endif
