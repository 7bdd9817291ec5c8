/* What the stages of gpu-check share. They run in a scratch folder, with the programs on PATH. */
#ifndef DSV4_TESTS_GPU_CHECK_CHECK_H
#define DSV4_TESTS_GPU_CHECK_CHECK_H

#include "base/util.h"
#include "io/file.h"
#include "io/json_build.h"
#include "tests/gpu/check/jobs.h"

enum { NOT_HERE = 77 }; /* the exit status for a GPU or a tool that is absent */

/* The start of a command. An mpirun may put its own folder first on PATH. */
#define RANK " bin/dsv4-rank "
#define RANKS(count) "mpirun -np " #count RANK
#define CUDA " --backend cuda "

typedef struct {
    const char *output, *fixtures, *emulator; /* folders; the last two may be NULL */
    int64_t layers, jobs, seconds;            /* 0 for the default */
} check_flags;

typedef struct {
    json_t *checks, *figures;
    size_t failures;
    bool skipped;
    char summary[160]; /* the first failure, if there is one */
} stage_result;

typedef struct {
    check_flags flags;
    dsv4_path scratch;
    job_pool pool;
    json_t *card, *limits; /* as dsv4-gpu-bench shows them; `limits` may be NULL */
    stage_result stage;    /* the one under way */
} checker;

/* ---- The stages ---- */

void check_kernels(checker *c);
void check_fixtures(checker *c);
void check_toy(checker *c);
void check_bits(checker *c);
void measure_speed(checker *c);
void profile_kernels(checker *c);
void measure_torch(checker *c);
void check_nccl(checker *c);
void run_sanitizer(checker *c);

/* ---- setup.c ---- */

/* Makes the scratch folder, enters it, and sets the jobs' environment. */
dsv4_status enter_scratch(checker *c, dsv4_error *err);
void remove_scratch(const checker *c);

/* ---- findings.c ---- */

/* Records a check, with what was seen. Returns `passed`. */
bool expect(checker *c, bool passed, const char *name, const char *format, ...) DSV4_PRINTF(4);

/* Waits for the job. If it failed, or fell back to the plain kernels, that is recorded. */
bool succeeds(checker *c, job *j, const char *name);

/* The same, and success is recorded too. */
void expect_success(checker *c, job *j, const char *name);

/* The JSON that the job printed, which the caller releases; or NULL, after recording a failure. */
json_t *result_of(checker *c, job *j, const char *name);

/* Both jobs must print the same. */
void expect_same(checker *c, job *j, job *wanted, const char *name);

void summarise(checker *c, const char *format, ...) DSV4_PRINTF(2);
#define SKIP(c, ...) ((c)->stage.skipped = true, summarise(c, __VA_ARGS__))

/* Writes an input for jobs, and frees `text`. A failure is recorded. */
void write_input(checker *c, const char *path, dsv4_buffer *text);

static inline double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* ---- logits.c ---- */

typedef struct {
    size_t rows, columns;
    float *values; /* NULL if there are none */
} logits;

/* What the job wrote to `path`. The caller frees the values. A failure is recorded. */
logits logits_of(checker *c, job *j, const char *path, const char *name);

/* Infinite if the shapes differ or a value is not finite. */
typedef struct {
    double largest, median, rms; /* the median is of each row's largest */
    double relative;             /* rms, over that of `wanted` */
} logit_errors;

/* Row i of `wanted` goes with row i * stride of `got`. */
logit_errors compare_logits(logits got, logits wanted, size_t stride);

/* Writes `count` seeded token ids that every synthetic model has. */
void write_random_tokens(checker *c, const char *path, size_t count);

#endif
