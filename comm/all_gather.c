/* The memory is POSIX's and not an MPI window, because making one of those is a collective that
 * cannot be withdrawn when a rank fails before it joins in. */
#include "comm/all_gather.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/sleep.h"
#include "comm/internal.h"

enum { PAGE_BYTES = 4096, SPINS = 2048, NAME_BYTES = 32 };

/* Only its rank writes it. Once all have published round k, none reads the blocks of round k - 1,
 * so two are enough. */
typedef struct {
    alignas(PAGE_BYTES) atomic_uint_least64_t published; /* rounds */
    alignas(PAGE_BYTES) uint8_t blocks[2][DSV4_ALL_GATHER_BYTES];
} outbox;

struct dsv4_all_gather {
    dsv4_comm *comm;
    uint64_t rounds;
    outbox *outboxes;         /* by rank, in shared memory; or NULL */
    dsv4_transfer *transfers; /* or else by rank: this rank's is its send to all the others */
};

/* ---- shared memory ---- */

/* Each rank allocates its own outbox, so that it lies on its NUMA node, and so that a full /dev/shm
 * shows now and not as a bus error. */
static outbox *map_outboxes(const dsv4_comm *comm, int file)
{
    const off_t own = (off_t)sizeof(outbox) * comm->rank;
    if (file < 0)
        return NULL;
    void *memory = posix_fallocate(file, own, sizeof(outbox)) == 0
                       ? mmap(NULL, (size_t)comm->size * sizeof(outbox), PROT_READ | PROT_WRITE,
                              MAP_SHARED, file, 0)
                       : MAP_FAILED;
    close(file);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool is_on_one_host(const dsv4_comm *comm)
{
    for (size_t rank = 1; rank < dsv4_comm_size(comm); rank++)
        if (strcmp(dsv4_comm_host(comm, rank), dsv4_comm_host(comm, 0)) != 0)
            return false;
    return true;
}

static dsv4_status agree_on_memory(dsv4_all_gather *g, char name[NAME_BYTES], int file,
                                   dsv4_error *err)
{
    dsv4_comm *comm = g->comm;
    const dsv4_status status = dsv4_comm_broadcast(comm, name, NAME_BYTES, err);
    g->outboxes = map_outboxes(comm, comm->rank == 0 || !*name ? file : shm_open(name, O_RDWR, 0));
    DSV4_TRY(status);
    bool has_memory = g->outboxes, all[DSV4_MAX_RANKS];
    DSV4_TRY(dsv4_comm_gather_to_all(comm, &has_memory, sizeof has_memory, all, err));
    if (memchr(all, false, (size_t)comm->size))
        dsv4_all_gather_close(g);
    return DSV4_OK;
}

static dsv4_status share_memory(dsv4_all_gather *g, dsv4_error *err)
{
    char name[NAME_BYTES] = "";
    unsigned long long number;
    int file = -1;
    if (g->comm->rank == 0 && getentropy(&number, sizeof number) == 0) {
        snprintf(name, sizeof name, "/dsv4-%016llx", number);
        file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    }
    const dsv4_status status = agree_on_memory(g, name, file, err);
    if (file >= 0)
        shm_unlink(name);
    return status;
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
    munmap(gather->outboxes, (size_t)gather->comm->size * sizeof(outbox));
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
