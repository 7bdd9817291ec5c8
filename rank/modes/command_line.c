#include "rank/modes/command_line.h"

#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "io/file.h"

/* The first is the default. */
static const dsv4_mode *const MODES[] = {&dsv4_generate_mode, &dsv4_batch_mode, &dsv4_serve_mode,
                                         &dsv4_score_mode,    &dsv4_bench_mode, &dsv4_check_mode};

static const dsv4_option QUESTIONS[] = {
    {"-h, --help", NULL, "show this text", DSV4_OPTION_SWITCH,
     offsetof(dsv4_command_line, asks_help)},
    {"--version", NULL, "show the version", DSV4_OPTION_SWITCH,
     offsetof(dsv4_command_line, asks_version)},
    {DSV4_MPI_QUESTION, NULL, "show the MPI library's", DSV4_OPTION_SWITCH,
     offsetof(dsv4_command_line, asks_mpi)},
    {0},
};

static dsv4_status find_mode(const char *name, const dsv4_mode **out, dsv4_error *err)
{
    for (size_t i = 0; i < DSV4_COUNT(MODES); i++)
        if (strcmp(name, MODES[i]->name) == 0) {
            *out = MODES[i];
            return DSV4_OK;
        }
    for (size_t i = 0; i < DSV4_COUNT(MODES); i++)
        if (dsv4_resembles(name, MODES[i]->name))
            return DSV4_REFUSE(err, "unknown mode '%s'; did you mean %s?", name, MODES[i]->name);
    return DSV4_REFUSE(err, "unknown mode '%s'; a prompt goes after -p, and --help lists the modes",
                       name);
}

dsv4_status dsv4_command_line_parse(int count, char *const *args, dsv4_command_line *out,
                                    dsv4_error *err)
{
    const bool names_mode = count > 0 && args[0][0] != '-';
    *out = (dsv4_command_line){MODES[0], .call = {NULL, count - names_mode, args + names_mode}};
    if (names_mode)
        DSV4_TRY(find_mode(args[0], &out->mode, err));
    out->job = calloc(1, out->mode->job_bytes);
    if (!out->job)
        return DSV4_NO_MEMORY(err);
    out->mode->declare(out->job, &out->groups);
    dsv4_add_flags(&out->groups, NULL, QUESTIONS, out);
    return dsv4_options_parse(out->groups.at, out->groups.count, out->call.count, out->call.args,
                              err);
}

void dsv4_command_line_free(dsv4_command_line *line)
{
    free(line->job);
    line->job = NULL;
}

static void print_help(const dsv4_command_line *line)
{
    const bool is_launched = strcmp(program_invocation_name, "dsv4 run") == 0;
    printf("Usage: %s %s\n\n", is_launched ? "dsv4 run" : "mpirun -np RANKS dsv4-rank",
           line->mode->usage);
    printf("Runs DeepSeek V4 or V4.1 with its layers split between the ranks.\n\nModes:\n");
    for (size_t i = 0; i < DSV4_COUNT(MODES); i++)
        printf("  %-10s%s\n", MODES[i]->name, MODES[i]->summary);
    dsv4_options_print(line->groups.at, line->groups.count, stdout);
    printf("\nExit status: 0 done, 1 failure, 2 bad usage or input, 75 stopped early.\n");
}

dsv4_status dsv4_answer_question(const dsv4_command_line *line, dsv4_error *err)
{
    if (line->asks_help)
        print_help(line);
    else if (line->asks_mpi)
        puts(dsv4_mpi_description());
    else
        printf("dsv4-rank %s\n", DSV4_VERSION);
    return dsv4_flush_results(err);
}
