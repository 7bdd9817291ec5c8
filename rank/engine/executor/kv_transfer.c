#include "rank/engine/executor/kv_transfer.h"

#include <stdlib.h>
#include <string.h>

#include "rank/engine/executor/identity.h"
#include "rank/model/kv_cache/snapshot.h"

enum { SLAB_BYTES = 4 << 20 };

typedef struct {
    enum { LEAVE, SAVE, RESTORE } kind;
    dsv4_snapshot snapshot;
} errand;

typedef struct {
    dsv4_executor *executor;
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
    dsv4_comm *comm = t->executor->comm;
    if (from == to)
        return DSV4_OK;
    return dsv4_comm_rank(comm) == from ? dsv4_comm_send(comm, to, data, bytes, err)
                                        : dsv4_comm_receive(comm, from, data, bytes, err);
}

static dsv4_status save_piece(const transfer *t, size_t holder, const dsv4_held_piece *held,
                              dsv4_error *err)
{
    const dsv4_piece *piece = &held->piece;
    const size_t rank = dsv4_comm_rank(t->executor->comm);
    if (held->is_copy)
        return DSV4_OK;
    if (rank == 0)
        dsv4_state_file_add(t->file, piece);
    for (size_t done = 0, count; done < piece->count; done += count) {
        count = dsv4_min(piece->count - done, slab_items(piece));
        if (rank == holder) {
            dsv4_snapshot_download(t->executor->stage, t->slot, held, piece->first + done, count,
                                   t->slab);
            DSV4_TRY(dsv4_stage_wait(t->executor->stage, err));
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
    const size_t rank = dsv4_comm_rank(t->executor->comm), bytes = wanted->item_bytes;
    dsv4_piece stored = *wanted;
    if (rank == 0)
        dsv4_state_file_find(t->file, &stored, !held->is_drafters);
    DSV4_TRY(pass(t, 0, holder, &stored, sizeof stored, err));
    for (size_t at = stored.first, count; at < stored.first + stored.count; at += count) {
        count = dsv4_min(stored.first + stored.count - at, slab_items(wanted));
        if (rank == 0)
            dsv4_state_file_read(t->file, t->slab, count);
        DSV4_TRY(pass(t, 0, holder, t->slab, count * bytes, err));
        const size_t first = dsv4_max(at, wanted->first);
        const size_t end = dsv4_min(at + count, wanted->first + wanted->count);
        if (rank == holder && first < end)
            dsv4_snapshot_upload(t->executor->stage, t->slot, held, first, end - first,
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

/* Collective. */
static dsv4_status run_errand(dsv4_executor *executor, const errand *e, dsv4_state_file *file,
                              dsv4_error *err)
{
    if (e->kind == RESTORE)
        DSV4_TRY(dsv4_snapshot_assume(executor->stage, &e->snapshot, err));
    const size_t rank = dsv4_comm_rank(executor->comm), ranks = dsv4_comm_size(executor->comm);
    const transfer t = {executor, e->snapshot.slot, file, calloc(SLAB_BYTES, 1)};
    dsv4_buffer mine = {0}, all[DSV4_MAX_LAYERS] = {{0}};
    dsv4_snapshot_list(executor->stage, e->snapshot.length, &mine);
    dsv4_status status =
        t.slab ? dsv4_comm_gather_buffers(executor->comm, &mine, all, err) : DSV4_NO_MEMORY(err);
    for (size_t holder = 0; holder < ranks; holder++) {
        if (status == DSV4_OK && (rank == 0 || rank == holder))
            status = move_pieces(&t, holder, rank == holder ? &mine : &all[holder],
                                 e->kind == SAVE ? save_piece : restore_piece, err);
        dsv4_buffer_free(&all[holder]);
    }
    dsv4_buffer_free(&mine);
    free(t.slab);
    return status;
}

static dsv4_status send_on(dsv4_executor *executor, errand *e, dsv4_error *err)
{
    DSV4_TRY(dsv4_pipeline_close(&executor->pipeline, err));
    return dsv4_comm_broadcast(executor->comm, e, sizeof *e, err);
}

static dsv4_status lead_errand(dsv4_executor *executor, errand *e, dsv4_state_file *file,
                               dsv4_error *fault, dsv4_error *err)
{
    dsv4_status status = send_on(executor, e, err);
    if (status == DSV4_OK)
        status = run_errand(executor, e, file, err);
    fault->message[0] = '\0';
    dsv4_state_file_close(file, status == DSV4_OK, fault);
    return status;
}

dsv4_status dsv4_state_origin_of(const dsv4_executor *executor, dsv4_state_origin *out,
                                 dsv4_error *err)
{
    dsv4_fingerprint fingerprint;
    DSV4_TRY(dsv4_model_fingerprint(&executor->checkpoint, &fingerprint, err));
    memcpy(out->model, fingerprint.hex, sizeof out->model);
    memcpy(out->v1_model, fingerprint.v1_hex, sizeof out->v1_model);
    out->files = fingerprint.files;
    return DSV4_OK;
}

dsv4_status dsv4_kv_save(dsv4_executor *executor, size_t slot, const char *path,
                         const dsv4_state_origin *origin, dsv4_state_header header,
                         dsv4_error *fault, dsv4_error *err)
{
    header.least = dsv4_kv_cache_least(dsv4_stage_kv_cache(executor->stage), slot);
    errand e = {SAVE, {slot, header.length}};
    return lead_errand(executor, &e, dsv4_state_file_create(path, origin, &header), fault, err);
}

dsv4_status dsv4_kv_restore(dsv4_executor *executor, size_t slot, dsv4_state_file *file,
                            const dsv4_state_header *header, dsv4_error *fault, dsv4_error *err)
{
    const size_t length = header->length;
    errand e = {RESTORE, {slot, length, header->least}};
    for (size_t at = length - dsv4_min(length, DSV4_ENGRAM_HISTORY); at < length; at++)
        e.snapshot.recent[at % DSV4_ENGRAM_HISTORY] = header->tokens[at];
    return lead_errand(executor, &e, file, fault, err);
}

dsv4_status dsv4_end_errands(dsv4_executor *executor, dsv4_error *err)
{
    return send_on(executor, &(errand){LEAVE}, err);
}

dsv4_status dsv4_follow_with_errands(dsv4_executor *executor, dsv4_error *err)
{
    for (errand e;;) {
        DSV4_TRY(dsv4_pipeline_follow(&executor->pipeline, err));
        DSV4_TRY(dsv4_comm_broadcast(executor->comm, &e, sizeof e, err));
        if (e.kind == LEAVE)
            return DSV4_OK;
        DSV4_TRY(run_errand(executor, &e, NULL, err));
    }
}
