/* llama.cpp's flags for a JSON schema that answers must match. */
#ifndef DSV4_RANK_API_SCHEMA_FLAGS_H
#define DSV4_RANK_API_SCHEMA_FLAGS_H

#include "base/options.h"
#include "rank/sample/constrain/constraint.h"

/* Zero-initialise it. */
typedef struct {
    const char *text, *file;
    json_t *schema; /* once it has been read; the owner releases it */
} dsv4_schema_flags;

extern const dsv4_option dsv4_schema_options[];

/* Sets *format, which then borrows from the flags, if one of them is given. */
dsv4_status dsv4_schema_flags_read(dsv4_schema_flags *flags, dsv4_answer_format *format,
                                   dsv4_error *err);

#endif
