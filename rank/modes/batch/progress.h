/* What a batch tells the log: whole lines, which come more rarely as the job goes on. */
#ifndef DSV4_RANK_MODES_BATCH_PROGRESS_H
#define DSV4_RANK_MODES_BATCH_PROGRESS_H

#include "rank/engine/replicas.h"

typedef struct {
    size_t total, done_before; /* requests */
    size_t finished, refused;  /* by this run; the first includes the second */

    double started, reported;
    dsv4_engine_counts at_report;
} dsv4_batch_progress;

dsv4_batch_progress dsv4_batch_progress_start(size_t total, size_t done_before);
void dsv4_batch_progress_update(dsv4_batch_progress *progress, const dsv4_replicas *replicas);
void dsv4_batch_progress_finish(const dsv4_batch_progress *progress, const dsv4_replicas *replicas);

/* "40 s", "12 min", "3 h 20 min". Returns `text`. */
enum { DSV4_DURATION_BYTES = 40 };
const char *dsv4_duration_text(double seconds, char text[DSV4_DURATION_BYTES]);

#endif
