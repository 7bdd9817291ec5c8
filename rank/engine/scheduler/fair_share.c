#include "rank/engine/scheduler/fair_share.h"

static dsv4_sequence_group **link_to(dsv4_groups *groups, const dsv4_sequence_group *group)
{
    dsv4_sequence_group **link = &groups->first;
    while (*link != group)
        link = &(*link)->next;
    return link;
}

static size_t wanted(const dsv4_sequence_group *group)
{
    return group->running + group->waiting;
}

void dsv4_groups_enter(dsv4_groups *groups, dsv4_sequence_group *group)
{
    if (!group || wanted(group) > 0)
        return;
    *group = (dsv4_sequence_group){.arrival = ++groups->arrivals};
    *link_to(groups, NULL) = group;
}

void dsv4_groups_leave(dsv4_groups *groups, dsv4_sequence_group *group)
{
    if (group && wanted(group) == 0)
        *link_to(groups, group) = group->next;
}

void dsv4_groups_rotate(dsv4_groups *groups)
{
    dsv4_sequence_group *served = NULL, **served_end = &served, **link = &groups->first;
    for (dsv4_sequence_group *group; (group = *link);) {
        if (group->was_served) {
            *link = group->next;
            *served_end = group;
            served_end = &group->next;
        } else {
            link = &group->next;
        }
        group->was_served = false;
    }
    *served_end = NULL;
    *link = served;
}

static size_t slots_taken(const dsv4_groups *groups, size_t each)
{
    size_t sum = 0;
    for (const dsv4_sequence_group *group = groups->first; group; group = group->next)
        sum += dsv4_min(wanted(group), each);
    return sum;
}

dsv4_slot_share dsv4_share_slots(const dsv4_groups *groups, size_t slots)
{
    dsv4_slot_share share = {1};
    for (size_t most = slots; share.each < most;) {
        const size_t middle = (share.each + most + 1) / 2;
        if (slots_taken(groups, middle) <= slots)
            share.each = middle;
        else
            most = middle - 1;
    }
    for (const dsv4_sequence_group *group = groups->first; group; group = group->next)
        share.unmet += dsv4_min(group->waiting, share.each - dsv4_min(share.each, group->running));
    return share;
}

dsv4_sequence *dsv4_beyond_share(const dsv4_run_queue *queue, size_t most)
{
    dsv4_sequence *found = NULL;
    for (size_t age = queue->running_count; age-- > 0;) {
        dsv4_sequence *sequence = queue->running[age];
        if (!dsv4_sequence_is_in_flight(sequence) && sequence->group->running > most) {
            found = sequence;
            most = sequence->group->running;
        }
    }
    return found;
}
