#include "launcher/run/flags.h"

#include <string.h>

#include "launcher/flags.h"
#include "launcher/run/node.h"

#define FIELD(name) offsetof(dsv4_run_flags, name)

const dsv4_option dsv4_run_options[] = {
    {"--ranks, -np, --np", "N", "how many ranks [one for each GPU, or else NUMA node]",
     DSV4_OPTION_INTEGER, FIELD(ranks), 1, DSV4_MOST_RANKS},
    {"--hosts, -H, --host, -host", "A,B:N,...", "hosts, and their ranks [this one, or Slurm's]",
     DSV4_OPTION_TEXT, FIELD(hosts)},
    {"--hostfile, -hostfile, --machinefile, -machinefile", "FILE",
     "the same, as lines of NAME [slots=N]", DSV4_OPTION_TEXT, FIELD(hostfile)},
    {"--bind-to", DSV4_BINDING_NAMES, "[auto: numa on nodes without GPUs]", DSV4_OPTION_CHOICE,
     FIELD(binding)},
    {"--starter", "PROGRAM", "srun, or an mpirun [in a Slurm job, srun if it suits the MPI]",
     DSV4_OPTION_TEXT, FIELD(starter)},
    {"--starter-flag", "WORD", "one more argument for that program", DSV4_OPTION_TEXTS,
     FIELD(starter_flags)},
    {"-x", "NAME[=VALUE]", "one more environment variable for the ranks", DSV4_OPTION_TEXTS,
     FIELD(variables)},
    /* It has two values, so it is here only for --help. */
    {"--mca, -mca", "NAME VALUE", "a parameter of Open MPI", DSV4_OPTION_TEXT},
    {"--allow-run-as-root", NULL, "as for mpirun", DSV4_OPTION_SWITCH, FIELD(as_root)},
    {"--oversubscribe", NULL, "as for mpirun, and always on", DSV4_OPTION_SWITCH,
     FIELD(oversubscribe)},
    {"--dry-run", NULL, "print the command instead of running it", DSV4_OPTION_SWITCH,
     FIELD(dry_run)},
    {"-h, --help", NULL, "print this help; after a mode, the mode's", DSV4_OPTION_SWITCH,
     FIELD(help)},
    {NULL},
};

/* After a mode these are the ranks', as are all with one dash: there -np means --parallel. */
static const char LEADING_ONLY[] = "--np --help";

/* A server's --host is the address that it listens on. */
static bool belongs_to_ranks(const dsv4_words *rank_args, const char *word)
{
    return word[1] != '-' || dsv4_is_flag(LEADING_ONLY, word) ||
           (dsv4_flag_is(DSV4_FLAG_HOST, word) && strcmp(rank_args->at[0], "serve") == 0);
}

/* Takes the flag at args[0] and its values, and says how many words that was. */
static dsv4_status take_flag(const dsv4_option *option, int count, char *const *args,
                             dsv4_run_flags *out, int *taken, dsv4_error *err)
{
    if (dsv4_is_flag("--mca -mca", args[0])) {
        if (count < 3 || strchr(args[0], '='))
            return DSV4_REFUSE(err, "--mca needs two words: NAME VALUE");
        dsv4_words_add(&out->mca, args[1]);
        dsv4_words_add(&out->mca, args[2]);
        *taken = 3;
        return DSV4_OK;
    }
    if (option->offset == FIELD(hosts) && out->hosts)
        return DSV4_REFUSE(err, "give all the hosts in one list, as --hosts a,b");
    const dsv4_option_group group = {NULL, dsv4_run_options, out};
    return dsv4_take_flag(&group, 1, count, args, taken, err);
}

static void move_words(dsv4_words *from, dsv4_words *to)
{
    for (size_t i = 0; i < from->count; i++)
        dsv4_words_add(to, from->at[i]);
    to->failed |= from->failed;
    dsv4_words_free(from);
}

dsv4_status dsv4_run_flags_parse(int count, char *const *args, dsv4_run_flags *out, dsv4_error *err)
{
    *out = (dsv4_run_flags){0};
    bool separated = false;
    dsv4_words grid = {0}; /* -tp and -dp, which may come before the mode */
    dsv4_status status = DSV4_OK;
    for (int i = 0, taken; status == DSV4_OK && i < count; i += taken) {
        const bool leading = out->rank_args.count == 0;
        const dsv4_option *option = separated ? NULL : dsv4_option_named(dsv4_run_options, args[i]);
        taken = 1;
        if (!separated && strcmp(args[i], "--") == 0) {
            separated = true;
        } else if (option && (leading || !belongs_to_ranks(&out->rank_args, args[i]))) {
            status = take_flag(option, count - i, args + i, out, &taken, err);
        } else if (leading && dsv4_flag_is(DSV4_FLAG_SHARDS | DSV4_FLAG_REPLICAS, args[i])) {
            dsv4_words_add(&grid, args[i]);
            if (!strchr(args[i], '=') && i + 1 < count)
                dsv4_words_add(&grid, args[i + taken++]);
        } else {
            if (args[i][0] == '-')
                move_words(&grid, &out->rank_args);
            taken = dsv4_pass_word_on(count - i, args + i, &out->rank_args);
            move_words(&grid, &out->rank_args);
        }
    }
    move_words(&grid, &out->rank_args);
    DSV4_TRY(status);
    if (out->hosts && out->hostfile)
        return DSV4_REFUSE(err, "give --hosts or --hostfile, not both");
    return out->mca.failed || out->rank_args.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_run_flags_free(dsv4_run_flags *flags)
{
    dsv4_words_free(&flags->mca);
    dsv4_words_free(&flags->rank_args);
}

/* Where the last flag of this role is among the ranks' words, or NULL. */
static char *const *find_rank_flag(const dsv4_run_flags *flags, dsv4_flag_role role)
{
    char *const *words = flags->rank_args.at, *const *found = NULL;
    for (size_t i = 0; i < flags->rank_args.count; i += 1 + dsv4_takes_text(words[i]))
        if (dsv4_flag_is(role, words[i]))
            found = &words[i];
    return found;
}

const char *dsv4_rank_flag(const dsv4_run_flags *flags, dsv4_flag_role role)
{
    char *const *found = find_rank_flag(flags, role);
    return found ? *found : NULL;
}

const char *dsv4_rank_value(const dsv4_run_flags *flags, dsv4_flag_role role)
{
    char *const *found = find_rank_flag(flags, role);
    if (!found)
        return NULL;
    return strchr(*found, '=') ? strchr(*found, '=') + 1 : found[1];
}
