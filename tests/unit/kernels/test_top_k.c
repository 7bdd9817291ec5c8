/* The vector kernels' top-k against the plain one. */
#include "kernels/host.h"
#include "tests/unit/kernels/backends.h"

dsv4_top_k_finder dsv4_find_top_k_portable, dsv4_find_top_k_avx2, dsv4_find_top_k_avx512,
    dsv4_find_top_k_neon;

static void finds_the_same_indices(void **state)
{
    static dsv4_top_k_finder *const FINDERS[] = {
#if defined(__x86_64__)
        [DSV4_ISA_AVX512] = dsv4_find_top_k_avx512,
        [DSV4_ISA_AVX2] = dsv4_find_top_k_avx2,
#elif defined(__aarch64__)
        [DSV4_ISA_NEON] = dsv4_find_top_k_neon,
#endif
        [DSV4_ISA_PORTABLE] = dsv4_find_top_k_portable
    };
    enum { MOST = 40000, MOST_WANTED = 2100 };
    static const float ODD[] = {NAN, -NAN, INFINITY, -INFINITY, 0, -0.0f};
    static float scores[MOST];
    static int32_t got[MOST_WANTED], wanted[MOST_WANTED];
    dsv4_top_k_finder *find = FINDERS[isa_or_skip(state)];
    for (uint64_t trial = 0, seed = 1; trial < 300; trial++) {
        const size_t count = 1 + dsv4_random_below(&seed, MOST >> trial % 7);
        const size_t k = 1 + dsv4_random_below(&seed, MOST_WANTED >> trial % 5);
        const float levels = trial % 3 == 0 ? 2 : 1e6f; /* few make many ties */
        for (size_t i = 0; i < count; i++) {
            scores[i] =
                roundf(levels * dsv4_random_float(&seed)) + (trial % 4 == 1 ? (float)i * 1e3f : 0);
            if (trial % 2 && dsv4_random_below(&seed, 200) == 0)
                scores[i] = ODD[dsv4_random_below(&seed, DSV4_COUNT(ODD))];
        }
        find(scores, count, k, got);
        dsv4_top_k(scores, count, k, wanted);
        assert_memory_equal(got, wanted, dsv4_min(count, k) * sizeof *got);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {ON_EACH_ISA(finds_the_same_indices)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
