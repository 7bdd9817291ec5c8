/* A folder of saved states, which lets a server's conversations outlive its memory and its job. For
 * the loop's thread. A file that is of no use, or cannot be written, brings only a warning. */
#ifndef DSV4_RANK_MODES_SERVE_STATE_FOLDER_H
#define DSV4_RANK_MODES_SERVE_STATE_FOLDER_H

#include "rank/engine/replicas.h"
#include "rank/engine/saved_state.h"

/* Set the first three, and zero the rest. Without a path, the functions do nothing. The caller
 * frees it whichever of them has failed. */
typedef struct {
    const char *path;
    uint64_t most_bytes;
    uint64_t default_scope; /* of the files that name none */

    dsv4_state_origin origin;
    dsv4_buffer entries;
    size_t saved, restored;
    size_t turn;      /* of the replicas, to be saved from */
    double next_save; /* after a failure it rests */
} dsv4_state_folder;

/* Before the executor starts: makes the folder, and refuses one that cannot be written. */
dsv4_status dsv4_state_folder_prepare(dsv4_state_folder *folder, dsv4_error *err);

/* Once `origin` is set: reads the files' tokens. */
dsv4_status dsv4_state_folder_survey(dsv4_state_folder *folder, dsv4_error *err);
void dsv4_state_folder_free(dsv4_state_folder *folder);

/* Brings in the file that holds most of the prompt, if that is worth holding up the others. */
dsv4_status dsv4_state_folder_restore(dsv4_state_folder *folder, dsv4_engine *engine,
                                      const dsv4_tokens *tokens, uint64_t scope, dsv4_error *err);

/* Saves a replica's most recently used prefix that needs it, and says whether there was one. That
 * replica's steps in flight are settled first. */
dsv4_status dsv4_state_folder_save_one(dsv4_state_folder *folder, const dsv4_replicas *replicas,
                                       bool *found, dsv4_error *err);

#endif
