/* Reads the files, and makes a study of them. */
#include <string.h>

#include "base/util.h"
#include "io/store/tree_file.h"
#include "launcher/report/study_steps.h"

static dsv4_status load_run(const char *path, dsv4_bench_run *run, dsv4_error *err)
{
    DSV4_TRY(dsv4_tree_file_read(path, DSV4_BENCH_FORMAT, &run->document, err));
    run->path = path;
    run->file_name = basename(path);
    run->model = json_object_get(run->document, "model");
    run->ranks = json_object_get(run->document, "ranks");
    run->tests = json_object_get(run->document, "tests");
    const double stated = dsv4_number_at(json_array_get(run->tests, 0), "n_ranks");
    run->rank_count = stated >= 1 ? (size_t)stated : dsv4_max(json_array_size(run->ranks), 1);
    run->results = json_object();
    return run->results ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_study_load(const char *const *paths, size_t count, dsv4_study *out,
                            dsv4_error *err)
{
    *out = (dsv4_study){0};
    out->runs = dsv4_arena_take(&out->arena, count, sizeof *out->runs);
    out->series = dsv4_arena_take(&out->arena, count, sizeof *out->series);
    if (out->arena.failed)
        return DSV4_NO_MEMORY(err);
    out->run_count = count;
    for (size_t i = 0; i < count; i++) {
        DSV4_TRY(load_run(paths[i], &out->runs[i], err));
        out->test_count += json_array_size(out->runs[i].tests);
    }
    out->workloads = dsv4_arena_take(&out->arena, out->test_count + 1, sizeof *out->workloads);
    if (!out->workloads)
        return DSV4_NO_MEMORY(err);
    dsv4_study_form_series(out);
    dsv4_study_match_tests(out);
    return out->arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_study_free(dsv4_study *study)
{
    for (size_t i = 0; i < study->run_count; i++) {
        json_decref(study->runs[i].results);
        json_decref(study->runs[i].document);
    }
    dsv4_arena_free(&study->arena);
    *study = (dsv4_study){0};
}
