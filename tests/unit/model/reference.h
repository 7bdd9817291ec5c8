/* Runs a tiny model in float32 beside the results of DeepSeek's reference. */
#ifndef DSV4_TESTS_UNIT_MODEL_REFERENCE_H
#define DSV4_TESTS_UNIT_MODEL_REFERENCE_H

#include "rank/model/stage.h"

enum { VOCABULARY = 512, BLOCK = 5, CHUNK = 37 };

typedef struct {
    const char *path;
    const char *trunk_results, *dspark_results;
    bool watched; /* after each layer, which a CUDA graph would not allow */
} tiny_model;

typedef struct {
    const char *mode; /* "exact" or "cache" */
    dsv4_tensors trunk_results, dspark_results;
    dsv4_checkpoint checkpoint;
    dsv4_stage *stage;
    const int32_t *tokens;
    size_t length, fed;
    size_t rows; /* of the prompt, in the step under way */
    float logits[1 + BLOCK][VOCABULARY];
    dsv4_draft_request request;
} trial;

/* `mode` may be empty, and `count`, which receives the first side, NULL. */
const void *expected(const dsv4_tensors *results, const char *mode, const char *name,
                     size_t *count);

/* Enters the folder with the tiny models. The command line is empty, or `--gpu FOLDER`, with which
 * it returns true, or exits with 77 if there is no GPU. */
bool prepare(int count, char **args);

/* The emulated one, in the programs that are linked with it. */
bool has_gpu(void);

void open_trial(trial *t, const tiny_model *model, const char *mode, dsv4_backend_kind kind);
void close_trial(trial *t);

/* On the GPU, or else on `cpu` and `ref`. */
void on_each_back_end(const tiny_model *model, const char *mode, void (*check)(trial *));

void feed(trial *t, const int32_t *tokens, size_t position, size_t count, size_t logit_rows);
void feed_prompt(trial *t, size_t end);

void draft_greedily(trial *t, dsv4_draft_request request);

/* Feeds the prompt up to `position` and then some wrong tokens, as a rejected round would. */
void draft_at(trial *t, size_t position, size_t count, int32_t *drafts);

void assert_all_near(const float *got, const float *wanted, size_t count);

typedef struct {
    const char *positions, *logits, *confidence;
} dspark_names;

/* The reference's rounds from `first` up to `end`, which is how many it has. */
void check_dspark(trial *t, dspark_names names, size_t first, size_t end);

#endif
