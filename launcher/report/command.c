/* dsv4 report: turns the results files of bench into one page. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/store/durable.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "launcher/report/page.h"

typedef struct {
    const char *output;
    bool help;
    const char **inputs;
    size_t input_count;
} report_flags;

static const dsv4_option OPTIONS[] = {
    {"-o, --output", "OUT.html", "the page to write", DSV4_OPTION_TEXT,
     offsetof(report_flags, output)},
    {"-h, --help", NULL, "print this help", DSV4_OPTION_SWITCH, offsetof(report_flags, help)},
    {0},
};

/* Files and flags come in any order. */
static dsv4_status parse(const dsv4_option_group *group, int count, char *const *args,
                         dsv4_error *err)
{
    report_flags *flags = group->target;
    bool only_files = false;
    for (int i = 0, taken; i < count; i += taken) {
        taken = 1;
        if (only_files || args[i][0] != '-')
            flags->inputs[flags->input_count++] = args[i];
        else if (strcmp(args[i], "--") == 0)
            only_files = true;
        else
            DSV4_TRY(dsv4_take_flag(group, 1, count - i, args + i, &taken, err));
    }
    return DSV4_OK;
}

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static dsv4_status check_paths(const report_flags *flags, dsv4_error *err)
{
    if (flags->input_count == 0)
        return DSV4_REFUSE(err, "no results files; `dsv4 run bench --h5 FILE` writes one");
    if (!flags->output)
        return DSV4_REFUSE(err, "-o is missing; name the page, as in -o report.html");
    dsv4_draft draft;
    DSV4_TRY(dsv4_draft_name(flags->output, &draft, err));
    for (size_t i = 0; i < flags->input_count; i++)
        if (is_same_file(flags->inputs[i], draft.path.text) ||
            is_same_file(flags->inputs[i], draft.partial.text))
            return DSV4_REFUSE(err, "-o %s would overwrite the input %s", flags->output,
                               flags->inputs[i]);
    /* `-o *.h5` makes the first results file the output, and no input. */
    const char *suffix = strrchr(flags->output, '.');
    if (suffix && strcmp(suffix, ".h5") == 0)
        return DSV4_REFUSE(
            err, "-o %s is named like a results file; name the page, as in -o report.html",
            flags->output);
    return dsv4_check_replaceable(flags->output, DSV4_PAGE_FORMAT, dsv4_text_has_format, err);
}

static dsv4_status write_report(const report_flags *flags, dsv4_error *err)
{
    DSV4_TRY(check_paths(flags, err));
    dsv4_study study;
    dsv4_buffer page = {0};
    dsv4_status status = dsv4_study_load(flags->inputs, flags->input_count, &study, err);
    if (status == DSV4_OK) {
        dsv4_page_write(&page, &study);
        status = page.failed ? DSV4_NO_MEMORY(err)
                             : dsv4_replace_file(flags->output, page.data, page.size, err);
    }
    dsv4_buffer_free(&page);
    dsv4_study_free(&study);
    return status;
}

dsv4_status dsv4_report_command(int count, char *const *args, dsv4_error *err)
{
    report_flags flags = {.inputs = calloc((size_t)count + 1, sizeof *flags.inputs)};
    if (!flags.inputs)
        return DSV4_NO_MEMORY(err);
    const dsv4_option_group group = {"Flags", OPTIONS, &flags};
    dsv4_status status = parse(&group, count, args, err);
    if (status == DSV4_OK && flags.help) {
        puts("Usage: dsv4 report RESULTS.h5... -o OUT.html\n\n"
             "Charts the files of `dsv4 run bench --h5` on one self-contained page. Files with\n"
             "the same label and model, at different rank counts, form one series.");
        dsv4_options_print(&group, 1, stdout);
    } else if (status == DSV4_OK) {
        status = write_report(&flags, err);
    }
    free(flags.inputs);
    return status;
}
