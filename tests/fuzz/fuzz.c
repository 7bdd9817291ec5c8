#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "io/store/durable.h"
#include "io/text/python_json.h"

enum { MOST_SEEDS = 512 };

static fuzz_bytes seeds[MOST_SEEDS];
static size_t seed_count;
static dsv4_path folder;

/* On stdout, since scripts/fuzz closes stderr to the parsers' warnings. */
void fuzz_fail(const char *file, int line, const char *what, const char *message)
{
    printf("%s:%d: failed: %s\n%s\n", file, line, what, message);
    fflush(stdout);
    abort();
}

bool fuzz_accepted(dsv4_status status, const dsv4_error *err, const char *file, int line,
                   const char *call)
{
    if (status != DSV4_OK && (status != DSV4_BAD_INPUT || !err->message[0]))
        fuzz_fail(file, line, call, err->message);
    return status == DSV4_OK;
}

bool fuzz_is_utf8(const char *text, size_t size)
{
    json_t *string = json_stringn(size ? text : "", size);
    json_decref(string);
    return string != NULL;
}

bool fuzz_holds(const dsv4_buffer *buffer, fuzz_bytes wanted)
{
    return buffer->size == wanted.size &&
           (wanted.size == 0 || memcmp(buffer->data, wanted.data, wanted.size) == 0);
}

fuzz_bytes fuzz_take_part(fuzz_bytes *input)
{
    const char *mark = memmem(input->data, input->size, FUZZ_NEXT, strlen(FUZZ_NEXT));
    const fuzz_bytes part = {input->data, mark ? (size_t)(mark - input->data) : input->size};
    const size_t taken = part.size + (mark ? strlen(FUZZ_NEXT) : 0);
    *input = (fuzz_bytes){input->data + taken, input->size - taken};
    return part;
}

uint8_t fuzz_take_byte(fuzz_bytes *input)
{
    if (input->size == 0)
        return 0;
    input->size--;
    return (uint8_t)*input->data++;
}

static void add_seed(const void *bytes, size_t size, bool is_sound)
{
    char *copy = calloc(size + 1, 1);
    REQUIRE(copy && size <= FUZZ_MOST_BYTES && seed_count < MOST_SEEDS);
    seeds[seed_count++] = (fuzz_bytes){memcpy(copy, bytes, size), size};
    if (fuzz_try(seeds[seed_count - 1]) != is_sound)
        fuzz_fail(__FILE__, __LINE__, is_sound ? "a seed is refused" : "a bad seed is accepted",
                  copy);
}

void fuzz_add_seed(const void *bytes, size_t size)
{
    add_seed(bytes, size, true);
}

void fuzz_add_bad_seed(const void *bytes, size_t size)
{
    add_seed(bytes, size, false);
}

void fuzz_add_json_seed(const char *prefix, const json_t *value)
{
    dsv4_buffer seed = {0};
    dsv4_buffer_append_text(&seed, prefix);
    dsv4_json_print(value, &seed);
    fuzz_add_seed(seed.data, seed.size);
    dsv4_buffer_free(&seed);
}

const fuzz_bytes *fuzz_seeds(size_t *count)
{
    *count = seed_count;
    return seeds;
}

json_t *fuzz_source_json(const char *name)
{
    dsv4_error err;
    dsv4_path path;
    dsv4_buffer text = {0};
    json_t *json;
    bool malformed;
    REQUIRE_OK(dsv4_path_join(DSV4_SOURCE_DIR, name, &path, &err));
    REQUIRE_OK(dsv4_read_text(path.text, &text, &err));
    REQUIRE_OK(dsv4_json_parse(text.data, text.size, &json, &malformed, &err));
    dsv4_buffer_free(&text);
    return json;
}

static void remove_folder(void)
{
    fuzz_clear_folder();
    rmdir(folder.text);
}

dsv4_path fuzz_path(const char *name)
{
    dsv4_error err;
    if (!folder.text[0]) {
        const char *parent = getenv("TMPDIR");
        REQUIRE_OK(dsv4_path_join(parent ? parent : "/tmp", "dsv4-fuzz-XXXXXX", &folder, &err));
        REQUIRE(mkdtemp(folder.text) && atexit(remove_folder) == 0);
    }
    dsv4_path path;
    REQUIRE_OK(dsv4_path_join(folder.text, name, &path, &err));
    return path;
}

void fuzz_write(const char *name, fuzz_bytes content)
{
    const dsv4_path path = fuzz_path(name);
    unlink(path.text); /* truncating it would make ext4 wait for the disk */
    const int descriptor = open(path.text, O_WRONLY | O_CREAT | O_EXCL, 0600);
    REQUIRE(descriptor >= 0 && dsv4_write_all(descriptor, content.data, content.size));
    close(descriptor);
}

void fuzz_clear_folder(void)
{
    const dsv4_path path = fuzz_path(".");
    DIR *listing = opendir(path.text);
    REQUIRE(listing);
    for (const struct dirent *entry; (entry = readdir(listing));)
        unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}
