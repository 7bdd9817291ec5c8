/* The KV cache of a range of layers.
 *
 * A slot's rings (the sliding windows, and the compressors' unfinished groups) lie together in one
 * block. A page holds all layers' compressed KV, its *entries*, and their index keys for a run of
 * positions. */
#ifndef DSV4_RANK_MODEL_KV_CACHE_KV_CACHE_H
#define DSV4_RANK_MODEL_KV_CACHE_KV_CACHE_H

#include "kernels/backend.h"
#include "rank/model/config.h"
#include "rank/model/kv_cache/pages.h"
#include "rank/model/step.h"

typedef struct {
    dsv4_cache_format window, entry, key;
} dsv4_cache_formats;

dsv4_status dsv4_choose_formats(const dsv4_config *config, bool rounding, bool packed,
                                dsv4_cache_formats *out, dsv4_error *err);

typedef struct {
    dsv4_ring pending; /* where nothing is pooled it keeps no items, and has only fresh ones */
    dsv4_paged entries;
} dsv4_compressed_kv;

/* The entries and keys are those that the layer reads, whichever layer makes them. */
typedef struct {
    dsv4_ring window;
    dsv4_compressed_kv compressor, key_compressor;
} dsv4_layer_kv;

/* The entries and keys of the latest layer to have made any. */
typedef struct {
    dsv4_paged entries, keys;
} dsv4_shared_cache;

typedef struct {
    dsv4_cache_formats formats;
    dsv4_shared_cache received; /* a copy of what crosses the cut before the range */
    dsv4_shared_cache passed;   /* what can cross the one after it */
    dsv4_layer_kv *layers;      /* [layers of the range], and at the model's end the drafter's */
    dsv4_ring recent_streams;   /* the trunk's last, for MTP; it has no fresh items of its own */

    dsv4_backend *backend;
    dsv4_limits limits;
    size_t tail, page_positions, page_bytes, slot_bytes;
    uint8_t *pool, *rings;
    int32_t *page_table; /* the back end's copy */
    dsv4_pages pages;
    struct dsv4_extent *extents; /* [slots] */
} dsv4_kv_cache;

/* How many positions a page holds. */
size_t dsv4_page_positions(const dsv4_config *config);

/* Takes host memory from `arena` and the rest from `backend`; both must outlive the cache. */
dsv4_status dsv4_kv_cache_plan(const dsv4_config *config, size_t first_layer, size_t end_layer,
                               const dsv4_limits *limits, dsv4_cache_formats formats,
                               dsv4_backend *backend, dsv4_arena *arena, dsv4_kv_cache *out,
                               dsv4_error *err);

/* Forks if the segment asks for it, checks that it can follow what its slot holds, and makes room
 * for it. After a failure the slot must be started afresh. */
dsv4_status dsv4_kv_cache_admit(dsv4_kv_cache *kv, const dsv4_segment *segment, dsv4_error *err);

/* Starts a slot afresh as one of `length` tokens, whose items the caller then uploads. */
dsv4_status dsv4_kv_cache_assume(dsv4_kv_cache *kv, size_t slot, size_t length, size_t least,
                                 dsv4_error *err);

#endif
