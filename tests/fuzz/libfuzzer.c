/* Joins a harness to libFuzzer. The seeds are written to the folder $DSV4_FUZZ_CORPUS, if set. */
#include "base/random.h"
#include "io/store/durable.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    fuzz_set_up();
    const char *corpus = getenv("DSV4_FUZZ_CORPUS");
    size_t count;
    const fuzz_bytes *seeds = fuzz_seeds(&count);
    for (size_t i = 0; corpus && i < count; i++) {
        dsv4_error err;
        dsv4_path path;
        snprintf(path.text, sizeof path.text, "%s/seed-%zu", corpus, i);
        REQUIRE_OK(dsv4_replace_file(path.text, seeds[i].data, seeds[i].size, &err));
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_try((fuzz_bytes){(const char *)data, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    uint64_t random = seed;
    dsv4_random_word(&random);
    return dsv4_random_below(&random, 3) == 0 ? LLVMFuzzerMutate(data, size, capacity)
                                              : fuzz_mutate((char *)data, size, capacity, &random);
}
