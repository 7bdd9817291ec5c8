/* The steps of a server, on rank 0's job thread: from the desk's tickets to its news. */
#ifndef DSV4_RANK_MODES_SERVE_LOOP_H
#define DSV4_RANK_MODES_SERVE_LOOP_H

#include "rank/modes/serve/queue.h"
#include "rank/modes/serve/state_folder.h"

/* For a started executor, whose other ranks follow with errands. Logs `welcome` once it serves. At
 * a signal it closes the desk, saves what is cached, and lets the other ranks go. After a failure
 * the desk is the caller's to close. */
dsv4_status dsv4_serve_loop(dsv4_executor *executor, dsv4_speculation *speculation,
                            dsv4_queue *desk, dsv4_state_folder *folder, const char *welcome,
                            dsv4_error *err);

#endif
