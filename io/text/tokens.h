/* A growing list of token ids. Zero-initialise it to start. */
#ifndef DSV4_IO_TEXT_TOKENS_H
#define DSV4_IO_TEXT_TOKENS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int32_t *ids;
    size_t count, capacity;
} dsv4_tokens;

/* Returns false, and leaves the list as it was, if memory runs out. */
bool dsv4_tokens_push(dsv4_tokens *tokens, int32_t id);
void dsv4_tokens_free(dsv4_tokens *tokens); /* leaves it empty and usable */

/* Appends the decimal ids in `text`, which white space or commas separate and [ ] may enclose.
 * A refusal gives the line and column; the ids before that place stay appended. */
dsv4_status dsv4_tokens_parse(const char *text, size_t size, dsv4_tokens *tokens, dsv4_error *err);

#endif
