#include "rank/model/kv_cache/snapshot.h"

#include <stdio.h>

#include "rank/model/stage_internal.h"

static void list(dsv4_held_piece held, size_t layer, const char *name, size_t length,
                 dsv4_buffer *out)
{
    dsv4_piece *piece = &held.piece;
    if (held.ring && held.ring->kept) {
        const size_t count = dsv4_min(length, held.ring->capacity);
        *piece = (dsv4_piece){"", held.ring->item_bytes, length - count, count};
    } else if (held.paged && held.paged->pool) {
        *piece = (dsv4_piece){"", held.paged->item_bytes, 0, length / held.paged->ratio};
    } else {
        return;
    }
    snprintf(piece->name, sizeof piece->name, "%s/%zu/%s", held.is_drafters ? "drafter" : "layers",
             layer, name);
    dsv4_buffer_append(out, &held, sizeof held);
}

static void list_layer(const dsv4_layer *layer, size_t number, size_t length, dsv4_buffer *out)
{
    const dsv4_layer_kv *kv = layer->kv;
    list((dsv4_held_piece){.ring = &kv->window}, number, "window", length, out);
    if (layer->config.ratio == 0 || !layer->config.makes_compressed_kv)
        return;
    const dsv4_compressed_kv *entries = &kv->compressor, *keys = &kv->key_compressor;
    list((dsv4_held_piece){.ring = &entries->pending}, number, "pending_entries", length, out);
    list((dsv4_held_piece){.paged = &entries->entries}, number, "entries", length, out);
    list((dsv4_held_piece){.ring = &keys->pending}, number, "pending_keys", length, out);
    list((dsv4_held_piece){.paged = &keys->entries}, number, "keys", length, out);
}

void dsv4_snapshot_list(const dsv4_stage *stage, size_t length, dsv4_buffer *out)
{
    const dsv4_kv_cache *kv = &stage->kv;
    size_t source = 0;
    for (size_t l = 0; l < stage->first_layer; l++)
        source = stage->config->layers[l].makes_compressed_kv ? l : source;
    list((dsv4_held_piece){.is_copy = true, .paged = &kv->received.entries}, source, "entries",
         length, out);
    list((dsv4_held_piece){.is_copy = true, .paged = &kv->received.keys}, source, "keys", length,
         out);
    for (size_t i = 0; i < stage->layer_count; i++)
        list_layer(&stage->layers[i], stage->first_layer + i, length, out);

    for (size_t i = 0; stage->drafter && i < stage->config->drafter.blocks; i++)
        list((dsv4_held_piece){.is_drafters = true,
                               .ring = &kv->layers[stage->layer_count + i].window},
             i, "window", length, out);
    list((dsv4_held_piece){.is_drafters = true, .ring = &kv->recent_streams}, 0, "streams", length,
         out);
}

dsv4_status dsv4_snapshot_assume(dsv4_stage *stage, const dsv4_snapshot *snapshot, dsv4_error *err)
{
    const size_t length = snapshot->length;
    DSV4_TRY(dsv4_kv_cache_assume(&stage->kv, snapshot->slot, length, snapshot->least, err));
    for (size_t at = length - dsv4_min(length, DSV4_ENGRAM_HISTORY); stage->engram && at < length;
         at++) {
        const int32_t token = snapshot->recent[at % DSV4_ENGRAM_HISTORY];
        if ((size_t)token >= stage->config->shape.vocabulary)
            return DSV4_FAIL(err, "token %d is outside the vocabulary", token);
        dsv4_engram_remind(stage->engram, snapshot->slot, at, token);
    }
    return DSV4_OK;
}

/* Where an item lies, and how many of `most` lie in a row from there. */
static uint8_t *locate(const dsv4_stage *stage, size_t slot, const dsv4_held_piece *held,
                       size_t index, size_t most, size_t *run)
{
    if (held->ring) {
        *run = dsv4_min(most, held->ring->capacity - index % held->ring->capacity);
        return dsv4_ring_kept(held->ring, slot, index);
    }
    dsv4_paged paged = *held->paged;
    paged.table = stage->kv.pages.table; /* the host's copy */
    *run = dsv4_min(most, paged.per_page - index % paged.per_page);
    return dsv4_paged_item(&paged, &(dsv4_row){.slot = (int32_t)slot}, index);
}

void dsv4_snapshot_download(const dsv4_stage *stage, size_t slot, const dsv4_held_piece *held,
                            size_t first, size_t count, uint8_t *items)
{
    const size_t bytes = held->piece.item_bytes;
    for (size_t done = 0, run; done < count; done += run) {
        const uint8_t *from = locate(stage, slot, held, first + done, count - done, &run);
        stage->backend->ops.download(stage->backend, items + done * bytes, from, run * bytes);
    }
}

void dsv4_snapshot_upload(const dsv4_stage *stage, size_t slot, const dsv4_held_piece *held,
                          size_t first, size_t count, const uint8_t *items)
{
    const size_t bytes = held->piece.item_bytes;
    for (size_t done = 0, run; done < count; done += run) {
        uint8_t *to = locate(stage, slot, held, first + done, count - done, &run);
        stage->backend->ops.upload(stage->backend, to, items + done * bytes, run * bytes);
    }
}
