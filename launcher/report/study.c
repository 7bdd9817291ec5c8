#include "launcher/report/study.h"

#include <string.h>

#include "launcher/report/study_steps.h"

const json_t *dsv4_result_of(const dsv4_bench_run *run, const dsv4_workload *workload)
{
    return json_object_get(run->results, workload->title);
}

double dsv4_rate_of(const dsv4_bench_run *run, const dsv4_workload *workload)
{
    return dsv4_number_at(dsv4_result_of(run, workload), "avg_ts");
}

const char *dsv4_host_of(const dsv4_bench_run *run, size_t rank)
{
    return dsv4_text_at(json_array_get(run->ranks, rank), "host");
}

const char *dsv4_backend_of(const dsv4_bench_run *run)
{
    const bool has_gpu = json_object_get(json_array_get(run->ranks, 0), "device");
    return dsv4_text_or(json_array_get(run->tests, 0), "backends", has_gpu ? "CUDA" : "CPU");
}

const dsv4_bench_run *dsv4_largest_run(const dsv4_series *series)
{
    return &series->runs[series->run_count - 1];
}

const char *dsv4_study_keep(dsv4_study *study, dsv4_buffer *text)
{
    char *kept = text->failed ? NULL : dsv4_arena_take(&study->arena, text->size + 1, 1);
    if (kept && text->data)
        memcpy(kept, text->data, text->size);
    study->arena.failed |= !kept;
    dsv4_buffer_free(text);
    return kept ? kept : "";
}
