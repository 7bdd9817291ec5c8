/* Tells a slip in a field's name from the name of something else, such as a data set's column. */
#ifndef DSV4_RANK_API_OPENAI_MISSPELLING_H
#define DSV4_RANK_API_OPENAI_MISSPELLING_H

#include <stdbool.h>

/* Case, hyphens and underscores never count. A short name allows only a plural, a doubled or
 * undoubled letter, or two that are swapped, so "step" is no slip for "stop". A longer one allows
 * any one edit, and from ten letters on two. */
bool dsv4_is_misspelling(const char *word, const char *known);

#endif
