/* The memory is not an MPI window, because making one is a collective that cannot be withdrawn when
 * a rank fails before it joins in. It is System V's, because Linux lets others attach a segment
 * that is already removed, so a job that is killed leaves nothing on the node. */
#include "comm/all_gather.h"

#include <stdalign.h>
#include <stdint.h>
#include <sys/random.h>
#include <sys/shm.h>

#include "base/sleep.h"
#include "comm/internal.h"

enum { PAGE_BYTES = 4096, SPINS = 2048 };

/* Only its rank writes it, which puts it on that rank's NUMA node. Once all have published round k,
 * none reads the blocks of round k - 1, so two are enough. */
typedef struct {
    alignas(PAGE_BYTES) atomic_uint_least64_t published; /* rounds */
    uint64_t nonce;
    alignas(PAGE_BYTES) uint8_t blocks[2][DSV4_ALL_GATHER_BYTES];
} outbox;

struct dsv4_all_gather {
    dsv4_comm *comm;
    uint64_t rounds;
    outbox *outboxes;         /* by rank, in shared memory; or NULL */
    dsv4_transfer *transfers; /* or else by rank: this rank's is its send to all the others */
};

/* ---- shared memory ---- */

/* In another container the id may be another segment's, which the random nonce shows. */
typedef struct {
    int64_t id;
    uint64_t nonce;
} segment;

static outbox *attach(segment s, size_t bytes)
{
    struct shmid_ds facts;
    if (shmctl((int)s.id, IPC_STAT, &facts) != 0 || facts.shm_segsz != bytes)
        return NULL;
    void *memory = shmat((int)s.id, NULL, 0);
    return (intptr_t)memory == -1 ? NULL : memory;
}

static outbox *create_outboxes(size_t bytes, segment *s)
{
    if (getentropy(&s->nonce, sizeof s->nonce) != 0)
        return NULL;
    s->id = shmget(IPC_PRIVATE, bytes, 0600);
    outbox *outboxes = attach(*s, bytes);
    shmctl((int)s->id, IPC_RMID, NULL);
    if (outboxes)
        outboxes->nonce = s->nonce;
    return outboxes;
}

static bool is_on_one_host(const dsv4_comm *comm)
{
    for (size_t rank = 1; rank < dsv4_comm_size(comm); rank++)
        if (strcmp(dsv4_comm_host(comm, rank), dsv4_comm_host(comm, 0)) != 0)
            return false;
    return true;
}

static dsv4_status share_memory(dsv4_all_gather *g, dsv4_error *err)
{
    dsv4_comm *comm = g->comm;
    const size_t bytes = (size_t)comm->size * sizeof(outbox);
    segment s = {.id = -1};
    if (comm->rank == 0)
        g->outboxes = create_outboxes(bytes, &s);
    DSV4_TRY(dsv4_comm_broadcast(comm, &s, sizeof s, err));
    if (comm->rank != 0)
        g->outboxes = attach(s, bytes);
    bool has_memory = g->outboxes && g->outboxes->nonce == s.nonce, all[DSV4_MAX_RANKS];
    DSV4_TRY(dsv4_comm_gather_to_all(comm, &has_memory, sizeof has_memory, all, err));
    if (memchr(all, false, (size_t)comm->size))
        dsv4_all_gather_close(g);
    return DSV4_OK;
}

typedef struct {
    const outbox *outbox;
    uint64_t rounds;
} awaited;

static bool is_published(const void *context)
{
    const awaited *a = context;
    return atomic_load_explicit(&a->outbox->published, memory_order_acquire) >= a->rounds;
}

static dsv4_status share_in_memory(dsv4_all_gather *g, const void **blocks, dsv4_error *err)
{
    dsv4_comm *comm = g->comm;
    const size_t half = g->rounds++ % 2;
    size_t spins = dsv4_thread_polls_long() ? SPINS : 0;
    atomic_store_explicit(&g->outboxes[comm->rank].published, g->rounds, memory_order_release);
    for (int rank = 0; rank < comm->size; rank++) {
        const awaited peer = {&g->outboxes[rank], g->rounds};
        for (; spins > 0 && !is_published(&peer); spins--)
            dsv4_relax();
        if (!is_published(&peer))
            DSV4_TRY(dsv4_wait_until(comm, comm->members[rank], is_published, &peer, err));
        blocks[rank] = peer.outbox->blocks[half];
    }
    return DSV4_OK;
}

/* ---- messages ---- */

static dsv4_status plan_transfers(dsv4_all_gather *g, dsv4_error *err)
{
    dsv4_comm *comm = g->comm;
    const size_t size = (size_t)comm->size;
    int *others = dsv4_world_take(comm->world, size, sizeof *others);
    g->transfers = dsv4_world_take(comm->world, size, sizeof *g->transfers);
    if (!others || !g->transfers)
        return DSV4_NO_MEMORY(err);
    for (int rank = 0; rank < comm->size; rank++) {
        const bool is_own = rank == comm->rank;
        others[rank] = comm->members[(comm->rank + 1 + rank) % comm->size];
        dsv4_transfer *t = &g->transfers[rank];
        *t = (dsv4_transfer){.sending = is_own,
                             .data = dsv4_world_take(comm->world, DSV4_ALL_GATHER_BYTES, 1),
                             .tag = dsv4_tag(comm, KIND_BLOCK, 0, 0),
                             .peer_count = is_own ? comm->size - 1 : 1,
                             .peers = is_own ? others : comm->members + rank,
                             .requests = dsv4_world_take(comm->world, size, sizeof(MPI_Request))};
        if (!t->data || !t->requests)
            return DSV4_NO_MEMORY(err);
    }
    return DSV4_OK;
}

static dsv4_status share_by_messages(dsv4_all_gather *g, size_t bytes, const void **blocks,
                                     dsv4_error *err)
{
    dsv4_comm *comm = g->comm;
    for (int i = 0; i < comm->size; i++) {
        dsv4_transfer *t = &g->transfers[(comm->rank + i) % comm->size];
        t->bytes = bytes;
        dsv4_transfer_post(comm->world, t);
    }
    for (int i = 1; i <= comm->size; i++) {
        const int rank = (comm->rank + i) % comm->size;
        DSV4_TRY(dsv4_transfer_wait(comm, &g->transfers[rank], err));
        blocks[rank] = g->transfers[rank].data;
    }
    return DSV4_OK;
}

/* ---- either ---- */

dsv4_status dsv4_all_gather_open(dsv4_comm *comm, bool may_share_memory, dsv4_all_gather **out,
                                 dsv4_error *err)
{
    dsv4_all_gather *g = *out = dsv4_world_take(comm->world, 1, sizeof *g);
    if (!g)
        return DSV4_NO_MEMORY(err);
    g->comm = comm;
    if (may_share_memory && is_on_one_host(comm))
        DSV4_TRY(share_memory(g, err));
    return g->outboxes ? DSV4_OK : plan_transfers(g, err);
}

void dsv4_all_gather_close(dsv4_all_gather *gather)
{
    if (!gather || !gather->outboxes)
        return;
    shmdt(gather->outboxes);
    gather->outboxes = NULL;
}

bool dsv4_all_gather_shares_memory(const dsv4_all_gather *gather)
{
    return gather->outboxes;
}

void *dsv4_all_gather_draft(dsv4_all_gather *gather)
{
    const int rank = gather->comm->rank;
    return gather->outboxes ? gather->outboxes[rank].blocks[gather->rounds % 2]
                            : gather->transfers[rank].data;
}

dsv4_status dsv4_all_gather_share(dsv4_all_gather *gather, size_t bytes, const void **blocks,
                                  dsv4_error *err)
{
    return gather->outboxes ? share_in_memory(gather, blocks, err)
                            : share_by_messages(gather, bytes, blocks, err);
}
