/* On 8 ranks: the groups of a 2 x 2 x 2 grid have the right members, and their messages do not mix
 * even where two groups join the same ranks. */
#include "comm/channel.h"

static dsv4_status check_group(dsv4_comm *job, dsv4_comm *group, size_t bit, dsv4_error *err)
{
    const size_t rank = dsv4_comm_rank(job);
    size_t members[2];
    DSV4_TRY(dsv4_comm_gather_to_all(group, &rank, sizeof rank, members, err));
    if (members[0] != (rank & ~bit) || members[1] != (rank | bit) ||
        dsv4_comm_job_rank(group, 1) != members[1] || members[dsv4_comm_rank(group)] != rank)
        return DSV4_FAIL(err, "a group joins ranks %zu and %zu", members[0], members[1]);

    /* With the same label, they are sent in one order and asked for in the other. */
    dsv4_comm *const comms[] = {job, group};
    const bool sends = rank == members[0];
    for (size_t turn = 0; turn < 2; turn++) {
        const size_t i = sends ? turn : 1 - turn, peer = i == 0 ? rank ^ bit : sends;
        dsv4_channel *channel;
        void *draft;
        const void *message;
        if (sends) {
            DSV4_TRY(dsv4_channel_open_to(comms[i], peer, peer + 1, 0, sizeof i, &channel, err));
            DSV4_TRY(dsv4_channel_draft(channel, &draft, err));
            *(size_t *)draft = i;
            dsv4_channel_send(channel, sizeof i);
            continue;
        }
        DSV4_TRY(dsv4_channel_open_from(comms[i], peer, 0, sizeof i, &channel, err));
        DSV4_TRY(dsv4_channel_receive(channel, &message, err));
        if (*(const size_t *)message != i)
            return DSV4_FAIL(err, "a message came in another group than it was sent in");
    }
    return dsv4_comm_barrier(job, err);
}

static dsv4_status check_groups(dsv4_comm *job, void *context, dsv4_error *err)
{
    (void)context;
    const dsv4_grid grid = {2, 2, 2};
    DSV4_TRY(check_group(job, dsv4_stages_group(job, grid), 2, err));
    return check_group(job, dsv4_shards_group(job, grid), 1, err);
}

int main(void)
{
    return dsv4_comm_run(check_groups, NULL);
}
