/* The model's tokens as a grammar reads them, in tries. It never changes once it is built. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_TOKEN_TRIES_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_TOKEN_TRIES_H

#include "base/arena.h"
#include "io/text/tokenizer.h"

/* A longer token is allowed only in free text. */
enum { DSV4_LONGEST_TOKEN = 255 };

/* Node 0 is the root. A node's children lie side by side, in the order of their symbols. */
typedef struct {
    uint32_t symbol;
    int32_t token; /* that ends here, or -1 */
    uint32_t first_child, child_count;
} dsv4_trie_node;

/* Most tokens are *plain*: within a string they are only more of its characters. The others may end
 * it or begin an escape, and must be tried one by one. */
typedef struct {
    const uint64_t *plain; /* a bit for each token */
    const dsv4_trie_node *others;
} dsv4_token_split;

typedef struct {
    size_t count, mask_words; /* of the model's vocabulary */
    int32_t think_end;        /* or -1 */
    const uint32_t *starts;   /* [count + 1], into `bytes` */
    const uint8_t *bytes;

    const dsv4_trie_node *all;
    dsv4_token_split quoted, raw;
    const dsv4_trie_node *by_character; /* the tokens of whole characters */
    const dsv4_trie_node *unfinished;   /* those that are text, but end within a character */
    const uint8_t *lengths;             /* in characters, with an unfinished one */
    size_t longest;
    dsv4_arena arena;
} dsv4_token_tries;

/* Appends, as plain data, all that the tries of a model with `count` tokens are built from. */
void dsv4_tokens_describe(const dsv4_tokenizer *tokenizer, size_t count, dsv4_buffer *out);

/* Keeps nothing of the description. The caller frees `out` whether or not this succeeds. */
dsv4_status dsv4_token_tries_build(const dsv4_buffer *description, dsv4_token_tries *out,
                                   dsv4_error *err);
void dsv4_token_tries_free(dsv4_token_tries *tries); /* a zeroed one is allowed */

static inline bool dsv4_mask_has(const uint64_t *mask, size_t token)
{
    return mask[token / 64] >> token % 64 & 1;
}

static inline void dsv4_mask_add(uint64_t *mask, size_t token)
{
    mask[token / 64] |= (uint64_t)1 << token % 64;
}

#endif
