#include "rank/engine/executor/load_watch.h"

#include <stdio.h>

#include "base/progress.h"
#include "rank/engine/executor/bus_error.h"

typedef struct {
    dsv4_comm *comm;
    dsv4_progress progress;
} load_watch;

static dsv4_status watch_load(void *context, uint64_t repacked, dsv4_error *err)
{
    load_watch *watch = context;
    dsv4_progress_update(&watch->progress, repacked);
    if (!dsv4_comm_interrupted(watch->comm))
        return DSV4_OK;
    dsv4_error_set(err, "stopped by a signal while loading the model");
    return DSV4_STOPPED;
}

dsv4_status dsv4_stage_load_watched(dsv4_comm *comm, dsv4_loader loader, uint64_t bytes,
                                    const dsv4_stage_options *options, dsv4_stage **out)
{
    char activity[48];
    snprintf(activity, sizeof activity, "rank %zu is loading", dsv4_comm_rank(comm));
    /* Before the first matrix is repacked, a GPU checks its kernels and an embedding is made up. */
    load_watch watch = {comm, dsv4_progress_await(activity, bytes)};
    loader.on_progress = watch_load;
    loader.context = &watch;
    dsv4_explain_bus_errors(comm, loader.checkpoint);
    return dsv4_stage_load(loader, options, out);
}
