#include "rank/modes/bench/trace.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "io/json_build.h"

#define FORMAT "dsv4-trace"

/* Each rank is a process with these threads. Ids start at 1, and no two threads share one. */
typedef enum { TESTS = 1, COMPUTE, TRANSFER } track;

static size_t thread_id(size_t rank, track kind)
{
    return (rank + 1) * 10 + kind;
}

static dsv4_status check_writes(const dsv4_trace *trace, bool succeeded, dsv4_error *err)
{
    return succeeded
               ? DSV4_OK
               : DSV4_FAIL(err, "cannot write %s: %s", trace->draft.path.text, strerror(errno));
}

static void name_track(FILE *file, const char *what, size_t rank, size_t thread, const char *name)
{
    json_t *text = dsv4_json_of_name(name);
    fprintf(file,
            ",\n{\"ph\":\"M\",\"name\":\"%s\",\"pid\":%zu,\"tid\":%zu,\"args\":{\"name\":", what,
            rank + 1, thread);
    json_dumpf(text, file, JSON_ENCODE_ANY);
    fputs("}}", file);
    json_decref(text);
}

dsv4_status dsv4_trace_create(const char *path, const dsv4_comm *comm, dsv4_grid grid,
                              dsv4_trace *out, dsv4_error *err)
{
    DSV4_TRY(dsv4_check_replaceable(path, FORMAT, dsv4_text_has_format, err));
    DSV4_TRY(dsv4_draft_name(path, &out->draft, err));
    DSV4_TRY(dsv4_draft_create(&out->draft, err));
    out->file = fopen(out->draft.partial.text, "we");
    if (!out->file)
        return DSV4_REFUSE(err, "cannot create %s: %s", path, strerror(errno));
    out->origin = NAN;
    fputs("{\"otherData\":{\"format\":\"" FORMAT "\",\"format_version\":1},\"traceEvents\":[\n"
          "{\"ph\":\"M\",\"name\":\"process_sort_index\",\"pid\":1,\"args\":{\"sort_index\":0}}",
          out->file);
    const size_t ranks = dsv4_comm_size(comm);
    name_track(out->file, "thread_name", 0, thread_id(0, TESTS), "tests");
    for (size_t rank = 0; rank < ranks; rank++) {
        char name[400];
        const dsv4_place at = dsv4_place_of(grid, rank);
        char place[96] = "";
        if (grid.stages < ranks)
            snprintf(place, sizeof place, " (replica %zu, stage %zu, shard %zu)", at.replica,
                     at.stage, at.shard);
        snprintf(name, sizeof name, "rank %0*zu on %s%s",
                 ranks > 100  ? 3
                 : ranks > 10 ? 2
                              : 1,
                 rank, dsv4_comm_host(comm, rank), place);
        name_track(out->file, "process_name", rank, thread_id(rank, COMPUTE), name);
        name_track(out->file, "thread_name", rank, thread_id(rank, COMPUTE), "compute");
        snprintf(name, sizeof name, "from rank %zu", dsv4_sender_of(grid, rank));
        if (dsv4_sender_of(grid, rank) != rank)
            name_track(out->file, "thread_name", rank, thread_id(rank, TRANSFER), name);
    }
    return DSV4_OK;
}

/* Leaves the event's `args` open. Whole nanoseconds keep neighbours from overlapping by rounding.
 */
static void begin_slice(FILE *file, const char *name, size_t rank, track kind, double from,
                        double to)
{
    fprintf(file,
            ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":%zu,\"tid\":%zu,\"ts\":%.3f,\"dur\":%.3f,"
            "\"args\":{",
            name, rank + 1, thread_id(rank, kind), round(1e9 * from) / 1e3,
            (round(1e9 * to) - round(1e9 * from)) / 1e3);
}

dsv4_status dsv4_trace_add(dsv4_trace *trace, const char *name, const dsv4_timed_run *run,
                           dsv4_error *err)
{
    FILE *file = trace->file;
    trace->origin = fmin(trace->origin, run->started);
    const double start = run->started - trace->origin;
    begin_slice(file, name, 0, TESTS, start, run->ended - trace->origin);
    fputs("}}", file);
    for (size_t rank = 0; rank < dsv4_grid_ranks(run->grid); rank++)
        for (size_t step = 0; step < dsv4_run_steps(run, rank); step++) {
            const dsv4_step_times t = dsv4_times_of(run, rank, step);
            begin_slice(file, "compute", rank, COMPUTE, start + t.started, start + t.finished);
            fprintf(file, "\"step\":%zu,\"tokens\":%zu}}", step, t.rows);
            if (dsv4_sender_of(run->grid, rank) == rank)
                continue;
            begin_slice(file, "transfer", rank, TRANSFER, start + t.sent, start + t.arrived);
            fprintf(file, "\"step\":%zu,\"bytes\":%zu}}", step, t.bytes);
        }
    return check_writes(trace, !ferror(file), err);
}

dsv4_status dsv4_trace_commit(dsv4_trace *trace, dsv4_error *err)
{
    fputs("\n]}\n", trace->file);
    DSV4_TRY(check_writes(trace, fflush(trace->file) == 0, err));
    return dsv4_draft_commit(&trace->draft, err);
}

void dsv4_trace_close(dsv4_trace *trace)
{
    if (trace->file)
        fclose(trace->file);
    dsv4_draft_close(&trace->draft);
    trace->file = NULL;
}
