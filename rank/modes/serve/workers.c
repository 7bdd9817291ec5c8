#include "rank/modes/serve/workers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MOST_THREADS = 64 };

struct dsv4_workers {
    int signal; /* readable when a task has ended */
    struct event *event;
    pthread_t threads[MOST_THREADS];
    size_t thread_count;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    dsv4_worker_task *waiting, *ended;
    size_t small_tasks, large_tasks; /* waiting or running */
    size_t weight_taken;
    bool runs_large, stops;
};

static void append(dsv4_worker_task **list, dsv4_worker_task *task)
{
    while (*list)
        list = &(*list)->next;
    task->next = NULL;
    *list = task;
}

static dsv4_worker_task *take(dsv4_workers *w)
{
    dsv4_worker_task **next = NULL;
    for (dsv4_worker_task **link = &w->waiting; *link; link = &(*link)->next)
        if (!((*link)->weight && w->runs_large) && (!next || (*link)->turn < (*next)->turn))
            next = link;
    if (!next)
        return NULL;
    dsv4_worker_task *task = *next;
    *next = task->next;
    w->runs_large |= task->weight > 0;
    w->weight_taken += task->weight;
    return task;
}

static void *work(void *context)
{
    dsv4_workers *w = context;
    pthread_mutex_lock(&w->lock);
    while (!w->stops) {
        dsv4_worker_task *task = take(w);
        if (!task) {
            pthread_cond_wait(&w->has_work, &w->lock);
            continue;
        }
        pthread_mutex_unlock(&w->lock);
        task->run(task->context);
        pthread_mutex_lock(&w->lock);
        w->runs_large &= task->weight == 0;
        --*(task->weight ? &w->large_tasks : &w->small_tasks);
        append(&w->ended, task);
        eventfd_write(w->signal, 1);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void on_signal(evutil_socket_t socket, short events, void *context)
{
    (void)events;
    dsv4_workers *w = context;
    eventfd_read(socket, &(eventfd_t){0});
    pthread_mutex_lock(&w->lock);
    dsv4_worker_task *task = w->ended;
    w->ended = NULL;
    pthread_mutex_unlock(&w->lock);
    for (dsv4_worker_task *next; task; task = next) {
        next = task->next;
        task->done(task->context);
    }
}

static bool add_thread(dsv4_workers *w)
{
    const bool added = w->thread_count < MOST_THREADS &&
                       pthread_create(&w->threads[w->thread_count], NULL, work, w) == 0;
    w->thread_count += added;
    return added;
}

dsv4_status dsv4_workers_start(struct event_base *base, dsv4_workers **out, dsv4_error *err)
{
    dsv4_workers *w = *out = malloc(sizeof *w);
    if (!w)
        return DSV4_NO_MEMORY(err);
    *w = (dsv4_workers){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .lock = PTHREAD_MUTEX_INITIALIZER,
                        .has_work = PTHREAD_COND_INITIALIZER};
    if (w->signal < 0)
        return DSV4_FAIL(err, "cannot make an eventfd: %s", strerror(errno));
    w->event = event_new(base, w->signal, EV_READ | EV_PERSIST, on_signal, w);
    if (!w->event || event_add(w->event, NULL) != 0)
        return DSV4_NO_MEMORY(err);
    return add_thread(w) ? DSV4_OK : DSV4_FAIL(err, "cannot start a thread");
}

void dsv4_workers_submit(dsv4_workers *w, dsv4_worker_task *task)
{
    pthread_mutex_lock(&w->lock);
    append(&w->waiting, task);
    /* Lighter ones pass it only until as much as its own weight has been taken. */
    task->turn = task->weight ? w->weight_taken + task->weight : 0;
    ++*(task->weight ? &w->large_tasks : &w->small_tasks);
    const size_t needed = w->small_tasks + (w->large_tasks > 0);
    pthread_cond_signal(&w->has_work);
    pthread_mutex_unlock(&w->lock);
    if (needed > w->thread_count)
        add_thread(w); /* failing that, the task waits for one */
}

void dsv4_workers_free(dsv4_workers *w)
{
    if (!w)
        return;
    pthread_mutex_lock(&w->lock);
    w->stops = true;
    pthread_cond_broadcast(&w->has_work);
    pthread_mutex_unlock(&w->lock);
    for (size_t i = 0; i < w->thread_count; i++)
        pthread_join(w->threads[i], NULL);
    if (w->event)
        event_free(w->event);
    if (w->signal >= 0)
        close(w->signal);
    free(w);
}
