#include "rank/modes/serve/queue.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/sleep.h"

dsv4_status dsv4_queue_open(dsv4_queue *desk, dsv4_error *err)
{
    *desk = (dsv4_queue){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), PTHREAD_MUTEX_INITIALIZER,
                         PTHREAD_COND_INITIALIZER, .tickets_end = &desk->tickets};
    return desk->bell >= 0 ? DSV4_OK
                           : DSV4_FAIL(err, "cannot make an eventfd: %s", strerror(errno));
}

void dsv4_queue_free(dsv4_queue *desk)
{
    close(desk->bell);
    dsv4_buffer_free(&desk->news);
}

void dsv4_queue_hand_in(dsv4_queue *desk, dsv4_ticket *ticket)
{
    pthread_mutex_lock(&desk->lock);
    *desk->tickets_end = ticket;
    desk->tickets_end = &ticket->next;
    pthread_cond_signal(&desk->has_tickets);
    pthread_mutex_unlock(&desk->lock);
}

dsv4_loop_status dsv4_queue_status(dsv4_queue *desk)
{
    pthread_mutex_lock(&desk->lock);
    const dsv4_loop_status status = desk->status;
    pthread_mutex_unlock(&desk->lock);
    return status;
}

dsv4_loop_status dsv4_queue_collect(dsv4_queue *desk, dsv4_buffer *news)
{
    eventfd_read(desk->bell, &(eventfd_t){0});
    dsv4_buffer emptied = *news;
    emptied.size = 0;
    pthread_mutex_lock(&desk->lock);
    *news = desk->news;
    desk->news = emptied;
    const dsv4_loop_status status = desk->status;
    pthread_mutex_unlock(&desk->lock);
    return status;
}

dsv4_ticket *dsv4_queue_take(dsv4_queue *desk, double seconds)
{
    pthread_mutex_lock(&desk->lock);
    if (!desk->tickets && seconds > 0)
        dsv4_sleep_on(&desk->has_tickets, &desk->lock, seconds);
    dsv4_ticket *tickets = desk->tickets;
    desk->tickets = NULL;
    desk->tickets_end = &desk->tickets;
    pthread_mutex_unlock(&desk->lock);
    return tickets;
}

dsv4_status dsv4_queue_post(dsv4_queue *desk, dsv4_buffer *news, const dsv4_loop_status *status,
                            dsv4_error *err)
{
    pthread_mutex_lock(&desk->lock);
    if (news->size > 0 && !news->failed)
        dsv4_buffer_append(&desk->news, news->data, news->size);
    const bool failed = news->failed || desk->news.failed;
    desk->status = *status;
    pthread_mutex_unlock(&desk->lock);
    if (news->size > 0)
        eventfd_write(desk->bell, 1);
    news->size = 0;
    return failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_queue_close(dsv4_queue *desk, const char *why)
{
    pthread_mutex_lock(&desk->lock);
    if (desk->status.phase != DSV4_CLOSED)
        dsv4_error_set(&desk->farewell, "%s", why);
    desk->status.phase = DSV4_CLOSED;
    pthread_mutex_unlock(&desk->lock);
    eventfd_write(desk->bell, 1);
}
