/* One line of a batch file: the request in it, and what names it. */
#ifndef DSV4_RANK_MODES_BATCH_ENVELOPE_H
#define DSV4_RANK_MODES_BATCH_ENVELOPE_H

#include <jansson.h>

#include "io/lines.h"
#include "rank/api/api.h"

enum { DSV4_ID_DIGITS = 24 };

typedef struct {
    size_t index, line;          /* among the requests from 0, and in the file from 1 */
    char id[DSV4_ID_DIGITS + 1]; /* of the line's text and, if that has no custom_id, its index */
    json_t *custom_id;           /* a string, or NULL if the line is past reading */
    json_t *numeric_id;          /* the same as a number, if the line has it so; or NULL */
    json_t *metadata;            /* or NULL */
    size_t metadata_bytes;       /* at most */
    json_t *body;                /* NULL if there is a fault */
    const dsv4_api *api;
    const char *fault; /* its code, or NULL */
} dsv4_envelope;

/* A fault is no failure; `why` then explains it. The caller frees `out` whether or not this
 * succeeds. */
dsv4_status dsv4_envelope_read(const dsv4_line *line, size_t index, dsv4_envelope *out,
                               dsv4_error *why);
void dsv4_envelope_free(dsv4_envelope *envelope);

/* The id that a line has if it is `named` by a custom_id, or if it is not. It parses nothing. */
dsv4_status dsv4_envelope_id(const dsv4_line *line, size_t index, bool named,
                             char out[DSV4_ID_DIGITS + 1], dsv4_error *err);

#endif
