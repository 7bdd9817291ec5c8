/* Passes a job's results and log on to our stdout and stderr. Left to write the results itself, a
 * starter would keep quiet about a full disk, and hide from the ranks whether there is a terminal.
 * A terminal gets no controls, and no log lines within a reply. */
#ifndef DSV4_LAUNCHER_RUN_RELAY_H
#define DSV4_LAUNCHER_RUN_RELAY_H

#include "base/controls.h"
#include "base/output.h"

typedef struct {
    dsv4_buffer log; /* the caller appends to it */
    int fault;       /* the errno of a write that has failed; later results are dropped */

    dsv4_destination destination;
    dsv4_control_filter results_filter, log_filter;
    dsv4_buffer results;
    size_t written; /* of those */
    double written_at;
    bool mid_line;
} dsv4_relay;

dsv4_relay dsv4_relay_start(void);

void dsv4_relay_add_results(dsv4_relay *relay, const char *bytes, size_t size);

/* The bytes of results that wait for room in stdout. */
size_t dsv4_relay_backlog(const dsv4_relay *relay);

/* Writes what is due. It does not wait for a slow reader of the results. */
void dsv4_relay_advance(dsv4_relay *relay);

/* Writes the rest of the log and releases the relay's memory. Fails if results were lost. */
dsv4_status dsv4_relay_close(dsv4_relay *relay, dsv4_error *err);

#endif
