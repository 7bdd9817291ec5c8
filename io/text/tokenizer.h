/* DeepSeek's byte-level BPE. A loaded tokenizer never changes, so threads can share it. */
#ifndef DSV4_IO_TEXT_TOKENIZER_H
#define DSV4_IO_TEXT_TOKENIZER_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int32_t *ids;
    size_t count, capacity;
} dsv4_tokens;

typedef struct dsv4_tokenizer dsv4_tokenizer;

/* Loads a tokenizer.json. The caller frees *out, which is NULL on failure. */
dsv4_status dsv4_tokenizer_load(const char *path, dsv4_tokenizer **out, dsv4_error *err);
void dsv4_tokenizer_free(dsv4_tokenizer *tokenizer); /* NULL is allowed */

/* The id of an added token such as "</think>", or -1. */
int32_t dsv4_tokenizer_find(const dsv4_tokenizer *tokenizer, const char *text);

#endif
