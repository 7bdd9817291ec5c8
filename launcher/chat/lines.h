/* What the user types: with editing and history on a terminal, and otherwise plain lines. */
#ifndef DSV4_LAUNCHER_CHAT_LINES_H
#define DSV4_LAUNCHER_CHAT_LINES_H

#include <histedit.h>

#include "base/buffer.h"

typedef struct {
    EditLine *editor; /* NULL unless there is a terminal */
    History *history;
    bool continues; /* the line before ended in a backslash */
    bool dropped;   /* Ctrl-C ended this one */
} dsv4_typed_lines;

/* `lines` must stay where it is. The caller closes it whether or not this succeeds. */
dsv4_status dsv4_typed_lines_open(dsv4_typed_lines *lines, dsv4_error *err);
void dsv4_typed_lines_close(dsv4_typed_lines *lines);

/* Replaces `out` with the next message. A line that ends in a backslash goes on in the next, and
 * Ctrl-C starts over. False at the end of the input. */
bool dsv4_typed_lines_read(dsv4_typed_lines *lines, dsv4_buffer *out);

#endif
