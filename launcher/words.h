/* A command line being put together. Zero-initialise it to start. */
#ifndef DSV4_LAUNCHER_WORDS_H
#define DSV4_LAUNCHER_WORDS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* When memory runs out, `failed` is set and later additions do nothing, so a writer checks once. */
typedef struct {
    char **at; /* owned copies, then NULL; NULL itself while there are none */
    size_t count;
    bool failed;
} dsv4_words;

void dsv4_words_add(dsv4_words *words, const char *word);
void dsv4_words_format(dsv4_words *words, const char *format, ...) DSV4_PRINTF(2);
void dsv4_words_extend(dsv4_words *words, const dsv4_words *more);
void dsv4_words_free(dsv4_words *words); /* leaves it empty and usable */

/* Writes them to stdout, quoted so that a POSIX shell reads the same words back. */
void dsv4_words_print(const dsv4_words *words);

/* Whether `list`, whose entries are separated by spaces, has the first `length` bytes of `word`. */
bool dsv4_listed(const char *list, const char *word, size_t length);

/* Whether `word` is one of the listed flags, alone or as FLAG=VALUE. */
bool dsv4_is_flag(const char *list, const char *word);

bool dsv4_starts_with(const char *text, const char *prefix);

#endif
