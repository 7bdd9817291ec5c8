#include "rank/api/responses/store.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/text/python_json.h"

/* As text, it is small and shares nothing between threads. */
typedef struct dsv4_stored_response {
    uint64_t caller;
    char id[64];
    TAILQ_ENTRY(dsv4_stored_response) link;
    size_t size;
    char text[];
} entry;

static int compare(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    return a->caller != b->caller ? (a->caller > b->caller ? 1 : -1) : strcmp(a->id, b->id);
}

void dsv4_response_store_init(dsv4_response_store *store, size_t most_bytes)
{
    *store = (dsv4_response_store){PTHREAD_MUTEX_INITIALIZER, .most_bytes = most_bytes};
    TAILQ_INIT(&store->entries);
}

static void drop_until(dsv4_response_store *store, size_t bytes)
{
    for (entry *oldest = TAILQ_FIRST(&store->entries), *next; store->bytes > bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        TAILQ_REMOVE(&store->entries, oldest, link);
        tdelete(oldest, &store->index, compare);
        store->bytes -= sizeof *oldest + oldest->size;
        free(oldest);
    }
}

void dsv4_response_store_free(dsv4_response_store *store)
{
    drop_until(store, 0);
}

void dsv4_response_store_put(dsv4_response_store *store, uint64_t caller, const char *id,
                             const json_t *items)
{
    dsv4_buffer text = {0};
    dsv4_json_print(items, &text);
    const size_t bytes = sizeof(entry) + text.size;
    entry *added = text.failed || bytes > store->most_bytes ? NULL : malloc(bytes);
    if (added) {
        *added = (entry){caller, .size = text.size};
        snprintf(added->id, sizeof added->id, "%s", id);
        memcpy(added->text, text.data, text.size);
    }
    dsv4_buffer_free(&text);
    if (!added)
        return;
    pthread_mutex_lock(&store->lock);
    drop_until(store, store->most_bytes - bytes);
    entry *const *place = tsearch(added, &store->index, compare);
    if (place && *place == added) {
        TAILQ_INSERT_TAIL(&store->entries, added, link);
        store->bytes += bytes;
    } else {
        free(added);
    }
    pthread_mutex_unlock(&store->lock);
}

dsv4_status dsv4_response_store_get(dsv4_response_store *store, uint64_t caller, const char *id,
                                    json_t **out, dsv4_error *err)
{
    *out = NULL;
    entry wanted = {caller};
    snprintf(wanted.id, sizeof wanted.id, "%s", id);
    dsv4_buffer text = {0};
    pthread_mutex_lock(&store->lock);
    entry *const *found = tfind(&wanted, &store->index, compare);
    if (found) {
        TAILQ_REMOVE(&store->entries, *found, link);
        TAILQ_INSERT_TAIL(&store->entries, *found, link);
        dsv4_buffer_append(&text, (*found)->text, (*found)->size);
    }
    pthread_mutex_unlock(&store->lock);
    const dsv4_status status = text.failed ? DSV4_NO_MEMORY(err)
                               : found
                                   ? dsv4_json_parse(text.data, text.size, out, &(bool){false}, err)
                                   : DSV4_OK;
    dsv4_buffer_free(&text);
    return status;
}
