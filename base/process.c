#include "base/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

dsv4_process_entry dsv4_process_read(int process, const char *name)
{
    dsv4_process_entry entry = {0};
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    FILE *file = fopen(path, "re");
    if (file) {
        entry.text[fread(entry.text, 1, sizeof entry.text - 1, file)] = '\0';
        fclose(file);
    }
    return entry;
}

int dsv4_process_parent(int process)
{
    static const char KEY[] = "\nPPid:";
    const dsv4_process_entry status = dsv4_process_read(process, "status");
    const char *line = strstr(status.text, KEY);
    return line ? (int)strtol(line + strlen(KEY), NULL, 10) : 0;
}

bool dsv4_process_file(int process, int descriptor, struct stat *out)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, descriptor);
    return (process == getpid() ? fstat(descriptor, out) : stat(path, out)) == 0;
}
