/* Threads that read rows of Engram tables, many at a time, and sleep otherwise. One thread calls
 * these functions. */
#ifndef DSV4_RANK_MODEL_LAYERS_ENGRAM_READER_H
#define DSV4_RANK_MODEL_LAYERS_ENGRAM_READER_H

#include "rank/model/layers/engram_table.h"

typedef struct dsv4_engram_reader dsv4_engram_reader;

typedef struct {
    dsv4_engram_table table; /* open */
    uint64_t *rows;          /* which to read */
    float *values;           /* [rows][table.row_size] */
} dsv4_engram_order;

/* Borrows the orders. The caller frees *out, which is NULL on failure. */
dsv4_status dsv4_engram_reader_create(const dsv4_engram_order *orders, size_t order_count,
                                      dsv4_engram_reader **out, dsv4_error *err);
void dsv4_engram_reader_free(dsv4_engram_reader *reader); /* NULL is allowed */

/* Drops the reads that have not begun and lets the others end, so that the orders can change. */
void dsv4_engram_reader_stop(dsv4_engram_reader *reader);

/* After a stop: starts on `row_count` rows of every order, the first order first. The system is
 * then asked to fetch the `foreseen` rows that follow them, which have no values. */
void dsv4_engram_reader_start(dsv4_engram_reader *reader, size_t row_count, size_t foreseen);

/* Helps with one order until it is filled. Fails if any read has failed since the start. */
dsv4_status dsv4_engram_reader_wait(dsv4_engram_reader *reader, size_t order, dsv4_error *err);

#endif
