/* Tells the launcher's flags from the ranks' on one command line. */
#ifndef DSV4_LAUNCHER_RUN_FLAGS_H
#define DSV4_LAUNCHER_RUN_FLAGS_H

#include "base/options.h"
#include "launcher/rank_flags.h"
#include "launcher/words.h"

typedef struct {
    int64_t ranks; /* 0 if not given */
    const char *hosts, *hostfile, *starter;
    int binding; /* a dsv4_binding */
    dsv4_texts variables, starter_flags;
    bool as_root, oversubscribe, dry_run, help;

    dsv4_words mca;       /* names and values in turn */
    dsv4_words rank_args; /* the mode and its flags */
} dsv4_run_flags;

extern const dsv4_option dsv4_run_options[];

/* The launcher's flags come first, and end at the first other word or at "--". Unless there was a
 * "--", their long names count further on too. Borrows from `args`. Free `out` even on failure. */
dsv4_status dsv4_run_flags_parse(int count, char *const *args, dsv4_run_flags *out,
                                 dsv4_error *err);
void dsv4_run_flags_free(dsv4_run_flags *flags);

/* The last flag of this role that the ranks get, and its value; or NULL. Free text is passed
 * over. The results last as long as `flags`. */
const char *dsv4_rank_flag(const dsv4_run_flags *flags, dsv4_flag_role role);
const char *dsv4_rank_value(const dsv4_run_flags *flags, dsv4_flag_role role);

#endif
