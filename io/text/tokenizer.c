#include "io/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/text/keyed_hash.h"
#include "io/text/tokenizer_tables.h"
#include "io/text/unicode.h"

/* A text may be compared with so many bytes at each of its own. */
enum { LONGEST_ADDED_TOKEN = 1024 };

/* For a "%.*s" in a message. */
#define SHOWN(spelling) (int)dsv4_min((spelling).size, 80), (spelling).data

/* In a spelling, printable Latin-1 stands for itself, and U+0100 onward for the other 68 bytes in
 * order. Returns -1 for any other character. */
static int byte_spelt_by(int32_t code)
{
    if ((code >= 33 && code <= 126) || (code >= 161 && code <= 255 && code != 173))
        return code;
    if (code >= 0x100 && code <= 0x120)
        return code - 0x100;
    if (code >= 0x121 && code <= 0x142)
        return code - 0x121 + 127;
    return code == 0x143 ? 173 : -1;
}

bool dsv4_append_spelt(dsv4_buffer *out, dsv4_spelling spelling)
{
    for (size_t at = 0; at < spelling.size;) {
        const dsv4_char c = dsv4_utf8_decode(spelling.data + at, spelling.size - at);
        const int byte = byte_spelt_by(c.code);
        if (byte < 0)
            return false;
        dsv4_buffer_append(out, &(unsigned char){(unsigned char)byte}, 1);
        at += c.size;
    }
    return true;
}

static dsv4_status store_bytes(dsv4_tokenizer *t, const dsv4_vocabulary *vocabulary,
                               dsv4_error *err)
{
    t->token_count = vocabulary->token_count;
    t->starts = calloc(t->token_count + 1, sizeof *t->starts);
    if (!t->starts || !dsv4_buffer_reserve(&t->bytes, t->token_count))
        return DSV4_NO_MEMORY(err);
    for (size_t id = 0; id < t->token_count; id++) {
        const dsv4_vocabulary_token *token = &vocabulary->tokens[id];
        if (token->added)
            dsv4_buffer_append(&t->bytes, token->spelling.data, token->spelling.size);
        else if (!dsv4_append_spelt(&t->bytes, token->spelling))
            return DSV4_REFUSE(err, "token %zu, '%.*s', is neither added nor spelt in bytes", id,
                               SHOWN(token->spelling));
        t->starts[id + 1] = t->bytes.size;
    }
    return t->bytes.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status index_added(dsv4_tokenizer *t, const dsv4_vocabulary *vocabulary,
                               dsv4_error *err)
{
    size_t count = 0;
    for (size_t id = 0; id < t->token_count; id++)
        count += vocabulary->tokens[id].added;
    t->added.tokens = calloc(count + 1, sizeof *t->added.tokens);
    if (!t->added.tokens)
        return DSV4_NO_MEMORY(err);
    for (size_t id = 0; id < t->token_count; id++) {
        if (!vocabulary->tokens[id].added)
            continue;
        dsv4_added_token *token = &t->added.tokens[t->added.count++];
        token->id = (int32_t)id;
        token->text = dsv4_tokenizer_bytes(t, token->id, &token->size);
        if (token->size == 0 || dsv4_utf8_check(token->text, token->size, err) != DSV4_OK)
            return DSV4_REFUSE(err, "added token %zu is empty or not UTF-8", id);
        if (token->size > LONGEST_ADDED_TOKEN)
            return DSV4_REFUSE(err, "added token %zu has more than %d bytes", id,
                               LONGEST_ADDED_TOKEN);
    }
    const dsv4_added_token *twice = dsv4_added_tokens_index(&t->added);
    if (twice)
        return DSV4_REFUSE(err, "the added token '%.*s' has two ids",
                           SHOWN(vocabulary->tokens[twice->id].spelling));
    return DSV4_OK;
}

/* A hash table from bytes to the ordinary token that stands for them; needed only to build. */
typedef struct {
    const dsv4_tokenizer *tokenizer;
    int32_t *slots; /* ids; -1 marks a free slot */
    size_t mask;
    uint64_t key;
} token_index;

/* The slot of these bytes, or the free one where they belong. */
static int32_t *find_slot(const token_index *index, const char *bytes, size_t size)
{
    for (uint64_t hash = dsv4_hash_bytes(index->key, bytes, size);; hash++) {
        int32_t *slot = &index->slots[hash & index->mask];
        size_t held_size;
        const char *held = dsv4_tokenizer_bytes(index->tokenizer, *slot, &held_size);
        if (*slot < 0 || (held_size == size && memcmp(held, bytes, size) == 0))
            return slot;
    }
}

static dsv4_status index_ordinary(token_index *index, const dsv4_vocabulary *vocabulary,
                                  dsv4_error *err)
{
    size_t slot_count = 2;
    while (slot_count < 2 * vocabulary->token_count)
        slot_count *= 2;
    index->mask = slot_count - 1;
    index->slots = malloc(slot_count * sizeof *index->slots);
    if (!index->slots)
        return DSV4_NO_MEMORY(err);
    memset(index->slots, 0xff, slot_count * sizeof *index->slots);

    for (size_t id = 0; id < vocabulary->token_count; id++) {
        size_t size;
        const char *bytes = dsv4_tokenizer_bytes(index->tokenizer, (int32_t)id, &size);
        if (vocabulary->tokens[id].added || size == 0)
            continue;
        int32_t *slot = find_slot(index, bytes, size);
        if (*slot >= 0)
            return DSV4_REFUSE(err, "tokens %d and %zu are spelt alike", *slot, id);
        *slot = (int32_t)id;
    }
    return DSV4_OK;
}

static bool add_merge(dsv4_bpe *bpe, const token_index *index, const dsv4_vocabulary_merge *merge,
                      dsv4_buffer *joined)
{
    joined->size = 0;
    if (!dsv4_buffer_reserve(joined, merge->left.size + merge->right.size) ||
        !dsv4_append_spelt(joined, merge->left))
        return false;
    const size_t cut = joined->size;
    if (!dsv4_append_spelt(joined, merge->right))
        return false;
    const int32_t left = *find_slot(index, joined->data, cut);
    const int32_t right = *find_slot(index, joined->data + cut, joined->size - cut);
    const int32_t result = *find_slot(index, joined->data, joined->size);
    if (left < 0 || right < 0 || result < 0)
        return false;
    dsv4_bpe_add(bpe, left, right, result);
    return true;
}

static dsv4_status build_bpe(dsv4_bpe *bpe, const token_index *index,
                             const dsv4_vocabulary *vocabulary, dsv4_error *err)
{
    if (!dsv4_bpe_init(bpe, vocabulary->merge_count))
        return DSV4_NO_MEMORY(err);
    for (int byte = 0; byte < 256; byte++) {
        bpe->byte_ids[byte] = *find_slot(index, &(char){(char)byte}, 1);
        if (bpe->byte_ids[byte] < 0)
            return DSV4_REFUSE(err, "the vocabulary has no token for the byte 0x%02x", byte);
    }

    dsv4_status status = DSV4_OK;
    dsv4_buffer joined = {0};
    for (size_t rank = 0; rank < vocabulary->merge_count && status == DSV4_OK; rank++) {
        const dsv4_vocabulary_merge *merge = &vocabulary->merges[rank];
        if (add_merge(bpe, index, merge, &joined))
            continue;
        status = joined.failed
                     ? DSV4_NO_MEMORY(err)
                     : DSV4_REFUSE(err, "merge %zu, '%.*s %.*s', needs a token that is missing",
                                   rank, SHOWN(merge->left), SHOWN(merge->right));
    }
    dsv4_buffer_free(&joined);
    return status;
}

dsv4_status dsv4_tokenizer_build(const dsv4_vocabulary *vocabulary, dsv4_tokenizer **out,
                                 dsv4_error *err)
{
    *out = NULL;
    if (dsv4_max(vocabulary->token_count, vocabulary->merge_count) > DSV4_MAX_VOCABULARY)
        return DSV4_REFUSE(err, "more than %d tokens or merges", DSV4_MAX_VOCABULARY);
    dsv4_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return DSV4_NO_MEMORY(err);

    token_index index = {.tokenizer = tokenizer, .key = dsv4_hash_key()};
    dsv4_status status = store_bytes(tokenizer, vocabulary, err);
    if (status == DSV4_OK)
        status = index_added(tokenizer, vocabulary, err);
    if (status == DSV4_OK)
        status = index_ordinary(&index, vocabulary, err);
    if (status == DSV4_OK)
        status = build_bpe(&tokenizer->bpe, &index, vocabulary, err);
    free(index.slots);
    if (status == DSV4_OK)
        *out = tokenizer;
    else
        dsv4_tokenizer_free(tokenizer);
    return status;
}

void dsv4_tokenizer_free(dsv4_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    dsv4_buffer_free(&tokenizer->bytes);
    free(tokenizer->starts);
    free(tokenizer->added.tokens);
    dsv4_bpe_free(&tokenizer->bpe);
    free(tokenizer);
}

int32_t dsv4_tokenizer_find(const dsv4_tokenizer *tokenizer, const char *text)
{
    const size_t size = strlen(text);
    const dsv4_added_token *token = dsv4_added_tokens_match(&tokenizer->added, text, size);
    return token && token->size == size ? token->id : -1;
}

const char *dsv4_tokenizer_bytes(const dsv4_tokenizer *tokenizer, int32_t id, size_t *size)
{
    *size = 0;
    if (id < 0 || (size_t)id >= tokenizer->token_count)
        return "";
    *size = tokenizer->starts[id + 1] - tokenizer->starts[id];
    return tokenizer->bytes.data + tokenizer->starts[id];
}

bool dsv4_tokenizer_is_added(const dsv4_tokenizer *tokenizer, int32_t id)
{
    size_t size;
    const char *bytes = dsv4_tokenizer_bytes(tokenizer, id, &size);
    const dsv4_added_token *token = dsv4_added_tokens_match(&tokenizer->added, bytes, size);
    return token && token->id == id;
}

bool dsv4_vocabulary_split_merge(dsv4_spelling both, dsv4_vocabulary_merge *out)
{
    const char *space = both.size ? memchr(both.data, ' ', both.size) : NULL;
    if (!space)
        return false;
    const size_t cut = (size_t)(space - both.data);
    *out = (dsv4_vocabulary_merge){{both.data, cut}, {space + 1, both.size - cut - 1}};
    return true;
}
