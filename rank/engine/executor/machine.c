#include "rank/engine/executor/machine.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What follows `label` on the first line of a file that has it. NULL if there is none. */
static char *find_in_file(const char *path, const char *label, char line[PATH_MAX])
{
    FILE *file = fopen(path, "re");
    char *found = NULL;
    while (file && !found && fgets(line, PATH_MAX, file))
        found = strstr(line, label);
    if (file)
        fclose(file);
    if (!found)
        return NULL;
    found[strcspn(found, "\n")] = '\0';
    return found + strlen(label);
}

/* A number, or the quotient of two, as in cpu.max. INFINITY for "max", -1 or a missing file. */
static double read_amount(const char *path, const char *label)
{
    char line[PATH_MAX], *end;
    const char *text = find_in_file(path, label, line);
    const double amount = text ? strtod(text, &end) : 0;
    if (!text || end == text || amount < 0)
        return INFINITY;
    const double period = strtod(end, NULL);
    return period > 0 ? amount / period : amount;
}

/* The tightest limit from this process's control group up to the root. */
static double group_limit(const char *label, const char *mount, const char *file)
{
    char line[PATH_MAX], path[2 * PATH_MAX];
    double limit = INFINITY;
    for (char *group = find_in_file("/proc/self/cgroup", label, line); group;) {
        snprintf(path, sizeof path, "%s%s/%s", mount, group, file);
        limit = fmin(limit, read_amount(path, ""));
        char *last = strrchr(group, '/');
        if (!last)
            break;
        *last = '\0';
    }
    return limit;
}

static uint64_t available_memory(void)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    bytes = fmin(bytes, 1024 * read_amount("/proc/meminfo", "MemAvailable:"));
    bytes = fmin(bytes, group_limit("0::", "/sys/fs/cgroup", "memory.max"));
    bytes = fmin(bytes, group_limit("0::", "/sys/fs/cgroup", "memory.high"));
    bytes = fmin(bytes, group_limit(":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"));
    return (uint64_t)bytes;
}

static double cpu_quota(void)
{
    static const char *const VERSION_1_LABELS[] = {":cpu,cpuacct:", ":cpu:"};
    double quota = group_limit("0::", "/sys/fs/cgroup", "cpu.max");
    for (size_t i = 0; i < 2; i++) /* fmin ignores the NaN of a missing group */
        quota = fmin(
            quota, group_limit(VERSION_1_LABELS[i], "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us") /
                       group_limit(VERSION_1_LABELS[i], "/sys/fs/cgroup/cpu", "cpu.cfs_period_us"));
    return quota;
}

/* A core is named by the first of its hardware threads. */
static double core_of(size_t cpu)
{
    char path[128];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
             cpu);
    const double first = read_amount(path, "");
    return isinf(first) ? (double)cpu : first;
}

static bool is_pinned(const cpu_set_t *cpus)
{
    double core = -1;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        if (core >= 0 && core_of(cpu) != core)
            return false;
        core = core_of(cpu);
    }
    return CPU_COUNT(cpus) < sysconf(_SC_NPROCESSORS_ONLN);
}

dsv4_machine dsv4_describe_machine(void)
{
    dsv4_machine machine;
    memset(&machine, 0, sizeof machine);
    if (sched_getaffinity(0, sizeof machine.cpus, &machine.cpus) != 0) /* more than it can hold */
        memset(&machine.cpus, 0xff, sizeof machine.cpus);
    machine.pinned = is_pinned(&machine.cpus);
    machine.cpu_quota = cpu_quota();
    machine.memory = available_memory();
    return machine;
}

static uint64_t peak_before_reset;

/* Not getrusage, whose figure starts at that of the process that forked this one. */
uint64_t dsv4_peak_memory(void)
{
    const double kibibytes = read_amount("/proc/self/status", "VmHWM:");
    return isinf(kibibytes) ? 0 : (uint64_t)fmax(1024 * kibibytes, (double)peak_before_reset);
}

void dsv4_restore_peak_memory(uint64_t earlier)
{
    peak_before_reset = earlier;
    FILE *file = fopen("/proc/self/clear_refs", "we");
    if (!file)
        return;
    fputs("5", file); /* resets the peak, and nothing else */
    fclose(file);
}

void dsv4_processor_name(char *name, size_t capacity)
{
    char line[PATH_MAX];
    const char *text = find_in_file("/proc/cpuinfo", "model name", line);
    snprintf(name, capacity, "%s", text ? text + strspn(text, "\t :") : "");
}
