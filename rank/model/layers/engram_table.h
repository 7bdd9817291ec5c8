/* An Engram layer's table in its file, and the reading of single rows. */
#ifndef DSV4_RANK_MODEL_LAYERS_ENGRAM_TABLE_H
#define DSV4_RANK_MODEL_LAYERS_ENGRAM_TABLE_H

#include "rank/model/load/checkpoint.h"

typedef struct {
    const dsv4_tensor *tensor; /* NULL for a config that stands alone */
    dsv4_dtype type;
    size_t row_bytes; /* 0 for the scales of a type that has none apart */
    int descriptor;   /* -1 until the table is opened */
} dsv4_engram_part;

typedef struct {
    uint64_t rows; /* in a GGUF file, those of all layers */
    size_t row_size;
    dsv4_engram_part codes, scales;
    uint64_t seed; /* of a table without tensors, whose rows are made up as they are read */
} dsv4_engram_table;

static inline size_t dsv4_engram_row_bytes(const dsv4_engram_table *table)
{
    return table->codes.row_bytes + table->scales.row_bytes;
}

/* Checks shapes and types, and reads nothing. `out` borrows from the checkpoint, and can be closed
 * whatever this or the next returns. */
dsv4_status dsv4_engram_table_find(const dsv4_checkpoint *checkpoint, size_t layer,
                                   dsv4_engram_table *out, dsv4_error *err);
dsv4_status dsv4_engram_table_open(dsv4_engram_table *table, dsv4_error *err);
void dsv4_engram_table_close(dsv4_engram_table *table);

/* Asks the system to fetch a row, and does not wait for it. */
void dsv4_engram_table_announce(const dsv4_engram_table *table, uint64_t row);

/* Any thread may call that and these two, with dsv4_engram_row_bytes of `scratch`. out[row_size].
 * The first never waits for a disk. If it would have to, or cannot tell, it asks the system to
 * fetch the row and is false. */
bool dsv4_engram_table_try(const dsv4_engram_table *table, uint64_t row, uint8_t *scratch,
                           float *out);
dsv4_status dsv4_engram_table_read(const dsv4_engram_table *table, uint64_t row, uint8_t *scratch,
                                   float *out, dsv4_error *err);

#endif
