/* A sequence's saved state in HDF5: its tokens, and named *pieces* that are runs of items.
 * docs/formats.md has the layout.
 *
 * A file's first fault is kept, and later calls do nothing, so that ranks which feed it or are fed
 * from it stay in step. Every message names the file. */
#ifndef DSV4_IO_STORE_STATE_FILE_H
#define DSV4_IO_STORE_STATE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "io/weights/weight_digests.h"

typedef struct dsv4_state_file dsv4_state_file;

/* What must be the same for state to be of use. */
typedef struct {
    char model[65];         /* its fingerprint */
    const char *arithmetic; /* borrowed; for reading it may be NULL, to leave it unchecked */
    char v1_model[65];      /* the fingerprint that a file of version 1 has */
    dsv4_file_tags files;
} dsv4_state_origin;

typedef struct {
    int32_t *tokens;
    size_t length;
    size_t least; /* the first position from which a sequence can go on */
    size_t stem;  /* how many of the tokens were a prompt */
    bool is_old;  /* it was read from a file of an earlier format version */
} dsv4_state_header;

/* The items from number `first` on. */
typedef struct {
    char name[48];
    size_t item_bytes, first, count;
} dsv4_piece;

/* ---- writing. Only its owner may read the file. ---- */

/* NULL without memory; the functions below take that too. */
dsv4_state_file *dsv4_state_file_create(const char *path, const dsv4_state_origin *origin,
                                        const dsv4_state_header *header);

/* All its items must follow, in order. */
void dsv4_state_file_add(dsv4_state_file *file, const dsv4_piece *piece);
void dsv4_state_file_write(dsv4_state_file *file, const void *items, size_t count);

/* ---- reading ---- */

/* Refuses a file that is damaged or has another origin. The caller frees header->tokens, and closes
 * *out; both are NULL on failure. */
dsv4_status dsv4_state_file_open(const char *path, const dsv4_state_origin *origin,
                                 dsv4_state_header *header, dsv4_state_file **out, dsv4_error *err);

/* Given a piece's name and item size, sets the range that is stored. That is empty after a fault,
 * and if a piece that is not `required` is absent. All those items must then be read, in order. */
void dsv4_state_file_find(dsv4_state_file *file, dsv4_piece *piece, bool required);
void dsv4_state_file_read(dsv4_state_file *file, void *items, size_t count);

/* Frees the file, and gives its fault. Unless that is none, nothing that was read may be used. A
 * new file takes its name if it has no fault and is `whole`, and is otherwise removed. */
dsv4_status dsv4_state_file_close(dsv4_state_file *file, bool whole, dsv4_error *err);

#endif
