/* A token's rows take less time to copy from the page cache than all the threads take to wake. So
 * one thread starts, and each calls another only if it must wait for the disk or much is left. */
#include "rank/model/layers/engram_reader.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 16, LONGEST_BATCH = 16 };

typedef struct {
    dsv4_engram_reader *reader;
    pthread_t thread;
    uint8_t *scratch;
} worker;

struct dsv4_engram_reader {
    const dsv4_engram_order *orders;
    size_t order_count, worker_count;
    worker workers[THREADS];
    uint8_t *scratch; /* the caller's, followed by the workers' */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t work_waits, batch_ended;
    size_t row_count, foreseen; /* of each order */
    size_t claimed, end; /* counting the rows of all orders in turn, and then the foreseen ones */
    size_t busy;         /* threads that hold a batch */
    size_t filled[DSV4_MAX_LAYERS];
    bool closing;
    dsv4_status status;
    dsv4_error error;
};

static dsv4_status read_batch(dsv4_engram_reader *reader, const dsv4_engram_order *order,
                              size_t first, size_t count, uint8_t *scratch, dsv4_error *err)
{
    const dsv4_engram_table *table = &order->table;
    size_t missed[LONGEST_BATCH], miss_count = 0;
    for (size_t i = first; i < first + count; i++)
        if (!dsv4_engram_table_try(table, order->rows[i], scratch,
                                   order->values + i * table->row_size))
            missed[miss_count++] = i;
    if (miss_count > 0)
        pthread_cond_signal(&reader->work_waits);
    for (const size_t *i = missed; i < missed + miss_count; i++)
        DSV4_TRY(dsv4_engram_table_read(table, order->rows[*i], scratch,
                                        order->values + *i * table->row_size, err));
    return DSV4_OK;
}

static size_t wanted_rows(const dsv4_engram_reader *reader)
{
    return reader->order_count * reader->row_count;
}

/* This and the next are called with the lock, which they give up meanwhile. */
static void announce_batch(dsv4_engram_reader *reader)
{
    const size_t at = reader->claimed - wanted_rows(reader), first = at % reader->foreseen;
    const size_t count = dsv4_min(LONGEST_BATCH, reader->foreseen - first);
    const dsv4_engram_order *order = &reader->orders[at / reader->foreseen];
    uint64_t rows[LONGEST_BATCH]; /* a copy, so that a stop need not wait */
    memcpy(rows, order->rows + reader->row_count + first, count * sizeof *rows);
    reader->claimed += count;
    pthread_mutex_unlock(&reader->lock);
    for (size_t i = 0; i < count; i++)
        dsv4_engram_table_announce(&order->table, rows[i]);
    pthread_mutex_lock(&reader->lock);
}

static void take_batch(dsv4_engram_reader *reader, uint8_t *scratch)
{
    const size_t order = reader->claimed / reader->row_count;
    const size_t first = reader->claimed % reader->row_count;
    const size_t fair_share = dsv4_ceil_div(wanted_rows(reader) - reader->claimed, THREADS);
    const size_t count = dsv4_min(dsv4_min(fair_share, LONGEST_BATCH), reader->row_count - first);
    reader->claimed += count;
    reader->busy++;
    pthread_mutex_unlock(&reader->lock);

    if (fair_share > LONGEST_BATCH)
        pthread_cond_signal(&reader->work_waits);
    dsv4_error err;
    const dsv4_status status =
        read_batch(reader, &reader->orders[order], first, count, scratch, &err);

    pthread_mutex_lock(&reader->lock);
    reader->busy--;
    reader->filled[order] += count;
    if (status != DSV4_OK && reader->status == DSV4_OK) {
        reader->status = status;
        reader->error = err;
        reader->end = reader->claimed;
    }
    if (reader->busy == 0 || reader->filled[order] == reader->row_count)
        pthread_cond_signal(&reader->batch_ended);
}

static void *work(void *argument)
{
    const worker *self = argument;
    dsv4_engram_reader *reader = self->reader;
    pthread_mutex_lock(&reader->lock);
    while (!reader->closing)
        if (reader->claimed >= reader->end)
            pthread_cond_wait(&reader->work_waits, &reader->lock);
        else if (reader->claimed < wanted_rows(reader))
            take_batch(reader, self->scratch);
        else
            announce_batch(reader);
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

void dsv4_engram_reader_stop(dsv4_engram_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    reader->end = reader->claimed;
    while (reader->busy > 0)
        pthread_cond_wait(&reader->batch_ended, &reader->lock);
    pthread_mutex_unlock(&reader->lock);
}

void dsv4_engram_reader_start(dsv4_engram_reader *reader, size_t row_count, size_t foreseen)
{
    pthread_mutex_lock(&reader->lock);
    reader->row_count = row_count;
    reader->foreseen = foreseen;
    reader->claimed = 0;
    reader->end = reader->order_count * (row_count + foreseen);
    memset(reader->filled, 0, reader->order_count * sizeof *reader->filled);
    reader->status = DSV4_OK;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_signal(&reader->work_waits);
}

dsv4_status dsv4_engram_reader_wait(dsv4_engram_reader *reader, size_t order, dsv4_error *err)
{
    pthread_mutex_lock(&reader->lock);
    while (reader->status == DSV4_OK && reader->filled[order] < reader->row_count)
        if (reader->claimed < (order + 1) * reader->row_count)
            take_batch(reader, reader->scratch);
        else
            pthread_cond_wait(&reader->batch_ended, &reader->lock);
    const dsv4_status status = reader->status;
    if (status != DSV4_OK)
        *err = reader->error;
    pthread_mutex_unlock(&reader->lock);
    return status;
}

static dsv4_status start_workers(dsv4_engram_reader *reader, dsv4_error *err)
{
    size_t row_bytes = 1;
    for (size_t i = 0; i < reader->order_count; i++)
        row_bytes = dsv4_max(row_bytes, dsv4_engram_row_bytes(&reader->orders[i].table));
    reader->scratch = calloc(THREADS + 1, row_bytes);
    if (!reader->scratch)
        return DSV4_NO_MEMORY(err);

    sigset_t all, before; /* the workers inherit the mask, and leave signals to other threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int fault = 0;
    while (!fault && reader->worker_count < THREADS) {
        worker *next = &reader->workers[reader->worker_count];
        next->reader = reader;
        next->scratch = reader->scratch + (reader->worker_count + 1) * row_bytes;
        fault = pthread_create(&next->thread, NULL, work, next);
        reader->worker_count += !fault;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (fault)
        return DSV4_FAIL(err, "cannot start %d threads to read the Engram tables: %s", THREADS,
                         strerror(fault));
    return DSV4_OK;
}

dsv4_status dsv4_engram_reader_create(const dsv4_engram_order *orders, size_t order_count,
                                      dsv4_engram_reader **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_engram_reader *reader = malloc(sizeof *reader);
    if (!reader)
        return DSV4_NO_MEMORY(err);
    *reader = (dsv4_engram_reader){orders, order_count, .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .work_waits = PTHREAD_COND_INITIALIZER,
                                   .batch_ended = PTHREAD_COND_INITIALIZER};
    const dsv4_status status = start_workers(reader, err);
    if (status == DSV4_OK)
        *out = reader;
    else
        dsv4_engram_reader_free(reader);
    return status;
}

void dsv4_engram_reader_free(dsv4_engram_reader *reader)
{
    if (!reader)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->closing = true;
    pthread_cond_broadcast(&reader->work_waits);
    pthread_mutex_unlock(&reader->lock);
    for (size_t i = 0; i < reader->worker_count; i++)
        pthread_join(reader->workers[i].thread, NULL);
    free(reader->scratch);
    free(reader);
}
