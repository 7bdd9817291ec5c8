/* Engram's constants, and the rows that it fetches however the tiny model's prompt is fed. */
#include <time.h>
#include <unistd.h>

#include "io/weights/safetensors.h"
#include "kernels/minifloat.h"
#include "rank/model/layers/engram.h"
#include "rank/model/layers/engram_constants.h"
#include "tests/unit/allocations.h"
#include "tests/unit/unit.h"

#define TINY DSV4_SOURCE_DIR "/tests/data/v41-tiny"

enum { VOCABULARY = 512, LENGTH = 301, TABLES = 2, NGRAM = 4, COLUMNS = 9, ROW = 64, SLOTS = 3 };
static const size_t LAYERS[TABLES] = {1, 4};
static const dsv4_limits LIMITS = {.rows = LENGTH, .slots = SLOTS};

static dsv4_checkpoint checkpoint;
static dsv4_tensors expected;
static int32_t prompt[LENGTH];
static float wanted[TABLES][LENGTH][COLUMNS][ROW];

static void read_tensor(const dsv4_tensors *set, const char *name, size_t index, void *out,
                        size_t bytes)
{
    const dsv4_tensor *tensor = dsv4_tensors_find(set, name);
    dsv4_error err;
    assert_true(tensor && (index + 1) * bytes <= tensor->bytes);
    assert_ok(dsv4_file_read(tensor->file, tensor->offset + index * bytes, bytes, out, &err));
}

static void read_row(size_t layer, size_t row, float out[ROW])
{
    char name[64];
    uint8_t codes[ROW], scales[ROW / 32];
    snprintf(name, sizeof name, "layers.%zu.engram.embed.weight", layer);
    read_tensor(&checkpoint.tensors, name, row, codes, sizeof codes);
    snprintf(name, sizeof name, "layers.%zu.engram.embed.scale", layer);
    read_tensor(&checkpoint.tensors, name, row, scales, sizeof scales);
    for (size_t i = 0; i < ROW; i++)
        out[i] = ldexpf(dsv4_from_e4m3(codes[i]), scales[i / 32] - 127);
}

static int set_up(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(dsv4_checkpoint_open(TINY, &checkpoint, &err));
    assert_ok(dsv4_safetensors_add(&expected, TINY "/expected.safetensors", &err));
    assert_ok(dsv4_tensors_seal(&expected, &err));
    read_tensor(&expected, "input_ids", 0, prompt, sizeof prompt);
    for (size_t p = 0; p < LENGTH; p++) {
        int32_t rows[TABLES][COLUMNS];
        read_tensor(&expected, "engram.rows", p, rows, sizeof rows);
        for (size_t t = 0; t < TABLES; t++)
            for (size_t c = 0; c < COLUMNS; c++)
                read_row(LAYERS[t], (size_t)rows[t][c], wanted[t][p][c]);
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    dsv4_tensors_free(&expected);
    dsv4_checkpoint_close(&checkpoint);
    return 0;
}

static void the_constants_are_those_of_the_reference(void **state)
{
    (void)state;
    int32_t map[VOCABULARY], wanted_map[VOCABULARY];
    dsv4_error err;
    assert_ok(dsv4_engram_load_token_map(&checkpoint, map, &err));
    read_tensor(&expected, "engram.token_map", 0, wanted_map, sizeof wanted_map);
    assert_memory_equal(map, wanted_map, sizeof map);

    for (size_t t = 0; t < TABLES; t++) {
        uint64_t primes[COLUMNS], multipliers[NGRAM];
        read_tensor(&expected, "engram.primes", t, primes, sizeof primes);
        read_tensor(&expected, "engram.multipliers", t, multipliers, sizeof multipliers);
        dsv4_engram_hash hash;
        assert_ok(dsv4_engram_hash_derive(&checkpoint.config, LAYERS[t], &hash, &err));
        assert_memory_equal(hash.primes, primes, sizeof primes);
        assert_memory_equal(hash.multipliers, multipliers, sizeof multipliers);
    }
}

static void flash_has_its_known_constants(void **state)
{
    (void)state;
    static const dsv4_config flash = {
        .engram = {.ngram = 4, .heads = 8, .least_prime = 16000000, .classes = 99092},
        .layers = {[1].engram_rows = 384006168, [14].engram_rows = 384016682},
    };
    static const struct {
        uint64_t layer, first_prime, last_prime, multipliers[4];
    } known[] = {
        {1, 16000057, 16000463, {76632096046245, 4839876093313, 35959672319349, 73987337458391}},
        {14, 16000477, 16000889, {67716810739261, 51510806800915, 30921347202721, 82619226485591}},
    };
    for (size_t i = 0; i < DSV4_COUNT(known); i++) {
        dsv4_engram_hash hash;
        dsv4_error err;
        assert_ok(dsv4_engram_hash_derive(&flash, known[i].layer, &hash, &err));
        assert_int_equal(hash.primes[0], known[i].first_prime);
        assert_int_equal(hash.primes[23], known[i].last_prime);
        assert_memory_equal(hash.multipliers, known[i].multipliers, sizeof known[i].multipliers);
    }
}

static void a_config_that_contradicts_itself_or_its_files_is_refused(void **state)
{
    (void)state;
    dsv4_engram *engram;
    dsv4_error err;
    dsv4_checkpoint changed = checkpoint;
    changed.config.engram.least_prime += 20;
    assert_fails(dsv4_engram_open(&changed, 0, 2, &LIMITS, &engram, &err), DSV4_BAD_INPUT,
                 "engram_num_embeddings gives layer 1");
    changed = checkpoint;
    changed.config.engram.classes++;
    assert_fails(dsv4_engram_open(&changed, 0, 2, &LIMITS, &engram, &err), DSV4_BAD_INPUT,
                 "fall into 312 classes");
    changed = checkpoint;
    changed.config.shape.vocabulary++;
    assert_fails(dsv4_engram_open(&changed, 0, 2, &LIMITS, &engram, &err), DSV4_BAD_INPUT,
                 "has 512 tokens");
    changed = checkpoint;
    changed.config.layers[1].engram_rows++;
    assert_fails(dsv4_engram_open(&changed, 0, 2, &LIMITS, &engram, &err), DSV4_BAD_INPUT,
                 "lacks the shape");
    changed = checkpoint;
    changed.config.layers[0].engram_rows = 100;
    assert_fails(dsv4_engram_open(&changed, 0, 2, &LIMITS, &engram, &err), DSV4_BAD_INPUT,
                 "layers.0.engram.embed.weight is missing");
    changed = checkpoint;
    changed.path = (dsv4_path){DSV4_SOURCE_DIR "/tests/data/v4-tiny"};
    assert_fails(dsv4_engram_open(&changed, 0, 2, &LIMITS, &engram, &err), DSV4_BAD_INPUT,
                 "tokenizer.json is missing");
}

static void a_config_alone_gives_the_sizes_of_the_files(void **state)
{
    (void)state;
    dsv4_checkpoint alone;
    dsv4_error err;
    assert_ok(dsv4_checkpoint_open_config(TINY "/config.json", &alone, &err));
    for (size_t layer = 0; layer < checkpoint.config.layer_count; layer++) {
        uint64_t from_files, from_config;
        assert_ok(dsv4_engram_measure(&checkpoint, layer, &from_files, &err));
        assert_ok(dsv4_engram_measure(&alone, layer, &from_config, &err));
        assert_int_equal(from_files, checkpoint.config.layers[layer].engram_rows * (ROW + 2));
        assert_int_equal(from_config, from_files);
    }
    dsv4_checkpoint_close(&alone);
}

static dsv4_engram *open_layers(size_t first, size_t end)
{
    dsv4_engram *engram;
    dsv4_error err;
    assert_ok(dsv4_engram_open(&checkpoint, first, end, &LIMITS, &engram, &err));
    return engram;
}

/* Positions [first, end) of the prompt. With a `shift`, other tokens stand in their place. */
static size_t add_rows(dsv4_row *rows, int32_t slot, int32_t first, int32_t end, int32_t shift)
{
    for (int32_t p = first; p < end; p++)
        rows[p - first] = (dsv4_row){(prompt[p] + shift) % VOCABULARY, p, slot};
    return (size_t)(end - first);
}

static void check(dsv4_engram *engram, size_t table, const dsv4_row *rows, size_t count)
{
    const float *values;
    dsv4_error err;
    assert_ok(dsv4_engram_collect(engram, LAYERS[table], &values, &err));
    for (size_t r = 0; r < count; r++)
        assert_memory_equal(values + r * COLUMNS * ROW, wanted[table][rows[r].position],
                            sizeof wanted[0][0]);
}

static void request_and_check(dsv4_engram *engram, const dsv4_row *rows, size_t count)
{
    dsv4_engram_request(engram, rows, count, (dsv4_prefetch_hint){0});
    for (size_t t = 0; t < TABLES; t++)
        check(engram, t, rows, count);
}

static void feed_and_check(dsv4_engram *engram, int32_t slot, int32_t first, int32_t end)
{
    dsv4_row rows[LENGTH];
    request_and_check(engram, rows, add_rows(rows, slot, first, end, 0));
}

/* Its rows are never collected. */
static void feed_others(dsv4_engram *engram, int32_t slot, int32_t first, int32_t end)
{
    dsv4_row rows[LENGTH];
    dsv4_engram_request(engram, rows, add_rows(rows, slot, first, end, 101),
                        (dsv4_prefetch_hint){0});
}

static void any_chunks_fetch_the_references_rows_and_nothing_is_allocated(void **state)
{
    (void)state;
    dsv4_engram *engram = open_layers(0, 12);
    const size_t before = allocated_bytes;
    const int32_t chunks[] = {LENGTH, 1, 2, 37};
    for (const int32_t *chunk = chunks; chunk < chunks + DSV4_COUNT(chunks); chunk++)
        for (int32_t p = 0; p < LENGTH; p += *chunk)
            feed_and_check(engram, 0, p, p + *chunk < LENGTH ? p + *chunk : LENGTH);
    feed_and_check(engram, 0, LENGTH, LENGTH);
    assert_int_equal(allocated_bytes, before);
    dsv4_engram_free(engram);
}

static void sequences_in_one_step_keep_their_own_tokens(void **state)
{
    (void)state;
    dsv4_engram *engram = open_layers(0, 12);
    feed_and_check(engram, 2, 0, 100);
    for (int32_t step = 0; step < 50; step++) {
        dsv4_row rows[4];
        add_rows(rows, 2, 100 + step, 101 + step, 0);
        add_rows(rows + 1, 0, 3 * step, 3 * step + 3, 0);
        request_and_check(engram, rows, DSV4_COUNT(rows));
    }
    dsv4_engram_free(engram);
}

static void rejected_drafts_leave_no_trace(void **state)
{
    (void)state;
    dsv4_engram *engram = open_layers(0, 12);
    for (int32_t p = 0; p + DSV4_MAX_REWIND <= LENGTH; p++) {
        feed_others(engram, 1, p, p + DSV4_MAX_REWIND);
        feed_and_check(engram, 1, p, p + 1);
    }
    dsv4_engram_free(engram);
}

static void a_fork_and_its_origin_go_their_own_ways(void **state)
{
    (void)state;
    dsv4_engram *engram = open_layers(0, 12);
    feed_others(engram, 1, 0, LENGTH);
    feed_and_check(engram, 0, 0, 70);
    dsv4_engram_fork(engram, 0, 1);
    feed_others(engram, 0, 68, 140);
    feed_and_check(engram, 1, 70, 80);
    dsv4_engram_free(engram);
}

static void a_stage_has_only_its_own_layers(void **state)
{
    (void)state;
    assert_null(open_layers(2, 4));
    dsv4_engram *engram = open_layers(2, 5);
    dsv4_row rows[LENGTH];
    dsv4_engram_request(engram, rows, add_rows(rows, 0, 0, LENGTH, 0), (dsv4_prefetch_hint){0});
    check(engram, 1, rows, LENGTH);
    const float *values;
    dsv4_error err;
    assert_fails(dsv4_engram_collect(engram, 1, &values, &err), DSV4_FAILED, "layer 1 has no");
    dsv4_engram_free(engram);
}

static void idle_threads_take_no_processor_time(void **state)
{
    (void)state;
    dsv4_engram *engram = open_layers(0, 12);
    feed_and_check(engram, 0, 0, LENGTH);
    const clock_t start = clock();
    usleep(300000);
    assert_true(clock() - start < CLOCKS_PER_SEC / 50);
    dsv4_engram_free(engram);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_constants_are_those_of_the_reference),
        cmocka_unit_test(flash_has_its_known_constants),
        cmocka_unit_test(a_config_that_contradicts_itself_or_its_files_is_refused),
        cmocka_unit_test(a_config_alone_gives_the_sizes_of_the_files),
        cmocka_unit_test(any_chunks_fetch_the_references_rows_and_nothing_is_allocated),
        cmocka_unit_test(sequences_in_one_step_keep_their_own_tokens),
        cmocka_unit_test(rejected_drafts_leave_no_trace),
        cmocka_unit_test(a_fork_and_its_origin_go_their_own_ways),
        cmocka_unit_test(a_stage_has_only_its_own_layers),
        cmocka_unit_test(idle_threads_take_no_processor_time),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
