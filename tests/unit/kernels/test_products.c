/* Matrix products of the cpu back end, for every weight format. */
#include "tests/unit/kernels/backends.h"

typedef struct {
    size_t rows, cols, tokens, first_output;
} problem_size;

/* Widths are rounded up to what the format allows. */
static const problem_size SIZES[] =
    {
        {1, 1, 1, 0},       {7, 33, 2, 0},    {24, 300, 35, 0},  {33, 256, 7, 5},
        {150, 161, 19, 37}, {70, 64, 261, 0}, {64, 4096, 13, 0}, {24, 16384, 3, 0},
        {300, 768, 3, 0}, /* whole bundles of the widest panels, and a rest */
};

typedef struct {
    dsv4_arena arena;
    problem_size size;
    dsv4_matrix matrix;
    float *x;
} problem;

static problem make_problem(dsv4_weight_format format, problem_size size)
{
    uint64_t seed = size.cols * 100 + format.type;
    size.cols = dsv4_fit_columns(format, size.cols);
    problem p = {.size = size};
    p.matrix = dsv4_random_matrix(&p.arena, &seed, format, size.rows, size.cols);
    p.x = random_vector(&p.arena, &seed, size.tokens * size.cols, 1);
    /* Real activations have a few huge channels, and a token may dwarf its neighbours. */
    for (size_t i = 0; i < size.tokens * size.cols; i++)
        p.x[i] *= (i % size.cols % 200 == 9 ? 1000.0f : 1) * (i / size.cols == 1 ? 1e6f : 1);
    return p;
}

static dsv4_backend *backend_for(dsv4_backend_kind kind, dsv4_precision precision, dsv4_isa isa,
                                 size_t threads)
{
    static const dsv4_shape SHAPE = {.hidden = 4096, .out_groups = 1};
    return make_backend(&SHAPE, (dsv4_backend_options){kind, precision, isa, threads, 261});
}

static bool repack(dsv4_backend *backend, dsv4_matrix *matrix)
{
    dsv4_error err;
    assert_ok(backend->ops.repack(backend, matrix, (dsv4_matrix_source){0}, &err));
    return matrix->repacked;
}

/* y[token][rows], of which the outputs before first_output stay zero. */
static float *multiply(dsv4_backend *backend, problem *p, const dsv4_matrix *matrix,
                       size_t tokens_at_once)
{
    const problem_size s = p->size;
    float *y = dsv4_arena_take(&p->arena, s.tokens * s.rows, sizeof *y);
    for (size_t t = 0; t < s.tokens; t += tokens_at_once) {
        const dsv4_product product = {matrix,
                                      s.first_output,
                                      s.rows - s.first_output,
                                      p->x + t * s.cols,
                                      s.cols,
                                      y + t * s.rows + s.first_output,
                                      s.rows};
        backend->ops.multiply(backend, dsv4_min(tokens_at_once, s.tokens - t), &product, 1);
    }
    return y;
}

/* What a product with float32 or BF16 activations is defined to be. */
static float chain_of_fmas(const float *w, const float *x, size_t cols, bool rounded)
{
    float sum = 0;
    for (size_t c = 0; c < cols; c++)
        sum = fmaf(w[c], rounded ? dsv4_from_bf16(dsv4_to_bf16(x[c])) : x[c], sum);
    return sum;
}

static bool has_large_codes(dsv4_dtype type)
{
    return type == DSV4_Q8_0 || type == DSV4_IQ4_NL || type == DSV4_IQ4_XS;
}

/* An 8-bit activation may be off by half a step of its own block of 32, and of no wider group.
 * For large codes the steps also span the sums of pairs. The last term is for the float32 sum over
 * the blocks. */
static double allowed_error(const float *w, const float *x, size_t cols, bool with_pairs)
{
    double error = 0;
    for (size_t first = 0; first < cols; first += 32) {
        float top = 0;
        for (size_t c = first; c < first + 32; c++)
            top = fmaxf(top, fmaxf(fabsf(x[c]), with_pairs ? fabsf(x[c] + x[c ^ 1]) : 0));
        for (size_t c = first; c < first + 32; c++)
            error += fabsf(w[c]) * (top / 254 + 2e-6 * fabsf(x[c]));
    }
    return error;
}

static void compare_with_ref(dsv4_backend *cpu, dsv4_backend *ref, problem *p)
{
    const problem_size s = p->size;
    const bool eight_bit = cpu->precision == DSV4_PRECISION_FAST && p->matrix.type >= DSV4_E2M1 &&
                           p->matrix.type != DSV4_MXFP8;
    const bool bf16 = cpu->precision == DSV4_PRECISION_FAST && p->matrix.type == DSV4_E4M3;
    const float *got = multiply(cpu, p, &p->matrix, s.tokens);
    const float *exact = eight_bit ? multiply(ref, p, &p->matrix, s.tokens) : NULL;
    float *w = dsv4_arena_take(&p->arena, s.cols, sizeof *w);
    for (size_t n = 0; n < s.rows; n++) {
        if (n >= s.first_output)
            dsv4_matrix_row(&p->matrix, n, w);
        for (size_t t = 0; t < s.tokens; t++) {
            const float *x = p->x + t * s.cols;
            if (exact)
                assert_near(got[t * s.rows + n], exact[t * s.rows + n],
                            allowed_error(w, x, s.cols, has_large_codes(p->matrix.type)));
            else
                assert_near(got[t * s.rows + n], chain_of_fmas(w, x, s.cols, bf16), 0);
        }
    }
}

static void compare_bits(dsv4_backend *cpu, dsv4_backend *portable, problem *p)
{
    const size_t tokens = p->size.tokens, bytes = tokens * p->size.rows * sizeof(float);
    const float *wanted = multiply(portable, p, &p->matrix, tokens);
    dsv4_matrix repacked = p->matrix;
    assert_true(repack(cpu, &repacked));
    repacked.data = NULL;
    assert_memory_equal(multiply(cpu, p, &repacked, tokens), wanted, bytes);
    assert_memory_equal(multiply(cpu, p, &p->matrix, tokens), wanted, bytes);
    /* Every size of register tile, on the problems that are quick. */
    for (size_t at_once = 1; at_once <= (p->size.cols < 1000 ? dsv4_min(tokens, 9) : 1); at_once++)
        assert_memory_equal(multiply(cpu, p, at_once % 2 ? &repacked : &p->matrix, at_once), wanted,
                            bytes);
}

static void for_each_problem(dsv4_isa isa, dsv4_backend_kind other_kind,
                             void (*compare)(dsv4_backend *, dsv4_backend *, problem *))
{
    for (dsv4_precision precision = 0; precision <= DSV4_PRECISION_F32; precision++) {
        dsv4_backend *cpu = backend_for(DSV4_BACKEND_CPU, precision, isa, 3);
        dsv4_backend *other = backend_for(other_kind, precision, DSV4_ISA_PORTABLE, 1);
        for (size_t f = 0; f < DSV4_WEIGHT_FORMATS; f++)
            for (size_t s = 0; s < DSV4_COUNT(SIZES); s++) {
                problem p = make_problem(dsv4_weight_formats[f], SIZES[s]);
                compare(cpu, other, &p);
                dsv4_arena_free(&p.arena);
            }
        dsv4_backend_free(cpu);
        dsv4_backend_free(other);
    }
}

static void products_match_ref(void **state)
{
    for_each_problem(isa_or_skip(state), DSV4_BACKEND_REF, compare_with_ref);
}

static void bits_depend_on_nothing_but_the_row(void **state)
{
    for_each_problem(isa_or_skip(state), DSV4_BACKEND_CPU, compare_bits);
}

/* The largest codes against the largest activations, where narrow sums would overflow. */
static void integer_sums_are_exact_at_the_extremes(void **state)
{
    dsv4_backend *cpu = backend_for(DSV4_BACKEND_CPU, DSV4_PRECISION_FAST, isa_or_skip(state), 1);
    problem p =
        make_problem((dsv4_weight_format){DSV4_E2M1, DSV4_E8M0}, (problem_size){2, 32, 2, 0});
    memset((uint8_t *)p.matrix.data, 0x77, 16);
    memset((uint8_t *)p.matrix.data + 16, 0xff, 16);
    memset((uint8_t *)p.matrix.scales.data, 127, 2);
    for (size_t i = 0; i < 64; i++)
        p.x[i] = i < 32 ? 127 : -127;
    const float most = 32 * 6 * 127;
    assert_memory_equal(multiply(cpu, &p, &p.matrix, 2), ((float[]){most, -most, -most, most}), 16);
    dsv4_arena_free(&p.arena);
    dsv4_backend_free(cpu);
}

/* Activations whose pairs round up to the most that is allowed, against Q8_0's extreme codes. */
static void pairs_of_full_range_products_do_not_saturate(void **state)
{
    dsv4_backend *cpu = backend_for(DSV4_BACKEND_CPU, DSV4_PRECISION_FAST, isa_or_skip(state), 1);
    problem p = make_problem((dsv4_weight_format){DSV4_Q8_0}, (problem_size){2, 32, 2, 0});
    for (size_t row = 0; row < 2; row++) {
        uint8_t *block = (uint8_t *)p.matrix.data + 34 * row;
        memcpy(block, &(uint16_t){0x3c00}, 2); /* a scale of 1 */
        memset(block + 2, row == 0 ? 0x7f : 0x80, 32);
    }
    for (size_t i = 0; i < 64; i++)
        p.x[i] = i < 32 ? 63.5f : -63.5f;
    const float wanted[] = {2048 * 127, 2048 * -128, -2048 * 127, -2048 * -128};
    assert_memory_equal(multiply(cpu, &p, &p.matrix, 2), wanted, sizeof wanted);
    dsv4_arena_free(&p.arena);
    dsv4_backend_free(cpu);
}

/* One token of a repacked FP8 matrix has a kernel of its own, and so have many. Each must know
 * when it is exact. */
static void extreme_fp8_scales_and_inputs_keep_their_bits(void **state)
{
    enum { TOKENS = 9 };
    static const uint8_t EXPONENTS[] = {0, 20, 30, 76, 77, 110, 134, 135, 200};
    static const float SIZES_OF_X[] = {1e-38f, 1e-15f, 1, 1e9f};
    dsv4_backend *cpu = backend_for(DSV4_BACKEND_CPU, DSV4_PRECISION_FAST, isa_or_skip(state), 1);
    for (size_t i = 0; i < DSV4_COUNT(EXPONENTS) * DSV4_COUNT(SIZES_OF_X); i++) {
        problem p = make_problem((dsv4_weight_format){DSV4_E4M3, DSV4_E8M0, 128},
                                 (problem_size){256, 128, TOKENS, 0});
        *(uint8_t *)p.matrix.scales.data = EXPONENTS[i / DSV4_COUNT(SIZES_OF_X)];
        dsv4_random_floats(&(uint64_t){i}, SIZES_OF_X[i % DSV4_COUNT(SIZES_OF_X)], p.x,
                           TOKENS * p.size.cols);
        const size_t bytes = TOKENS * p.size.rows * sizeof(float);
        const float *mapped = multiply(cpu, &p, &p.matrix, 1);
        assert_true(repack(cpu, &p.matrix));
        assert_memory_equal(multiply(cpu, &p, &p.matrix, 1), mapped, bytes);
        assert_memory_equal(multiply(cpu, &p, &p.matrix, TOKENS), mapped, bytes);
        dsv4_arena_free(&p.arena);
    }
    dsv4_backend_free(cpu);
}

/* Moderate exponents take shortcuts that the same scales as floats do not. */
static void fp4_exponents_give_the_bits_of_float_scales(void **state)
{
    enum { ROWS = 32, COLS = 256, TOKENS = 12, SCALES = ROWS * COLS / 32 };
    static const float SIZES_OF_X[] = {1e-30f, 1e-15f, 1, 1e19f, 1e30f};
    dsv4_backend *cpu = backend_for(DSV4_BACKEND_CPU, DSV4_PRECISION_FAST, isa_or_skip(state), 1);
    for (size_t i = 0; i < 255 * DSV4_COUNT(SIZES_OF_X); i++) {
        problem p = make_problem((dsv4_weight_format){DSV4_E2M1, DSV4_E8M0},
                                 (problem_size){ROWS, COLS, TOKENS, 0});
        dsv4_random_floats(&(uint64_t){i}, SIZES_OF_X[i / 255], p.x, (size_t)TOKENS * COLS);
        uint8_t *exponents = (uint8_t *)p.matrix.scales.data;
        float scales[SCALES];
        for (size_t s = 0; s < SCALES; s++) {
            exponents[s] = (uint8_t)(s / (COLS / 32) == i % ROWS ? i % 255 : 120 + s % 7);
            scales[s] = dsv4_from_e8m0(exponents[s]);
        }
        dsv4_matrix with_floats = p.matrix;
        with_floats.scales.type = DSV4_F32;
        with_floats.scales.data = (const uint8_t *)scales;
        assert_memory_equal(multiply(cpu, &p, &p.matrix, TOKENS),
                            multiply(cpu, &p, &with_floats, TOKENS), sizeof(float[TOKENS][ROWS]));
        dsv4_arena_free(&p.arena);
    }
    dsv4_backend_free(cpu);
}

static void nan_reaches_the_result(void **state)
{
    dsv4_backend *cpu = backend_for(DSV4_BACKEND_CPU, DSV4_PRECISION_FAST, isa_or_skip(state), 1);
    for (size_t f = 0; f < DSV4_WEIGHT_FORMATS; f++) {
        problem p = make_problem(dsv4_weight_formats[f], (problem_size){256, 64, 2, 0});
        p.x[40] = NAN;
        if (p.matrix.type == DSV4_E4M3)
            ((uint8_t *)p.matrix.data)[3] = 0xff;
        else if (dsv4_fp4_run(p.matrix.type))
            memset((uint8_t *)p.matrix.scales.data, 0xff,
                   dsv4_dtype_bytes(dsv4_weight_formats[f].scale_type, 1));
        else
            memset((uint8_t *)p.matrix.data, 0xff, dsv4_dtypes[p.matrix.type].block_bytes);
        repack(cpu, &p.matrix);
        const float *y = multiply(cpu, &p, &p.matrix, 1);
        assert_true(isnan(y[0]) && isnan(y[1]) && isnan(y[256]) && isfinite(y[257]));
        dsv4_arena_free(&p.arena);
    }
    dsv4_backend_free(cpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_ISA(products_match_ref),
        ON_EACH_ISA(bits_depend_on_nothing_but_the_row),
        ON_EACH_ISA(integer_sums_are_exact_at_the_extremes),
        ON_EACH_ISA(pairs_of_full_range_products_do_not_saturate),
        ON_EACH_ISA(extreme_fp8_scales_and_inputs_keep_their_bits),
        ON_EACH_ISA(fp4_exponents_give_the_bits_of_float_scales),
        ON_EACH_ISA(nan_reaches_the_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
