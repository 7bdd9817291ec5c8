/* Lays out drafted nodes in a grammar. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_WRITER_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_WRITER_H

#include "base/buffer.h"
#include "rank/sample/constrain/compile/nodes.h"

/* Set the first three, and zero the rest. */
typedef struct {
    dsv4_compiler *c;
    dsv4_buffer *grammar; /* which starts with its dsv4_grammar */
    bool orders_keys;     /* required properties must come in the schema's order */
    dsv4_map written;
} dsv4_writer;

dsv4_list dsv4_write_text(dsv4_writer *w, dsv4_span text);

/* Returns the offset of the first, or 0 if that has no value. */
dsv4_offset dsv4_write_nodes(dsv4_writer *w, dsv4_conjunctions all);

/* A node of one alternative, of words or strings. */
dsv4_offset dsv4_write_lone_node(dsv4_writer *w, const dsv4_draft_alternative *alternative);

typedef struct {
    dsv4_span text;
    dsv4_offset node;
    uint32_t rank;
} dsv4_draft_word;

/* A node of words that lead to nodes. Of equal words, the one of lowest rank is kept. */
dsv4_offset dsv4_write_names(dsv4_writer *w, dsv4_draft_word *words, size_t count);

#endif
