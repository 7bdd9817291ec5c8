/* A group is a list of ranks and a range of tags. An MPI communicator would have to be made by a
 * collective, which cannot be withdrawn when a rank fails before it joins in. */
#include "comm/internal.h"

/* Its members are the world's ranks from `first` on, `stride` apart. */
static dsv4_comm *make_group(dsv4_world *world, int first, int stride, int size, int label)
{
    dsv4_comm *group = dsv4_arena_take(&world->arena, 1, sizeof *group);
    int *members = dsv4_arena_take(&world->arena, (size_t)size, sizeof *members);
    if (!group || !members)
        return NULL;
    for (int i = 0; i < size; i++)
        members[i] = first + i * stride;
    *group = (dsv4_comm){.world = world,
                         .rank = (world->rank - first) / stride,
                         .size = size,
                         .first_tag = TAG_FIRST_GROUP + label * TAGS_PER_GROUP,
                         .members = members,
                         .collective.done = true};
    return group;
}

dsv4_comm *dsv4_whole_group(dsv4_world *world)
{
    return make_group(world, 0, 1, world->size, DSV4_AXES);
}

dsv4_status dsv4_comm_along(dsv4_comm *job, dsv4_grid grid, dsv4_axis axis, dsv4_comm **out,
                            dsv4_error *err)
{
    dsv4_world *world = job->world;
    int ranks = 1, stride = 1;
    for (dsv4_axis each = 0; each < DSV4_AXES; each++) {
        ranks *= (int)grid.sizes[each];
        stride *= each > axis ? (int)grid.sizes[each] : 1;
    }
    if (ranks != world->size)
        return DSV4_FAIL(err, "a grid of %d ranks cannot be laid over %d", ranks, world->size);
    const int size = (int)grid.sizes[axis], place = world->rank / stride % size;
    *out = make_group(world, world->rank - place * stride, stride, size, (int)axis);
    return *out ? DSV4_OK : DSV4_NO_MEMORY(err);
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
