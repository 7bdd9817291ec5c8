/* dsv4, the front door: finds the command and reports how it went. It links no MPI, so it also
 * runs on a login node. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/flag_hints.h"
#include "base/log.h"
#include "base/options.h"
#include "base/output.h"
#include "base/util.h"
#include "launcher/commands.h"
#include "launcher/words.h"

static const struct {
    const char *name, *summary;
    dsv4_command *run;
} COMMANDS[] = {
    {"run", "start the ranks here, on other hosts or in a Slurm job", dsv4_run_command},
    {"submit", "queue a run as a Slurm job", dsv4_submit_command},
    {"chat", "talk to a server, or start one and talk to that", dsv4_chat_command},
    {"report", "chart benchmark results on one HTML page", dsv4_report_command},
    {"sweep", "benchmark at several numbers of ranks, and write a report", dsv4_sweep_command},
    {"tokenize", "print a prompt's token ids", dsv4_tokenize_command},
    {"parse", "print the OpenAI choice for a model's raw text", dsv4_parse_command},
    {"plan", "show how a model would fit, and predict its speed", dsv4_plan_command},
    {"node", "what run starts on each node", dsv4_node_command},
};

static void print_help(void)
{
    puts("Usage: dsv4 COMMAND [FLAGS]\n\n"
         "Runs DeepSeek V4 or V4.1 on a cluster, with its layers split between MPI ranks.\n"
         "Without -m it uses a built-in toy model, so `dsv4 run` alone is a first test.\n\n"
         "Commands:");
    for (size_t i = 0; i < DSV4_COUNT(COMMANDS); i++)
        printf("  %-12s%s\n", COMMANDS[i].name, COMMANDS[i].summary);
    puts("\nThe modes of run and submit: " DSV4_MODE_NAMES
         ".\n`dsv4 help NAME` lists a command's or a mode's flags, and `dsv4 --version` prints the "
         "version.");
}

static bool is_mode(const char *word)
{
    return dsv4_listed(DSV4_MODE_NAMES, word, strlen(word));
}

static dsv4_status run_command(int count, char **words, dsv4_error *err)
{
    const char *name = words[0];
    for (size_t i = 0; i < DSV4_COUNT(COMMANDS); i++)
        if (strcmp(name, COMMANDS[i].name) == 0)
            return COMMANDS[i].run(count - 1, words + 1, err);
    const char *mode = dsv4_starts_with(name, "run-") ? name + strlen("run-") : name; /* vLLM's */
    if (is_mode(mode))
        return DSV4_REFUSE(err,
                           "%s is a mode of the ranks; type `dsv4 run %s`, with any model after -m",
                           mode, mode);
    for (size_t i = 0; i < DSV4_COUNT(COMMANDS); i++)
        if (dsv4_resembles(name, COMMANDS[i].name))
            return DSV4_REFUSE(err, "unknown command '%s'; did you mean %s?", name,
                               COMMANDS[i].name);
    return DSV4_REFUSE(err, "unknown command '%s'; --help lists the commands", name);
}

static dsv4_status dispatch(int argc, char **argv, dsv4_error *err)
{
    if (argc < 2)
        return DSV4_REFUSE(err, "no command; --help lists the commands");
    const char *name = argv[1];
    const bool asks_help = strcmp(name, "help") == 0;
    if (asks_help && argc > 2 && argv[2][0] != '-' && strcmp(argv[2], name) != 0) {
        char *topic = argc > 3 && is_mode(argv[3]) ? argv[3] : argv[2]; /* `help run batch` */
        char *words[] = {"run", topic, "--help"};
        return is_mode(topic) ? run_command(3, words, err) : run_command(2, words + 1, err);
    }
    if (asks_help || strcmp(name, "-h") == 0 || strcmp(name, "--help") == 0) {
        print_help();
        return DSV4_OK;
    }
    if (strcmp(name, "--version") == 0) {
        puts("dsv4 " DSV4_VERSION);
        return DSV4_OK;
    }
    return run_command(argc - 1, argv + 1, err);
}

int main(int argc, char **argv)
{
    dsv4_output_open(dsv4_destination_of(getpid()));
    dsv4_error err = {0};
    dsv4_status status = dispatch(argc, argv, &err);
    if (status == DSV4_OK)
        status = dsv4_output_finish(&err);
    if (status != DSV4_OK && err.message[0])
        dsv4_log("%s%s", status == DSV4_STOPPED ? "" : "error: ", err.message);
    return (int)status;
}
