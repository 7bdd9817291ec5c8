/* A group is a list of ranks and a range of tags. An MPI communicator would have to be made by a
 * collective, which cannot be withdrawn when a rank fails before it joins in. */
#include "comm/internal.h"

enum { WHOLE, STAGES, SHARDS, REPLICA };

void *dsv4_world_take(dsv4_world *world, size_t count, size_t item_bytes)
{
    pthread_mutex_lock(&world->lock);
    void *memory = dsv4_arena_take(&world->arena, count, item_bytes);
    pthread_mutex_unlock(&world->lock);
    return memory;
}

/* Its members are `count` of the world's ranks from `first` on, `stride` apart. A replica's has
 * rank 0 before those. */
static dsv4_comm *make_group(dsv4_world *world, int label, size_t first, size_t stride,
                             size_t count)
{
    const int leaders = label == REPLICA, size = leaders + (int)count;
    dsv4_comm *group = dsv4_world_take(world, 1, sizeof *group);
    int *members = dsv4_world_take(world, (size_t)size, sizeof *members);
    if (!group || !members)
        return NULL;
    for (size_t i = 0; i < count; i++)
        members[leaders + (int)i] = (int)(first + i * stride);
    *group = (dsv4_comm){.world = world,
                         .rank = leaders + (world->rank - (int)first) / (int)stride,
                         .size = size,
                         .first_tag = TAG_FIRST_GROUP + label * TAGS_PER_GROUP,
                         .members = members,
                         .collective.done = true};
    return group;
}

dsv4_comm *dsv4_whole_group(dsv4_world *world)
{
    return make_group(world, WHOLE, 0, 1, (size_t)world->size);
}

dsv4_comm *dsv4_stages_group(dsv4_comm *job, dsv4_grid grid)
{
    dsv4_place first = dsv4_place_of(grid, (size_t)job->rank);
    first.stage = 0;
    return make_group(job->world, STAGES, dsv4_rank_at(grid, first), grid.shards, grid.stages);
}

dsv4_comm *dsv4_shards_group(dsv4_comm *job, dsv4_grid grid)
{
    const size_t first = (size_t)job->rank / grid.shards * grid.shards;
    return make_group(job->world, SHARDS, first, 1, grid.shards);
}

dsv4_comm *dsv4_replica_group(dsv4_comm *job, dsv4_grid grid, size_t replica, bool as_leader)
{
    dsv4_comm *group = make_group(job->world, REPLICA, dsv4_rank_at(grid, (dsv4_place){replica}),
                                  grid.shards, grid.stages);
    if (group && as_leader)
        group->rank = 0;
    return group;
}

size_t dsv4_comm_rank(const dsv4_comm *comm)
{
    return (size_t)comm->rank;
}

size_t dsv4_comm_size(const dsv4_comm *comm)
{
    return (size_t)comm->size;
}

size_t dsv4_comm_job_rank(const dsv4_comm *comm, size_t rank)
{
    return (size_t)comm->members[rank];
}

const char *dsv4_comm_host(const dsv4_comm *comm, size_t rank)
{
    return comm->world->hosts[comm->members[rank]];
}
