/* Finds added tokens, such as <think>, which are matched in text whole and never merged. */
#ifndef DSV4_IO_TEXT_ADDED_TOKENS_H
#define DSV4_IO_TEXT_ADDED_TOKENS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *text; /* borrowed; not empty */
    size_t size;
    int32_t id;
} dsv4_added_token;

/* The owner fills `tokens` and `count`, zeroes the rest and calls dsv4_added_tokens_index. */
typedef struct {
    dsv4_added_token *tokens;
    size_t count;
    bool is_first_byte[256];
} dsv4_added_tokens;

/* Sorts the tokens. Returns one whose text occurs twice, or NULL if all is well. */
const dsv4_added_token *dsv4_added_tokens_index(dsv4_added_tokens *set);

/* The longest token that the `size` bytes of `text` start with, or NULL. */
const dsv4_added_token *dsv4_added_tokens_match(const dsv4_added_tokens *set, const char *text,
                                                size_t size);

#endif
