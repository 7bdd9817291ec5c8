/* A GGUF file as a model, as a tokenizer and as a drafter. The input has one part for each file of
 * the model: its bytes, or if it starts with '{' an outline as in gguf_outlines.json, from which
 * the header is made here. That keeps lengths and counts right while keys and shapes change. */
#include <unistd.h>

#include "io/json_build.h"
#include "io/weights/gguf.h"
#include "rank/model/layers/engram_constants.h"
#include "tests/fuzz/model_properties.h"

enum { I32 = 5, F32 = 6, BOOL = 7, STRING = 8, ARRAY = 9, I64 = 11 };
enum { ALIGNMENT = 32, MOST_TENSOR_BYTES = 1 << 24, SPARE_BYTES = 1 << 20 };

static dsv4_checkpoint targets[2]; /* for a drafter: a V4 and a V4.1 */

/* ---- from an outline to a header ---- */

static void put(dsv4_buffer *out, uint64_t number, size_t bytes)
{
    dsv4_buffer_append(out, &number, bytes);
}

static void put_text(dsv4_buffer *out, const char *text, size_t size)
{
    put(out, size, 8);
    dsv4_buffer_append(out, text, size);
}

static uint32_t type_of(const json_t *value)
{
    const json_int_t integer = json_integer_value(value);
    return json_is_array(value)          ? ARRAY
           : json_is_string(value)       ? STRING
           : json_is_real(value)         ? F32
           : json_is_boolean(value)      ? BOOL
           : integer == (int32_t)integer ? I32
                                         : I64;
}

static void put_value(dsv4_buffer *out, uint32_t type, const json_t *value)
{
    if (type == ARRAY) {
        const uint32_t item_type = type_of(json_array_get(value, 0));
        put(out, item_type, 4);
        put(out, json_array_size(value), 8);
        for (size_t i = 0; i < json_array_size(value); i++)
            put_value(out, item_type, json_array_get(value, i));
    } else if (type == STRING) {
        put_text(out, json_string_value(value), json_string_length(value));
    } else if (type == F32) {
        dsv4_buffer_append(out, &(float){(float)json_number_value(value)}, sizeof(float));
    } else if (type == BOOL) {
        put(out, json_is_true(value), 1);
    } else {
        put(out, (uint64_t)json_integer_value(value), type == I32 ? 4 : 8);
    }
}

/* A tensor is [type, sides...], slowest first. Returns room enough for its data. */
static size_t put_tensor(dsv4_buffer *out, const json_t *tensor, size_t offset)
{
    const size_t sides = dsv4_max(json_array_size(tensor), 1) - 1;
    size_t bytes = sizeof(float);
    put(out, sides, 4);
    for (size_t i = sides; i > 0; i--) {
        const size_t side = (size_t)json_integer_value(json_array_get(tensor, i));
        put(out, side, 8);
        bytes = dsv4_min(bytes * dsv4_min(side, MOST_TENSOR_BYTES), MOST_TENSOR_BYTES);
    }
    put(out, (uint64_t)json_integer_value(json_array_get(tensor, 0)), 4);
    put(out, offset, 8);
    return dsv4_round_up(bytes, ALIGNMENT);
}

/* Returns the bytes of data that should follow. */
static size_t put_header(dsv4_buffer *out, const json_t *outline)
{
    json_t *keys = json_object_get(outline, "keys"), *value;
    json_t *tensors = json_object_get(outline, "tensors");
    const char *architecture = json_string_value(json_object_get(keys, "general.architecture"));
    const char *name;
    dsv4_buffer_append_text(out, "GGUF");
    put(out, 3, 4);
    put(out, json_object_size(tensors), 8);
    put(out, json_object_size(keys), 8);
    json_object_foreach (keys, name, value) {
        char full[128];
        snprintf(full, sizeof full, "%s%s", name[0] == '.' && architecture ? architecture : "",
                 name);
        put_text(out, full, strlen(full));
        put(out, type_of(value), 4);
        put_value(out, type_of(value), value);
    }
    size_t offset = 0;
    json_object_foreach (tensors, name, value) {
        put_text(out, name, strlen(name));
        offset += put_tensor(out, value, offset);
    }
    return offset + ALIGNMENT;
}

/* A file that is given as bytes gets zeros after them, unless its size is a multiple of 4. */
static void write_part(const char *name, fuzz_bytes part)
{
    dsv4_buffer header = {0};
    size_t data_bytes = part.size % 4 ? SPARE_BYTES : 0;
    json_t *outline = json_loadb(part.data, part.size, JSON_ALLOW_NUL, NULL);
    if (outline) {
        data_bytes = put_header(&header, outline);
        part = (fuzz_bytes){header.data, header.size};
    }
    fuzz_write(name, part);
    const dsv4_path path = fuzz_path(name);
    REQUIRE(truncate(path.text, (off_t)(part.size + data_bytes)) == 0);
    json_decref(outline);
    dsv4_buffer_free(&header);
}

/* ---- properties ---- */

static void check_value(const dsv4_gguf *gguf, dsv4_gguf_value value)
{
    REQUIRE(value.at >= gguf->map && value.at <= value.end && value.end <= gguf->tensor_list);
    double number;
    dsv4_gguf_text text;
    while (dsv4_gguf_next_number(&value, &number) || dsv4_gguf_next_text(&value, &text))
        REQUIRE(value.at <= value.end);
    REQUIRE(value.type == ARRAY || (value.count == 0 && value.at == value.end));
}

static void check_keys(const char *path)
{
    dsv4_error err;
    dsv4_tensors files = {0};
    dsv4_gguf gguf;
    if (ACCEPTED(dsv4_gguf_open(&files, path, &gguf, &err))) {
        REQUIRE(gguf.tensor_list <= gguf.map + gguf.file->size);
        for (size_t i = 0; i < gguf.key_count; i++)
            check_value(&gguf, gguf.keys[i].value);
    } else {
        REQUIRE(strstr(err.message, path));
    }
    dsv4_gguf_close(&gguf);
    dsv4_tensors_free(&files);
}

static void check_engram(const dsv4_checkpoint *checkpoint, size_t layer)
{
    const dsv4_config *config = &checkpoint->config;
    const dsv4_tensor *table =
        dsv4_tensors_find(&checkpoint->tensors, "per_layer_token_embd.weight");
    static int32_t classes[FUZZ_MOST_BYTES];
    static dsv4_engram_hash hash;
    dsv4_error err;
    if (!table || config->shape.vocabulary > DSV4_COUNT(classes) ||
        !ACCEPTED(dsv4_engram_load_hash(checkpoint, layer, table->shape[0], &hash, &err)) ||
        !ACCEPTED(dsv4_engram_load_token_map(checkpoint, classes, &err)))
        return;
    uint64_t rows[DSV4_MAX_ENGRAM_COLUMNS];
    dsv4_engram_hash_rows(&config->engram, &hash, classes, rows);
    for (size_t i = 0; i < dsv4_engram_columns(&config->engram); i++)
        REQUIRE(rows[i] < table->shape[0]);
}

static bool try_as_model(const char *path)
{
    dsv4_error err;
    static dsv4_checkpoint checkpoint;
    const bool accepted = ACCEPTED(dsv4_checkpoint_open(path, &checkpoint, &err));
    if (accepted) {
        fuzz_check_tensors(&checkpoint.tensors);
        fuzz_check_config(&checkpoint.config);
        fuzz_check_model(&checkpoint);
        for (size_t l = 0; l < checkpoint.config.layer_count; l++)
            if (checkpoint.config.layers[l].engram_rows > 0)
                check_engram(&checkpoint, l);
    }
    dsv4_checkpoint_close(&checkpoint);
    return accepted;
}

static bool try_as_tokenizer(const char *path)
{
    static const char TEXT[] = "ab abc<s>\xc3\xa9 12";
    dsv4_error err;
    dsv4_tokenizer *tokenizer;
    const bool accepted = ACCEPTED(dsv4_tokenizer_load_gguf(path, &tokenizer, &err));
    if (accepted)
        REQUIRE(fuzz_check_tokenizer(tokenizer, (fuzz_bytes){TEXT, strlen(TEXT)}));
    dsv4_tokenizer_free(tokenizer);
    return accepted;
}

static bool try_as_drafter(const char *path, const dsv4_checkpoint *target)
{
    static dsv4_checkpoint checkpoint;
    checkpoint = *target;
    const bool accepted = fuzz_check_drafter(&checkpoint, path);
    if (accepted)
        fuzz_check_tensors(&checkpoint.drafter_tensors);
    dsv4_checkpoint_close(&checkpoint);
    return accepted;
}

bool fuzz_try(fuzz_bytes input)
{
    static const char FIRST[] = "m-00001-of-00002.gguf";
    write_part(FIRST, fuzz_take_part(&input));
    write_part("m-00002-of-00002.gguf", input);
    const dsv4_path path = fuzz_path(FIRST);
    check_keys(path.text);
    bool accepted = try_as_model(path.text);
    accepted |= try_as_tokenizer(path.text);
    for (size_t i = 0; i < DSV4_COUNT(targets); i++)
        accepted |= try_as_drafter(path.text, &targets[i]);
    return accepted;
}

/* ---- seeds ---- */

static void add_seeds(json_t *outline)
{
    fuzz_add_json_seed("", outline);
    dsv4_buffer header = {0};
    put_header(&header, outline);
    put(&header, 0, header.size % 4 == 0);
    fuzz_add_seed(header.data, header.size);
    dsv4_buffer_free(&header);
}

/* The keys in one file, and the tensors in another. */
static void add_split_seed(const json_t *outline)
{
    json_t *tensors = json_object_get(outline, "tensors");
    json_t *label = json_pack("{si, si, si}", "split.no", 1, "split.count", 2,
                              "split.tensors.count", (int)json_object_size(tensors));
    json_t *keys = dsv4_with_keys(json_copy(label), json_copy(json_object_get(outline, "keys")));
    json_t *first = json_pack("{so}", "keys", dsv4_with_key(keys, "split.no", json_integer(0)));
    json_t *second = json_pack("{so, sO}", "keys", label, "tensors", tensors);
    char *text = json_dumps(first, 0), *start;
    REQUIRE(text && asprintf(&start, "%s" FUZZ_NEXT, text) > 0);
    fuzz_add_json_seed(start, second);
    free(start);
    free(text);
    json_decref(second);
    json_decref(first);
}

/* The bytes as the tiny model's tokenizer spells them, and a few more tokens. */
static void add_tokenizer_seeds(void)
{
    json_t *tiny = fuzz_source_json("tests/data/v41-tiny/tokenizer.json"), *id;
    json_t *tokens = json_pack("[ssss]", "<s>", "unused", "ab", "abc");
    json_t *types = json_pack("[iiii]", 3, 5, 1, 1);
    const char *spelling;
    json_object_foreach (json_object_get(json_object_get(tiny, "model"), "vocab"), spelling, id)
        if (strlen(spelling) == ((uint8_t)spelling[0] < 0x80 ? 1 : 2)) {
            tokens = dsv4_with_item(tokens, json_string(spelling));
            types = dsv4_with_item(types, json_integer(1));
        }
    json_t *outline =
        json_pack("{s{ss, ss, so, so, s[ss]}}", "keys", "tokenizer.ggml.model", "gpt2",
                  "tokenizer.ggml.pre", "joyai-llm", "tokenizer.ggml.tokens", tokens,
                  "tokenizer.ggml.token_type", types, "tokenizer.ggml.merges", "a b", "ab c");
    add_seeds(outline);
    json_decref(outline);
    json_decref(tiny);
}

void fuzz_set_up(void)
{
    static const char *const CONFIGS[] = {DSV4_SOURCE_DIR "/tests/data/v4-tiny/config.json",
                                          DSV4_SOURCE_DIR "/tests/data/v41-tiny/config.json"};
    dsv4_error err;
    for (size_t i = 0; i < DSV4_COUNT(targets); i++)
        REQUIRE_OK(dsv4_checkpoint_open_config(CONFIGS[i], &targets[i], &err));

    json_t *outlines = fuzz_source_json("tests/fuzz/gguf_outlines.json"), *outline;
    const char *name;
    json_object_foreach (outlines, name, outline) {
        json_t *base =
            json_object_get(outlines, json_string_value(json_object_get(outline, "like")));
        json_object_update_missing(json_object_get(outline, "keys"), json_object_get(base, "keys"));
        json_object_update_missing(json_object_get(outline, "tensors"),
                                   json_object_get(base, "tensors"));
        add_seeds(outline);
    }
    add_split_seed(json_object_get(outlines, "v4"));
    json_decref(outlines);
    add_tokenizer_seeds();
}
