/* Command-line parsing and --help, both driven by tables.
 * Flags are spelt as in llama.cpp, where one dash can lead several letters (-ub), so neither
 * getopt's clustering nor its abbreviations apply. */
#ifndef DSV4_BASE_OPTIONS_H
#define DSV4_BASE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

typedef enum {
    DSV4_OPTION_SWITCH,  /* bool */
    DSV4_OPTION_TEXT,    /* const char *, borrowed from argv */
    DSV4_OPTION_INTEGER, /* int64_t in [least, most] */
    DSV4_OPTION_TOKENS,  /* the same, with vLLM's suffixes: 4k is 4000, 4K is 4096, and m or M */
    DSV4_OPTION_REAL,    /* finite double in [least, most] */
    DSV4_OPTION_CHOICE,  /* int: which of the words in `value`, such as "on|off" */
    DSV4_OPTION_TEXTS,   /* dsv4_texts: the value of each time that the flag is given */
} dsv4_option_kind;

typedef struct {
    size_t count;
    const char *at[64]; /* borrowed from argv */
} dsv4_texts;

typedef struct {
    const char *names; /* "-m, --model"; NULL ends a table */
    const char *value; /* what --help calls the value; NULL for a switch */
    const char *help;
    dsv4_option_kind kind;
    size_t offset; /* of the field in the group's target */
    int64_t least, most;
} dsv4_option;

static inline bool dsv4_option_is_whole(const dsv4_option *option)
{
    return option->kind == DSV4_OPTION_INTEGER || option->kind == DSV4_OPTION_TOKENS;
}

typedef struct {
    const char *title; /* NULL continues the group before */
    const dsv4_option *options;
    void *target; /* holds the defaults beforehand */
} dsv4_option_group;

/* `args` holds flags only, without the program's name. A value follows its flag or an '='.
 * A flag given twice keeps its last value, and one in two groups belongs to the first. On failure
 * the targets may be partly filled. */
dsv4_status dsv4_options_parse(const dsv4_option_group *groups, size_t group_count, int count,
                               char *const *args, dsv4_error *err);

/* The man pages and the completion read this layout: two spaces or more end a flag and its value.
 */
void dsv4_options_print(const dsv4_option_group *groups, size_t group_count, FILE *out);

/* Whether `word` is near enough to `known` to be a slip of the fingers. */
bool dsv4_resembles(const char *word, const char *known);

#endif
