/* A request, or rows of its activations, as a run of bytes, for the journal of
 * io/store/results_file.h. */
#ifndef DSV4_IO_STORE_RESULTS_RECORD_H
#define DSV4_IO_STORE_RESULTS_RECORD_H

#include "base/buffer.h"
#include "io/store/results_file.h"

enum { DSV4_RECORD_VERSION = 2 };
enum { DSV4_FINISH_REASON_BYTES = sizeof "tool_calls" };

/* Replaces what `out` holds. */
dsv4_status dsv4_record_encode(const dsv4_request_record *record, dsv4_buffer *out,
                               dsv4_error *err);

dsv4_status dsv4_rows_encode(const dsv4_track_rows_record *rows, dsv4_buffer *out, dsv4_error *err);

/* False if the record is not one of rows. Otherwise *out points into it. */
bool dsv4_rows_decode(const void *bytes, size_t size, dsv4_track_rows_record *out);

/* `bytes` is aligned to 8. *out points into it, and into `choices`, which is scratch space. */
dsv4_status dsv4_record_decode(const void *bytes, size_t size, dsv4_buffer *choices,
                               dsv4_request_record *out, dsv4_error *err);

#endif
