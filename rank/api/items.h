/* The events of a request's one choice, as a list of items of which one at a time is open. That is
 * how the Messages and the Responses API give a reply. */
#ifndef DSV4_RANK_API_ITEMS_H
#define DSV4_RANK_API_ITEMS_H

#include "rank/api/events.h"

typedef enum { DSV4_NO_ITEM, DSV4_REASONING_ITEM, DSV4_TEXT_ITEM, DSV4_CALL_ITEM } dsv4_item_kind;

typedef struct {
    dsv4_item_kind kind;
    size_t index;     /* among all items */
    dsv4_buffer text; /* so far; of a call, its arguments */
    json_t *name;     /* of a call, with any namespace as the model wrote it */
    size_t call;      /* its index among the calls */
} dsv4_item;

typedef struct {
    void (*begin)(void *context, const dsv4_item *item);
    void (*extend)(void *context, const dsv4_item *item, dsv4_span more);
    void (*end)(void *context, const dsv4_item *item, bool is_cut); /* by the length */
} dsv4_item_handler;

/* Zero-initialise it. */
typedef struct {
    dsv4_item open;
    dsv4_buffer held; /* text that has come while a call was open */
    dsv4_ending ending;
    bool failed; /* memory has run out */
} dsv4_item_stream;

void dsv4_items_add(dsv4_item_stream *stream, const dsv4_event *event,
                    const dsv4_item_handler *handler, void *context);
void dsv4_items_free(dsv4_item_stream *stream);

#endif
