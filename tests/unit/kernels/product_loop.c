/* product_loop auto|portable FORMAT TOKENS REPEATS
 * Multiplies a random matrix, and prints its type and a hash of the results. Under an emulator, the
 * difference between two numbers of repeats is the matrix loop's. Exits with 3 after the last
 * format. */
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "kernels/check/synthetic.h"
#include "kernels/cpu/cpu.h"

enum { MOST_ROWS = 512, COLS = 512, MOST_TOKENS = 64 };

int main(int count, char **args)
{
    static float x[MOST_TOKENS * COLS], y[MOST_TOKENS * MOST_ROWS];
    if (count != 5)
        return 2;
    const size_t format = strtoul(args[2], NULL, 10),
                 tokens = dsv4_min(strtoul(args[3], NULL, 10), MOST_TOKENS);
    if (format >= DSV4_WEIGHT_FORMATS)
        return 3;
    const dsv4_backend_options options = {.isa = strcmp(args[1], "auto") == 0 ? DSV4_ISA_AUTO
                                                                              : DSV4_ISA_PORTABLE,
                                          .threads = 1,
                                          .max_rows = MOST_TOKENS};
    dsv4_backend *cpu;
    dsv4_error err;
    if (dsv4_cpu_create(&(dsv4_shape){.hidden = COLS, .out_groups = 1}, &options, &cpu, &err) !=
        DSV4_OK)
        return 1;
    /* A model's matrices have rows enough for one or two tokens to read them in bundles. */
    const size_t rows = tokens <= 2 ? MOST_ROWS : MOST_ROWS / 4;
    dsv4_arena arena = {0};
    uint64_t seed = 1;
    dsv4_matrix matrix = dsv4_random_matrix(&arena, &seed, dsv4_weight_formats[format], rows, COLS);
    dsv4_random_floats(&seed, 1, x, tokens * COLS);
    const dsv4_status status = cpu->ops.repack(cpu, &matrix, (dsv4_matrix_source){0}, &err);
    for (size_t left = strtoul(args[4], NULL, 10); left > 0; left--)
        cpu->ops.multiply(cpu, tokens, &(dsv4_product){&matrix, 0, rows, x, COLS, y, rows}, 1);
    uint64_t hash = 0;
    for (size_t i = 0; i < tokens * rows; i++)
        hash = hash * 1000003 + dsv4_float_bits(y[i]);
    printf("%s %llx\n", dsv4_dtypes[matrix.type].name, (unsigned long long)hash);
    dsv4_arena_free(&arena);
    dsv4_backend_free(cpu);
    return status != DSV4_OK;
}
