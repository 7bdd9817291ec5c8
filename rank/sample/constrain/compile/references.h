/* Finds what "$ref" points to, within the schema. Nothing is ever fetched. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_REFERENCES_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_REFERENCES_H

#include "rank/sample/constrain/compile/compiler.h"

enum { DSV4_MAX_SCHEMA_DEPTH = 128 };

/* Goes through all of c->root, and refuses one that is nested too deep. */
void dsv4_resolve_references(dsv4_compiler *c);

/* Of a schema with a "$ref". NULL if it points to nothing that is there. */
const json_t *dsv4_reference_target(dsv4_compiler *c, const json_t *schema);

#endif
