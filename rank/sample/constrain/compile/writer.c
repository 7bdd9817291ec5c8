#include "rank/sample/constrain/compile/writer.h"

#include "base/sha256.h"
#include "base/util.h"

/* Valid until more is written. */
static void *at(const dsv4_writer *w, dsv4_offset offset)
{
    return w->grammar->data + offset;
}

/* Zeroes, if `bytes` is NULL. */
static dsv4_offset append(dsv4_writer *w, const void *bytes, size_t size, size_t alignment)
{
    dsv4_buffer *grammar = w->grammar;
    const size_t offset = dsv4_round_up(grammar->size, alignment), end = offset + size;
    if (end > DSV4_MAX_GRAMMAR_BYTES)
        dsv4_too_complex(w->c, "the size of a compiled constraint");
    dsv4_spend(w->c, 4 + size / 4);
    if (!dsv4_buffer_reserve(grammar, end - grammar->size))
        dsv4_compiler_lacks_memory(w->c);
    memset(grammar->data + grammar->size, 0, end - grammar->size);
    if (bytes && size > 0)
        memcpy(grammar->data + offset, bytes, size);
    grammar->size = end;
    return (dsv4_offset)offset;
}

static dsv4_offset append_words(dsv4_writer *w, const void *words, size_t size)
{
    return append(w, words, size, alignof(uint32_t));
}

/* Where `source` has been written, or 0. */
static dsv4_offset *offset_of(dsv4_writer *w, const void *source)
{
    void **known = dsv4_map_at(w->c, &w->written, &source, sizeof source);
    if (!*known)
        *known = dsv4_take(w->c, 1, sizeof(dsv4_offset));
    return *known;
}

dsv4_list dsv4_write_text(dsv4_writer *w, dsv4_span text)
{
    return (dsv4_list){append(w, text.at, text.size, 1), (uint32_t)text.size};
}

/* ---- strings ---- */

static int compare_texts(dsv4_span a, dsv4_span b)
{
    const int order = memcmp(a.at, b.at, dsv4_min(a.size, b.size));
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static int by_text(const void *left, const void *right)
{
    const dsv4_draft_word *a = left, *b = right;
    const int order = compare_texts(a->text, b->text);
    return order != 0 ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

static dsv4_list write_words(dsv4_writer *w, dsv4_draft_word *words, size_t count)
{
    dsv4_sort(w->c, words, count, sizeof *words, by_text);
    DSV4_VECTOR(dsv4_word) list = {0};
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_texts(words[i].text, words[i - 1].text) != 0)
            DSV4_PUSH(w->c, list,
                      (dsv4_word){dsv4_write_text(w, words[i].text), words[i].node, words[i].rank});
    return (dsv4_list){append_words(w, list.at, list.count * sizeof *list.at),
                       (uint32_t)list.count};
}

static dsv4_list write_plain_words(dsv4_writer *w, dsv4_spans texts)
{
    dsv4_draft_word *words = dsv4_take(w->c, texts.count, sizeof *words);
    for (size_t i = 0; i < texts.count; i++)
        words[i].text = texts.at[i];
    return write_words(w, words, texts.count);
}

static dsv4_offset write_automaton(dsv4_writer *w, const dsv4_automaton *a)
{
    dsv4_offset *offset = offset_of(w, a);
    if (*offset)
        return *offset;
    const dsv4_alphabet *alphabet = &a->alphabet;
    dsv4_dfa dfa;
    memset(&dfa, 0, sizeof dfa);
    dfa.states = (uint32_t)a->labels.count;
    dfa.classes = (uint32_t)alphabet->classes;
    for (uint32_t code = 0; code < DSV4_COUNT(dfa.ascii_classes); code++)
        dfa.ascii_classes[code] = (uint16_t)dsv4_class_of(alphabet, code);
    dfa.runs = (dsv4_list){
        append_words(w, alphabet->runs.at, alphabet->runs.count * sizeof(dsv4_class_run)),
        (uint32_t)alphabet->runs.count};
    dfa.labels = append_words(w, a->labels.at, a->labels.count * sizeof *a->labels.at);
    dfa.next = append_words(w, a->next.at, a->next.count * sizeof *a->next.at);

    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, (uint32_t[]){dfa.states, dfa.runs.count}, 2 * sizeof(uint32_t));
    dsv4_sha256_add(&hash, at(w, dfa.runs.at), w->grammar->size - dfa.runs.at);
    dsv4_digest digest;
    if (dsv4_sha256_finish(&hash, &digest, w->c->err) != DSV4_OK)
        dsv4_compiler_lacks_memory(w->c);
    memcpy(dfa.digest, digest.bytes, sizeof dfa.digest);
    return *offset = append(w, &dfa, sizeof dfa, alignof(dsv4_dfa));
}

static void write_strings(dsv4_writer *w, const dsv4_automaton *text, dsv4_alternative *out)
{
    out->dfa = write_automaton(w, text);
    if (out->size.least == 0 && out->size.most == DSV4_UNLIMITED)
        return;
    const uint32_t *table = dsv4_automaton_shortest(w->c, text, out->size.least);
    const size_t count = (out->size.least + 1) * text->labels.count;
    dsv4_offset *offset = offset_of(w, table);
    if (!*offset)
        *offset = append_words(w, table, count * sizeof *table);
    out->detail = *offset;
    dsv4_spend(w->c, count);
    for (size_t i = 0; i < count; i++)
        if (table[i] != DSV4_UNLIMITED && table[i] > out->farthest)
            out->farthest = table[i];
}

/* ---- arrays and objects ---- */

static void write_items(dsv4_writer *w, dsv4_conjunctions items, dsv4_alternative *out)
{
    dsv4_indices nodes = {0};
    while (nodes.count < items.count && items.at[nodes.count]->node->offset)
        DSV4_PUSH(w->c, nodes, items.at[nodes.count]->node->offset);
    if (nodes.count < items.count)
        out->size.most = (uint32_t)dsv4_min(out->size.most, nodes.count);
    else if (nodes.count > 0)
        out->rest = nodes.at[--nodes.count];
    out->words = (dsv4_list){append_words(w, nodes.at, nodes.count * sizeof *nodes.at),
                             (uint32_t)nodes.count};
}

/* A key that is taken must be able to go on, or the matcher must never come to it. */
static dsv4_offset write_other_keys(dsv4_writer *w, const dsv4_key_rules *keys)
{
    dsv4_compiler *c = w->c;
    dsv4_indices labels = {0};
    for (size_t state = 0; state < keys->automaton->labels.count; state++) {
        const uint32_t label = keys->automaton->labels.at[state];
        DSV4_PUSH(c, labels, label ? keys->others.at[label - 1]->node->offset : 0);
    }
    const dsv4_automaton *a = dsv4_automaton_relabel(c, keys->automaton, labels);
    dsv4_spans names = {0};
    for (size_t i = 0; i < keys->properties.count; i++) {
        const dsv4_span name = dsv4_span_of_text(keys->properties.at[i].name.name);
        if (dsv4_automaton_run(c, a, name))
            DSV4_PUSH(c, names, name);
    }
    if (names.count > 0 && dsv4_automaton_has_last_state(a))
        a = dsv4_automaton_product(c, a, dsv4_automaton_of_words(c, names), DSV4_ONLY_FIRST);
    return a->distances[DSV4_START_STATE] == DSV4_UNLIMITED ? 0 : write_automaton(w, a);
}

static bool is_enumeration(const dsv4_draft_node *node)
{
    return node->alternatives.count == 1 &&
           (node->alternatives.at->kind & (DSV4_WORDS | DSV4_LITERALS));
}

/* In a union, a key that may tell the branches apart can always come first. Otherwise to write it
 * first would rule out the branches that list it later. */
static void write_keys(dsv4_writer *w, const dsv4_key_rules *keys, bool is_in_union,
                       dsv4_alternative *out)
{
    if (keys->automaton)
        out->dfa = write_other_keys(w, keys);
    else if (keys->others.count > 0)
        out->rest = keys->others.at[0]->node->offset;
    dsv4_draft_word *words = dsv4_take(w->c, keys->properties.count, sizeof *words);
    for (size_t i = 0; i < keys->properties.count; i++) {
        const dsv4_property *property = &keys->properties.at[i];
        const uint32_t rank =
            w->orders_keys && !(is_in_union && is_enumeration(property->value->node))
                ? out->required
                : 0;
        words[i] =
            (dsv4_draft_word){dsv4_span_of_text(property->name.name), property->value->node->offset,
                              property->name.is_required ? rank : DSV4_UNLIMITED};
        out->required += property->name.is_required;
    }
    out->words = write_words(w, words, keys->properties.count);
    dsv4_grammar *grammar = at(w, 0);
    grammar->most_properties = (uint32_t)dsv4_max(grammar->most_properties, out->words.count);
}

/* ---- nodes ---- */

static dsv4_offset start_node(dsv4_writer *w, size_t alternatives)
{
    ((dsv4_grammar *)at(w, 0))->alternatives += (uint32_t)alternatives;
    return append_words(w, NULL, sizeof(dsv4_node) + alternatives * sizeof(dsv4_alternative));
}

static void add_to_node(dsv4_writer *w, dsv4_alternative alternative)
{
    dsv4_node *node = at(w, alternative.node);
    node->alternatives[node->count++] = alternative;
}

static void write_alternative(dsv4_writer *w, const dsv4_draft_alternative *draft, dsv4_offset node,
                              bool is_in_union)
{
    dsv4_alternative out = {draft->kind, node, draft->size};
    if (draft->kind == DSV4_LITERALS || draft->kind == DSV4_WORDS)
        out.words = write_plain_words(w, draft->words);
    else if (draft->kind == DSV4_NUMBERS)
        out.detail = append(w, draft->numbers, sizeof *draft->numbers, alignof(dsv4_numbers));
    else if (draft->kind == DSV4_ARRAYS)
        write_items(w, draft->items, &out);
    else if (draft->kind == DSV4_OBJECTS)
        write_keys(w, &draft->keys, is_in_union, &out);
    else if (draft->text)
        write_strings(w, draft->text, &out);
    add_to_node(w, out);
}

dsv4_offset dsv4_write_nodes(dsv4_writer *w, dsv4_conjunctions all)
{
    for (size_t i = 0; i < all.count; i++)
        if (all.at[i]->node->has_value)
            all.at[i]->node->offset = start_node(w, all.at[i]->node->alternatives.count);
    for (size_t i = 0; i < all.count; i++) {
        const dsv4_draft_node *node = all.at[i]->node;
        size_t objects = 0;
        for (size_t k = 0; k < node->alternatives.count; k++)
            objects += node->alternatives.at[k].kind == DSV4_OBJECTS;
        for (size_t k = 0; k < node->alternatives.count; k++)
            if (node->alternatives.at[k].has_value)
                write_alternative(w, &node->alternatives.at[k], node->offset, objects > 1);
    }
    return all.at[0]->node->offset;
}

dsv4_offset dsv4_write_lone_node(dsv4_writer *w, const dsv4_draft_alternative *alternative)
{
    const dsv4_offset node = start_node(w, 1);
    write_alternative(w, alternative, node, false);
    return node;
}

dsv4_offset dsv4_write_names(dsv4_writer *w, dsv4_draft_word *words, size_t count)
{
    const dsv4_offset node = start_node(w, 1);
    add_to_node(w, (dsv4_alternative){DSV4_WORDS, node, .words = write_words(w, words, count)});
    return node;
}
