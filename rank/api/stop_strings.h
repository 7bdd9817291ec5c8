/* Finds stop strings in a growing text, however it is cut into tokens. */
#ifndef DSV4_RANK_API_STOP_STRINGS_H
#define DSV4_RANK_API_STOP_STRINGS_H

#include <jansson.h>
#include <stdbool.h>

/* Set `strings`, which is borrowed, and zero the rest. */
typedef struct {
    const json_t *strings; /* an array of strings that are not empty; or NULL */
    size_t scanned;
    size_t safe;         /* so many bytes of the text can be no part of a stop string */
    const json_t *found; /* or NULL. It starts at `safe`: the first to be complete, and of those the
                            longest */
} dsv4_stop_scan;

/* `text` is the whole text so far. */
void dsv4_stop_scan_advance(dsv4_stop_scan *scan, const char *text, size_t size);

#endif
