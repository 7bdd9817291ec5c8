#include "rank/engine/scheduler/run_queue.h"

#include <string.h>

void dsv4_roster_init(dsv4_roster *roster, size_t most_running, dsv4_arena *arena)
{
    *roster = (dsv4_roster){
        .queue_end = &roster->queue,
        .running = dsv4_arena_take(arena, most_running, sizeof(dsv4_sequence *)),
        .most_running = most_running,
    };
}

static void enqueue(dsv4_roster *roster, dsv4_sequence **link, dsv4_sequence *sequence)
{
    sequence->next = *link;
    *link = sequence;
    if (!sequence->next)
        roster->queue_end = &sequence->next;
    roster->waiting_count++;
    if (sequence->group)
        sequence->group->waiting++;
}

static void unqueue(dsv4_roster *roster, dsv4_sequence **link)
{
    if ((*link)->group)
        (*link)->group->waiting--;
    *link = (*link)->next;
    if (!*link)
        roster->queue_end = link;
    roster->waiting_count--;
}

void dsv4_roster_add(dsv4_roster *roster, dsv4_sequence *sequence)
{
    enqueue(roster, roster->queue_end, sequence);
}

void dsv4_roster_add_first(dsv4_roster *roster, dsv4_sequence *sequence)
{
    enqueue(roster, &roster->queue, sequence);
}

void dsv4_roster_start(dsv4_roster *roster, dsv4_sequence **link)
{
    (*link)->running = true;
    if ((*link)->group)
        (*link)->group->running++;
    roster->running[roster->running_count++] = *link;
    unqueue(roster, link);
}

static void remove_running(dsv4_roster *roster, dsv4_sequence *sequence)
{
    size_t age = 0;
    while (roster->running[age] != sequence)
        age++;
    memmove(roster->running + age, roster->running + age + 1,
            (--roster->running_count - age) * sizeof(dsv4_sequence *));
    sequence->running = false;
    if (sequence->group)
        sequence->group->running--;
}

static void remove_waiting(dsv4_roster *roster, dsv4_sequence *sequence)
{
    dsv4_sequence **link = &roster->queue;
    while (*link != sequence)
        link = &(*link)->next;
    unqueue(roster, link);
}

void dsv4_roster_remove(dsv4_roster *roster, dsv4_sequence *sequence)
{
    (sequence->running ? remove_running : remove_waiting)(roster, sequence);
}
