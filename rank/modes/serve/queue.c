#include "rank/modes/serve/queue.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/sleep.h"

dsv4_status dsv4_queue_open(dsv4_queue *queue, dsv4_error *err)
{
    *queue = (dsv4_queue){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), PTHREAD_MUTEX_INITIALIZER,
                          PTHREAD_COND_INITIALIZER, .requests_end = &queue->requests};
    return queue->signal >= 0 ? DSV4_OK
                              : DSV4_FAIL(err, "cannot make an eventfd: %s", strerror(errno));
}

void dsv4_queue_free(dsv4_queue *queue)
{
    close(queue->signal);
    dsv4_buffer_free(&queue->outputs);
}

void dsv4_queue_add(dsv4_queue *queue, dsv4_request *request)
{
    pthread_mutex_lock(&queue->lock);
    *queue->requests_end = request;
    queue->requests_end = &request->next;
    pthread_cond_signal(&queue->has_requests);
    pthread_mutex_unlock(&queue->lock);
}

dsv4_loop_status dsv4_queue_status(dsv4_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    const dsv4_loop_status status = queue->status;
    pthread_mutex_unlock(&queue->lock);
    return status;
}

dsv4_loop_status dsv4_queue_collect(dsv4_queue *queue, dsv4_buffer *outputs)
{
    eventfd_read(queue->signal, &(eventfd_t){0});
    pthread_mutex_lock(&queue->lock);
    *outputs = queue->outputs;
    queue->outputs = (dsv4_buffer){0};
    const dsv4_loop_status status = queue->status;
    pthread_mutex_unlock(&queue->lock);
    return status;
}

dsv4_request *dsv4_queue_take(dsv4_queue *queue, double seconds)
{
    pthread_mutex_lock(&queue->lock);
    if (!queue->requests && seconds > 0)
        dsv4_sleep_on(&queue->has_requests, &queue->lock, seconds);
    dsv4_request *requests = queue->requests;
    queue->requests = NULL;
    queue->requests_end = &queue->requests;
    pthread_mutex_unlock(&queue->lock);
    return requests;
}

dsv4_status dsv4_queue_post(dsv4_queue *queue, dsv4_buffer *outputs, const dsv4_loop_status *status,
                            dsv4_error *err)
{
    pthread_mutex_lock(&queue->lock);
    if (outputs->size > 0 && !outputs->failed)
        dsv4_buffer_append(&queue->outputs, outputs->data, outputs->size);
    const bool failed = outputs->failed || queue->outputs.failed;
    queue->status = *status;
    pthread_mutex_unlock(&queue->lock);
    if (outputs->size > 0)
        eventfd_write(queue->signal, 1);
    outputs->size = 0;
    return failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_queue_close(dsv4_queue *queue, const char *why)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->status.phase != DSV4_CLOSED)
        dsv4_error_set(&queue->why_closed, "%s", why);
    queue->status.phase = DSV4_CLOSED;
    pthread_mutex_unlock(&queue->lock);
    eventfd_write(queue->signal, 1);
}
