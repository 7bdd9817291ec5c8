/* Reads flags one at a time, for commands that mix their own with files or with the flags of
 * another program. Targets borrow from `args`, and may be partly filled after a failure. */
#ifndef DSV4_LAUNCHER_FLAGS_H
#define DSV4_LAUNCHER_FLAGS_H

#include "base/options.h"
#include "launcher/rank_flags.h"
#include "launcher/words.h"

/* The option that `word` names, alone or as FLAG=VALUE; or NULL. */
const dsv4_option *dsv4_option_named(const dsv4_option *options, const char *word);

/* Parses the flag at args[0] with its value, and sets *taken to how many words that is. Another of
 * the groups' flags is a value only as free text or after '='; otherwise the value is missing. */
dsv4_status dsv4_take_flag(const dsv4_option_group *groups, size_t group_count, int count,
                           char *const *args, int *taken, dsv4_error *err);

/* Likewise for all of `args`. */
dsv4_status dsv4_take_flags(const dsv4_option_group *groups, size_t group_count, int count,
                            char *const *args, dsv4_error *err);

/* For a command that passes on the words which are not its `own`: those are appended to `rest`. */
dsv4_status dsv4_take_own_flags(dsv4_option_group own, int count, char *const *args,
                                dsv4_words *rest, dsv4_error *err);

/* Appends args[0] to `rest`, with its free text if it takes any. Returns how many words that is. */
int dsv4_pass_word_on(int count, char *const *args, dsv4_words *rest);

#endif
