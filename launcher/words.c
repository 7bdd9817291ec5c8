#include "launcher/words.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/controls.h"

void dsv4_words_format(dsv4_words *words, const char *format, ...)
{
    if (words->failed)
        return;
    char **grown = realloc(words->at, (words->count + 2) * sizeof *grown);
    if (!grown) {
        words->failed = true;
        return;
    }
    words->at = grown;
    va_list args;
    va_start(args, format);
    words->failed = vasprintf(&grown[words->count], format, args) < 0;
    va_end(args);
    words->count += !words->failed;
    grown[words->count] = NULL;
}

void dsv4_words_add(dsv4_words *words, const char *word)
{
    dsv4_words_format(words, "%s", word);
}

void dsv4_words_extend(dsv4_words *words, const dsv4_words *more)
{
    words->failed |= more->failed;
    for (size_t i = 0; i < more->count; i++)
        dsv4_words_add(words, more->at[i]);
}

void dsv4_words_free(dsv4_words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free(words->at);
    *words = (dsv4_words){0};
}

/* A terminal would be shown the word without them, and so another command. */
static bool loses_controls(const char *word)
{
    dsv4_control_filter filter = {0};
    dsv4_buffer shown = {0};
    dsv4_filter_controls(&filter, word, strlen(word), &shown);
    dsv4_buffer_free(&shown);
    return filter.removed + filter.held_size > 0 && isatty(STDOUT_FILENO);
}

static void print_quoted(const char *word)
{
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    if (word[0] && !word[strspn(word, PLAIN)]) {
        fputs(word, stdout);
        return;
    }
    const bool escapes = loses_controls(word);
    fputs(escapes ? "$'" : "'", stdout);
    for (; *word; word++)
        if (escapes && (*word < ' ' || *word > '~' || strchr("'\\", *word)))
            printf("\\%03o", (unsigned char)*word);
        else if (*word == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*word);
    putchar('\'');
}

void dsv4_words_print(const dsv4_words *words)
{
    for (size_t i = 0; i < words->count; i++) {
        print_quoted(words->at[i]);
        putchar(i + 1 < words->count ? ' ' : '\n');
    }
}

bool dsv4_listed(const char *list, const char *word, size_t length)
{
    while (*list) {
        const size_t entry = strcspn(list, " ");
        if (entry == length && strncmp(list, word, length) == 0)
            return true;
        list += entry + (list[entry] == ' ');
    }
    return false;
}

bool dsv4_is_flag(const char *list, const char *word)
{
    return dsv4_listed(list, word, strcspn(word, "="));
}

bool dsv4_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
