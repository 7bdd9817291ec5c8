#include "rank/engine/scheduler/run_queue.h"

#include <string.h>

void dsv4_run_queue_init(dsv4_run_queue *queue, size_t most_running, dsv4_arena *arena)
{
    *queue = (dsv4_run_queue){
        .waiting_end = &queue->waiting,
        .running = dsv4_arena_take(arena, most_running, sizeof(dsv4_sequence *)),
        .most_running = most_running,
    };
}

static void enqueue(dsv4_run_queue *queue, dsv4_sequence **link, dsv4_sequence *sequence)
{
    sequence->next = *link;
    *link = sequence;
    if (!sequence->next)
        queue->waiting_end = &sequence->next;
    queue->waiting_count++;
    if (sequence->group)
        sequence->group->waiting++;
}

static void unqueue(dsv4_run_queue *queue, dsv4_sequence **link)
{
    if ((*link)->group)
        (*link)->group->waiting--;
    *link = (*link)->next;
    if (!*link)
        queue->waiting_end = link;
    queue->waiting_count--;
}

void dsv4_run_queue_add(dsv4_run_queue *queue, dsv4_sequence *sequence)
{
    enqueue(queue, queue->waiting_end, sequence);
}

void dsv4_run_queue_add_first(dsv4_run_queue *queue, dsv4_sequence *sequence)
{
    enqueue(queue, &queue->waiting, sequence);
}

void dsv4_run_queue_start(dsv4_run_queue *queue, dsv4_sequence **link)
{
    (*link)->running = true;
    if ((*link)->group)
        (*link)->group->running++;
    queue->running[queue->running_count++] = *link;
    unqueue(queue, link);
}

static void remove_running(dsv4_run_queue *queue, dsv4_sequence *sequence)
{
    size_t age = 0;
    while (queue->running[age] != sequence)
        age++;
    memmove(queue->running + age, queue->running + age + 1,
            (--queue->running_count - age) * sizeof(dsv4_sequence *));
    sequence->running = false;
    if (sequence->group)
        sequence->group->running--;
}

static void remove_waiting(dsv4_run_queue *queue, dsv4_sequence *sequence)
{
    dsv4_sequence **link = &queue->waiting;
    while (*link != sequence)
        link = &(*link)->next;
    unqueue(queue, link);
}

void dsv4_run_queue_remove(dsv4_run_queue *queue, dsv4_sequence *sequence)
{
    (sequence->running ? remove_running : remove_waiting)(queue, sequence);
}
