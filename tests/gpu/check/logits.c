/* Reads the logits that `score` stored, and compares them. */
#include <math.h>

#include "base/random.h"
#include "io/store/hdf5_helpers.h"
#include "tests/gpu/check/check.h"

logits logits_of(checker *c, job *j, const char *path, const char *name)
{
    if (!succeeds(c, j, name))
        return (logits){0};
    const hid_t file = dsv4_hdf5_open_to_read(path), set = H5Dopen2(file, "logits", H5P_DEFAULT);
    const hid_t space = H5Dget_space(set);
    hsize_t shape[2] = {0};
    if (H5Sget_simple_extent_ndims(space) == 2)
        H5Sget_simple_extent_dims(space, shape, NULL);
    logits out = {shape[0], shape[1], calloc(shape[0] * shape[1] + 1, sizeof(float))};
    if (!out.values ||
        H5Dread(set, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, out.values) < 0) {
        expect(c, false, name, "cannot read %s", path);
        free(out.values);
        out = (logits){0};
    }
    H5Sclose(space);
    H5Dclose(set);
    H5Fclose(file);
    return out;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

logit_errors compare_logits(logits got, logits wanted, size_t stride)
{
    logit_errors out = {INFINITY, INFINITY, INFINITY, INFINITY};
    if (!got.values || !wanted.values || wanted.rows == 0 || got.columns != wanted.columns ||
        dsv4_ceil_div(got.rows, stride) != wanted.rows)
        return out;
    double *largest = calloc(wanted.rows, sizeof *largest), squares = 0, wanted_squares = 0;
    for (size_t row = 0; largest && row < wanted.rows; row++)
        for (size_t i = 0; i < wanted.columns; i++) {
            const double value = wanted.values[row * wanted.columns + i];
            const double error = fabs(got.values[row * stride * got.columns + i] - value);
            largest[row] = fmax(largest[row], error);
            squares += error * error;
            wanted_squares += value * value;
        }
    if (largest && isfinite(squares)) {
        qsort(largest, wanted.rows, sizeof *largest, ascending);
        out = (logit_errors){largest[wanted.rows - 1], largest[wanted.rows / 2],
                             sqrt(squares / (double)(wanted.rows * wanted.columns)),
                             sqrt(squares / wanted_squares)};
    }
    free(largest);
    return out;
}

void write_random_tokens(checker *c, const char *path, size_t count)
{
    dsv4_buffer text = {0};
    uint64_t seed = count;
    for (size_t i = 0; i < count; i++)
        dsv4_buffer_print(&text, "%zu\n", dsv4_random_below(&seed, 1024));
    write_input(c, path, &text);
}
