#include <stdio.h>
#include <string.h>

#include "rank/model/load/checkpoint.h"
#include "tests/gpu/kernel_cases.h"

/* The fewest rows that take the kernels for many tokens. A row alone takes the others. */
enum { ROWS = 9, DEPTH = 20003 };

static const dsv4_weight_format F32 = {DSV4_F32}, BF16 = {DSV4_BF16}, FP4 = {DSV4_E2M1, DSV4_E8M0};

/* Making the matrices takes most of the time, so each is tried less often than by `examine`. */
static void examine_large(const dsv4_shape *shape, dsv4_trial trial)
{
    trial.rows = ROWS;
    examine_in(DSV4_PRECISION_FAST, shape, trial, 1);
    trial.rows = 1;
    examine_in(DSV4_PRECISION_F32, shape, trial, 0);
}

static void examine_products(const dsv4_config *config, bool v41)
{
    const dsv4_shape *s = &config->shape;
    const dsv4_weight_format fp8 = {DSV4_E4M3, DSV4_E8M0, config->fp8_block_rows};
    const size_t all_heads = s->heads * s->head_size, all_groups = s->out_groups * s->out_rank;
    const struct {
        dsv4_weight_format format;
        size_t outputs, inputs;
    } matrices[] = {
        {fp8, s->query_rank, s->hidden},
        {fp8, all_heads, s->query_rank},
        {fp8, s->head_size, s->hidden},
        {fp8, all_groups, all_heads / s->out_groups},
        {fp8, s->hidden, all_groups},
        {fp8, s->index_heads * s->index_size, s->query_rank},
        {fp8, (DSV4_STREAMS + 1) * s->hidden, s->engram_width},
        {BF16, (v41 ? 1 : 2) * s->head_size, s->hidden},
        {BF16, v41 ? s->index_size : 2 * s->index_size, v41 ? s->head_size : s->hidden},
        {BF16, s->index_heads, s->hidden},
        {BF16, s->experts, s->hidden},
    };
    dsv4_trial trial = {DSV4_TRIAL_PRODUCTS, .v41 = v41};
    for (size_t i = 0; i < DSV4_COUNT(matrices); i++) {
        trial.format = matrices[i].format;
        trial.outputs = matrices[i].outputs;
        trial.inputs = matrices[i].inputs;
        if (trial.inputs > 0)
            examine_large(s, trial);
    }
    const dsv4_trial head = {DSV4_TRIAL_PRODUCTS, 1, BF16, s->vocabulary, s->hidden, .v41 = v41};
    examine_in(DSV4_PRECISION_FAST, s, head, 0);
}

static void examine_attention(const dsv4_shape *shape, size_t ratio, bool indexed, bool v41)
{
    dsv4_trial trial = {DSV4_TRIAL_CACHES, 4, .position = DEPTH, .ratio = ratio, .v41 = v41};
    if (ratio > 0 || !v41)
        examine(shape, trial);
    trial.family = DSV4_TRIAL_ATTENTION;
    examine(shape, trial);
    trial.family = DSV4_TRIAL_SELECTION;
    if (indexed)
        examine(shape, trial);
    trial.family = DSV4_TRIAL_MOVES;
    if (indexed && v41)
        examine(shape, trial);
}

static void examine_rest(const dsv4_shape *shape, bool v41)
{
    examine(shape, (dsv4_trial){DSV4_TRIAL_EMBEDDING, 3, BF16, .v41 = v41});
    examine(shape, (dsv4_trial){DSV4_TRIAL_STREAMS, 19, F32, .v41 = v41});
    if (shape->engram_width > 0)
        examine(shape, (dsv4_trial){DSV4_TRIAL_ENGRAM_GATE, 4, .v41 = v41});
    examine_attention(shape, 0, false, v41);
    examine_attention(shape, v41 ? 1 : 4, true, v41);
    examine_attention(shape, v41 ? 2 : 128, v41, v41);
}

static dsv4_status examine_part(const dsv4_config *config, const char *part, dsv4_error *err)
{
    const dsv4_shape *shape = &config->shape;
    const bool v41 = config->traits.carries_pre;
    if (strcmp(part, "experts") == 0)
        examine_large(shape, (dsv4_trial){DSV4_TRIAL_EXPERTS, .format = FP4, .v41 = v41});
    else if (strcmp(part, "products") == 0)
        examine_products(config, v41);
    else if (strcmp(part, "rest") == 0)
        examine_rest(shape, v41);
    else
        return DSV4_REFUSE(err, "a model's parts are experts, products and rest");
    return DSV4_OK;
}

void examine_model(const char *name_and_part)
{
    static dsv4_checkpoint model;
    char name[32] = "", part[32] = "";
    sscanf(name_and_part, "%31[^:]:%31s", name, part);
    dsv4_error err;
    dsv4_status status = dsv4_checkpoint_open_synthetic(&(dsv4_synthetic){name}, &model, &err);
    if (status == DSV4_OK)
        status = examine_part(&model.config, part, &err);
    if (status != DSV4_OK)
        record(status, "neither a family of kernels nor MODEL:PART", &err);
    dsv4_checkpoint_close(&model);
}
