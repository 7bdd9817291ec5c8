/* The string formats of JSON Schema, as regular expressions after their RFCs. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_FORMATS_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_COMPILE_FORMATS_H

#include <stdbool.h>

/* NULL for a format that JSON Schema does not define, which is only an annotation, and for one that
 * *is_defined but not regular. */
const char *dsv4_format_pattern(const char *name, bool *is_defined);

#endif
