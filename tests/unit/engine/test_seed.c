#include <openssl/crypto.h>
#include <pthread.h>
#include <stdalign.h>

#include "rank/sample/seed.h"
#include "tests/unit/allocations.h"
#include "tests/unit/engine/vectors.h"

static int32_t tokens[94000];

static void check_seed(const json_t *vector, size_t count)
{
    dsv4_error err;
    uint64_t seed;
    assert_ok(
        dsv4_seed_of_prompt(tokens, count, (int64_t)integer_in(vector, "salt", 10), &seed, &err));
    assert_int_equal(seed, integer_in(vector, "seed", 10));
}

static void fill_by_formula(size_t count)
{
    assert_true(count <= sizeof tokens / sizeof *tokens);
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)((7919 * i + 13) % 129280);
}

static void listed_prompts(void **state)
{
    json_t *cases = cases_of(state, "seed_literal", 9), *vector, *token;
    size_t index, i;
    json_array_foreach (cases, index, vector) {
        json_array_foreach (json_object_get(vector, "tokens"), i, token)
            tokens[i] = (int32_t)json_integer_value(token);
        check_seed(vector, i);
    }
}

static void prompts_around_the_slice_edges(void **state)
{
    json_t *cases = cases_of(state, "seed_formula", 54), *vector;
    size_t index;
    json_array_foreach (cases, index, vector) {
        fill_by_formula((size_t)number_in(vector, "n"));
        check_seed(vector, (size_t)number_in(vector, "n"));
    }
}

static void keyed_noise(void **state)
{
    json_t *cases = cases_of(state, "keyed_uniform", 30), *vector;
    size_t index;
    json_array_foreach (cases, index, vector) {
        const uint64_t key =
            dsv4_token_key(dsv4_position_key(integer_in(vector, "seed", 10),
                                             (uint64_t)number_in(vector, "position")),
                           (uint64_t)number_in(vector, "token"));
        const double uniform = dsv4_key_uniform(key);
        const uint64_t uniform_bits = integer_in(vector, "u_bits", 16);
        assert_int_equal(key, integer_in(vector, "key", 16));
        assert_memory_equal(&uniform, &uniform_bits, sizeof uniform);
        assert_near(dsv4_key_gumbel(key), number_in(vector, "gumbel"), 1e-12);
    }
}

static void *seed_long_prompt(void *stack_top)
{
    dsv4_error err;
    uint64_t seed;
    *(char **)stack_top = __builtin_frame_address(0);
    return dsv4_seed_of_prompt(tokens, 94000, 0, &seed, &err) == DSV4_OK ? stack_top : NULL;
}

/* Runs it on a painted stack, to see how deep it went. OpenSSL has set itself up by now. */
static void seeding_94000_tokens_takes_under_64_kb(void **state)
{
    (void)state;
    enum { PAINT = 0xa5 };
    static alignas(4096) unsigned char stack[1 << 20];
    memset(stack, PAINT, sizeof stack);
    fill_by_formula(94000);

    pthread_t thread;
    pthread_attr_t attributes;
    unsigned char *top = NULL, *deepest = stack;
    void *succeeded;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    const size_t heap_before = allocated_bytes;
    assert_int_equal(pthread_create(&thread, &attributes, seed_long_prompt, &top), 0);
    pthread_join(thread, &succeeded);
    pthread_attr_destroy(&attributes);
    while (*deepest == PAINT)
        deepest++;

    const size_t used = (size_t)(top - deepest) + (allocated_bytes - heap_before);
    print_message("seeding used %zu bytes\n", used);
    assert_non_null(succeeded);
    assert_in_range(used, 4096, 64000);
}

static void *counted_malloc(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return malloc(size);
}

int main(void)
{
    if (!CRYPTO_set_mem_functions(counted_malloc, NULL, NULL))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(listed_prompts),
        cmocka_unit_test(prompts_around_the_slice_edges),
        cmocka_unit_test(keyed_noise),
        cmocka_unit_test(seeding_94000_tokens_takes_under_64_kb),
    };
    return cmocka_run_group_tests(tests, load_vectors, free_vectors);
}
