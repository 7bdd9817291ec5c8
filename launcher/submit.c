/* dsv4 submit: hands one of the scripts in slurm/ to sbatch, after the checks that would otherwise
 * fail only when the job's turn has come. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/flag_hints.h"
#include "base/log.h"
#include "base/output.h"
#include "io/jsonl_outline.h"
#include "io/weights/model_path.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "launcher/programs.h"
#include "launcher/sweep/flags.h"
#include "rank/modes/batch/deadline.h"
#include "rank/modes/batch/paths.h"
#include "rank/modes/batch/shard.h"

enum { CHECK_SECONDS = 20 };

typedef struct {
    int64_t shards;
    bool dry_run, scripts, help;

    const char *mode;
    dsv4_words site; /* sbatch's options */
    dsv4_words job;  /* the flags of `dsv4 run`, without the mode */
    bool sees_files; /* not if the job's folder is only on its nodes */
} submission;

static const dsv4_option OPTIONS[] = {
    {"--shards", "N", "cut a batch into a job array of N tasks", DSV4_OPTION_INTEGER,
     offsetof(submission, shards), 1, 1000000},
    {"--dry-run", NULL, "print the command instead of running it", DSV4_OPTION_SWITCH,
     offsetof(submission, dry_run)},
    {"--scripts", NULL, "print the folder of the job scripts", DSV4_OPTION_SWITCH,
     offsetof(submission, scripts)},
    {"-h, --help", NULL, "print this help", DSV4_OPTION_SWITCH, offsetof(submission, help)},
    {NULL},
};

static void print_help(void)
{
    puts("Usage: dsv4 submit [SBATCH'S OPTIONS] MODE [FLAGS OF dsv4 run]\n\n"
         "Queues `dsv4 run MODE` as a Slurm job. A batch is requeued at each time limit until it\n"
         "is done. The mode `sweep` queues `dsv4 sweep`. For example:\n\n"
         "  dsv4 submit -N 2 --gres=gpu:4 -t 4:00:00 batch -m MODEL -i in.jsonl -o out.jsonl\n\n"
         "The modes: " DSV4_MODE_NAMES ".\n`dsv4 help MODE` lists a mode's flags.");
    dsv4_options_print(&(dsv4_option_group){"Flags", OPTIONS}, 1, stdout);
}

/* Needed to tell the partition in `-p batch` from the mode in `-W batch`. */
static bool sbatch_value_follows(const char *flag)
{
    static const char SWITCHES[] =
        "--contiguous --exclusive --get-user-env --hold --ignore-pbs --nice --no-kill --no-requeue "
        "--overcommit --oversubscribe --parsable --propagate --quiet --reboot --requeue "
        "--spread-job "
        "--stepmgr --test-only --use-min-nodes --verbose --wait";
    if (flag[1] == '-')
        return !strchr(flag, '=') && !dsv4_is_flag(SWITCHES, flag);
    return strlen(flag + 1 + strspn(flag + 1, "HkOQsvW")) == 1;
}

/* The scripts know the output files only as -o FILE and --h5 FILE. */
static void add_job_flag(submission *s, const char *word)
{
    const bool output = dsv4_flag_is(DSV4_FLAG_OUTPUT, word);
    if (strcmp(s->mode, "batch") != 0 || !(output || dsv4_flag_is(DSV4_FLAG_H5, word))) {
        dsv4_words_add(&s->job, word);
        return;
    }
    dsv4_words_add(&s->job, output ? "-o" : "--h5");
    if (strchr(word, '='))
        dsv4_words_add(&s->job, strchr(word, '=') + 1);
}

static dsv4_status parse(int count, char *const *args, submission *s, dsv4_error *err)
{
    const dsv4_option_group own = {NULL, OPTIONS, s};
    for (int i = 0, taken; i < count; i += taken) {
        const bool more = i + 1 < count;
        const char *word = args[i], *next = more ? args[i + 1] : "";
        taken = 1;
        if (dsv4_option_named(OPTIONS, word)) {
            DSV4_TRY(dsv4_take_flag(&own, 1, count - i, args + i, &taken, err));
        } else if (s->mode && more && dsv4_takes_text(word)) {
            taken = 2;
            /* A script might take the one for a flag, and sbatch drops the other. */
            if (next[0] == '-' || strcmp(next, ":") == 0) {
                dsv4_words_format(&s->job, "%s=%s", word, next);
            } else {
                dsv4_words_add(&s->job, word);
                dsv4_words_add(&s->job, next);
            }
        } else if (strcmp(word, ":") == 0) {
            return DSV4_REFUSE(err, "sbatch takes a lone ':' for a second job; write FLAG=:");
        } else if (s->mode) {
            add_job_flag(s, word);
        } else if (strcmp(word, "--") == 0) {
            s->mode = more && next[0] != '-' ? args[i + taken++] : "generate";
        } else if (word[0] != '-') {
            s->mode = word;
        } else if (dsv4_is_flag("--ranks -np --hosts --hostfile --starter --model", word)) {
            return DSV4_REFUSE(err, "%s goes after the mode; what is before it goes to sbatch",
                               dsv4_is_flag("-np", word) ? "the number of ranks, as --ranks N,"
                                                         : word);
        } else {
            dsv4_words_add(&s->site, word);
            if (more && sbatch_value_follows(word))
                dsv4_words_add(&s->site, args[i + taken++]);
        }
    }
    if (!s->mode && !s->help && !s->scripts)
        return DSV4_REFUSE(err, "no mode; put generate or batch between sbatch's options and the "
                                "job's flags");
    return s->site.failed || s->job.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

/* dsv4-rank reads all its flags before it answers --help. Where MPI does not start, as on some
 * login nodes, they stay unchecked. */
static dsv4_status check_rank_flags(const char *mode, const dsv4_run_flags *flags, dsv4_error *err)
{
    static const char PREFIX[] = "dsv4: error: ";
    dsv4_path program;
    DSV4_TRY(dsv4_find_own_file("dsv4-rank", &program, err));
    dsv4_words command = {0};
    dsv4_words_add(&command, program.text);
    dsv4_words_add(&command, mode);
    dsv4_words_add(&command, "--help");
    for (size_t i = 1; i < flags->rank_args.count; i++)
        dsv4_words_add(&command, flags->rank_args.at[i]);

    dsv4_buffer answer = {0};
    dsv4_status status = DSV4_OK;
    if (!command.failed &&
        dsv4_ask(command.at, (dsv4_asking){true, CHECK_SECONDS}, &answer) == DSV4_BAD_INPUT &&
        strstr(answer.data, PREFIX)) {
        const char *cause = strstr(answer.data, PREFIX) + strlen(PREFIX);
        status = DSV4_REFUSE(err, "%.*s", (int)strcspn(cause, "\n"), cause);
    }
    dsv4_buffer_free(&answer);
    dsv4_words_free(&command);
    return status;
}

/* The value of one of sbatch's options, or NULL. */
static const char *site_value(const submission *s, const char *letter, const char *name)
{
    const char *value = NULL;
    for (size_t i = 0; i < s->site.count; i++) {
        const char *word = s->site.at[i], *next = i + 1 < s->site.count ? s->site.at[i + 1] : "";
        if (dsv4_is_flag(name, word))
            value = strchr(word, '=') ? strchr(word, '=') + 1 : next;
        else if (dsv4_starts_with(word, letter))
            value = word[strlen(letter)] ? word + strlen(letter) : next;
    }
    return value;
}

/* Only a warning, since the model may lie on the compute nodes' own disks. */
static void warn_of_missing_model(const dsv4_run_flags *flags)
{
    dsv4_path path;
    dsv4_model_format format;
    dsv4_error why;
    if (dsv4_find_model(dsv4_rank_value(flags, DSV4_FLAG_MODEL), &path, &format, &why) != DSV4_OK)
        dsv4_log("warning: the job will fail unless its nodes see more than this one: %s",
                 why.message);
}

/* `tasks` is like "0-11%2" or "1,4-10:3". */
static dsv4_status check_array(const char *tasks, int64_t shards, dsv4_error *err)
{
    if (shards == 0)
        return DSV4_REFUSE(err, "--array needs --shards N, or all its tasks would write one file");
    for (const char *at = tasks; *at && *at != '%'; at++)
        if ((at == tasks || at[-1] == ',' || at[-1] == '-') && strtoll(at, NULL, 10) >= shards)
            return DSV4_REFUSE(err, "--array %s goes beyond the shards, which are 0 to %" PRId64,
                               tasks, shards - 1);
    return DSV4_OK;
}

static dsv4_status check_input(const char *flag, const char *input, dsv4_error *err)
{
    struct stat info;
    const bool open_here = strcmp(input, "-") == 0 || strcmp(input, "/dev/stdin") == 0 ||
                           dsv4_starts_with(input, "/dev/fd/");
    if (!open_here && (access(input, R_OK) != 0 || stat(input, &info) != 0))
        return DSV4_REFUSE_UNOPENED(input, NULL, err);
    if (open_here || !S_ISREG(info.st_mode))
        return DSV4_REFUSE(err, "%s takes a regular file, which the job reads later, not %s", flag,
                           input);
    return DSV4_OK;
}

static dsv4_status check_prompt_files(const dsv4_run_flags *flags, dsv4_error *err)
{
    char *const *words = flags->rank_args.at;
    for (size_t i = 0; i < flags->rank_args.count; i += 1 + dsv4_takes_text(words[i])) {
        const char *equals = strchr(words[i], '='), *path = equals ? equals + 1 : words[i + 1];
        char flag[32];
        snprintf(flag, sizeof flag, "%.*s", (int)strcspn(words[i], "="), words[i]);
        if (path && dsv4_flag_is(DSV4_FLAG_PROMPT_FILE, flag))
            DSV4_TRY(check_input(flag, path, err));
    }
    return DSV4_OK;
}

static dsv4_status check_files(const char *input, const char *output, const char *h5,
                               dsv4_error *err)
{
    DSV4_TRY(check_input("-i", input, err));
    struct stat info;
    if (stat(output, &info) == 0 && !S_ISREG(info.st_mode))
        return DSV4_REFUSE(err, "-o takes a regular file, not %s", output);
    dsv4_path folder;
    snprintf(folder.text, sizeof folder.text, "%s", output);
    if (access(dirname(folder.text), W_OK) != 0)
        return DSV4_REFUSE(err, "cannot write %s: %s", output, strerror(errno));
    DSV4_TRY(dsv4_check_batch_paths(input, output, h5, err));
    return dsv4_check_jsonl(input, err);
}

static dsv4_status check_batch(const submission *s, const dsv4_run_flags *flags, dsv4_error *err)
{
    const char *input = dsv4_rank_value(flags, DSV4_FLAG_INPUT);
    const char *output = dsv4_rank_value(flags, DSV4_FLAG_OUTPUT);
    const char *one_shard = dsv4_rank_value(flags, DSV4_FLAG_SHARD);
    const char *tasks = site_value(s, "-a", "--array");
    if (!input || !output)
        return DSV4_REFUSE(err, "a batch needs -i IN.jsonl and -o OUT.jsonl");
    if (s->shards > 0 && one_shard)
        return DSV4_REFUSE(err, "give --shards for all the shards or --shard for one, not both");
    if (tasks)
        DSV4_TRY(check_array(tasks, s->shards, err));
    dsv4_shard shard;
    double deadline;
    DSV4_TRY(dsv4_shard_parse(one_shard, &shard, err));
    DSV4_TRY(
        dsv4_deadline_settle(dsv4_rank_value(flags, DSV4_FLAG_DEADLINE), NULL, 0, &deadline, err));
    return s->sees_files ? check_files(input, output, dsv4_rank_value(flags, DSV4_FLAG_H5), err)
                         : DSV4_OK;
}

static dsv4_status check_sweep(const submission *s, dsv4_error *err)
{
    dsv4_sweep_flags flags;
    dsv4_status status = dsv4_sweep_flags_parse((int)s->job.count, s->job.at, &flags, err);
    if (status == DSV4_OK)
        status = check_rank_flags("bench", &flags.run, err);
    if (status == DSV4_OK && s->sees_files)
        warn_of_missing_model(&flags.run);
    dsv4_sweep_flags_free(&flags);
    return status;
}

static dsv4_status check(const submission *s, dsv4_error *err)
{
    const bool batch = strcmp(s->mode, "batch") == 0;
    if (s->shards > 0 && !batch)
        return DSV4_REFUSE(err, "--shards is for batch, not %s", s->mode);
    if (strcmp(s->mode, "sweep") == 0)
        return check_sweep(s, err);
    dsv4_words line = {0};
    dsv4_words_add(&line, s->mode);
    dsv4_words_extend(&line, &s->job);
    dsv4_run_flags flags = {0};
    dsv4_status status = line.failed ? DSV4_NO_MEMORY(err)
                                     : dsv4_run_flags_parse((int)line.count, line.at, &flags, err);
    if (status == DSV4_OK)
        status = check_rank_flags(s->mode, &flags, err);
    if (status == DSV4_OK && s->sees_files)
        warn_of_missing_model(&flags);
    if (status == DSV4_OK && s->sees_files)
        status = check_prompt_files(&flags, err);
    if (status == DSV4_OK && batch)
        status = check_batch(s, &flags, err);
    dsv4_run_flags_free(&flags);
    dsv4_words_free(&line);
    return status;
}

/* The job's paths start at sbatch's --chdir, but sbatch's own start here. */
static dsv4_status check_in_job_folder(submission *s, dsv4_error *err)
{
    const char *folder = site_value(s, "-D", "--chdir");
    const int here = folder ? open(".", O_PATH | O_CLOEXEC) : -1;
    s->sees_files = !folder || (here >= 0 && chdir(folder) == 0);
    dsv4_status status = check(s, err);
    if (here < 0)
        return status;
    if (fchdir(here) != 0)
        status = DSV4_FAIL(err, "cannot come back from %s: %s", folder, strerror(errno));
    close(here);
    return status;
}

static dsv4_status compose(const submission *s, dsv4_words *command, dsv4_error *err)
{
    const bool has_script = dsv4_listed("batch serve sweep", s->mode, strlen(s->mode));
    char name[32];
    snprintf(name, sizeof name, "slurm/%s.sbatch",
             s->shards > 0 ? "array"
             : has_script  ? s->mode
                           : "generate");
    dsv4_path self, script;
    DSV4_TRY(dsv4_find_self(&self, err));
    DSV4_TRY(dsv4_find_own_file(name, &script, err));
    dsv4_words_add(command, "sbatch");
    if (s->shards > 0 && !site_value(s, "-a", "--array"))
        dsv4_words_format(command, "--array=0-%" PRId64, s->shards - 1);
    dsv4_words_extend(command, &s->site);
    dsv4_words_add(command, script.text);
    dsv4_words_add(command, self.text);
    if (s->shards > 0)
        dsv4_words_format(command, "%" PRId64, s->shards);
    if (!has_script)
        dsv4_words_add(command, s->mode);
    dsv4_words_extend(command, &s->job);
    return command->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

/* sbatch succeeds even if it cannot write the job's id, so we write that. */
static dsv4_status run_sbatch(const dsv4_words *command, dsv4_error *err)
{
    if (!dsv4_find_program(command->at[0], &(dsv4_path){0}))
        return DSV4_FAIL(err,
                         "cannot run sbatch: it is not on PATH; without Slurm, use `dsv4 run`");
    dsv4_buffer answer = {0};
    /* With --wait, its status is the job's. */
    dsv4_status status = (dsv4_status)dsv4_ask(command->at, (dsv4_asking){.echoes = true}, &answer);
    err->message[0] = '\0';
    if (status == DSV4_OK && (status = dsv4_output_finish(err)) != DSV4_OK)
        dsv4_error_prefix(err, "the job is queued (%.*s)", (int)strcspn(answer.data, "\n"),
                          answer.data);
    dsv4_buffer_free(&answer);
    return status;
}

static dsv4_status submit(submission *s, dsv4_error *err)
{
    DSV4_TRY(check_in_job_folder(s, err));
    dsv4_words command = {0};
    dsv4_status status = compose(s, &command, err);
    if (status == DSV4_OK && s->dry_run) {
        dsv4_words_print(&command);
    } else if (status == DSV4_OK) {
        status = run_sbatch(&command, err);
    }
    dsv4_words_free(&command);
    return status;
}

static dsv4_status print_script_folder(dsv4_error *err)
{
    dsv4_path folder;
    DSV4_TRY(dsv4_find_own_file("slurm", &folder, err));
    puts(folder.text);
    return DSV4_OK;
}

dsv4_status dsv4_submit_command(int count, char *const *args, dsv4_error *err)
{
    submission s = {0};
    dsv4_status status = parse(count, args, &s, err);
    if (status == DSV4_OK && s.help)
        print_help();
    else if (status == DSV4_OK && s.scripts)
        status = print_script_folder(err);
    else if (status == DSV4_OK)
        status = submit(&s, err);
    dsv4_words_free(&s.site);
    dsv4_words_free(&s.job);
    return status;
}
