#include "rank/engine/executor/binding.h"

#include <hwloc.h>

static void bind_within(hwloc_topology_t topology, hwloc_const_cpuset_t near, char *list,
                        size_t capacity)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    if (cpus && hwloc_get_cpubind(topology, cpus, HWLOC_CPUBIND_PROCESS) == 0 &&
        hwloc_bitmap_intersects(cpus, near) && !hwloc_bitmap_isincluded(cpus, near) &&
        hwloc_bitmap_and(cpus, cpus, near) == 0 &&
        hwloc_set_cpubind(topology, cpus, HWLOC_CPUBIND_PROCESS) == 0)
        hwloc_bitmap_list_snprintf(list, capacity, cpus);
    hwloc_bitmap_free(cpus);
}

void dsv4_bind_near(const char *bus_id, char *list, size_t capacity)
{
    list[0] = '\0';
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_obj_t device = hwloc_topology_load(topology) == 0
                             ? hwloc_get_pcidev_by_busidstring(topology, bus_id)
                             : NULL;
    if (device)
        bind_within(topology, hwloc_get_non_io_ancestor_obj(topology, device)->cpuset, list,
                    capacity);
    hwloc_topology_destroy(topology);
}
