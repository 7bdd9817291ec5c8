/* What a request asks of its reply's form, and how that becomes a grammar. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_CONSTRAINT_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_CONSTRAINT_H

#include <jansson.h>

#include "io/text/dialect.h"
#include "io/text/tags.h"
#include "rank/sample/constrain/grammar.h"

typedef struct {
    enum {
        DSV4_ANY_ANSWER,
        DSV4_BY_SCHEMA,
        DSV4_JSON_OBJECT,
        DSV4_BY_REGEX,  /* a string, which all of the answer must match */
        DSV4_BY_CHOICE, /* an array of strings */
    } kind;
    bool is_lenient;     /* a keyword that cannot be enforced is passed over */
    const json_t *value; /* a schema may also be a string that holds one */
    const char *name;    /* of the field or flag, for messages */
} dsv4_answer_format;

/* All is borrowed. */
typedef struct {
    dsv4_answer_format answer;
    const json_t *tools; /* an array of {"name", "parameters", "strict"}, or NULL */
    const dsv4_tool_markup *markup;
    bool must_call, makes_one_call;
    bool has_open_block; /* the prompt ends with the opener of a block of calls */
    dsv4_span begun;     /* or with this start of the answer */
} dsv4_constraint;

static inline bool dsv4_constrains(const dsv4_constraint *constraint)
{
    return constraint->answer.kind != DSV4_ANY_ANSWER || constraint->tools;
}

/* The same constraint always gives the same grammar, or the same refusal. The caller releases
 * *out, which is NULL on failure. */
dsv4_status dsv4_constraint_compile(const dsv4_constraint *constraint, dsv4_grammar **out,
                                    dsv4_error *err);

#endif
