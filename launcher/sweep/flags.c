#include "launcher/sweep/flags.h"

#include <string.h>

#include "base/util.h"
#include "launcher/flags.h"
#include "launcher/run/hosts.h"

const dsv4_option dsv4_sweep_options[] = {
    {"--ranks", "LIST", "numbers of ranks, as 1,2,6 or 1-32*2 [1, 2, 4... and all that there are]",
     DSV4_OPTION_TEXT, offsetof(dsv4_sweep_flags, counts_text)},
    {"--dir", "FOLDER", "for ranks-N.h5 and report.html [sweep]", DSV4_OPTION_TEXT,
     offsetof(dsv4_sweep_flags, folder_text)},
    {NULL},
};

static dsv4_status settle_own(dsv4_sweep_flags *flags, dsv4_error *err)
{
    size_t length = strlen(flags->folder_text);
    while (length > 1 && flags->folder_text[length - 1] == '/')
        length--;
    if (length == 0 || length >= sizeof flags->folder.text)
        return DSV4_REFUSE(err, "--dir needs the name of a folder");
    memcpy(flags->folder.text, flags->folder_text, length);
    if (flags->counts_text)
        DSV4_TRY(dsv4_number_list_add(&flags->counts, "--ranks", flags->counts_text, 1,
                                      DSV4_MOST_RANKS, err));
    dsv4_number_list_sort(&flags->counts);
    dsv4_number_list_drop_repeats(&flags->counts);
    return DSV4_OK;
}

static dsv4_status check_bench_flags(const dsv4_run_flags *run, dsv4_error *err)
{
    if (run->ranks > 0)
        return DSV4_REFUSE(err, "a sweep takes --ranks LIST for its ranks, and --parallel LIST for "
                                "sequences; -np could mean either");
    const char *single = dsv4_rank_flag(run, DSV4_FLAG_SINGLE_RUN);
    if (single)
        return DSV4_REFUSE(
            err, "%s is for a single run; use `dsv4 run bench`. A sweep's files go to --dir",
            single);
    return DSV4_OK;
}

/* The user's flags come last, and so prevail. */
static dsv4_status add_defaults(dsv4_sweep_flags *flags, dsv4_error *err)
{
    /* Bench's own tests are a single step and a single sequence, which no second rank can help. */
    static const char *const TESTS[] = {"-p", "512", "-n", "32", "--parallel", "1,32"};
    const char *slash = strrchr(flags->folder.text, '/');
    dsv4_words *given = &flags->run.rank_args, all = {0};
    dsv4_words_add(&all, "bench");
    dsv4_words_add(&all, "--sample-on=last");
    dsv4_words_format(&all, "--label=%s", slash ? slash + 1 : flags->folder.text);
    if (!dsv4_rank_value(&flags->run, DSV4_FLAG_BENCH_TEST))
        for (size_t i = 0; i < DSV4_COUNT(TESTS); i++)
            dsv4_words_add(&all, TESTS[i]);
    for (size_t i = given->count > 0 && strcmp(given->at[0], "bench") == 0; i < given->count; i++)
        dsv4_words_add(&all, given->at[i]);
    dsv4_words_free(given);
    *given = all;
    return all.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_sweep_flags_parse(int count, char *const *args, dsv4_sweep_flags *out,
                                   dsv4_error *err)
{
    *out = (dsv4_sweep_flags){.folder_text = "sweep"};
    DSV4_TRY(dsv4_take_own_flags((dsv4_option_group){NULL, dsv4_sweep_options, out}, count, args,
                                 &out->passed_on, err));
    DSV4_TRY(dsv4_run_flags_parse((int)out->passed_on.count, out->passed_on.at, &out->run, err));
    out->run.help |= dsv4_rank_flag(&out->run, DSV4_FLAG_HELP) != NULL;
    DSV4_TRY(settle_own(out, err));
    DSV4_TRY(check_bench_flags(&out->run, err));
    return add_defaults(out, err);
}

void dsv4_sweep_flags_free(dsv4_sweep_flags *flags)
{
    dsv4_run_flags_free(&flags->run);
    dsv4_words_free(&flags->passed_on);
}
