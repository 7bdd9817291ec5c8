#include "io/text/added_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

static int compare_tokens(const void *first, const void *second)
{
    const dsv4_added_token *a = first, *b = second;
    const int order = memcmp(a->text, b->text, dsv4_min(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

const dsv4_added_token *dsv4_added_tokens_index(dsv4_added_tokens *set)
{
    qsort(set->tokens, set->count, sizeof *set->tokens, compare_tokens);
    for (size_t i = 0; i < set->count; i++) {
        if (i > 0 && compare_tokens(&set->tokens[i - 1], &set->tokens[i]) == 0)
            return &set->tokens[i];
        set->is_first_byte[(unsigned char)set->tokens[i].text[0]] = true;
    }
    return NULL;
}

/* The first token in [first, end) whose byte at `depth` is at least `byte`. */
static size_t lower_bound(const dsv4_added_token *tokens, size_t first, size_t end, size_t depth,
                          int byte)
{
    while (first < end) {
        const size_t middle = first + (end - first) / 2;
        if ((unsigned char)tokens[middle].text[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

const dsv4_added_token *dsv4_added_tokens_match(const dsv4_added_tokens *set, const char *text,
                                                size_t size)
{
    if (size == 0 || !set->is_first_byte[(unsigned char)text[0]])
        return NULL;
    /* The sorted array serves as a trie: [first, end) holds the tokens that are longer than
     * `depth` and agree with the text that far. */
    const dsv4_added_token *longest = NULL;
    size_t first = 0, end = set->count;
    for (size_t depth = 0; depth < size && first < end; depth++) {
        const int byte = (unsigned char)text[depth];
        first = lower_bound(set->tokens, first, end, depth, byte);
        end = lower_bound(set->tokens, first, end, depth, byte + 1);
        if (first < end && set->tokens[first].size == depth + 1)
            longest = &set->tokens[first++];
    }
    return longest;
}
