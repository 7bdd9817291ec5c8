/* Reads a block of tool calls that a constraint has kept well formed. Only the DSML token itself is
 * markup there, so a value can hold any text. */
#ifndef DSV4_IO_TEXT_BLOCK_READER_H
#define DSV4_IO_TEXT_BLOCK_READER_H

#include "io/text/tool_calls.h"

/* Zero-initialised, it is within the block's opener. */
typedef struct {
    enum { DSV4_BLOCK_TAG, DSV4_BLOCK_GAP, DSV4_BLOCK_VALUE, DSV4_BLOCK_END } place;
    bool is_closer, ends_value;
    size_t quote_count, quotes[4]; /* where the tag's are in the text */
    size_t released;               /* of the value */
} dsv4_block_reader;

/* `text` is the whole reply so far, and is new from `first` on. */
void dsv4_block_reader_add(dsv4_block_reader *reader, dsv4_span text, size_t first,
                           dsv4_tool_calls *calls);

/* For the token, which follows `text`. */
void dsv4_block_reader_add_markup(dsv4_block_reader *reader, dsv4_span text,
                                  dsv4_tool_calls *calls);

#endif
