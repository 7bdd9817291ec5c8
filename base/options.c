#include "base/options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/flag_hints.h"
#include "base/util.h"

enum { WORD_BYTES = 64, HELP_COLUMN = 32 };

/* Copies the next word of a list such as "-m, --model" or "on|off". False at its end. */
static bool next_word(const char **list, char word[WORD_BYTES])
{
    *list += strspn(*list, ", |");
    const size_t length = strcspn(*list, ", |");
    snprintf(word, WORD_BYTES, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static int index_in_list(const char *list, const char *wanted)
{
    char word[WORD_BYTES];
    for (int index = 0; next_word(&list, word); index++)
        if (strcmp(word, wanted) == 0)
            return index;
    return -1;
}

/* Levenshtein distance, leading dashes aside. */
static size_t edit_distance(const char *a, const char *b)
{
    a += strspn(a, "-");
    b += strspn(b, "-");
    const size_t width = strnlen(b, WORD_BYTES);
    size_t row[WORD_BYTES + 1];
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            const size_t replaced = diagonal + (a[i] != b[j - 1]);
            diagonal = row[j];
            row[j] = dsv4_min(replaced, 1 + dsv4_min(row[j], row[j - 1]));
        }
    }
    return row[width];
}

bool dsv4_resembles(const char *word, const char *known)
{
    return edit_distance(word, known) <= dsv4_min(strlen(known) / 3, 3);
}

static dsv4_status refuse_unknown(const dsv4_option_group *groups, size_t group_count,
                                  const char *flag, dsv4_error *err)
{
    for (const dsv4_flag_hint *known = dsv4_flag_hints; known->names; known++)
        if (index_in_list(known->names, flag) >= 0)
            return DSV4_REFUSE(err, "unknown flag %s; %s", flag, known->hint);
    char nearest[WORD_BYTES] = "", name[WORD_BYTES];
    for (size_t g = 0; g < group_count; g++)
        for (const dsv4_option *option = groups[g].options; option->names; option++)
            for (const char *names = option->names; next_word(&names, name);)
                if (!nearest[0] || edit_distance(flag, name) < edit_distance(flag, nearest))
                    memcpy(nearest, name, sizeof nearest);
    if (dsv4_resembles(flag, nearest))
        return DSV4_REFUSE(err, "unknown flag %s; did you mean %s?", flag, nearest);
    return DSV4_REFUSE(err, "unknown flag %s; --help lists the flags", flag);
}

static const char *tokens_hint(const char *text)
{
    if (index_in_list("auto|-1", text) >= 0)
        return "; leave the flag out for the default";
    return "; it may end in k or m for thousands or millions, or in K or M for powers of 1024";
}

static dsv4_status refuse_number(const dsv4_option *option, const char *flag, const char *text,
                                 dsv4_error *err)
{
    const char *kind = dsv4_option_is_whole(option) ? "a whole number" : "a number";
    const char *hint = option->kind == DSV4_OPTION_TOKENS ? tokens_hint(text) : "";
    if (option->least == INT64_MIN)
        return DSV4_REFUSE(err, "%s takes %s, not '%s'", flag, kind, text);
    return DSV4_REFUSE(err, "%s takes %s from %" PRId64 " to %" PRId64 ", not '%s'%s", flag, kind,
                       option->least, option->most, text, hint);
}

/* 0 if the suffix is none of ours. */
static int64_t unit_of(const dsv4_option *option, const char *suffix)
{
    static const int64_t UNITS[] = {1000, 1 << 10, 1000000, 1 << 20};
    const int index = option->kind == DSV4_OPTION_TOKENS ? index_in_list("k|K|m|M", suffix) : -1;
    return index >= 0 ? UNITS[index] : *suffix == '\0';
}

static dsv4_status store_value(const dsv4_option *option, void *field, const char *flag,
                               const char *text, dsv4_error *err)
{
    char *end = NULL;
    errno = 0;
    if (dsv4_option_is_whole(option)) {
        int64_t value = strtoll(text, &end, 10);
        const int64_t unit = unit_of(option, end);
        if (errno || end == text || unit == 0 || __builtin_mul_overflow(value, unit, &value) ||
            value < option->least || value > option->most)
            return refuse_number(option, flag, text, err);
        *(int64_t *)field = value;
    } else if (option->kind == DSV4_OPTION_REAL) {
        const double value = strtod(text, &end);
        if (end == text || *end ||
            !(value >= (double)option->least && value <= (double)option->most))
            return refuse_number(option, flag, text, err);
        *(double *)field = value;
    } else if (option->kind == DSV4_OPTION_CHOICE) {
        const int index = index_in_list(option->value, text);
        if (index < 0)
            return DSV4_REFUSE(err, "%s takes %s, not '%s'", flag, option->value, text);
        *(int *)field = index;
    } else if (option->kind == DSV4_OPTION_TEXTS) {
        dsv4_texts *texts = field;
        if (texts->count == DSV4_COUNT(texts->at))
            return DSV4_REFUSE(err, "%s can be given at most %zu times", flag, texts->count);
        texts->at[texts->count++] = text;
    } else {
        *(const char **)field = text;
    }
    return DSV4_OK;
}

static const dsv4_option *find_option(const dsv4_option_group *groups, size_t group_count,
                                      const char *flag, void **field)
{
    for (size_t g = 0; g < group_count; g++)
        for (const dsv4_option *option = groups[g].options; option->names; option++)
            if (index_in_list(option->names, flag) >= 0) {
                *field = (char *)groups[g].target + option->offset;
                return option;
            }
    return NULL;
}

/* In `-m $UNSET -p TEXT`, -m takes -p for its value and leaves TEXT over. */
static dsv4_status refuse_stray(const dsv4_option_group *groups, size_t group_count,
                                char *const *args, int index, dsv4_error *err)
{
    void *field;
    const dsv4_option *taker =
        index >= 2 ? find_option(groups, group_count, args[index - 2], &field) : NULL;
    if (taker && taker->kind != DSV4_OPTION_SWITCH &&
        find_option(groups, group_count, args[index - 1], &field))
        return DSV4_REFUSE(err, "%s needs a value: %s, but %s follows it", args[index - 2],
                           taker->value, args[index - 1]);
    const char *word = args[index];
    const char *hint = "put quotes around a value that has spaces";
    const dsv4_option *before =
        index >= 1 ? find_option(groups, group_count, args[index - 1], &field) : NULL;
    const bool follows_value = index > 0 && !before;
    if (index > 0 && index_in_list(DSV4_MODE_NAMES, word) >= 0)
        hint = "a mode comes before its flags";
    else if (!follows_value && find_option(groups, group_count, "-m", &field))
        hint = "a model is given with -m";
    return DSV4_REFUSE(err, "unexpected argument '%s'; %s", word, hint);
}

dsv4_status dsv4_options_parse(const dsv4_option_group *groups, size_t group_count, int count,
                               char *const *args, dsv4_error *err)
{
    for (int i = 0; i < count; i++) {
        if (args[i][0] != '-')
            return refuse_stray(groups, group_count, args, i, err);
        char flag[WORD_BYTES];
        const size_t length = strcspn(args[i], "=");
        snprintf(flag, sizeof flag, "%.*s", (int)length, args[i]);
        const char *text = args[i][length] ? args[i] + length + 1 : NULL;

        void *field = NULL;
        const dsv4_option *option = find_option(groups, group_count, flag, &field);
        if (!option)
            return refuse_unknown(groups, group_count, flag, err);
        if (option->kind == DSV4_OPTION_SWITCH) {
            if (text)
                return DSV4_REFUSE(err, "%s takes no value", flag);
            *(bool *)field = true;
            continue;
        }
        if (!text && i + 1 == count)
            return DSV4_REFUSE(err, "%s needs a value: %s", flag, option->value);
        DSV4_TRY(store_value(option, field, flag, text ? text : args[++i], err));
    }
    return DSV4_OK;
}

static bool is_in_groups(const dsv4_option_group *groups, size_t group_count, const char *names)
{
    char flag[WORD_BYTES];
    void *field;
    return next_word(&names, flag) && find_option(groups, group_count, flag, &field);
}

void dsv4_options_print(const dsv4_option_group *groups, size_t group_count, FILE *out)
{
    for (size_t g = 0; g < group_count; g++) {
        if (groups[g].title)
            fprintf(out, "\n%s:\n", groups[g].title);
        for (const dsv4_option *option = groups[g].options; option->names; option++) {
            if (is_in_groups(groups, g, option->names))
                continue;
            int column = fprintf(out, "  %s%s%s", option->names, option->value ? " " : "",
                                 option->value ? option->value : "");
            if (column + 2 > HELP_COLUMN) {
                fputc('\n', out);
                column = 0;
            }
            fprintf(out, "%*s%s\n", HELP_COLUMN - column, "", option->help);
        }
    }
}
