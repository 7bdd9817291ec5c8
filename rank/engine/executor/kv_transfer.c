#include "rank/engine/executor/kv_transfer.h"

#include <stdlib.h>
#include <string.h>

enum { SLAB_BYTES = 4 << 20 };

typedef struct {
    dsv4_comm *comm, *shards;
    dsv4_stage *stage;
    size_t slot;
    dsv4_state_file *file; /* on rank 0 */
    uint8_t *slab;
} transfer;

/* Each is run by rank 0 and by the piece's `holder`, which may be the same. */
typedef dsv4_status piece_mover(const transfer *t, size_t holder, const dsv4_held_piece *held,
                                dsv4_error *err);

static size_t slab_items(const dsv4_piece *piece)
{
    return SLAB_BYTES / piece->item_bytes;
}

static dsv4_status pass(const transfer *t, size_t from, size_t to, void *data, size_t bytes,
                        dsv4_error *err)
{
    dsv4_comm *comm = t->comm;
    if (from == to)
        return DSV4_OK;
    return dsv4_comm_rank(comm) == from ? dsv4_comm_send(comm, to, data, bytes, err)
                                        : dsv4_comm_receive(comm, from, data, bytes, err);
}

static bool is_further_shard(const transfer *t)
{
    return t->shards && dsv4_comm_rank(t->shards) > 0;
}

/* Every shard of a stage keeps its whole KV cache. */
static dsv4_status pass_to_shards(const transfer *t, size_t holder, void *data, size_t bytes,
                                  dsv4_error *err)
{
    if (!is_further_shard(t))
        DSV4_TRY(pass(t, 0, holder, data, bytes, err));
    return dsv4_comm_rank(t->comm) == holder ? dsv4_comm_broadcast(t->shards, data, bytes, err)
                                             : DSV4_OK;
}

static dsv4_status save_piece(const transfer *t, size_t holder, const dsv4_held_piece *held,
                              dsv4_error *err)
{
    const dsv4_piece *piece = &held->piece;
    const size_t rank = dsv4_comm_rank(t->comm);
    if (held->is_copy)
        return DSV4_OK;
    if (rank == 0)
        dsv4_state_file_add(t->file, piece);
    for (size_t done = 0, count; done < piece->count; done += count) {
        count = dsv4_min(piece->count - done, slab_items(piece));
        if (rank == holder) {
            dsv4_snapshot_download(t->stage, t->slot, held, piece->first + done, count, t->slab);
            DSV4_TRY(dsv4_stage_wait(t->stage, err));
        }
        DSV4_TRY(pass(t, holder, 0, t->slab, count * piece->item_bytes, err));
        if (rank == 0)
            dsv4_state_file_write(t->file, t->slab, count);
    }
    return DSV4_OK;
}

/* All that is stored is read, for the checksum's sake, though the holder may want less. */
static dsv4_status restore_piece(const transfer *t, size_t holder, const dsv4_held_piece *held,
                                 dsv4_error *err)
{
    const dsv4_piece *wanted = &held->piece;
    const size_t rank = dsv4_comm_rank(t->comm), bytes = wanted->item_bytes;
    dsv4_piece stored = *wanted;
    if (t->file)
        dsv4_state_file_find(t->file, &stored, !held->is_drafters);
    DSV4_TRY(pass_to_shards(t, holder, &stored, sizeof stored, err));
    for (size_t at = stored.first, count; at < stored.first + stored.count; at += count) {
        count = dsv4_min(stored.first + stored.count - at, slab_items(wanted));
        if (t->file)
            dsv4_state_file_read(t->file, t->slab, count);
        DSV4_TRY(pass_to_shards(t, holder, t->slab, count * bytes, err));
        const size_t first = dsv4_max(at, wanted->first);
        const size_t end = dsv4_min(at + count, wanted->first + wanted->count);
        if (rank == holder && first < end)
            dsv4_snapshot_upload(t->stage, t->slot, held, first, end - first,
                                 t->slab + (first - at) * bytes);
    }
    return DSV4_OK;
}

static dsv4_status move_pieces(const transfer *t, size_t holder, const dsv4_buffer *list,
                               piece_mover *move, dsv4_error *err)
{
    const dsv4_held_piece *held = (const dsv4_held_piece *)list->data;
    for (size_t i = 0; i < list->size / sizeof *held; i++)
        DSV4_TRY(move(t, holder, &held[i], err));
    return DSV4_OK;
}

static dsv4_status move_lists(const transfer *t, const dsv4_buffer *mine, piece_mover *move,
                              dsv4_error *err)
{
    const size_t rank = dsv4_comm_rank(t->comm);
    if (is_further_shard(t))
        return move == save_piece ? DSV4_OK : move_pieces(t, rank, mine, move, err);
    dsv4_buffer all[1 + DSV4_MAX_LAYERS] = {{0}};
    dsv4_status status = dsv4_comm_gather_buffers(t->comm, mine, all, err);
    for (size_t holder = 0; holder < dsv4_comm_size(t->comm); holder++) {
        if (status == DSV4_OK && (rank == 0 || rank == holder))
            status = move_pieces(t, holder, rank == holder ? mine : &all[holder], move, err);
        dsv4_buffer_free(&all[holder]);
    }
    return status;
}

static dsv4_status move_all(const dsv4_pipeline *p, const dsv4_snapshot *snapshot,
                            dsv4_state_file *file, piece_mover *move, dsv4_error *err)
{
    const transfer t = {p->comm, p->shards, p->stage, snapshot->slot, file, calloc(SLAB_BYTES, 1)};
    dsv4_buffer mine = {0};
    if (p->stage)
        dsv4_snapshot_list(p->stage, snapshot->length, &mine);
    const dsv4_status status =
        t.slab && !mine.failed ? move_lists(&t, &mine, move, err) : DSV4_NO_MEMORY(err);
    dsv4_buffer_free(&mine);
    free(t.slab);
    return status;
}

dsv4_status dsv4_kv_save(const dsv4_pipeline *pipeline, const dsv4_snapshot *snapshot,
                         dsv4_state_file *file, dsv4_error *err)
{
    return move_all(pipeline, snapshot, file, save_piece, err);
}

dsv4_status dsv4_kv_restore(const dsv4_pipeline *pipeline, const dsv4_snapshot *snapshot,
                            dsv4_state_file *file, dsv4_error *err)
{
    if (pipeline->stage)
        DSV4_TRY(dsv4_snapshot_assume(pipeline->stage, snapshot, err));
    return move_all(pipeline, snapshot, file, restore_piece, err);
}
