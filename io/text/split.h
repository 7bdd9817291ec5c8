/* Cuts text into the pieces that BPE merges within: DeepSeek's three regular expressions, matched
 * directly and in linear time. */
#ifndef DSV4_IO_TEXT_SPLIT_H
#define DSV4_IO_TEXT_SPLIT_H

#include <stdbool.h>
#include <stddef.h>

enum { DSV4_SPLIT_COUNT = 3 };

/* The expressions that this code stands for, as a tokenizer.json spells them. */
extern const char *const dsv4_split_patterns[DSV4_SPLIT_COUNT];

typedef bool dsv4_piece_handler(void *context, const char *piece, size_t size);

/* Hands over each piece of `text`, which must be valid UTF-8, in order. None is empty.
 * Stops and returns false as soon as the handler does. */
bool dsv4_split(const char *text, size_t size, dsv4_piece_handler *handle, void *context);

#endif
