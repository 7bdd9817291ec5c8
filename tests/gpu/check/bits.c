/* The same bits however a job is laid out, and closeness to the CPU, on synthetic models. */
#include "base/random.h"
#include "tests/gpu/check/check.h"

typedef struct {
    const char *model;
    int experts;
    size_t tokens, sequences, cpu_tokens;
} workload;

/* Four layers have each of V4's kinds of attention, and V4.1's Engram and shared caches. The prompt
 * goes past the point at which the indexer starts to leave entries out. */
static const workload REAL[] = {{"v4-flash", 32, 2304, 64, 48}, {"v41-flash", 32, 1280, 64, 48}};
static const workload SMALL[] = {{"v4-mini", 8, 72, 3, 12}};

#define MODEL "--synthetic %s --layers 4 --experts %d "

static const struct {
    const char *name;
    int ranks;
    const char *flags;
} LAYOUTS[] = {
    {"one rank", 1, ""},
    {"-ub 1", 1, "-ub 1"},
    {"-ub 1 without graphs", 1, "-ub 1 --no-cuda-graphs"},
    {"a repeat", 1, ""},
    {"two ranks", 2, "--split 3,1 -ub 23"},
    {"two shards, through the host", 2, "-tp 2 --transport mpi -ub 600"},
    {"--n-cpu-moe", 1, "--n-cpu-moe 2"},
};

typedef struct {
    char text[96];
} label;

static label label_of(const workload *w, const char *what)
{
    label out;
    snprintf(out.text, sizeof out.text, "%s, %s", w->model, what);
    return out;
}

/* Greedy, so that the tokens and their log-probabilities show any bit that differs. The replies are
 * long enough for all to run at once. */
static void write_requests(checker *c, const workload *w)
{
    dsv4_buffer text = {0};
    uint64_t seed = 1;
    for (size_t i = 0; i < w->sequences; i++) {
        dsv4_buffer_print(&text,
                          "{\"max_tokens\": %zu, \"temperature\": 0, \"logprobs\": 5, "
                          "\"ignore_eos\": true, \"prompt\": [0",
                          4 + w->sequences / 3);
        for (size_t length = 1 + 3 * i; length > 0; length--)
            dsv4_buffer_print(&text, ", %zu", dsv4_random_below(&seed, 1024));
        dsv4_buffer_print(&text, "]}\n");
    }
    write_input(c, "requests.jsonl", &text);
}

static job *start_batch(checker *c, const workload *w, size_t parallel)
{
    return job_start(
        &c->pool, RANKS(1) "batch" CUDA MODEL "-c 1024 -np %zu -i requests.jsonl -o %s-%zu.jsonl",
        w->model, w->experts, parallel, w->model, parallel);
}

static void judge_batches(checker *c, const workload *w, job *alone, job *together)
{
    const label name = label_of(w, "alone and in a batch");
    if (!succeeds(c, alone, name.text) || !succeeds(c, together, name.text))
        return;
    job *first = job_run(&c->pool, "grep -c token_logprobs %s-1.jsonl", w->model);
    job *compared =
        job_run(&c->pool, "cmp %s-1.jsonl %s-%zu.jsonl", w->model, w->model, w->sequences);
    const size_t answered = strtoul(first->out.data, NULL, 10);
    expect(c, answered == w->sequences && compared->status == 0, name.text,
           "%zu of %zu answered, %s", answered, w->sequences,
           compared->status == 0 ? "the same" : "and they differ");
}

enum { GPU_F32, CPU_F32, GPU_FAST, CPU_FAST, CPU_F32_ROUNDED, ARITHMETICS };

/* Every token goes to all six experts, so that no rounding can flip a choice. */
static job *start_logits(checker *c, const workload *w, size_t which)
{
    static const char *const FLAGS[] = {"cuda --precision f32 --cache-rounding off",
                                        "cpu --precision f32 --cache-rounding off", "cuda", "cpu",
                                        "cpu --precision f32"};
    return job_start(
        &c->pool, RANKS(1) "score " MODEL "--backend %s -t 2 --tokens few --json --logits %zu.h5",
        w->model, 6, FLAGS[which], which);
}

/* The CPU's fast path, which rounds activations too, shows what error is to be expected. */
static void judge_closeness(checker *c, const workload *w, job *const *jobs)
{
    const label f32 = label_of(w, "float32 against the CPU's");
    const label fast = label_of(w, "tensor cores against the CPU's float32");
    logits got[ARITHMETICS];
    bool whole = true;
    for (size_t i = 0; i < ARITHMETICS; i++) {
        char path[16];
        snprintf(path, sizeof path, "%zu.h5", i);
        got[i] = logits_of(c, jobs[i], path, i <= CPU_F32 ? f32.text : fast.text);
        whole &= got[i].values != NULL;
    }
    if (whole) {
        const double exact = compare_logits(got[GPU_F32], got[CPU_F32], 1).relative;
        const double gpu = compare_logits(got[GPU_FAST], got[CPU_F32_ROUNDED], 1).relative;
        const double cpu = compare_logits(got[CPU_FAST], got[CPU_F32_ROUNDED], 1).relative;
        expect(c, exact <= 1e-4, f32.text, "relative RMS error %.2g, limit 1e-4", exact);
        expect(c, gpu <= 2 * cpu && cpu < 1, fast.text,
               "relative RMS error %.2g, limit twice the CPU's own %.2g", gpu, cpu);
    }
    for (size_t i = 0; i < ARITHMETICS; i++)
        free(got[i].values);
}

static void check_model(checker *c, const workload *w)
{
    write_random_tokens(c, "many", w->tokens);
    write_random_tokens(c, "few", w->cpu_tokens);
    write_requests(c, w);
    /* An integrated GPU has no memory but the host's. */
    const size_t count = DSV4_COUNT(LAYOUTS) - json_is_true(json_object_get(c->card, "integrated"));
    job *layouts[DSV4_COUNT(LAYOUTS)], *arithmetics[ARITHMETICS];
    for (size_t i = 0; i < count; i++)
        layouts[i] =
            job_start(&c->pool, "mpirun -np %d" RANK "score" CUDA MODEL "--tokens many --json %s",
                      LAYOUTS[i].ranks, w->model, w->experts, LAYOUTS[i].flags);
    job *alone = start_batch(c, w, 1), *together = start_batch(c, w, w->sequences);
    for (size_t i = 0; i < ARITHMETICS; i++)
        arithmetics[i] = start_logits(c, w, i);

    succeeds(c, layouts[0], label_of(w, LAYOUTS[0].name).text);
    for (size_t i = 1; i < count; i++)
        expect_same(c, layouts[i], layouts[0], label_of(w, LAYOUTS[i].name).text);
    judge_batches(c, w, alone, together);
    judge_closeness(c, w, arithmetics);
}

void check_bits(checker *c)
{
    const size_t count = c->flags.emulator ? DSV4_COUNT(SMALL) : DSV4_COUNT(REAL);
    for (size_t i = 0; i < count; i++)
        check_model(c, c->flags.emulator ? &SMALL[i] : &REAL[i]);
    summarise(c, "the same in every layout, and close to the CPU's");
}
