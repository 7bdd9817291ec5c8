/* What to tell someone who types a well-known flag of llama.cpp or vLLM that we lack. */
#ifndef DSV4_BASE_FLAG_HINTS_H
#define DSV4_BASE_FLAG_HINTS_H

#define DSV4_MODE_NAMES "generate batch serve score bench check"

typedef struct {
    const char *names; /* NULL ends the table */
    const char *hint;
} dsv4_flag_hint;

extern const dsv4_flag_hint dsv4_flag_hints[];

#endif
