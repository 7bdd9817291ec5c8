/* What crosses the cut between two layers with a step. It is one block of back-end memory, which
 * begins with the workspace's streams. Each further part has an item for every row that needs one:
 * carried weights, the drafter's taps, top-k indices, candidates, and the newest entry and key as
 * stored.
 */
#ifndef DSV4_RANK_MODEL_CUT_H
#define DSV4_RANK_MODEL_CUT_H

#include "rank/model/kv_cache/kv_cache.h"
#include "rank/model/kv_cache/sharing.h"
#include "rank/model/layers/workspace.h"

typedef struct {
    const dsv4_config *config;
    size_t layer; /* the first after it */
    dsv4_sharing sharing;
    bool stops_shallow_rows; /* only their entries and keys cross */
    dsv4_shared_cache cache; /* on this side of it */
} dsv4_cut;

dsv4_cut dsv4_cut_before(const dsv4_config *config, size_t layer, dsv4_shared_cache cache);

/* The most that a row takes at any cut, in any cache format. */
size_t dsv4_most_cut_bytes(const dsv4_config *config);

size_t dsv4_cut_size(const dsv4_cut *cut, const dsv4_step *step);

/* Between the block and the rest of the workspace and the cache. `rows` are the step's, the deep
 * ones first. Packing overwrites the streams of rows that do not cross. */
void dsv4_cut_pack(const dsv4_cut *cut, const dsv4_step *step, const dsv4_row *rows,
                   const dsv4_workspace *work);
void dsv4_cut_unpack(const dsv4_cut *cut, const dsv4_step *step, const dsv4_row *rows,
                     const dsv4_workspace *work);

#endif
