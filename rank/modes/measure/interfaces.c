#include "rank/modes/measure/interfaces.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

dsv4_interfaces dsv4_read_interfaces(void)
{
    enum { SENT_COLUMN = 8 };
    dsv4_interfaces all = {0};
    FILE *file = fopen("/proc/self/net/dev", "re");
    for (char line[512];
         file && all.count < DSV4_COUNT(all.at) && fgets(line, sizeof line, file);) {
        char *numbers = strchr(line, ':');
        if (!numbers)
            continue;
        *numbers++ = '\0';
        snprintf(all.at[all.count].name, sizeof all.at->name, "%.31s", line + strspn(line, " "));
        for (int column = 0; column <= SENT_COLUMN; column++)
            all.at[all.count].sent = strtod(numbers, &numbers);
        all.count++;
    }
    if (file)
        fclose(file);
    return all;
}

const char *dsv4_carrier(const dsv4_interfaces *before, const dsv4_interfaces *after, double bytes)
{
    const char *busiest = NULL;
    double most = 0, total = 0;
    for (size_t i = 0; i < dsv4_min(before->count, after->count); i++) {
        const double sent = after->at[i].sent - before->at[i].sent;
        busiest = sent > most ? after->at[i].name : busiest;
        most = fmax(most, sent);
        total += sent;
    }
    return total >= 0.9 * bytes ? busiest : NULL;
}
