#include "tests/unit/model/reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/weights/safetensors.h"
#include "kernels/cuda/cuda.h"
#include "rank/model/draft/drafter_files.h"
#include "tests/unit/unit.h"

const void *expected(const dsv4_tensors *results, const char *mode, const char *name, size_t *count)
{
    char full_name[64];
    snprintf(full_name, sizeof full_name, "%s%s%s", mode, *mode ? "." : "", name);
    const dsv4_tensor *tensor = dsv4_tensors_find(results, full_name);
    const uint8_t *data;
    dsv4_error err;
    assert_ok(dsv4_tensor_map(tensor, &data, &err));
    if (count)
        *count = tensor->shape[0];
    return data;
}

void open_trial(trial *t, const tiny_model *model, const char *mode, dsv4_backend_kind kind)
{
    *t = (trial){mode};
    dsv4_error err;
    assert_ok(dsv4_safetensors_add(&t->trunk_results, model->trunk_results, &err));
    assert_ok(dsv4_safetensors_add(&t->dspark_results, model->dspark_results, &err));
    assert_ok(dsv4_tensors_seal(&t->trunk_results, &err));
    assert_ok(dsv4_tensors_seal(&t->dspark_results, &err));
    t->tokens = expected(&t->trunk_results, "", "input_ids", &t->length);

    dsv4_config *config = &t->checkpoint.config;
    assert_ok(dsv4_checkpoint_open(model->path, &t->checkpoint, &err));
    assert_ok(dsv4_find_drafter(&t->checkpoint, NULL, &config->drafter, &err));
    const dsv4_stage_options options = {
        0,
        config->layer_count,
        {CHUNK, 1 + BLOCK, 1, t->length, t->length},
        strcmp(mode, "cache") == 0,
        .backend = {kind, DSV4_PRECISION_F32, .threads = 1, .no_graphs = model->watched}};
    const dsv4_loader loader = {
        &t->checkpoint,
        .residency = kind == DSV4_BACKEND_CUDA ? DSV4_UPLOAD_TO_GPU : DSV4_REPACK_ALL, .err = &err};
    assert_ok(dsv4_stage_load(loader, &options, &t->stage));
}

void close_trial(trial *t)
{
    dsv4_stage_free(t->stage);
    dsv4_checkpoint_close(&t->checkpoint);
    dsv4_tensors_free(&t->trunk_results);
    dsv4_tensors_free(&t->dspark_results);
}

void feed(trial *t, const int32_t *tokens, size_t position, size_t count, size_t logit_rows)
{
    const dsv4_segment segment = {0, (uint32_t)position, (uint32_t)count, (uint32_t)logit_rows};
    dsv4_error err;
    assert_ok(
        dsv4_stage_run(t->stage, &(dsv4_step){&segment, 1, tokens}, NULL, t->logits[0], &err));
}

static dsv4_status take_best(void *context, size_t request, size_t index, const float *logits,
                             dsv4_error *err)
{
    (void)request, (void)err;
    trial *t = context;
    int32_t *best = &t->request.drafts.tokens[index];
    memcpy(t->logits[index], logits, sizeof t->logits[index]);
    *best = 0;
    for (int32_t token = 1; token < VOCABULARY; token++)
        *best = logits[token] > logits[*best] ? token : *best;
    return DSV4_OK;
}

void draft_greedily(trial *t, dsv4_draft_request request)
{
    dsv4_error err;
    t->request = request;
    assert_ok(dsv4_stage_draft(t->stage, &(dsv4_draft_batch){&t->request, 1, take_best, t}, &err));
}

void feed_prompt(trial *t, size_t end)
{
    for (; t->fed < end; t->fed += t->rows) {
        t->rows = dsv4_min(CHUNK, end - t->fed);
        feed(t, t->tokens + t->fed, t->fed, t->rows, 0);
    }
    t->rows = 0;
}

void draft_at(trial *t, size_t position, size_t count, int32_t *drafts)
{
    feed_prompt(t, position + 1);
    feed(t, (const int32_t[]){9, 8, 7}, t->fed, dsv4_min(3, t->length - t->fed), 0);
    count = dsv4_min(count, t->length - position);
    draft_greedily(t, (dsv4_draft_request){0, position, t->tokens[position + 1], {count}});
    memcpy(drafts, t->request.drafts.tokens, count * sizeof *drafts);
}

void assert_all_near(const float *got, const float *wanted, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_near(got[i], wanted[i], 1e-4);
}

void check_dspark(trial *t, dspark_names names, size_t first, size_t end)
{
    size_t count;
    const int32_t *positions = expected(&t->dspark_results, "", names.positions, &count);
    const float *logits = expected(&t->dspark_results, t->mode, names.logits, NULL);
    const float *confidence = expected(&t->dspark_results, t->mode, names.confidence, NULL);
    const int32_t *ids = expected(&t->dspark_results, t->mode, "draft_ids", NULL);
    assert_int_equal(count, end);
    for (size_t i = first; i < count; i++) {
        int32_t drafts[BLOCK];
        const size_t made = dsv4_min(BLOCK, t->length - (size_t)positions[i]);
        draft_at(t, (size_t)positions[i], BLOCK, drafts);
        assert_all_near(t->logits[0], logits + i * BLOCK * VOCABULARY, made * VOCABULARY);
        assert_all_near(t->request.drafts.confidences, confidence + i * BLOCK, made);
        assert_memory_equal(drafts, ids + i * BLOCK, made * sizeof *drafts);
    }
}

bool has_gpu(void)
{
    dsv4_gpu gpu;
    dsv4_error err;
    assert_ok(dsv4_gpu_open(0, &gpu, &err));
    return gpu.present;
}

bool prepare(int count, char **args)
{
    const bool needs_gpu = count == 3 && strcmp(args[1], "--gpu") == 0;
    const char *folder = needs_gpu ? args[2] : DSV4_FIXTURES;
    if (chdir(folder) != 0) {
        perror(folder);
        exit(2);
    }
    if (needs_gpu && !has_gpu())
        exit(77);
    return needs_gpu;
}

void on_each_back_end(const tiny_model *model, const char *mode, void (*check)(trial *))
{
    static trial t;
    const dsv4_backend_kind first = has_gpu() ? DSV4_BACKEND_CUDA : DSV4_BACKEND_CPU;
    for (dsv4_backend_kind kind = first; kind <= (has_gpu() ? first : DSV4_BACKEND_REF); kind++) {
        open_trial(&t, model, mode, kind);
        check(&t);
        close_trial(&t);
    }
}
