/* A reply's tool calls, whose arguments grow as JSON text while their values come. Nothing that has
 * been written is taken back, so it can be streamed. */
#ifndef DSV4_IO_TEXT_TOOL_CALLS_H
#define DSV4_IO_TEXT_TOOL_CALLS_H

#include <jansson.h>

#include "base/buffer.h"
#include "io/text/tags.h"

typedef struct {
    dsv4_buffer name, arguments;
    bool is_whole; /* or else the arguments lack their closing brace */
} dsv4_tool_call;

/* Zero-initialise it. */
typedef struct {
    dsv4_buffer array; /* of dsv4_tool_call */
    bool failed;       /* memory ran out */

    /* Of the last call. */
    bool is_open;
    json_t *values; /* as the model wrote them, by their quoted keys */
    dsv4_buffer key, value;
    dsv4_value_type type;
    bool repeats; /* the key has come before */
} dsv4_tool_calls;

size_t dsv4_tool_calls_count(const dsv4_tool_calls *calls);
dsv4_tool_call *dsv4_tool_calls_at(const dsv4_tool_calls *calls, size_t index);
void dsv4_tool_calls_free(dsv4_tool_calls *calls);

/* Opens a new call. The functions below do nothing unless one is open. */
void dsv4_tool_calls_begin(dsv4_tool_calls *calls, dsv4_span name);
void dsv4_tool_calls_end(dsv4_tool_calls *calls);
void dsv4_tool_calls_abandon(dsv4_tool_calls *calls); /* it stays as it is, and is never whole */

/* A JSON value is copied unchecked. One of unstated type is JSON if it parses, else a string.
 * A key that comes again with another value abandons the call. */
void dsv4_tool_calls_begin_value(dsv4_tool_calls *calls, dsv4_span key, dsv4_value_type type);
void dsv4_tool_calls_extend_value(dsv4_tool_calls *calls, dsv4_span text);
void dsv4_tool_calls_end_value(dsv4_tool_calls *calls);

/* Takes `text` for the arguments if it is a JSON object, from brace to brace, and there are none
 * yet. */
bool dsv4_tool_calls_take_object(dsv4_tool_calls *calls, dsv4_span text);

/* Whether a call is open and has no arguments yet. */
bool dsv4_tool_calls_await_arguments(const dsv4_tool_calls *calls);

#endif
