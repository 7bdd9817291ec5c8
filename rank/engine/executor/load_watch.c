#include "rank/engine/executor/load_watch.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/controls.h"
#include "base/progress.h"
#include "comm/comm.h"
#include "comm/forwarding.h"
#include "rank/model/load/checkpoint.h"

static const dsv4_checkpoint *watched;
static char ending[512];

static struct iovec piece(const char *text)
{
    return (struct iovec){(void *)text, strlen(text)};
}

static const dsv4_weight_file *file_at(const dsv4_tensors *tensors, const void *address)
{
    const dsv4_weight_file *file = tensors->files;
    while (file && (!file->map || (uintptr_t)address - (uintptr_t)file->map >= file->size))
        file = file->next;
    return file;
}

/* Returning repeats the fault, which then has its default effect. */
static void explain(int number, siginfo_t *info, void *context)
{
    static atomic_flag explaining = ATOMIC_FLAG_INIT;
    (void)context;
    const dsv4_weight_file *file = file_at(&watched->tensors, info->si_addr);
    if (!file)
        file = file_at(&watched->drafter_tensors, info->si_addr);
    if (!file) {
        signal(number, SIG_DFL);
        return;
    }
    while (atomic_flag_test_and_set(&explaining)) /* another thread is ending the rank */
        pause();
    char path[1024];
    dsv4_escape_controls(file->path, path, sizeof path);
    const struct iovec line[] = {piece("dsv4: error: "), piece(path), piece(ending)};
    const ssize_t written = writev(STDERR_FILENO, line, 3);
    (void)written;
    dsv4_await_log_forwarding();
    _exit(DSV4_FAILED);
}

/* From now on such a fault names the file, the rank and its host, and exits with DSV4_FAILED.
 * Not collective. `checkpoint` is borrowed for as long as any of its files is mapped. */
static void explain_bus_errors(const dsv4_comm *comm, const dsv4_checkpoint *checkpoint)
{
    const size_t rank = dsv4_comm_rank(comm);
    snprintf(ending, sizeof ending,
             " shrank or became unreadable while in use; check its file system (rank %zu on %s)\n",
             rank, dsv4_comm_host(comm, rank));
    watched = checkpoint;
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = explain, .sa_flags = SA_SIGINFO}, NULL);
}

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
    explain_bus_errors(comm, loader.checkpoint);
    return dsv4_stage_load(loader, options, out);
}
