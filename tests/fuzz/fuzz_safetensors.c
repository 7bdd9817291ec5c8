/* A folder of safetensors files. The input's parts are the index, which may be empty, and up to two
 * shards. A shard that starts with '{' is only a header, and gets its length and its data here. */
#include <unistd.h>

#include "io/weights/safetensors.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/model_properties.h"

enum { MOST_DATA_BYTES = 1 << 24 };

static size_t data_bytes(fuzz_bytes text)
{
    json_t *header = json_loadb(text.data, text.size, 0, NULL), *entry;
    const char *name;
    size_t most = 0;
    json_object_foreach (header, name, entry) {
        const json_t *end = json_array_get(json_object_get(entry, "data_offsets"), 1);
        if ((size_t)json_integer_value(end) <= MOST_DATA_BYTES)
            most = dsv4_max(most, (size_t)json_integer_value(end));
    }
    json_decref(header);
    return most;
}

static void append_header(dsv4_buffer *file, fuzz_bytes text)
{
    dsv4_buffer_append(file, &(uint64_t){text.size}, sizeof(uint64_t));
    dsv4_buffer_append(file, text.data, text.size);
}

static void write_shard(const char *name, fuzz_bytes part)
{
    if (part.size == 0 || part.data[0] != '{') {
        fuzz_write(name, part);
        return;
    }
    dsv4_buffer file = {0};
    append_header(&file, part);
    fuzz_write(name, (fuzz_bytes){file.data, file.size});
    const dsv4_path path = fuzz_path(name);
    REQUIRE(truncate(path.text, (off_t)(file.size + data_bytes(part))) == 0);
    dsv4_buffer_free(&file);
}

bool fuzz_try(fuzz_bytes input)
{
    fuzz_clear_folder();
    const fuzz_bytes index = fuzz_take_part(&input);
    if (index.size > 0)
        fuzz_write("model.safetensors.index.json", index);
    write_shard(index.size > 0 ? "a" : "model.safetensors", fuzz_take_part(&input));
    write_shard("b", input);

    dsv4_error err;
    dsv4_tensors set = {0};
    const dsv4_path folder = fuzz_path("");
    bool accepted = ACCEPTED(dsv4_safetensors_add_folder(&set, folder.text, &err));
    REQUIRE(accepted || strstr(err.message, folder.text));
    accepted = accepted && ACCEPTED(dsv4_tensors_seal(&set, &err));
    if (accepted)
        fuzz_check_tensors(&set);
    dsv4_tensors_free(&set);
    return accepted;
}

#define TENSOR(name, type, shape, range) \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" range "]}"

void fuzz_set_up(void)
{
    static const char INDEX[] =
        "{\"weight_map\":{\"w\":\"a\",\"s\":\"a\",\"x\":\"b\",\"y\":\"b\"}}";
    static const char *const HEADERS[] = {
        "{\"__metadata__\":{\"format\":\"pt\"}," TENSOR("w", "I8", "2,16", "0,32") "," TENSOR(
            "s", "F8_E8M0", "2,1", "32,34") "," TENSOR("x", "F32", "", "34,38") "}",
        "{" TENSOR("x", "BF16", "1,2,3,4", "0,48") "," TENSOR("y", "U8", "1,1,1,1,1", "48,49") "}",
        "{" TENSOR("e", "F4", "0,6", "0,0") "," TENSOR("i", "I64", "2", "0,16") "}",
    };
    dsv4_buffer seed = {0};
    dsv4_buffer_print(&seed, "%s" FUZZ_NEXT "%s" FUZZ_NEXT "%s", INDEX, HEADERS[0], HEADERS[1]);
    fuzz_add_seed(seed.data, seed.size);
    for (size_t i = 0; i < DSV4_COUNT(HEADERS); i++) {
        const fuzz_bytes header = {HEADERS[i], strlen(HEADERS[i])};
        seed.size = 0;
        dsv4_buffer_print(&seed, FUZZ_NEXT "%s", header.data);
        fuzz_add_seed(seed.data, seed.size);

        seed.size = strlen(FUZZ_NEXT);
        append_header(&seed, header);
        dsv4_buffer_print(&seed, "%*s", (int)data_bytes(header), "");
        fuzz_add_seed(seed.data, seed.size);
    }
    dsv4_buffer_free(&seed);
}
