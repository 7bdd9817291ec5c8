#include "rank/api/stop_strings.h"

#include <string.h>

#include "base/util.h"

static bool ends_with(const char *text, size_t size, const char *ending, size_t length)
{
    return length <= size && memcmp(text + size - length, ending, length) == 0;
}

/* The longest stop string that the text ends with, or NULL. */
static const json_t *whole_at_end(const json_t *strings, const char *text, size_t size)
{
    const json_t *longest = NULL;
    for (size_t i = 0; i < json_array_size(strings); i++) {
        const json_t *stop = json_array_get(strings, i);
        if (json_string_length(stop) > json_string_length(longest) &&
            ends_with(text, size, json_string_value(stop), json_string_length(stop)))
            longest = stop;
    }
    return longest;
}

/* The length of the longest start of a stop string that the text ends with. */
static size_t begun_at_end(const json_t *strings, const char *text, size_t size)
{
    size_t longest = 0;
    for (size_t i = 0; i < json_array_size(strings); i++) {
        const json_t *stop = json_array_get(strings, i);
        for (size_t length = dsv4_min(json_string_length(stop), size); length > longest; length--)
            if (ends_with(text, size, json_string_value(stop), length))
                longest = length;
    }
    return longest;
}

void dsv4_stop_scan_advance(dsv4_stop_scan *scan, const char *text, size_t size)
{
    while (!scan->found && scan->scanned < size) {
        scan->found = whole_at_end(scan->strings, text, ++scan->scanned);
        scan->safe = scan->scanned - json_string_length(scan->found);
    }
    if (!scan->found)
        scan->safe = size - begun_at_end(scan->strings, text, size);
}
