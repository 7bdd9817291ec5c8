/* Which runs form a series, and a name that tells it from the others. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "launcher/report/study_steps.h"

static const char *label_of(const dsv4_bench_run *run)
{
    return dsv4_text_or(run->document, "label", "");
}

static bool same_sweep(const dsv4_bench_run *a, const dsv4_bench_run *b)
{
    return strcmp(label_of(a), label_of(b)) == 0 && dsv4_agree_on(a->model, b->model, "name") &&
           dsv4_agree_on(a->model, b->model, "type") &&
           dsv4_agree_on(a->model, b->model, "bytes") &&
           (*label_of(a) || strcmp(dsv4_backend_of(a), dsv4_backend_of(b)) == 0);
}

static bool same_folder(const dsv4_bench_run *a, const dsv4_bench_run *b)
{
    const size_t length = (size_t)(a->file_name - a->path);
    return b->file_name == b->path + length && memcmp(a->path, b->path, length) == 0;
}

static bool can_share_a_series(const dsv4_bench_run *a, const dsv4_bench_run *b)
{
    return a->rank_count != b->rank_count && same_sweep(a, b) &&
           (same_folder(a, b) || !a->has_neighbours || !b->has_neighbours);
}

static bool can_join(const dsv4_study *study, const dsv4_bench_run *run, size_t series)
{
    for (const dsv4_bench_run *earlier = study->runs; earlier < run; earlier++)
        if (earlier->series == series && !can_share_a_series(earlier, run))
            return false;
    return true;
}

static int by_series_and_ranks(const void *first, const void *second)
{
    const dsv4_bench_run *a = first, *b = second;
    return a->series != b->series ? dsv4_compare((double)a->series, (double)b->series)
                                  : dsv4_compare((double)a->rank_count, (double)b->rank_count);
}

static void group_runs(dsv4_study *study)
{
    for (dsv4_bench_run *run = study->runs; run < study->runs + study->run_count; run++)
        for (dsv4_bench_run *earlier = study->runs; earlier < run; earlier++)
            if (same_folder(earlier, run) && same_sweep(earlier, run))
                earlier->has_neighbours = run->has_neighbours = true;
    for (dsv4_bench_run *run = study->runs; run < study->runs + study->run_count; run++) {
        while (!can_join(study, run, run->series))
            run->series++;
        study->series[run->series].run_count++;
        study->series_count = dsv4_max(study->series_count, run->series + 1);
    }
    qsort(study->runs, study->run_count, sizeof *study->runs, by_series_and_ranks);
    for (size_t s = 0, first = 0; s < study->series_count; first += study->series[s++].run_count)
        study->series[s].runs = study->runs + first;
}

/* ---- Names ---- */

typedef const char *run_trait(const dsv4_bench_run *run);

/* Without the folders above it. A model that is a folder may end in a slash. */
static const char *model_name_of(const dsv4_bench_run *run)
{
    const char *name = dsv4_text_or(run->model, "name", "unnamed model");
    const char *slash = memrchr(name, '/', strlen(name) - 1);
    return slash ? slash + 1 : name;
}

static const char *model_type_of(const dsv4_bench_run *run)
{
    return dsv4_text_at(run->model, "type");
}

static const char *split_mode_of(const dsv4_bench_run *run)
{
    return dsv4_text_or(json_array_get(run->tests, 0), "split_mode", "layer");
}

static const char *file_name_of(const dsv4_bench_run *run)
{
    return run->file_name;
}

/* Whether a series of the same name differs in `trait`. With none given, any other does. */
static bool tells_apart(const dsv4_study *study, const dsv4_series *series, run_trait *trait)
{
    for (const dsv4_series *other = study->series; other < study->series + study->series_count;
         other++)
        if (other != series && strcmp(other->name, series->name) == 0 &&
            (!trait || strcmp(trait(other->runs), trait(series->runs)) != 0))
            return true;
    return false;
}

static void qualify_names(dsv4_study *study, run_trait *trait)
{
    const char **names = dsv4_arena_take(&study->arena, study->series_count, sizeof *names);
    for (size_t s = 0; names && s < study->series_count; s++) {
        const dsv4_series *series = &study->series[s];
        const bool qualified = tells_apart(study, series, trait);
        dsv4_buffer name = {0};
        dsv4_buffer_append_text(&name, series->name);
        if (qualified && trait)
            dsv4_buffer_print(&name, ", %s", trait(series->runs));
        else if (qualified)
            dsv4_buffer_print(&name, " #%zu", s + 1);
        names[s] = dsv4_study_keep(study, &name);
    }
    for (size_t s = 0; names && s < study->series_count; s++)
        study->series[s].name = names[s];
}

static void name_series(dsv4_study *study)
{
    static run_trait *const TRAITS[] = {model_name_of, model_type_of, split_mode_of, file_name_of,
                                        NULL};
    for (size_t s = 0; s < study->series_count; s++) {
        const dsv4_bench_run *run = study->series[s].runs;
        dsv4_buffer name = {0};
        if (*label_of(run))
            dsv4_buffer_append_text(&name, label_of(run));
        else
            dsv4_buffer_print(&name, "%s (%s)", model_name_of(run), dsv4_backend_of(run));
        study->series[s].name = dsv4_study_keep(study, &name);
    }
    for (size_t i = 0; i < DSV4_COUNT(TRAITS); i++)
        qualify_names(study, TRAITS[i]);
}

void dsv4_study_form_series(dsv4_study *study)
{
    group_runs(study);
    name_series(study);
}
