#include "rank/model/kv_cache/kv_cache.h"

#include "rank/model/kv_cache/sharing.h"
#include "rank/model/kv_cache/tail.h"

enum { LEAST_PAGE_POSITIONS = 256, ALIGNMENT = 64 };

struct dsv4_extent {
    size_t length;
    size_t furthest;   /* the greatest length since position 0: the rings were written up to here */
    size_t exact_from; /* the first position whose logits no shallow token has spoilt */
};

/* Every layer's groups must end where a page does. */
size_t dsv4_page_positions(const dsv4_config *config)
{
    size_t unit = 1;
    for (size_t l = 0; l < config->layer_count; l++)
        for (const size_t step = unit; config->layers[l].ratio && unit % config->layers[l].ratio;)
            unit += step;
    return dsv4_round_up(LEAST_PAGE_POSITIONS, unit);
}

/* Lays the layers out. A first pass without memory finds the strides, for a second to use. */
typedef struct {
    dsv4_kv_cache *kv;
    size_t slot_used, page_used;
    dsv4_shared_cache latest;
} layout;

static uint8_t *carve(uint8_t *block, size_t *used, size_t bytes)
{
    const size_t offset = *used;
    *used += dsv4_round_up(bytes, ALIGNMENT);
    return block ? block + offset : NULL;
}

static dsv4_ring lay_ring(layout *l, size_t needed, size_t item_bytes, uint8_t *fresh)
{
    const dsv4_kv_cache *kv = l->kv;
    const size_t capacity = dsv4_min(needed + DSV4_MAX_REWIND, kv->limits.positions);
    return (dsv4_ring){.kept = carve(kv->rings, &l->slot_used, capacity * item_bytes),
                       .fresh = fresh,
                       .capacity = capacity,
                       .item_bytes = item_bytes,
                       .slot_stride = kv->slot_bytes};
}

/* A value and a score for each channel, twice over where groups overlap. */
static size_t pending_bytes(size_t size, bool overlap)
{
    return (overlap ? 4 : 2) * size * sizeof(float);
}

static dsv4_paged lay_pages(layout *l, size_t ratio, const dsv4_cache_format *format)
{
    const dsv4_kv_cache *kv = l->kv;
    const size_t per_page = kv->page_positions / ratio, bytes = dsv4_cache_bytes(format);
    return (dsv4_paged){.pool = carve(kv->pool, &l->page_used, per_page * bytes),
                        .table = kv->page_table,
                        .table_stride = kv->pages.per_slot,
                        .page_stride = kv->page_bytes,
                        .per_page = per_page,
                        .item_bytes = bytes,
                        .ratio = ratio};
}

static dsv4_ring lay_pending(layout *l, size_t ratio, bool overlap, size_t size, uint8_t *fresh)
{
    return lay_ring(l, overlap ? 2 * ratio : ratio, pending_bytes(size, overlap), fresh);
}

/* A step's fresh items are dead once the layer is done, so all layers share these. */
typedef struct {
    uint8_t *window, *pending, *key_pending;
} fresh_buffers;

static size_t draft_blocks(const dsv4_config *config, size_t end_layer)
{
    return end_layer == config->layer_count ? config->drafter.blocks : 0;
}

static void lay_compressors(layout *l, const dsv4_traits *traits, const dsv4_layer_config *layer,
                            fresh_buffers fresh, dsv4_layer_kv *out)
{
    const dsv4_cache_formats *formats = &l->kv->formats;
    const size_t ratio = layer->ratio;
    const bool overlap = dsv4_groups_overlap(traits, layer);
    out->compressor.pending =
        dsv4_pools(traits, layer)
            ? lay_pending(l, ratio, overlap, formats->entry.size, fresh.pending)
            : (dsv4_ring){.fresh = fresh.pending};
    out->key_compressor.pending =
        layer->indexed && !traits->keys_from_entries
            ? lay_pending(l, ratio, overlap, formats->key.size, fresh.key_pending)
            : (dsv4_ring){.fresh = fresh.key_pending};
    l->latest.entries = lay_pages(l, ratio, &formats->entry);
    l->latest.keys = layer->indexed ? lay_pages(l, ratio, &formats->key) : (dsv4_paged){0};
}

static void lay_out(dsv4_kv_cache *kv, const dsv4_config *config, size_t first_layer,
                    size_t end_layer, fresh_buffers fresh)
{
    layout l = {kv};
    const dsv4_sharing crossing = dsv4_sharing_at(config, first_layer);
    if (crossing.entries)
        l.latest.entries = lay_pages(&l, crossing.ratio, &kv->formats.entry);
    if (crossing.keys)
        l.latest.keys = lay_pages(&l, crossing.ratio, &kv->formats.key);
    kv->received = l.latest;

    for (size_t i = first_layer; i < end_layer + draft_blocks(config, end_layer); i++) {
        dsv4_layer_kv *out = &kv->layers[i - first_layer];
        out->window =
            lay_ring(&l, config->shape.window, dsv4_cache_bytes(&kv->formats.window), fresh.window);
        if (i >= end_layer || config->layers[i].ratio == 0)
            continue;
        if (config->layers[i].makes_compressed_kv)
            lay_compressors(&l, &config->traits, &config->layers[i], fresh, out);
        out->compressor.entries = l.latest.entries;
        out->key_compressor.entries = l.latest.keys;
    }
    kv->passed = l.latest;
    if (draft_blocks(config, end_layer) > 0 && config->drafter.kind == DSV4_MTP)
        kv->recent_streams =
            lay_ring(&l, 1, DSV4_STREAMS * config->shape.hidden * sizeof(float), NULL);
    kv->slot_bytes = l.slot_used;
    kv->page_bytes = l.page_used;
}

dsv4_status dsv4_choose_formats(const dsv4_config *config, bool rounding, bool packed,
                                dsv4_cache_formats *out, dsv4_error *err)
{
    const dsv4_shape *shape = &config->shape;
    const dsv4_cache_format head = {.rounding = DSV4_ROUND_NONE,
                                    .packed = rounding && packed,
                                    .size = shape->head_size,
                                    .rope_size = shape->rope_size};
    *out = (dsv4_cache_formats){head, head, head};
    out->key.size = shape->index_size;
    if (!rounding)
        return DSV4_OK;
    const bool narrow = config->traits.narrow_rounding;
    out->window.rounding = narrow ? DSV4_ROUND_FP8_WHOLE : DSV4_ROUND_FP8;
    out->entry.rounding = narrow ? DSV4_ROUND_FP4_FINE : DSV4_ROUND_FP8;
    out->key.rounding = narrow ? DSV4_ROUND_FP4_PLAIN : DSV4_ROUND_FP4;
    for (size_t l = 0; out->key.rounding == DSV4_ROUND_FP4 && l < config->layer_count; l++)
        if (config->layers[l].indexed && __builtin_popcountl(shape->index_size) != 1)
            return DSV4_REFUSE(err,
                               "cache rounding needs an index_head_dim that is a power of "
                               "two, not %zu; use --cache-rounding off",
                               shape->index_size);
    return DSV4_OK;
}

dsv4_status dsv4_kv_cache_plan(const dsv4_config *config, size_t first_layer, size_t end_layer,
                               const dsv4_limits *limits, dsv4_cache_formats formats,
                               dsv4_backend *backend, dsv4_arena *arena, dsv4_kv_cache *out,
                               dsv4_error *err)
{
    *out = (dsv4_kv_cache){.formats = formats,
                           .backend = backend,
                           .limits = *limits,
                           .tail = dsv4_exact_tail(config),
                           .page_positions = dsv4_page_positions(config)};
    out->pages = dsv4_pages_plan(limits, out->page_positions, arena);
    out->extents = dsv4_arena_take(arena, limits->slots, sizeof *out->extents);
    out->layers = dsv4_arena_take(arena, end_layer - first_layer + draft_blocks(config, end_layer),
                                  sizeof *out->layers);
    if (arena->failed)
        return DSV4_NO_MEMORY(err);

    void *(*allocate)(dsv4_backend *, size_t, size_t) = backend->ops.allocate;
    const fresh_buffers fresh = {
        allocate(backend, dsv4_max(limits->rows, config->drafter.block),
                 dsv4_cache_bytes(&formats.window)),
        allocate(backend, limits->rows, pending_bytes(config->shape.head_size, true)),
        allocate(backend, limits->rows, pending_bytes(config->shape.index_size, true)),
    };
    lay_out(out, config, first_layer, end_layer, fresh);
    out->rings = allocate(backend, limits->slots, out->slot_bytes);
    out->pool = allocate(backend, out->pages.count, out->page_bytes);
    out->page_table =
        allocate(backend, limits->slots, out->pages.per_slot * sizeof *out->page_table);
    if (!fresh.window || !fresh.pending || !fresh.key_pending || !out->rings || !out->pool ||
        !out->page_table)
        return DSV4_FAIL(err, "no memory for the caches of %zu tokens; lower -n or -c",
                         limits->total_positions);
    lay_out(out, config, first_layer, end_layer, fresh);
    return DSV4_OK;
}

static void publish_pages(dsv4_kv_cache *kv, size_t slot, size_t first, size_t end)
{
    const size_t at = slot * kv->pages.per_slot + first;
    kv->backend->ops.upload(kv->backend, kv->page_table + at, kv->pages.table + at,
                            (end - first) * sizeof *kv->page_table);
}

/* The two share their pages until one of them writes. */
static void fork_slot(dsv4_kv_cache *kv, size_t from, size_t to)
{
    kv->extents[to] = kv->extents[from];
    dsv4_pages_share(&kv->pages, from, to);
    publish_pages(kv, to, 0, kv->pages.held[to]);
    kv->backend->ops.copy(kv->backend, kv->rings + to * kv->slot_bytes,
                          kv->rings + from * kv->slot_bytes, kv->slot_bytes);
}

dsv4_status dsv4_kv_cache_admit(dsv4_kv_cache *kv, const dsv4_segment *segment, dsv4_error *err)
{
    const size_t slot = segment->slot, first = segment->position, end = first + segment->count;
    if (slot >= kv->limits.slots || end > kv->limits.positions)
        return DSV4_FAIL(err, "no room was planned for %zu tokens in slot %zu", end, slot);
    if (segment->forks) {
        if (segment->parent >= kv->limits.slots || segment->parent == slot)
            return DSV4_FAIL(err, "slot %zu cannot be forked from slot %u", slot, segment->parent);
        fork_slot(kv, segment->parent, slot);
    }
    struct dsv4_extent *extent = &kv->extents[slot];
    if (first == 0)
        *extent = (struct dsv4_extent){0};
    if (first > extent->length || first + DSV4_MAX_REWIND < extent->furthest)
        return DSV4_FAIL(err, "a sequence of %zu tokens cannot go on from position %zu",
                         extent->length, first);
    if (segment->shallow && kv->tail == 0)
        return DSV4_FAIL(err, "this model has no shallow tokens");
    *extent = (struct dsv4_extent){end, dsv4_max(extent->furthest, end),
                                   segment->shallow ? end + kv->tail - 1 : extent->exact_from};
    if (segment->logit_rows > 0 && end - segment->logit_rows < extent->exact_from)
        return DSV4_FAIL(err, "logits are wanted at position %zu, but are exact only from %zu",
                         end - segment->logit_rows, extent->exact_from);

    const size_t first_page = first / kv->page_positions;
    int32_t shared;
    if (!dsv4_pages_own(&kv->pages, slot, first, end, &shared))
        return DSV4_FAIL(err, "the cache of %zu tokens is full", kv->limits.total_positions);
    if (shared >= 0) {
        const size_t own = (size_t)kv->pages.table[slot * kv->pages.per_slot + first_page];
        kv->backend->ops.copy(kv->backend, kv->pool + own * kv->page_bytes,
                              kv->pool + (size_t)shared * kv->page_bytes, kv->page_bytes);
    }
    publish_pages(kv, slot, first_page, kv->pages.held[slot]);
    return DSV4_OK;
}

dsv4_status dsv4_kv_cache_assume(dsv4_kv_cache *kv, size_t slot, size_t length, size_t least,
                                 dsv4_error *err)
{
    DSV4_TRY(dsv4_kv_cache_admit(kv, &(dsv4_segment){(uint32_t)slot, 0, (uint32_t)length}, err));
    kv->extents[slot].exact_from = least;
    return DSV4_OK;
}
