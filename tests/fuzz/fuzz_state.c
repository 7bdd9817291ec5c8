/* Saved state. HDF5's own parser is not ours, so the input is JSON that says how a sound file is to
 * be changed through that library, with our checksums made right again:
 *
 *   "tokens", "least", "stem", "first", "rows"   what is saved
 *   "attributes"   [[object, name, value or null], ...] are then replaced or removed
 *   "datasets"     [[name, storage, item bytes, rows, columns], ...] are stored in another way
 *   "flips"        bits of the finished file that are inverted; "size" cuts it short */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/store/hdf5_helpers.h"
#include "io/store/state_file.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_TOKENS = 64, MOST_ROWS = 64, ITEM_BYTES = 8 };
static const dsv4_state_origin ORIGIN = {"model", "0-5:cpu", .v1_model = "model"};
static const char PIECE[] = "layers/0/window";

/* HDF5 1.10 loses an object's header when its checksum fails. Handles that we leave open are
 * counted instead. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libhdf5";
}

typedef struct {
    int32_t tokens[MOST_TOKENS];
    dsv4_state_header header;
    dsv4_piece piece;
    uint8_t items[MOST_ROWS * ITEM_BYTES];
} content;

static size_t number_at(const json_t *array, size_t index)
{
    return (size_t)json_integer_value(json_array_get(array, index));
}

static const char *text_at(const json_t *array, size_t index)
{
    const char *text = json_string_value(json_array_get(array, index));
    return text ? text : "";
}

static size_t number_of(const json_t *plan, const char *key)
{
    return (size_t)json_integer_value(json_object_get(plan, key));
}

static void save(const json_t *plan, const char *path, content *c)
{
    const json_t *tokens = json_object_get(plan, "tokens");
    c->header = (dsv4_state_header){c->tokens, dsv4_min(json_array_size(tokens), MOST_TOKENS),
                                    number_of(plan, "least"), number_of(plan, "stem")};
    for (size_t i = 0; i < c->header.length; i++)
        c->tokens[i] = (int32_t)number_at(tokens, i);
    c->piece = (dsv4_piece){"", ITEM_BYTES, number_of(plan, "first"),
                            dsv4_min(number_of(plan, "rows"), MOST_ROWS)};
    memcpy(c->piece.name, PIECE, sizeof PIECE);
    for (size_t i = 0; i < sizeof c->items; i++)
        c->items[i] = (uint8_t)(7 * i);

    dsv4_error err;
    dsv4_state_file *file = dsv4_state_file_create(path, &ORIGIN, &c->header);
    dsv4_state_file_add(file, &c->piece);
    if (c->piece.count > 0)
        dsv4_state_file_write(file, c->items, c->piece.count);
    REQUIRE_OK(dsv4_state_file_close(file, true, &err));
}

/* ---- changes. Those that HDF5 refuses are not made. ---- */

static void put_attribute(hid_t owner, const char *name, const json_t *value)
{
    static const int64_t ZEROS[MOST_ROWS];
    const hid_t type = json_is_array(value) ? H5Tarray_create2(H5T_NATIVE_INT64, 1, &(hsize_t){4})
                                            : H5Tcopy(H5T_C_S1);
    if (json_is_integer(value))
        dsv4_hdf5_write_value(owner, name, H5T_NATIVE_INT64, &(int64_t){json_integer_value(value)});
    else if (json_is_real(value))
        dsv4_hdf5_write_value(owner, name, H5T_NATIVE_DOUBLE, &(double){json_real_value(value)});
    else if (json_is_boolean(value))
        dsv4_hdf5_write_text(owner, name, "of variable length");
    else if (json_is_array(value))
        dsv4_hdf5_write_value(owner, name, type, ZEROS);
    else if (json_is_string(value) && H5Tset_size(type, json_string_length(value)) >= 0)
        dsv4_hdf5_write_value(owner, name, type, json_string_value(value));
    H5Tclose(type);
}

static void change_attribute(hid_t file, const json_t *change)
{
    const hid_t owner = H5Oopen(file, text_at(change, 0), H5P_DEFAULT);
    H5Adelete(owner, text_at(change, 1));
    put_attribute(owner, text_at(change, 1), json_array_get(change, 2));
    H5Oclose(owner);
}

/* Nothing is written to a dataset with these, so no other file is made. */
static hid_t storage_settings(const char *storage, int dimensions)
{
    const dsv4_path pipe = fuzz_path("pipe");
    const hid_t settings = H5Pcreate(H5P_DATASET_CREATE);
    if (strcmp(storage, "chunked") == 0)
        H5Pset_chunk(settings, dimensions, (hsize_t[]){1, 1});
    else if (strcmp(storage, "external") == 0)
        H5Pset_external(settings, pipe.text, 0, H5F_UNLIMITED);
    return settings;
}

static void change_dataset(hid_t file, const json_t *change)
{
    const char *name = strcmp(text_at(change, 0), "tokens") == 0 ? "tokens" : PIECE;
    const char *storage = text_at(change, 1);
    const dsv4_path pipe = fuzz_path("pipe");
    H5Ldelete(file, name, H5P_DEFAULT);
    if (strcmp(storage, "link") == 0) {
        H5Lcreate_external(pipe.text, name, file, name, H5P_DEFAULT, H5P_DEFAULT);
        return;
    }
    const hsize_t shape[] = {number_at(change, 3), number_at(change, 4)};
    const int dimensions = shape[1] > 0 ? 2 : 1;
    const hid_t space = H5Screate_simple(dimensions, shape, NULL), type = H5Tcopy(H5T_STD_U8LE);
    const hid_t settings = storage_settings(storage, dimensions);
    H5Tset_size(type, number_at(change, 2) % (1 << 30));
    const hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, settings, H5P_DEFAULT);
    dsv4_hdf5_write_value(dataset, "first", H5T_NATIVE_INT64, &(int64_t){0});
    H5Dclose(dataset);
    H5Pclose(settings);
    H5Tclose(type);
    H5Sclose(space);
}

static void change_objects(const json_t *plan, const char *path)
{
    const json_t *attributes = json_object_get(plan, "attributes");
    const json_t *datasets = json_object_get(plan, "datasets");
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18); /* so headers have checksums */
    const hid_t file = H5Fopen(path, H5F_ACC_RDWR, access);
    for (size_t i = 0; i < json_array_size(attributes); i++)
        change_attribute(file, json_array_get(attributes, i));
    for (size_t i = 0; i < json_array_size(datasets); i++)
        change_dataset(file, json_array_get(datasets, i));
    REQUIRE(H5Fclose(file) >= 0);
    H5Pclose(access);
}

static void change_bytes(const json_t *plan, const char *path)
{
    const json_t *flips = json_object_get(plan, "flips");
    const int descriptor = open(path, O_RDWR);
    const size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
    for (size_t i = 0; i < json_array_size(flips); i++) {
        const size_t bit = number_at(flips, i) % (8 * size);
        uint8_t byte;
        REQUIRE(pread(descriptor, &byte, 1, (off_t)(bit / 8)) == 1);
        byte ^= (uint8_t)(1 << bit % 8);
        REQUIRE(pwrite(descriptor, &byte, 1, (off_t)(bit / 8)) == 1);
    }
    if (json_object_get(plan, "size"))
        REQUIRE(ftruncate(descriptor, (off_t)dsv4_min(number_of(plan, "size"), size)) == 0);
    close(descriptor);
}

/* ---- what is accepted is what was saved, and can be used ---- */

static void check_header(const dsv4_state_header *found, const dsv4_state_header *saved)
{
    REQUIRE(found->length == saved->length && found->least == saved->least &&
            found->stem == saved->stem);
    REQUIRE(found->length > 0 && found->least <= found->length && found->stem <= found->length);
    for (size_t i = 0; i < found->length; i++)
        REQUIRE(found->tokens[i] == saved->tokens[i] && found->tokens[i] >= 0);
}

static bool restore(const char *path, const content *saved)
{
    dsv4_error err;
    dsv4_state_header header;
    dsv4_state_file *file;
    if (!ACCEPTED(dsv4_state_file_open(path, &ORIGIN, &header, &file, &err))) {
        REQUIRE(!file && !header.tokens && strstr(err.message, path));
        return false;
    }
    check_header(&header, &saved->header);
    free(header.tokens);

    dsv4_piece absent = {"drafter/0/window", ITEM_BYTES}, piece = saved->piece;
    dsv4_state_file_find(file, &absent, false);
    dsv4_state_file_find(file, &piece, true);
    uint8_t *items = calloc(piece.count + 1, ITEM_BYTES);
    REQUIRE(items && absent.count == 0);
    if (piece.count > 0)
        dsv4_state_file_read(file, items, piece.count);
    const bool accepted = ACCEPTED(dsv4_state_file_close(file, false, &err));
    REQUIRE(!accepted || (piece.first == saved->piece.first && piece.count == saved->piece.count &&
                          memcmp(items, saved->items, piece.count * ITEM_BYTES) == 0));
    free(items);
    return accepted;
}

bool fuzz_try(fuzz_bytes input)
{
    json_t *plan = json_loadb(input.data, input.size, 0, NULL);
    if (!plan)
        return false;
    const dsv4_path path = fuzz_path("state.h5");
    content saved;
    unlink(path.text);
    save(plan, path.text, &saved);
    change_objects(plan, path.text);
    change_bytes(plan, path.text);
    json_decref(plan);
    const bool accepted = restore(path.text, &saved);
    REQUIRE(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE | H5F_OBJ_DATASET | H5F_OBJ_ATTR) == 0);
    return accepted;
}

void fuzz_set_up(void)
{
    static const char NUMBERS[] =
        ", \"attributes\": [[\"/\", \"format_version\", 1], [\"/\", \"prompt_tokens\", 4.0],"
        " [\"layers/0/window\", \"first\", 2], [\"/\", \"first_resumable\", 1],"
        " [\"/\", \"dsv4_version\", true], [\"tokens\", \"sha256\", []]]";
    static const char *const SEEDS[] = {
        "",
        NUMBERS,
        ", \"attributes\": [[\"/\", \"format\", \"dsv4-state\"], [\"/\", \"model\", \"model\"]]",
        ", \"flips\": [9000, 9000], \"size\": 100000",
        ", \"datasets\": [[\"tokens\", \"contiguous\", 4, 5, 0]]",
        ", \"datasets\": [[\"tokens\", \"external\", 4, 5, 0]]",
        ", \"datasets\": [[\"piece\", \"chunked\", 1, 3, 8]]",
        ", \"datasets\": [[\"piece\", \"link\"]]",
    };
    /* A reader that followed a file's links would wait for this pipe for ever. */
    const dsv4_path pipe = fuzz_path("pipe");
    REQUIRE(mkfifo(pipe.text, 0600) == 0);
    for (size_t i = 0; i < DSV4_COUNT(SEEDS); i++) {
        dsv4_buffer seed = {0};
        dsv4_buffer_print(&seed,
                          "{\"tokens\": [5, 6, 7, 8, 9], \"least\": 1, \"stem\": 4, \"first\": 2, "
                          "\"rows\": 3%s}",
                          SEEDS[i]);
        const bool is_sound = !strstr(SEEDS[i], "datasets");
        (is_sound ? fuzz_add_seed : fuzz_add_bad_seed)(seed.data, seed.size);
        dsv4_buffer_free(&seed);
    }
    static const char *const SENSELESS[] = {"{\"tokens\": [5, 6], \"stem\": 3}",
                                            "{\"tokens\": [5, -6]}"};
    for (size_t i = 0; i < DSV4_COUNT(SENSELESS); i++)
        fuzz_add_bad_seed(SENSELESS[i], strlen(SENSELESS[i]));
}
