/* An append-only file of checksummed records, which belongs to one job and has one writer.
 * However a run ends, the next finds some whole first records, among them all that were synced. */
#ifndef DSV4_IO_STORE_JOURNAL_H
#define DSV4_IO_STORE_JOURNAL_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct dsv4_journal dsv4_journal;

/* `record` is aligned for any type, and is valid during the call. */
typedef dsv4_status dsv4_journal_visitor(void *context, const void *record, size_t size,
                                         dsv4_error *err);

/* Creates or opens the journal, locks it where the file system has locks, and cuts it at the first
 * torn or damaged record. Those before it go to `visit`. `version` is that of the records' format,
 * which must take the records of earlier ones too.
 * A file that is in use, or is not a journal of this job and of at most this version, is refused
 * and left alone. The caller closes *out, which is NULL on failure. */
dsv4_status dsv4_journal_open(const char *path, uint32_t version, const char *job,
                              dsv4_journal_visitor *visit, void *context, dsv4_journal **out,
                              dsv4_error *err);

/* A failure adds nothing, and the call may be repeated. */
dsv4_status dsv4_journal_append(dsv4_journal *journal, const void *record, size_t size,
                                dsv4_error *err);

dsv4_status dsv4_journal_sync(dsv4_journal *journal, dsv4_error *err);

/* Visits every record in order. Here a damaged one is a failure. */
dsv4_status dsv4_journal_replay(dsv4_journal *journal, dsv4_journal_visitor *visit, void *context,
                                dsv4_error *err);

/* Drops all but the first `count` records. */
dsv4_status dsv4_journal_keep(dsv4_journal *journal, size_t count, dsv4_error *err);

/* After a success, it may only be closed. */
dsv4_status dsv4_journal_remove(dsv4_journal *journal, dsv4_error *err);

/* Removes a journal without records. It does not sync. NULL is allowed. */
void dsv4_journal_close(dsv4_journal *journal);

#endif
