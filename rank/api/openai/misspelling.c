#include "rank/api/openai/misspelling.h"

#include <ctype.h>
#include <string.h>

#include "base/util.h"

enum { MOST_LETTERS = 48, SHORT = 5, LONG = 10 };

typedef struct {
    char at[MOST_LETTERS + 1];
    size_t count;
} letters;

static letters letters_of(const char *name, bool undoubled)
{
    letters out = {0};
    for (; *name && out.count < MOST_LETTERS; name++) {
        const char letter = (char)tolower((unsigned char)*name);
        const bool repeats = out.count > 0 && out.at[out.count - 1] == letter;
        if (!strchr("_- ", letter) && !(undoubled && repeats))
            out.at[out.count++] = letter;
    }
    return out;
}

/* `edits` are insertions, deletions, replacements, and swaps of neighbours. */
static bool is_within(const char *a, const char *b, size_t edits, bool only_swaps)
{
    for (; *a && *a == *b; a++)
        b++;
    if (*a == *b || edits-- == 0)
        return *a == *b;
    if (*a && *b && a[0] == b[1] && a[1] == b[0] && is_within(a + 2, b + 2, edits, only_swaps))
        return true;
    return !only_swaps && ((*a && is_within(a + 1, b, edits, false)) ||
                           (*b && is_within(a, b + 1, edits, false)) ||
                           (*a && *b && is_within(a + 1, b + 1, edits, false)));
}

static bool is_plural_of(letters a, letters b)
{
    return a.count == b.count + 1 && a.at[b.count] == 's' && strncmp(a.at, b.at, b.count) == 0;
}

bool dsv4_is_misspelling(const char *word, const char *known)
{
    const letters a = letters_of(word, false), b = letters_of(known, false);
    if (b.count == 1)
        return false;
    if (b.count > SHORT)
        return is_within(a.at, b.at, b.count >= LONG ? 2 : 1, false);
    return is_within(a.at, b.at, 1, true) || is_plural_of(a, b) || is_plural_of(b, a) ||
           strcmp(letters_of(word, true).at, letters_of(known, true).at) == 0;
}
