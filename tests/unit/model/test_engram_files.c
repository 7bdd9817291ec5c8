/* Engram with a sparse GGUF file that holds its keys and table, and nothing else of a model. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "io/weights/gguf.h"
#include "kernels/matrix.h"
#include "rank/model/layers/engram.h"
#include "rank/model/layers/engram_table.h"
#include "tests/unit/io/scratch.h"

enum { VOCABULARY = 4, PAD = 2, ROW = 256, TABLE_ROWS = 100000000, TOKENS = 40 };
enum { GGUF_ARRAY = 9, GGUF_I64 = 11, GGUF_F64 = 12 };
static const char PATH[] = "table.gguf";

/* Layers 0 and 1 each have one head for pairs of tokens. */
typedef struct {
    int64_t token_map[VOCABULARY], multipliers[2][2], primes[2], offsets[2];
    size_t multiplier_count;
    uint32_t item_type, tensor_type;
} contents;

static const contents SOUND = {
    .token_map = {0, 1, 3, 1},
    .multipliers = {{(1LL << 60) + 1, 7654321987}, {1234567891, (1LL << 55) + 3}},
    .primes = {9999991, 10000019},
    .offsets = {0, TABLE_ROWS - 10000019}, /* beyond 4 GB in every type */
    .multiplier_count = 4,
    .item_type = GGUF_I64,
};

static dsv4_checkpoint checkpoint;
static const dsv4_tensor *table;
static dsv4_row rows[TOKENS];
static uint64_t planted[2][TOKENS];
static float wanted[2][TOKENS][ROW];

static void put_number(dsv4_buffer *out, uint64_t number, size_t bytes)
{
    dsv4_buffer_append(out, &number, bytes);
}

static void put_name(dsv4_buffer *out, const char *name)
{
    put_number(out, strlen(name), 8);
    dsv4_buffer_append(out, name, strlen(name));
}

static void put_list(dsv4_buffer *out, const char *key, uint32_t type, const void *items,
                     size_t count)
{
    put_name(out, key);
    put_number(out, GGUF_ARRAY, 4);
    put_number(out, type, 4);
    put_number(out, count, 8);
    dsv4_buffer_append(out, items, 8 * count);
}

static void write_file(const contents *c)
{
    dsv4_buffer out = {0};
    dsv4_buffer_append(&out, "GGUF\3\0\0\0", 8);
    put_number(&out, 1, 8);
    put_number(&out, 4, 8);
    put_list(&out, "deepseek41.engram.token_map", c->item_type, c->token_map, VOCABULARY);
    put_list(&out, "deepseek41.ple.layer_multipliers", c->item_type, c->multipliers,
             c->multiplier_count);
    put_list(&out, "deepseek41.ple.head_vocab_sizes", c->item_type, c->primes, 2);
    put_list(&out, "deepseek41.ple.head_offsets", c->item_type, c->offsets, 2);
    put_name(&out, "per_layer_token_embd.weight");
    put_number(&out, 2, 4);
    put_number(&out, ROW, 8);
    put_number(&out, TABLE_ROWS, 8);
    put_number(&out, c->tensor_type, 4);
    put_number(&out, 0, 8);
    put_file(PATH, out.data, out.size);
    assert_int_equal(truncate(PATH, 4096 + (off_t)sizeof(float) * ROW * TABLE_ROWS), 0);
    dsv4_buffer_free(&out);
}

static dsv4_status open_file(const contents *c, dsv4_engram **out, dsv4_error *err)
{
    write_file(c);
    checkpoint = (dsv4_checkpoint){
        .format = DSV4_FORMAT_GGUF,
        .config = {.shape.vocabulary = VOCABULARY,
                   .engram = {.ngram = 2, .heads = 1, .row_size = ROW, .pad_token = PAD},
                   .layer_count = 2,
                   .layers = {[0].engram_rows = 9999991, [1].engram_rows = 10000019}},
    };
    memcpy(checkpoint.path.text, PATH, sizeof PATH);
    dsv4_gguf gguf;
    DSV4_TRY(dsv4_gguf_open(&checkpoint.tensors, PATH, &gguf, err));
    DSV4_TRY(dsv4_gguf_add_tensors(&gguf, &checkpoint.tensors, err));
    dsv4_gguf_close(&gguf);
    table = dsv4_tensors_find(&checkpoint.tensors, "per_layer_token_embd.weight");
    return dsv4_engram_open(&checkpoint, 0, 2, &(dsv4_limits){.rows = TOKENS, .slots = 1}, out,
                            err);
}

static void close_file(dsv4_engram *engram)
{
    dsv4_engram_free(engram);
    dsv4_checkpoint_close(&checkpoint);
}

/* A row's bytes follow from its number. None is large enough to make a NaN. */
static void plant_row(int file, uint64_t row, float out[ROW])
{
    uint8_t stored[sizeof(float) * ROW];
    const size_t bytes = dsv4_dtype_bytes(table->type, ROW);
    uint64_t seed = row;
    for (size_t i = 0; i < bytes; i++)
        stored[i] = (uint8_t)(0x30 + dsv4_random_below(&seed, 0x20));
    assert_int_equal(pwrite(file, stored, bytes, (off_t)(table->offset + row * bytes)), bytes);
    dsv4_matrix_row(&(dsv4_matrix){table->type, 1, ROW, stored}, 0, out);
}

/* Makes up a sequence, writes its rows, and drops them from the page cache. */
static void plant_rows(void)
{
    const int file = open(PATH, O_WRONLY);
    uint64_t seed = 1;
    for (int32_t p = 0; p < TOKENS; p++) {
        rows[p] = (dsv4_row){(int32_t)dsv4_random_below(&seed, VOCABULARY), p};
        const int64_t now = SOUND.token_map[rows[p].token];
        const int64_t before = SOUND.token_map[p > 0 ? rows[p - 1].token : PAD];
        for (size_t l = 0; l < 2; l++) {
            const int64_t hash = now * SOUND.multipliers[l][0] ^ before * SOUND.multipliers[l][1];
            planted[l][p] = (uint64_t)(SOUND.offsets[l] + hash % SOUND.primes[l]);
            plant_row(file, planted[l][p], wanted[l][p]);
        }
    }
    assert_int_equal(fsync(file), 0);
    assert_int_equal(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), 0);
    close(file);
}

static void fetch_and_check(dsv4_engram *engram)
{
    dsv4_engram_request(engram, rows, TOKENS, (dsv4_prefetch_hint){0});
    for (size_t layer = 2; layer-- > 0;) {
        const float *values;
        dsv4_error err;
        assert_ok(dsv4_engram_collect(engram, layer, &values, &err));
        assert_memory_equal(values, wanted[layer], sizeof wanted[layer]);
    }
}

static void rows_of_every_type_come_from_the_disk_and_from_the_cache(void **state)
{
    (void)state;
    static const uint32_t TYPES[] = {0, 1, 8, 10, 12, 13, 14, 16, 17, 18, 21, 22, 30, 39};
    for (size_t i = 0; i < DSV4_COUNT(TYPES); i++) {
        contents c = SOUND;
        c.tensor_type = TYPES[i];
        dsv4_engram *engram = NULL;
        dsv4_error err;
        assert_ok(open_file(&c, &engram, &err));
        plant_rows();
        fetch_and_check(engram);
        fetch_and_check(engram);
        close_file(engram);
    }
}

/* Linux reads ahead when a read follows on from a cached page, as these do. */
static void nothing_is_read_ahead(void **state)
{
    (void)state;
    enum { READ = 1 << 20, WATCHED = 8 << 20 };
    dsv4_engram *engram = NULL;
    dsv4_engram_table opened;
    dsv4_error err;
    assert_ok(open_file(&SOUND, &engram, &err));
    assert_ok(dsv4_engram_table_find(&checkpoint, 0, &opened, &err));
    assert_ok(dsv4_engram_table_open(&opened, &err));
    const off_t start = (off_t)1 << 32;
    float scratch[ROW], values[ROW];
    for (off_t at = start; at < start + READ; at += (off_t)sizeof values)
        assert_ok(dsv4_engram_table_read(&opened, (uint64_t)at / sizeof values, (uint8_t *)scratch,
                                         values, &err));

    unsigned char cached[WATCHED / 4096] = {0};
    void *map = mmap(NULL, WATCHED, PROT_READ, MAP_SHARED, table->file->descriptor, start);
    assert_int_equal(mincore(map, WATCHED, cached), 0);
    for (size_t page = READ / (size_t)getpagesize() + 1; page < sizeof cached; page++)
        assert_false(cached[page] & 1);
    munmap(map, WATCHED);
    dsv4_engram_table_close(&opened);
    close_file(engram);
}

static bool is_cached(uint64_t row)
{
    const size_t page = (size_t)getpagesize();
    const uint64_t at = table->offset + row * dsv4_dtype_bytes(table->type, ROW);
    unsigned char cached = 0;
    void *map =
        mmap(NULL, page, PROT_READ, MAP_SHARED, table->file->descriptor, (off_t)(at - at % page));
    assert_int_equal(mincore(map, page, &cached), 0);
    munmap(map, page);
    return cached & 1;
}

static void the_rows_of_a_prefetch_reach_the_page_cache(void **state)
{
    (void)state;
    dsv4_engram *engram = NULL;
    dsv4_error err;
    assert_ok(open_file(&SOUND, &engram, &err));
    plant_rows();
    if (is_cached(planted[1][TOKENS - 1])) { /* a file system in memory */
        close_file(engram);
        skip();
    }
    int32_t tokens[TOKENS + 1] = {[TOKENS] = VOCABULARY};
    for (size_t p = 0; p < TOKENS; p++)
        tokens[p] = rows[p].token;
    dsv4_engram_request(engram, rows, 1, (dsv4_prefetch_hint){tokens + 1, TOKENS});
    for (size_t i = 0, patience = 60000; i < 2 * (size_t)(TOKENS - 2); i++)
        for (; !is_cached(planted[i % 2][2 + i / 2]); usleep(1000))
            assert_true(--patience > 0);
    fetch_and_check(engram);
    close_file(engram);
}

static void a_file_that_shrinks_fails_the_step_but_not_the_next(void **state)
{
    (void)state;
    dsv4_engram *engram = NULL;
    const float *values;
    dsv4_error err;
    assert_ok(open_file(&SOUND, &engram, &err));
    plant_rows();
    assert_int_equal(truncate(PATH, (off_t)table->bytes / 2), 0);
    dsv4_engram_request(engram, rows, TOKENS, (dsv4_prefetch_hint){0});
    assert_fails(dsv4_engram_collect(engram, 1, &values, &err), DSV4_FAILED,
                 "per_layer_token_embd.weight in table.gguf: the file was truncated");

    assert_int_equal(truncate(PATH, (off_t)table->file->size), 0);
    plant_rows();
    fetch_and_check(engram);
    close_file(engram);
}

static void a_failed_read_names_its_cause(void **state)
{
    (void)state;
    dsv4_engram *engram = NULL;
    dsv4_engram_table opened;
    dsv4_error err;
    assert_ok(open_file(&SOUND, &engram, &err));
    assert_ok(dsv4_engram_table_find(&checkpoint, 0, &opened, &err));
    opened.codes.descriptor = open(".", O_RDONLY);
    float scratch[ROW], values[ROW];
    assert_false(dsv4_engram_table_try(&opened, 7, (uint8_t *)scratch, values));
    assert_fails(dsv4_engram_table_read(&opened, 7, (uint8_t *)scratch, values, &err), DSV4_FAILED,
                 "row 7 of tensor per_layer_token_embd.weight in table.gguf: Is a directory");
    dsv4_engram_table_close(&opened);
    close_file(engram);
}

static void assert_refused(contents *c, const char *message)
{
    dsv4_engram *engram = NULL;
    dsv4_error err;
    assert_fails(open_file(c, &engram, &err), DSV4_BAD_INPUT, message);
    close_file(engram);
    *c = SOUND;
}

static void damaged_keys_and_unknown_types_are_refused(void **state)
{
    (void)state;
    contents c = SOUND;
    c.token_map[3] = VOCABULARY;
    assert_refused(&c, "token_map holds 4, outside 0 to 3");
    c.token_map[0] = -1;
    assert_refused(&c, "token_map must be a list of 4 integers, none negative");
    c.multiplier_count = 3;
    assert_refused(&c, "layer_multipliers must be a list of 4 integers");
    c.item_type = GGUF_F64;
    assert_refused(&c, "layer_multipliers must be a list of 4 integers");
    c.primes[0] = 0;
    assert_refused(&c, "a head of layer 0 has 0 rows");
    c.offsets[1]++;
    assert_refused(&c, "in a table of 100000000");
    c.tensor_type = 3;
    assert_refused(&c, "has type Q4_1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(rows_of_every_type_come_from_the_disk_and_from_the_cache),
        scratch_test(nothing_is_read_ahead),
        scratch_test(the_rows_of_a_prefetch_reach_the_page_cache),
        scratch_test(a_file_that_shrinks_fails_the_step_but_not_the_next),
        scratch_test(a_failed_read_names_its_cause),
        scratch_test(damaged_keys_and_unknown_types_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
