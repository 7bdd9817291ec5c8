#include "rank/modes/check/examination.h"

#include <math.h>

#include "kernels/create.h"
#include "rank/engine/predict/cost.h"
#include "rank/modes/measure/turns.h"

enum { BUSY_SPELLS = 3, ARITHMETIC_ROWS = 128 };

/* The best of a few spells, so that a passing process is not blamed. */
static dsv4_status measure_cpu_share(const dsv4_executor *executor, double *out, dsv4_error *err)
{
    *out = 0;
    for (size_t i = 0; i < BUSY_SPELLS; i++) {
        double share;
        DSV4_TRY(dsv4_line_up(executor->comm, err));
        DSV4_TRY(dsv4_probe_cpu_share(executor->threads, &share, err));
        *out = fmax(*out, share);
    }
    return DSV4_OK;
}

static dsv4_status measure_arithmetic(const dsv4_executor *executor, double *flops, dsv4_error *err)
{
    double seconds = INFINITY;
    dsv4_probe *probe;
    dsv4_status status = dsv4_probe_open(dsv4_executor_backend(executor), DSV4_PROBE_PRODUCT,
                                         DSV4_E4M3, &probe, err);
    if (status == DSV4_OK)
        status = dsv4_time_together(executor->comm, probe, ARITHMETIC_ROWS, &seconds, err);
    dsv4_probe_free(probe);
    *flops = 2 * ARITHMETIC_ROWS / seconds;
    return status;
}

dsv4_status dsv4_examine_rank(const dsv4_executor *executor, dsv4_examination *out, dsv4_error *err)
{
    dsv4_error fault;
    if (dsv4_check_kernels(dsv4_executor_backend(executor), &fault) != DSV4_OK)
        snprintf(out->kernel_fault, sizeof out->kernel_fault, "%.255s", fault.message);
    DSV4_TRY(measure_cpu_share(executor, &out->cpu_share, err));
    return measure_arithmetic(executor, &out->flops, err);
}

/* A rank for which a larger step would take long repeats its last, to keep the others company. */
static dsv4_status trace_curve(dsv4_comm *comm, dsv4_probe *probe, dsv4_probe_kind kind,
                               dsv4_curve *out, dsv4_error *err)
{
    static const size_t PRODUCT_ROWS[] = {1, 2, 4, 8, 16, 64, DSV4_MOST_PROBED_ROWS, 0};
    static const size_t PART_ROWS[] = {1, 4, 32, DSV4_MOST_PROBED_ROWS, 0};
    static const double LONG_STEP_SECONDS = 0.25;
    const bool multiplies = kind == DSV4_PROBE_PRODUCT;
    const double units = multiplies ? DSV4_PROBED_WEIGHTS : 1;
    size_t rows = 0;
    for (const size_t *next = multiplies ? PRODUCT_ROWS : PART_ROWS; *next; next++) {
        const bool goes_on =
            rows == 0 || units * dsv4_curve_at(out, (double)*next) < LONG_STEP_SECONDS;
        rows = goes_on ? *next : rows;
        double seconds;
        DSV4_TRY(dsv4_time_together(comm, probe, rows, &seconds, err));
        if (!goes_on)
            continue;
        out->rows[out->count] = (double)rows;
        out->seconds[out->count++] = seconds;
    }
    return dsv4_time_alone(comm, probe, 1, out->seconds[0], &out->alone, err);
}

static dsv4_status measure_curve(const dsv4_executor *executor, dsv4_probe_kind kind,
                                 dsv4_dtype type, dsv4_curve *out, dsv4_error *err)
{
    dsv4_probe *probe;
    dsv4_status status = dsv4_probe_open(dsv4_executor_backend(executor), kind, type, &probe, err);
    if (status == DSV4_OK)
        status = trace_curve(executor->comm, probe, kind, out, err);
    dsv4_probe_free(probe);
    return status;
}

dsv4_status dsv4_measure_speeds(const dsv4_executor *executor, dsv4_speeds *out, dsv4_error *err)
{
    static const dsv4_dtype RELEASED[] = {DSV4_F32, DSV4_BF16, DSV4_E4M3, DSV4_E2M1};
    for (size_t i = 0; i < DSV4_COUNT(RELEASED); i++)
        DSV4_TRY(measure_curve(executor, DSV4_PROBE_PRODUCT, RELEASED[i],
                               &out->products[RELEASED[i]], err));
    dsv4_costed_model model;
    dsv4_cost_model(&executor->checkpoint, &model);
    for (dsv4_dtype type; (type = dsv4_unmeasured_type(&model, out)) != DSV4_DTYPE_COUNT;)
        DSV4_TRY(measure_curve(executor, DSV4_PROBE_PRODUCT, type, &out->products[type], err));
    for (dsv4_probe_kind kind = DSV4_PROBE_STREAMS; kind < DSV4_PROBE_KINDS; kind++)
        DSV4_TRY(measure_curve(executor, kind, DSV4_F32, &out->parts[kind], err));
    return DSV4_OK;
}
