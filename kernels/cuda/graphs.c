/* Replays a small step as one CUDA graph, since launching its kernels one by one would take longer
 * than running them. Positions, pages and routes are in device memory and no launch depends on
 * them, so a graph serves every step of its number of rows, and is never rebuilt. */
#include "kernels/cuda/internal.h"

static void run(dsv4_cuda *cuda, dsv4_routine *routine, void *context, size_t rows)
{
    routine(context, rows);
    dsv4_cuda_flush(cuda);
    dsv4_cuda_announce(cuda, (dsv4_kernel_launch){0});
}

static void record(dsv4_cuda *cuda, dsv4_recording *recording)
{
    cudaGraph_t graph = NULL;
    if (!dsv4_cuda_note(
            cuda, cudaStreamBeginCapture(dsv4_cuda_stream(cuda), cudaStreamCaptureModeThreadLocal)))
        return;
    run(cuda, recording->routine, recording->context, recording->rows);
    if (dsv4_cuda_note(cuda, cudaStreamEndCapture(dsv4_cuda_stream(cuda), &graph)))
        dsv4_cuda_note(cuda, cudaGraphInstantiateWithFlags(&recording->graph, graph, 0));
    if (graph)
        cudaGraphDestroy(graph);
}

/* A size that comes only once, like a prompt's last chunk, is not worth recording. */
static void repeat(dsv4_backend *backend, dsv4_routine *routine, void *context, size_t rows)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    for (size_t i = 0; i < cuda->recording_count; i++) {
        dsv4_recording *known = &cuda->recordings[i];
        if (known->routine != routine || known->context != context || known->rows != rows)
            continue;
        if (!known->graph && cuda->fault == cudaSuccess)
            record(cuda, known);
        if (cuda->fault == cudaSuccess)
            dsv4_cuda_note(cuda, cudaGraphLaunch(known->graph, dsv4_cuda_stream(cuda)));
        return;
    }
    /* Waves of experts make a graph large, and take far longer than their launches. */
    const size_t most =
        cuda->expert_cache.staging_slots > 0 ? DSV4_CUDA_FEW_ROWS : DSV4_CUDA_GRAPH_ROWS;
    if (!cuda->options.no_graphs && rows <= most && cuda->recording_count < DSV4_CUDA_GRAPHS)
        cuda->recordings[cuda->recording_count++] = (dsv4_recording){routine, context, rows};
    run(cuda, routine, context, rows);
}

void dsv4_cuda_observe(dsv4_backend *backend, dsv4_launch_observer *observer, void *context)
{
    dsv4_cuda *cuda = (dsv4_cuda *)backend;
    dsv4_cuda_free_graphs(cuda);
    cuda->observer = observer;
    cuda->observer_context = context;
}

void dsv4_cuda_install_graphs(dsv4_cuda *cuda)
{
    cuda->base.ops.repeat = repeat;
}

void dsv4_cuda_free_graphs(dsv4_cuda *cuda)
{
    for (size_t i = 0; i < cuda->recording_count; i++)
        if (cuda->recordings[i].graph)
            cudaGraphExecDestroy(cuda->recordings[i].graph);
    cuda->recording_count = 0;
}
