/* DeepSeek's byte-level BPE. A loaded tokenizer never changes, so threads can share it.
 * encoder.h turns text into tokens with it, and detokenizer.h turns them back. */
#ifndef DSV4_IO_TEXT_TOKENIZER_H
#define DSV4_IO_TEXT_TOKENIZER_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "io/text/tokens.h"

typedef struct dsv4_tokenizer dsv4_tokenizer;

/* From a tokenizer.json, or from the keys of a GGUF model's first file. The caller frees *out,
 * which is NULL on failure. */
dsv4_status dsv4_tokenizer_load(const char *path, dsv4_tokenizer **out, dsv4_error *err);
dsv4_status dsv4_tokenizer_load_gguf(const char *path, dsv4_tokenizer **out, dsv4_error *err);
void dsv4_tokenizer_free(dsv4_tokenizer *tokenizer); /* NULL is allowed */

/* The id of an added token such as "</think>", or -1. */
int32_t dsv4_tokenizer_find(const dsv4_tokenizer *tokenizer, const char *text);

/* The bytes that a token stands for, which need not be whole characters; none for an unknown id. */
const char *dsv4_tokenizer_bytes(const dsv4_tokenizer *tokenizer, int32_t id, size_t *size);

bool dsv4_tokenizer_is_added(const dsv4_tokenizer *tokenizer, int32_t id);

enum { DSV4_MAX_VOCABULARY = 1 << 24 }; /* of tokens, and of merges */

typedef struct {
    const char *data; /* not NUL-terminated */
    size_t size;
} dsv4_spelling;

/* Appends the bytes that `spelling` stands for. False if it has a character that spells none. */
bool dsv4_append_spelt(dsv4_buffer *out, dsv4_spelling spelling);

typedef struct {
    dsv4_spelling spelling; /* empty for an unused id */
    bool added;             /* spelt in plain UTF-8; others have one character for each byte */
} dsv4_vocabulary_token;

typedef struct {
    dsv4_spelling left, right;
} dsv4_vocabulary_merge;

/* What a tokenizer is made of, whatever file it comes from. */
typedef struct {
    dsv4_vocabulary_token *tokens; /* by id */
    dsv4_vocabulary_merge *merges; /* by rank */
    size_t token_count, merge_count;
} dsv4_vocabulary;

/* Only the tokens of a tokenizer.json. `out` starts zeroed, and borrows from `root`. The caller
 * frees out->tokens, after a failure too. */
dsv4_status dsv4_vocabulary_read_tokens(const json_t *root, dsv4_vocabulary *out, dsv4_error *err);

/* Splits a merge that is written as one string, "left right". False if it is not of that form. */
bool dsv4_vocabulary_split_merge(dsv4_spelling both, dsv4_vocabulary_merge *out);

/* Keeps nothing of `vocabulary`. The caller frees *out, which is NULL on failure. */
dsv4_status dsv4_tokenizer_build(const dsv4_vocabulary *vocabulary, dsv4_tokenizer **out,
                                 dsv4_error *err);

#endif
