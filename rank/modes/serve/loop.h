/* The steps of a server, on rank 0: from the queue's requests to their outputs. */
#ifndef DSV4_RANK_MODES_SERVE_LOOP_H
#define DSV4_RANK_MODES_SERVE_LOOP_H

#include "rank/modes/serve/queue.h"
#include "rank/modes/serve/state_folder.h"

/* Logs `welcome` once it serves. At a signal it closes the queue, saves what is cached, and leaves
 * no step in flight. After a failure the queue is the caller's to close. */
dsv4_status dsv4_serve_loop(const dsv4_replicas *replicas, dsv4_queue *queue,
                            dsv4_state_folder *folder, const char *welcome, dsv4_error *err);

#endif
