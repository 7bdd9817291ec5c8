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
    size_t starts[3]; /* of each part, and their end */
    char text[];
} entry;

typedef struct dsv4_response_owner {
    uint64_t caller;
    size_t bytes;
    TAILQ_HEAD(, dsv4_stored_response) entries; /* the least recently used first */
    SLIST_ENTRY(dsv4_response_owner) link;
} owner;

static int compare(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    return a->caller != b->caller ? (a->caller > b->caller ? 1 : -1) : strcmp(a->id, b->id);
}

void dsv4_response_store_init(dsv4_response_store *store, size_t most_bytes)
{
    *store = (dsv4_response_store){PTHREAD_MUTEX_INITIALIZER, .most_bytes = most_bytes};
}

/* NULL if memory runs out. */
static owner *owner_of(dsv4_response_store *store, uint64_t caller)
{
    owner *each;
    SLIST_FOREACH(each, &store->owners, link)
    if (each->caller == caller)
        return each;
    if ((each = calloc(1, sizeof *each))) {
        each->caller = caller;
        TAILQ_INIT(&each->entries);
        SLIST_INSERT_HEAD(&store->owners, each, link);
    }
    return each;
}

static void drop_until(dsv4_response_store *store, size_t bytes)
{
    while (store->bytes > bytes) {
        owner *largest = SLIST_FIRST(&store->owners);
        for (owner *each = largest; each; each = SLIST_NEXT(each, link))
            largest = each->bytes > largest->bytes ? each : largest;
        // NOLINTBEGIN(clang-analyzer-*): someone holds the bytes, and the list is relinked
        entry *oldest = TAILQ_FIRST(&largest->entries);
        TAILQ_REMOVE(&largest->entries, oldest, link);
        // NOLINTEND(clang-analyzer-*)
        tdelete(oldest, &store->index, compare);
        largest->bytes -= sizeof *oldest + oldest->starts[2];
        store->bytes -= sizeof *oldest + oldest->starts[2];
        free(oldest);
    }
}

void dsv4_response_store_free(dsv4_response_store *store)
{
    drop_until(store, 0);
    for (owner *each = SLIST_FIRST(&store->owners), *next; each; each = next) {
        next = SLIST_NEXT(each, link);
        free(each);
    }
    SLIST_INIT(&store->owners);
}

void dsv4_response_store_put(dsv4_response_store *store, uint64_t caller, const char *id,
                             const json_t *input, const json_t *output)
{
    dsv4_buffer text = {0};
    dsv4_json_print(input, &text);
    const size_t input_size = text.size;
    dsv4_json_print(output, &text);
    const size_t bytes = sizeof(entry) + text.size;
    entry *added = text.failed || bytes > store->most_bytes ? NULL : malloc(bytes);
    if (added) {
        *added = (entry){caller, .starts = {0, input_size, text.size}};
        snprintf(added->id, sizeof added->id, "%s", id);
        memcpy(added->text, text.data, text.size);
    }
    dsv4_buffer_free(&text);
    if (!added)
        return;
    pthread_mutex_lock(&store->lock);
    drop_until(store, store->most_bytes - bytes);
    owner *mine = owner_of(store, caller);
    entry *const *place = mine ? tsearch(added, &store->index, compare) : NULL;
    if (place && *place == added) {
        TAILQ_INSERT_TAIL(&mine->entries, added, link);
        mine->bytes += bytes;
        store->bytes += bytes;
    } else {
        free(added);
    }
    pthread_mutex_unlock(&store->lock);
}

dsv4_status dsv4_response_store_get(dsv4_response_store *store, uint64_t caller, const char *id,
                                    dsv4_stored_part part, json_t **out, dsv4_error *err)
{
    *out = NULL;
    entry wanted = {caller};
    snprintf(wanted.id, sizeof wanted.id, "%s", id);
    dsv4_buffer text = {0};
    pthread_mutex_lock(&store->lock);
    entry *const *place = tfind(&wanted, &store->index, compare);
    owner *mine = place ? owner_of(store, caller) : NULL;
    if (mine) {
        entry *found = *place;
        TAILQ_REMOVE(&mine->entries, found, link);
        TAILQ_INSERT_TAIL(&mine->entries, found, link);
        dsv4_buffer_append(&text, found->text + found->starts[part],
                           found->starts[part + 1] - found->starts[part]);
    }
    pthread_mutex_unlock(&store->lock);
    const dsv4_status status = text.failed ? DSV4_NO_MEMORY(err)
                               : mine
                                   ? dsv4_json_parse(text.data, text.size, out, &(bool){false}, err)
                                   : DSV4_OK;
    dsv4_buffer_free(&text);
    return status;
}
