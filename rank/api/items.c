#include "rank/api/items.h"

typedef struct {
    dsv4_item_stream *stream;
    const dsv4_item_handler *handler;
    void *context;
} sink;

static void end_item(sink s, bool is_cut)
{
    dsv4_item *item = &s.stream->open;
    if (item->kind == DSV4_NO_ITEM)
        return;
    s.handler->end(s.context, item, is_cut);
    json_decref(item->name);
    *item = (dsv4_item){DSV4_NO_ITEM, item->index + 1, item->text};
    item->text.size = 0;
}

static void extend(sink s, dsv4_item_kind kind, dsv4_span more)
{
    dsv4_item *item = &s.stream->open;
    s.stream->failed |= !dsv4_buffer_reserve(&item->text, more.size);
    if (s.stream->failed)
        return;
    if (item->kind != kind) {
        end_item(s, false);
        item->kind = kind;
        s.handler->begin(s.context, item);
    }
    if (more.size == 0)
        return;
    dsv4_buffer_append(&item->text, more.at, more.size);
    s.handler->extend(s.context, item, more);
}

static void release_held(sink s)
{
    dsv4_buffer *held = &s.stream->held;
    s.stream->failed |= held->failed;
    if (held->size > 0)
        extend(s, DSV4_TEXT_ITEM, (dsv4_span){held->data, held->size});
    held->size = 0;
}

static void begin_call(sink s, dsv4_parsed_call call)
{
    release_held(s);
    end_item(s, false);
    dsv4_item *item = &s.stream->open;
    item->name = json_pack("s%++%", call.space.size > 0 ? call.space.at : "", call.space.size,
                           call.space.size > 0 ? "::" : "", call.name.at, call.name.size);
    item->call = call.index;
    s.stream->failed |= !item->name;
    extend(s, DSV4_CALL_ITEM, call.arguments);
}

static void finish(sink s, dsv4_ending ending)
{
    const dsv4_item *item = &s.stream->open;
    const bool is_cut = ending.reason == DSV4_REASON_LENGTH;
    s.stream->ending = ending;
    release_held(s);
    if (!is_cut && item->kind <= DSV4_REASONING_ITEM) /* clients look for an answer */
        extend(s, DSV4_TEXT_ITEM, (dsv4_span){0});
    end_item(s, is_cut);
}

void dsv4_items_add(dsv4_item_stream *stream, const dsv4_event *event,
                    const dsv4_item_handler *handler, void *context)
{
    const sink s = {stream, handler, context};
    const bool is_text = event->kind == DSV4_EVENT_TEXT;
    if (stream->failed)
        return;
    if (event->kind == DSV4_EVENT_CALL)
        begin_call(s, event->call);
    else if (event->kind == DSV4_EVENT_ARGUMENTS)
        extend(s, DSV4_CALL_ITEM, event->call.arguments);
    else if (event->kind == DSV4_EVENT_FINISH)
        finish(s, event->ending);
    else if (event->text.size > 0 && is_text && stream->open.kind == DSV4_CALL_ITEM)
        dsv4_buffer_append(&stream->held, event->text.at, event->text.size);
    else if (event->text.size > 0)
        extend(s, is_text ? DSV4_TEXT_ITEM : DSV4_REASONING_ITEM, event->text);
}

void dsv4_items_free(dsv4_item_stream *stream)
{
    json_decref(stream->open.name);
    dsv4_buffer_free(&stream->open.text);
    dsv4_buffer_free(&stream->held);
}
