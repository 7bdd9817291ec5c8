#include "rank/sample/constrain/token_tries.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/text/dialect.h"
#include "io/text/unicode.h"
#include "rank/sample/constrain/grammar.h"

/* Followed by each token's size, in a byte, and its bytes. */
typedef struct {
    uint32_t count;
    int32_t think_end;
} heading;

void dsv4_tokens_describe(const dsv4_tokenizer *tokenizer, size_t count, dsv4_buffer *out)
{
    static const uint8_t MARKUP = DSV4_MARKUP_BYTE, CONTROL = DSV4_CONTROL_BYTE;
    const heading head = {(uint32_t)count, dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_THINK_END)};
    const int32_t markup = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_DSML);
    dsv4_buffer_append(out, &head, sizeof head);
    for (int32_t id = 0; (size_t)id < count; id++) {
        size_t size;
        const void *bytes = dsv4_tokenizer_bytes(tokenizer, id, &size);
        if (size > DSV4_LONGEST_TOKEN || dsv4_tokenizer_is_added(tokenizer, id) ||
            memchr(bytes, MARKUP, size)) {
            bytes = id == markup ? &MARKUP : &CONTROL;
            size = 1;
        }
        dsv4_buffer_append(out, &(uint8_t){(uint8_t)size}, 1);
        dsv4_buffer_append(out, bytes, size);
    }
}

/* ---- tries ---- */

typedef struct {
    uint64_t head; /* its first bytes, which decide most comparisons */
    const uint8_t *bytes;
    uint32_t size;
    int32_t token;
} entry;

static int by_bytes(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->head != b->head)
        return a->head < b->head ? -1 : 1;
    const int order = memcmp(a->bytes, b->bytes, dsv4_min(a->size, b->size));
    return order != 0 ? order : (int)a->size - (int)b->size;
}

typedef struct {
    dsv4_trie_node *nodes;
    uint32_t count;
    bool by_character;
} trie;

static dsv4_char symbol_at(const trie *t, const entry *e, size_t offset)
{
    return t->by_character ? dsv4_utf8_decode((const char *)e->bytes + offset, e->size - offset)
                           : (dsv4_char){e->bytes[offset], 1};
}

static const entry *end_of_symbol(const trie *t, const entry *first, const entry *end,
                                  size_t offset)
{
    const int32_t code = symbol_at(t, first, offset).code;
    while (first < end && symbol_at(t, first, offset).code == code)
        first++;
    return first;
}

/* For the sorted entries that share their first `offset` bytes. */
static void fill(trie *t, dsv4_trie_node *node, const entry *first, const entry *end, size_t offset)
{
    node->token = -1;
    for (; first < end && first->size == offset; first++)
        node->token = first->token;
    node->first_child = t->count;
    for (const entry *e = first; e < end; e = end_of_symbol(t, e, end, offset))
        node->child_count++;
    t->count += node->child_count;
    for (dsv4_trie_node *child = t->nodes + node->first_child; first < end; child++) {
        const dsv4_char symbol = symbol_at(t, first, offset);
        const entry *next = end_of_symbol(t, first, end, offset);
        child->symbol = (uint32_t)symbol.code;
        fill(t, child, first, next, offset + symbol.size);
        first = next;
    }
}

/* ---- kinds of tokens ---- */

enum {
    USABLE = 1,
    WHOLE_TEXT = 2,
    UNFINISHED_TEXT = 4,
    PLAIN_QUOTED = 8,
    OTHER_QUOTED = 16,
    PLAIN_RAW = 32,
    OTHER_RAW = 64,
};

/* A token that no text allows before its first special byte is neither plain nor other. */
static uint8_t classify(const entry *e, uint8_t *length)
{
    if (e->size == 0 || memchr(e->bytes, DSV4_CONTROL_BYTE, e->size))
        return 0;
    unsigned quoted = PLAIN_QUOTED, raw = PLAIN_RAW, text = WHOLE_TEXT;
    if (*e->bytes == DSV4_MARKUP_BYTE || (e->size == 1 && *e->bytes == '/'))
        raw = OTHER_RAW;
    for (size_t at = 0; at < e->size && text == WHOLE_TEXT; ++*length) {
        const dsv4_char next = dsv4_utf8_decode((const char *)e->bytes + at, e->size - at);
        at += next.size;
        if (next.code < 0)
            text = next.code == DSV4_UTF8_UNFINISHED ? UNFINISHED_TEXT : 0;
        if (quoted == PLAIN_QUOTED && (next.code == '"' || next.code == '\\'))
            quoted = OTHER_QUOTED;
        if (quoted == PLAIN_QUOTED && (!text || (next.code >= 0 && next.code < ' ')))
            quoted = 0;
        if (raw == PLAIN_RAW && (!text || next.code == '<'))
            raw = text ? OTHER_RAW : 0;
    }
    return (uint8_t)(USABLE | text | quoted | raw);
}

typedef struct {
    dsv4_token_tries *out;
    entry *sorted, *chosen;
    uint8_t *kinds;
} building;

static const dsv4_trie_node *trie_of(const building *b, unsigned kind)
{
    size_t count = 0, most_nodes = 1;
    for (size_t i = 0; i < b->out->count; i++)
        if (b->kinds[b->sorted[i].token] & kind) {
            b->chosen[count++] = b->sorted[i];
            most_nodes += b->sorted[i].size;
        }
    trie t = {dsv4_arena_take(&b->out->arena, most_nodes, sizeof *t.nodes), 1, kind == WHOLE_TEXT};
    if (t.nodes)
        fill(&t, t.nodes, b->chosen, b->chosen + count, 0);
    return t.nodes;
}

static dsv4_token_split split_of(const building *b, unsigned plain, unsigned other)
{
    uint64_t *mask = dsv4_arena_take(&b->out->arena, b->out->mask_words, sizeof *mask);
    for (size_t token = 0; mask && token < b->out->count; token++)
        if (b->kinds[token] & plain)
            dsv4_mask_add(mask, token);
    return (dsv4_token_split){mask, trie_of(b, other)};
}

static void build(const building *b, const uint8_t *description, size_t size)
{
    dsv4_token_tries *out = b->out;
    uint32_t *starts = dsv4_arena_take(&out->arena, out->count + 1, sizeof *starts);
    uint8_t *bytes = dsv4_arena_take(&out->arena, size, 1);
    uint8_t *lengths = dsv4_arena_take(&out->arena, out->mask_words, 64);
    if (out->arena.failed)
        return;
    for (size_t token = 0; token < out->count; token++) {
        entry *e = &b->sorted[token];
        *e = (entry){0, bytes + starts[token], *description++, (int32_t)token};
        memcpy(bytes + starts[token], description, e->size);
        description += e->size;
        starts[token + 1] = starts[token] + e->size;
        for (size_t i = 0; i < sizeof e->head; i++)
            e->head = e->head << 8 | (i < e->size ? e->bytes[i] : 0);
        b->kinds[token] = classify(e, &lengths[token]);
        out->longest = dsv4_max(out->longest, lengths[token]);
    }
    out->starts = starts;
    out->bytes = bytes;
    out->lengths = lengths;
    qsort(b->sorted, out->count, sizeof *b->sorted, by_bytes);
    out->all = trie_of(b, USABLE);
    out->quoted = split_of(b, PLAIN_QUOTED, OTHER_QUOTED);
    out->raw = split_of(b, PLAIN_RAW, OTHER_RAW);
    out->by_character = trie_of(b, WHOLE_TEXT);
    out->unfinished = trie_of(b, UNFINISHED_TEXT);
}

dsv4_status dsv4_token_tries_build(const dsv4_buffer *description, dsv4_token_tries *out,
                                   dsv4_error *err)
{
    *out = (dsv4_token_tries){0};
    if (description->failed)
        return DSV4_NO_MEMORY(err);
    heading head;
    memcpy(&head, description->data, sizeof head);
    *out = (dsv4_token_tries){head.count, dsv4_ceil_div(head.count, 64), head.think_end};
    dsv4_arena scratch = {0};
    const building b = {out, dsv4_arena_take(&scratch, head.count, sizeof(entry)),
                        dsv4_arena_take(&scratch, head.count, sizeof(entry)),
                        dsv4_arena_take(&scratch, head.count, 1)};
    const bool has_scratch = !scratch.failed;
    if (has_scratch)
        build(&b, (const uint8_t *)description->data + sizeof head, description->size);
    dsv4_arena_free(&scratch);
    return has_scratch && !out->arena.failed ? DSV4_OK : DSV4_NO_MEMORY(err);
}

void dsv4_token_tries_free(dsv4_token_tries *tries)
{
    dsv4_arena_free(&tries->arena);
}
