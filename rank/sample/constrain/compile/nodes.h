/* The nodes that a schema's values need, before they are written into a grammar. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_NODES_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_NODES_H

#include "rank/sample/constrain/compile/keys.h"

typedef DSV4_VECTOR(dsv4_conjunction *) dsv4_conjunctions;

typedef struct {
    dsv4_alternative_kind kind;
    dsv4_range size;
    dsv4_spans words;
    const dsv4_automaton *text;
    const dsv4_numbers *numbers;
    dsv4_conjunctions items; /* the last stands for all later ones too */
    dsv4_key_rules keys;
    bool has_value;
} dsv4_draft_alternative;

typedef struct dsv4_draft_node {
    DSV4_VECTOR(dsv4_draft_alternative) alternatives;
    bool has_value;
    dsv4_offset offset; /* for the writer */
} dsv4_draft_node;

/* Gives `root` and all that it leads to a `node`, and finds which have a value: a finite one. */
dsv4_conjunctions dsv4_draft_nodes(dsv4_compiler *c, dsv4_conjunction *root);

#endif
