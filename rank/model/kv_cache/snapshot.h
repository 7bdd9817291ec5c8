/* A slot's KV cache as pieces that are named by layer, and so do not depend on the split. */
#ifndef DSV4_RANK_MODEL_KV_CACHE_SNAPSHOT_H
#define DSV4_RANK_MODEL_KV_CACHE_SNAPSHOT_H

#include "io/store/state_file.h"
#include "rank/model/layers/engram.h"
#include "rank/model/stage.h"

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    size_t slot, length, least;
    int32_t recent[DSV4_ENGRAM_HISTORY]; /* its last tokens, by position modulo their number */
} dsv4_snapshot;

/* The pointers mean something only to the stage that listed it. */
typedef struct {
    dsv4_piece piece;
    bool is_copy;     /* of what an earlier stage holds */
    bool is_drafters; /* so it changes no token, and can be done without */
    const dsv4_ring *ring;
    const dsv4_paged *paged;
} dsv4_held_piece;

/* Appends a dsv4_held_piece for all that the stage holds of a sequence of this length. */
void dsv4_snapshot_list(const dsv4_stage *stage, size_t length, dsv4_buffer *out);

/* Starts the slot afresh, for all its pieces to be uploaded. */
dsv4_status dsv4_snapshot_assume(dsv4_stage *stage, const dsv4_snapshot *snapshot, dsv4_error *err);

/* Both take `count` items from number `first` on, which lie within the piece. */
void dsv4_snapshot_download(const dsv4_stage *stage, size_t slot, const dsv4_held_piece *held,
                            size_t first, size_t count, uint8_t *items);
void dsv4_snapshot_upload(const dsv4_stage *stage, size_t slot, const dsv4_held_piece *held,
                          size_t first, size_t count, const uint8_t *items);

#endif
