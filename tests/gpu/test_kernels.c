/* Every CUDA kernel against `ref`, on a GPU or under the emulator.
 *
 *   dsv4-kernel-tests [--full] [FAMILY | MODEL:experts | MODEL:products | MODEL:rest]...
 *
 * A family of kernels runs at awkward shapes, and with --full at a few large ones; the default is
 * all families. The parts of a model, named as for --synthetic, run at its own shapes.
 * Exits with 77 if there is no GPU. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "kernels/cuda/cuda.h"
#include "tests/gpu/kernel_cases.h"
#include "tests/unit/kernels/shapes.h"

/* Fit for tensor cores, but no multiple of their tiles. */
static const dsv4_shape RAGGED = {.hidden = 288,
                                  .heads = 75,
                                  .head_size = 112,
                                  .rope_size = 8,
                                  .out_groups = 1,
                                  .window = 3,
                                  .index_heads = 70,
                                  .index_size = 32,
                                  .index_topk = 7,
                                  .experts = 3,
                                  .active_experts = 2,
                                  .expert_size = 160,
                                  V4_CONSTANTS};
static const dsv4_shape LARGEST = {.hidden = 256,
                                   .heads = 2,
                                   .head_size = 576,
                                   .rope_size = 64,
                                   .out_groups = 1,
                                   .window = 128,
                                   .index_heads = 2,
                                   .index_size = 512,
                                   .index_topk = 1,
                                   .experts = 2,
                                   .active_experts = 2,
                                   .expert_size = 256,
                                   V4_CONSTANTS};

static const dsv4_weight_format F32 = {DSV4_F32}, BF16 = {DSV4_BF16}, FP4 = {DSV4_E2M1, DSV4_E8M0};
static const dsv4_weight_format FP8 = {DSV4_E4M3, DSV4_E8M0, 128},
                                FINE_FP8 = {DSV4_E4M3, DSV4_E8M0, 32};
static const dsv4_shape *const FLASH_V41 = &V41_SHAPES[V41_FLASH], *const TINY_V41 =
                                                                       &V41_SHAPES[V41_TINY];

static bool full;

static void examine_v41(dsv4_trial trial)
{
    trial.v41 = true;
    for (size_t s = 0; s < V41_SHAPE_COUNT; s++)
        examine(&V41_SHAPES[s], trial);
}

/* A NaN weight must spoil its own output, and outputs in other tiles not. */
static dsv4_status multiply_nan(dsv4_backend *cuda, dsv4_weight_format format, dsv4_arena *arena,
                                dsv4_error *err)
{
    enum { ROWS = 256, COLS = 256 };
    dsv4_matrix matrix = dsv4_random_matrix(arena, &(uint64_t){1}, format, ROWS, COLS);
    if (dsv4_fp4_run(format.type))
        memset((uint8_t *)matrix.scales.data, 0xff, dsv4_dtype_bytes(format.scale_type, 1));
    else
        memset((uint8_t *)matrix.data, 0xff, dsv4_dtypes[format.type].block_bytes);
    DSV4_TRY(cuda->ops.repack(cuda, &matrix, (dsv4_matrix_source){.stay_on_host = true}, err));
    float y[ROWS], *x = cuda->ops.allocate(cuda, COLS + ROWS, sizeof *x);
    cuda->ops.multiply(cuda, 1, &(dsv4_product){&matrix, 0, ROWS, x, COLS, x + COLS, ROWS}, 1);
    cuda->ops.download(cuda, y, x + COLS, sizeof y);
    DSV4_TRY(cuda->ops.check(cuda, err));
    return isnan(y[0]) && y[16] == 0 ? DSV4_OK
                                     : DSV4_FAIL(err, "the outputs are %g and %g", y[0], y[16]);
}

static void nan_reaches_the_result(dsv4_weight_format format, dsv4_precision precision)
{
    dsv4_backend *cuda;
    dsv4_arena arena = {0};
    dsv4_error err;
    dsv4_status status = dsv4_cuda_create(
        &LARGEST, &(dsv4_backend_options){.precision = precision, .max_rows = 1}, &cuda, &err);
    if (status == DSV4_OK)
        status = multiply_nan(cuda, format, &arena, &err);
    record(status, dsv4_dtypes[format.type].name, &err);
    dsv4_backend_free(cuda);
    dsv4_arena_free(&arena);
}

static void products(dsv4_trial trial)
{
    /* rows, outputs, inputs, first output. The last needs several reads to load. */
    static const size_t SIZES[][4] = {{1, 5, 1, 0},       {2, 7, 33, 0},    {67, 24, 300, 0},
                                      {19, 150, 164, 37}, {9, 17, 8192, 0}, {1, 2100, 1024, 1990}};
    for (size_t f = 0; f < DSV4_WEIGHT_FORMATS; f++) {
        trial.format = dsv4_weight_formats[f];
        for (size_t s = 0; s < DSV4_COUNT(SIZES); s++)
            examine(SIZES[s][2] > 1024 ? &FLASH : &ODD,
                    (dsv4_trial){trial.family, SIZES[s][0], trial.format, SIZES[s][1], SIZES[s][2],
                                 SIZES[s][3]});
        nan_reaches_the_result(trial.format, DSV4_PRECISION_FAST);
        nan_reaches_the_result(trial.format, DSV4_PRECISION_F32);
    }
    examine(FLASH_V41, (dsv4_trial){trial.family, 9, FINE_FP8, 80, 6144, 16});
    if (full) {
        examine(FLASH_V41, (dsv4_trial){trial.family, 1, FINE_FP8, 25600, 6144});
        examine(&FLASH, (dsv4_trial){trial.family, 9, FP8, 4096, 8192});
        examine(&FLASH, (dsv4_trial){trial.family, 2, {DSV4_Q8_0}, 32768, 1024});
    }
}

static void embedding(dsv4_trial trial)
{
    trial.rows = 20;
    for (size_t f = 0; f < DSV4_WEIGHT_FORMATS; f++) {
        trial.format = dsv4_weight_formats[f];
        examine(dsv4_fit_columns(trial.format, 1) == 1 ? &ODD : &LARGEST, trial);
    }
    examine(&FLASH, (dsv4_trial){trial.family, 2, BF16});
    examine_v41((dsv4_trial){trial.family, 3, BF16});
}

static void streams(dsv4_trial trial)
{
    examine(&FLASH, (dsv4_trial){trial.family, 2, F32});
    examine(&ODD, (dsv4_trial){trial.family, 19, BF16});
    examine(&RAGGED, (dsv4_trial){trial.family, 19, {DSV4_Q8_0}});
    examine_v41((dsv4_trial){trial.family, 2, F32});
    examine(TINY_V41, (dsv4_trial){trial.family, 19, F32, .v41 = true});
}

static void engram_gate(dsv4_trial trial)
{
    examine_v41((dsv4_trial){trial.family, 4});
}

static void moves(dsv4_trial trial)
{
    for (size_t ratio = 1; ratio <= 2; ratio++)
        examine_v41((dsv4_trial){trial.family, 6, .position = 999, .ratio = ratio});
}

static void caches(dsv4_trial trial)
{
    const dsv4_shape *const shapes[] = {&FLASH, &ODD, &RAGGED, &LARGEST};
    for (size_t s = 0; s < DSV4_COUNT(shapes); s++)
        for (size_t ratio = 0; ratio <= 128; ratio = ratio ? 32 * ratio : 4)
            examine(shapes[s], (dsv4_trial){trial.family, 6, .position = 1048575, .ratio = ratio});
    for (size_t ratio = 1; ratio <= 2; ratio++)
        examine_v41((dsv4_trial){trial.family, 5, .position = 999, .ratio = ratio});
    examine(FLASH_V41, (dsv4_trial){trial.family, 1, .position = 1048575, .ratio = 1, .v41 = true});
}

static void selection(dsv4_trial trial)
{
    examine(&FLASH, (dsv4_trial){trial.family, 4, .position = 5000, .ratio = 4});
    examine(&ODD, (dsv4_trial){trial.family, 4, .position = 40000, .ratio = 4});
    examine(&RAGGED, (dsv4_trial){trial.family, 67, .position = 200, .ratio = 4});
    examine(&LARGEST, (dsv4_trial){trial.family, 4, .position = 9, .ratio = 4});

    examine_v41((dsv4_trial){trial.family, 6, .position = 1201, .ratio = 2});
    examine(&V41_SHAPES[V41_RAGGED],
            (dsv4_trial){trial.family, 67, .position = 24, .ratio = 1, .v41 = true});
    dsv4_shape shape = *TINY_V41;
    shape.candidate_blocks = shape.index_topk = 1;
    examine(&shape, (dsv4_trial){trial.family, 6, .position = 98, .ratio = 1, .v41 = true});
    /* Flash's candidates leave something out from position 16384 on. */
    if (full)
        examine(FLASH_V41,
                (dsv4_trial){trial.family, 1, .position = 20002, .ratio = 1, .v41 = true});
    shape = *FLASH_V41;
    shape.index_heads = 4;
    shape.index_size = shape.rope_size = 32;
    examine(&shape, (dsv4_trial){trial.family, 1, .position = full ? 1048575 : 20002, .ratio = 1,
                                 .v41 = true});
}

static void attention(dsv4_trial trial)
{
    examine(&FLASH, (dsv4_trial){trial.family, 3, .position = 2559, .ratio = 4});
    examine(&FLASH, (dsv4_trial){trial.family, 2, .position = 200});
    examine(&ODD, (dsv4_trial){trial.family, 4, .position = 999, .ratio = 4});
    examine(&RAGGED, (dsv4_trial){trial.family, 67, .position = 99, .ratio = 4});
    /* Long parts, in one block and in many. */
    examine(&RAGGED, (dsv4_trial){trial.family, 2, .position = 9000, .level = true, .ratio = 8});
    examine(&LARGEST, (dsv4_trial){trial.family, 3, .position = 300000, .ratio = 128});
    examine(full ? &FLASH : &RAGGED,
            (dsv4_trial){trial.family, 3, .position = 140000, .ratio = 128});
    examine_v41((dsv4_trial){trial.family, 2, .position = 600, .ratio = 1});
    /* The window ends anywhere in a chunk. */
    dsv4_shape shape = *TINY_V41;
    shape.window = 70;
    for (size_t ratio = 0; ratio <= 2; ratio += 2)
        examine(&shape,
                (dsv4_trial){trial.family, 20, .position = 99, .ratio = ratio, .v41 = true});
}

static void experts(dsv4_trial trial)
{
    dsv4_shape narrow = FLASH;
    narrow.hidden = narrow.expert_size = 64;
    for (int by_token = 0; by_token < 2; by_token++) {
        examine(&narrow, (dsv4_trial){trial.family, 12, FP4, .by_token = by_token});
        examine(&ODD, (dsv4_trial){trial.family, 5, BF16, .by_token = by_token});
        examine(&RAGGED, (dsv4_trial){trial.family, 70, {DSV4_MXFP4}, .by_token = by_token});
    }
    examine(&LARGEST, (dsv4_trial){trial.family, 40, {DSV4_IQ2_XXS}});
    /* Each size of the wide loop, and caches for no expert, for one, for some and for all. */
    for (size_t rows = 24; rows < 64; rows += 16)
        examine(&LARGEST, (dsv4_trial){trial.family, rows, FP4, .v41 = true});
    for (uint64_t bytes = 10000; bytes < 1000000; bytes *= 4)
        examine(TINY_V41, (dsv4_trial){trial.family, 12, FP4, .cache_bytes = bytes, .v41 = true});
    narrow = *FLASH_V41;
    narrow.hidden = narrow.expert_size = 64;
    for (int drafting = 0; drafting < 2; drafting++)
        examine(&narrow, (dsv4_trial){trial.family, 5, FP4, .drafting = drafting, .v41 = true});
    examine(TINY_V41, (dsv4_trial){trial.family, 12, FP4, .drafting = true, .v41 = true});
    if (full) {
        examine(&FLASH, (dsv4_trial){trial.family, 1, FP4});
        examine(FLASH_V41, (dsv4_trial){trial.family, 1, FP4, .v41 = true});
    }
}

static void sublayers(dsv4_trial trial)
{
    examine(&ODD, (dsv4_trial){trial.family, 3, BF16});
    examine(&RAGGED, (dsv4_trial){trial.family, 8, FP8, .by_token = true, .cache_bytes = 400000});
    examine(TINY_V41, (dsv4_trial){trial.family, 19, {DSV4_Q8_0}, .v41 = true});
    if (full)
        examine(&FLASH, (dsv4_trial){trial.family, 1, FP8});
}

static void run_family_or_model(const char *name)
{
    static void (*const TESTS[DSV4_TRIAL_FAMILIES])(dsv4_trial) = {
        products, embedding, streams,   engram_gate, moves,
        caches,   selection, attention, experts,     sublayers};
    dsv4_trial_family family = 0;
    while (family < DSV4_TRIAL_FAMILIES && strcmp(name, dsv4_trial_names[family]) != 0)
        family++;
    const double started = dsv4_now();
    if (family < DSV4_TRIAL_FAMILIES)
        TESTS[family]((dsv4_trial){family});
    else
        examine_model(name);
    printf("%s: %.1f s\n", name, dsv4_now() - started);
}

int main(int count, char **args)
{
    setvbuf(stdout, NULL, _IOLBF, 0); /* a time limit may end it */
    dsv4_gpu gpu;
    dsv4_error err;
    if (dsv4_gpu_open(0, &gpu, &err) != DSV4_OK || !gpu.present) {
        printf("%s\n", gpu.absence[0] ? gpu.absence : err.message);
        return gpu.absence[0] && !gpu.unusable ? 77 : 1;
    }
    full = count > 1 && strcmp(args[1], "--full") == 0;
    for (int i = 1 + full; i < count; i++)
        run_family_or_model(args[i]);
    for (size_t family = 0; count == 1 + full && family < DSV4_TRIAL_FAMILIES; family++)
        run_family_or_model(dsv4_trial_names[family]);
    return !summarise(gpu.name);
}
