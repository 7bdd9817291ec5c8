/* The HDF5 side of io/store/results_file.h: the layout of docs/formats.md, written in one pass and
 * in flat memory. The same requests and provenance give the same bytes. */
#ifndef DSV4_IO_STORE_RESULTS_LAYOUT_H
#define DSV4_IO_STORE_RESULTS_LAYOUT_H

#include <stdbool.h>

#include "io/store/durable.h"
#include "io/store/results_file.h"

typedef struct dsv4_results_writer dsv4_results_writer;

bool dsv4_fits_track(dsv4_track_datasets tracks, const dsv4_track_rows_record *rows);

/* Creates the draft, which it borrows. The caller closes *out, which is NULL on failure. */
dsv4_status dsv4_results_writer_create(dsv4_draft *draft, dsv4_track_datasets tracks,
                                       dsv4_results_writer **out, dsv4_error *err);

/* After a failure of any, the writer may only be closed. */
dsv4_status dsv4_results_writer_add(dsv4_results_writer *writer, const dsv4_request_record *record,
                                    dsv4_error *err);
dsv4_status dsv4_results_writer_add_rows(dsv4_results_writer *writer,
                                         const dsv4_track_rows_record *rows, dsv4_error *err);
dsv4_status dsv4_results_writer_commit(dsv4_results_writer *writer,
                                       const dsv4_provenance *provenance, dsv4_error *err);

/* Removes the draft unless it was committed. NULL is allowed. */
void dsv4_results_writer_close(dsv4_results_writer *writer);

/* Refuses what is at `path` unless it is nothing, an empty file or results of `job`.
 * *requests is their count if they are finished, and otherwise 0. */
dsv4_status dsv4_results_inspect(const char *path, const char *job, bool *finished,
                                 size_t *requests, dsv4_error *err);

#endif
