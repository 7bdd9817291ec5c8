/* gpu-check: tests and times all of dsv4 on a GPU. docs/troubleshooting.md describes it. */
#include <errno.h>
#include <math.h>
#include <sched.h>

#include "base/log.h"
#include "base/options.h"
#include "base/table.h"
#include "io/store/durable.h"
#include "tests/gpu/check/check.h"

#define FORMAT "dsv4-gpu-check"

/* `seconds` are kept for a stage out of the usual limit, and it also gets what earlier ones left.
 */
static const struct {
    const char *name;
    void (*run)(checker *);
    double seconds;
} STAGES[] = {
    {"kernels", check_kernels, 80}, {"fixtures", check_fixtures, 40}, {"toy", check_toy, 30},
    {"bits", check_bits, 90},       {"profile", profile_kernels, 30}, {"torch", measure_torch, 25},
    {"nccl", check_nccl, 25},       {"sanitizer", run_sanitizer, 25}, {"speed", measure_speed, 170},
};
enum { STAGE_COUNT = DSV4_COUNT(STAGES), USUAL_LIMIT = 540, EMULATOR_LIMIT = 7200 };
static const double START_SECONDS = 20, END_SECONDS = 5, BYTES_FOR_A_JOB = 10e9;

typedef struct {
    checker c;
    dsv4_texts names;
    bool help, wanted[STAGE_COUNT];
    dsv4_path output, fixtures, emulator, results_path, log_path;
    double started;
    json_t *results;
} run;

#define FIELD(name) offsetof(run, name)

static const dsv4_option OPTIONS[] = {
    {"-o, --output", "FOLDER", "for gpu-check.json and gpu-check.log [gpu-check-results]",
     DSV4_OPTION_TEXT, FIELD(c.flags.output)},
    {"--stage", "kernels|fixtures|toy|bits|profile|torch|nccl|sanitizer|speed",
     "run this one; repeatable [all]", DSV4_OPTION_TEXTS, FIELD(names)},
    {"--fixtures", "FOLDER", "the source's tests/data, without which that stage is skipped",
     DSV4_OPTION_TEXT, FIELD(c.flags.fixtures)},
    {"--layers", "N", "of Flash, to time [as many as fit]", DSV4_OPTION_INTEGER,
     FIELD(c.flags.layers), 2, 43},
    {"--time-limit", "SECONDS", "for the whole run [540]", DSV4_OPTION_INTEGER,
     FIELD(c.flags.seconds), 10, 1000000},
    {"-j, --jobs", "N", "untimed jobs at once [by the CPUs and the card's memory]",
     DSV4_OPTION_INTEGER, FIELD(c.flags.jobs), 1, 64},
    {"--emulator", "FOLDER", "use this build's emulator, at small sizes, in place of a GPU",
     DSV4_OPTION_TEXT, FIELD(c.flags.emulator)},
    {"-h, --help", NULL, "show this", DSV4_OPTION_SWITCH, FIELD(help)},
    {0},
};

static dsv4_status choose_stages(run *r, dsv4_error *err)
{
    for (size_t i = 0; i < STAGE_COUNT; i++)
        r->wanted[i] = r->names.count == 0;
    for (size_t n = 0; n < r->names.count; n++) {
        size_t i = 0;
        while (i < STAGE_COUNT && strcmp(STAGES[i].name, r->names.at[n]) != 0)
            i++;
        if (i == STAGE_COUNT)
            return DSV4_REFUSE(err, "--stage takes one of %s, not '%s'", OPTIONS[1].value,
                               r->names.at[n]);
        r->wanted[i] = true;
    }
    return DSV4_OK;
}

/* The stages run in another folder. */
static dsv4_status make_absolute(const char **folder, dsv4_path *room, dsv4_error *err)
{
    dsv4_path here = {"/"};
    if (!*folder || **folder == '/')
        return DSV4_OK;
    if (!realpath(".", here.text))
        return DSV4_FAIL(err, "cannot find the current folder: %s", strerror(errno));
    DSV4_TRY(dsv4_path_join(here.text, *folder, room, err));
    *folder = room->text;
    return DSV4_OK;
}

static dsv4_status open_output(run *r, dsv4_error *err)
{
    const char *folder = r->c.flags.output;
    DSV4_TRY(dsv4_make_folder(folder, 0777, err));
    DSV4_TRY(dsv4_path_join(folder, "gpu-check.json", &r->results_path, err));
    DSV4_TRY(dsv4_path_join(folder, "gpu-check.log", &r->log_path, err));
    DSV4_TRY(dsv4_check_replaceable(r->results_path.text, FORMAT, dsv4_text_has_format, err));
    r->c.pool.log = fopen(r->log_path.text, "we");
    return r->c.pool.log
               ? DSV4_OK
               : DSV4_REFUSE(err, "cannot write %s: %s", r->log_path.text, strerror(errno));
}

static dsv4_status save(const run *r, dsv4_error *err)
{
    char *text = json_dumps(r->results, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
    const dsv4_status status =
        text ? dsv4_replace_file(r->results_path.text, text, strlen(text), err)
             : DSV4_NO_MEMORY(err);
    free(text);
    return status;
}

/* When the stage before `next` must end. */
static double deadline_before(const run *r, size_t next)
{
    double all = START_SECONDS, kept = 0;
    for (size_t i = 0; i < STAGE_COUNT; i++) {
        all += r->wanted[i] ? STAGES[i].seconds : 0;
        kept += r->wanted[i] && i >= next ? STAGES[i].seconds : 0;
    }
    return r->started + ((double)r->c.flags.seconds - END_SECONDS) * (1 - kept / all);
}

static size_t jobs_at_once(const checker *c)
{
    cpu_set_t cpus;
    const int count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    if (c->flags.jobs > 0 || c->flags.emulator)
        return c->flags.jobs > 0 ? (size_t)c->flags.jobs : (size_t)count;
    return (size_t)fmax(1, fmin(count / 2.0, number_at(c->card, "free_bytes") / BYTES_FOR_A_JOB));
}

/* Sets *absent if there is no GPU at all. */
static dsv4_status meet_card(run *r, bool *absent, dsv4_error *err)
{
    checker *c = &r->c;
    c->pool.deadline = deadline_before(r, 0);
    const job *card = job_run(&c->pool, "dsv4-gpu-bench --show card");
    *absent = card->status == NOT_HERE;
    c->card = json_loads(card->out.data, 0, NULL);
    fputs(card->err.data, stderr);
    if (card->status != 0 || !c->card)
        return DSV4_FAIL(err, "%s",
                         *absent           ? "there is no GPU, so nothing was checked"
                         : card->cut_short ? "the GPU did not answer in time"
                                           : "the GPU cannot be used");
    DSV4_TRY(open_output(r, err));
    c->pool.most_at_once = jobs_at_once(c);
    const job *limits =
        job_run(&c->pool, "dsv4-gpu-bench --show limits%s", c->flags.emulator ? " --small" : "");
    c->limits = limits->status == 0 ? json_loads(limits->out.data, 0, NULL) : NULL;
    printf("%s, sm_%.0f, %s free", text_at(c->card, "name"), number_at(c->card, "architecture"),
           DSV4_AMOUNT(number_at(c->card, "free_bytes")));
    if (c->limits)
        printf(": reads %.4g GB/s, and mma.sync does %.3g TFLOP/s",
               number_at(c->limits, "bandwidth") / 1e9, number_at(c->limits, "mma_flops") / 1e12);
    puts("");
    r->results = json_pack("{s:s, s:i, s:s, s:o, s:b, s:O, s:O?, s:b, s:[]}", "format", FORMAT,
                           "format_version", 1, "dsv4_version", DSV4_VERSION, "time",
                           dsv4_json_of_time(time(NULL)), "emulated", c->flags.emulator != NULL,
                           "card", c->card, "limits", c->limits, "finished", false, "stages");
    return save(r, err);
}

static json_t *run_stage(run *r, size_t i)
{
    checker *c = &r->c;
    const double started = dsv4_now();
    c->pool.deadline = deadline_before(r, i + 1);
    c->stage = (stage_result){.checks = json_array()};
    printf("== %s, within %.0f s\n", STAGES[i].name, c->pool.deadline - started);
    fprintf(c->pool.log, "== %s\n\n", STAGES[i].name);
    STAGES[i].run(c);
    jobs_free(&c->pool);
    const stage_result *s = &c->stage;
    const char *result = s->failures > 0 ? "failed" : s->skipped ? "skipped" : "passed";
    return json_pack("{s:s, s:s, s:f, s:o, s:o, s:o?}", "name", STAGES[i].name, "result", result,
                     "seconds", dsv4_now() - started, "summary", dsv4_json_of_name(s->summary),
                     "checks", s->checks, "figures", s->figures);
}

static dsv4_status print_results(const run *r, dsv4_error *err)
{
    static const char *const TITLES[] = {"<stage", "<result", ">seconds", "<"};
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    const json_t *stages = json_object_get(r->results, "stages");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *stage = json_array_get(stages, i);
        dsv4_table_add(&table, "%s", text_at(stage, "name"));
        dsv4_table_add(&table, "%s", text_at(stage, "result"));
        dsv4_table_add(&table, "%.0f", number_at(stage, "seconds"));
        dsv4_table_add(&table, "%s", text_at(stage, "summary"));
    }
    printf("\nOn %s%s; details are in %s\n", text_at(r->c.card, "name"),
           r->c.flags.emulator ? " hardware, whose speeds mean nothing" : "", r->c.flags.output);
    return dsv4_table_print(&table, err);
}

static dsv4_status run_stages(run *r, bool *absent, dsv4_error *err)
{
    size_t failed = 0, ran = 0;
    for (size_t i = 0; i < STAGE_COUNT && !jobs_were_interrupted(); i++) {
        if (!r->wanted[i])
            continue;
        if (json_array_append_new(json_object_get(r->results, "stages"), run_stage(r, i)) != 0)
            return DSV4_NO_MEMORY(err);
        failed += r->c.stage.failures > 0;
        ran += !r->c.stage.skipped;
        DSV4_TRY(save(r, err));
    }
    r->results = dsv4_with_key(r->results, "finished", json_boolean(!jobs_were_interrupted()));
    DSV4_TRY(save(r, err));
    DSV4_TRY(print_results(r, err));
    *absent = ran == 0;
    if (*absent)
        return DSV4_FAIL(err, "nothing was checked");
    return failed > 0 ? DSV4_FAIL(err, "%zu of %zu stages failed", failed, ran) : DSV4_OK;
}

static dsv4_status check(run *r, bool *absent, dsv4_error *err)
{
    check_flags *flags = &r->c.flags;
    if (flags->seconds == 0)
        flags->seconds = flags->emulator ? EMULATOR_LIMIT : USUAL_LIMIT;
    DSV4_TRY(choose_stages(r, err));
    DSV4_TRY(make_absolute(&flags->output, &r->output, err));
    DSV4_TRY(make_absolute(&flags->fixtures, &r->fixtures, err));
    DSV4_TRY(make_absolute(&flags->emulator, &r->emulator, err));
    jobs_catch_signals();
    DSV4_TRY(enter_scratch(&r->c, err));
    DSV4_TRY(meet_card(r, absent, err));
    return run_stages(r, absent, err);
}

int main(int count, char **args)
{
    static run r = {.c.flags.output = "gpu-check-results"};
    const dsv4_option_group group = {"Flags", OPTIONS, &r};
    bool absent = false;
    dsv4_error err;
    r.started = dsv4_now();
    setvbuf(stdout, NULL, _IOLBF, 0);
    dsv4_status status = dsv4_options_parse(&group, 1, count - 1, args + 1, &err);
    if (status == DSV4_OK && r.help) {
        puts("Usage: gpu-check [FLAGS]\n\nTests and times dsv4 on a GPU. Without one it exits with "
             "77.");
        dsv4_options_print(&group, 1, stdout);
    } else if (status == DSV4_OK) {
        status = check(&r, &absent, &err);
    }
    jobs_free(&r.c.pool);
    remove_scratch(&r.c);
    if (jobs_were_interrupted()) {
        dsv4_log("stopped by a signal");
        return DSV4_STOPPED;
    }
    if (status != DSV4_OK)
        dsv4_log("%s%s", absent ? "" : "error: ", err.message);
    return absent ? NOT_HERE : (int)status;
}
