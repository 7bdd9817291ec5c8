/* A stream's work runs as late as it legally can: when the host, another stream or a peer waits
 * for it, and then no further than is needed. Code that forgets to wait reads stale data. */
#include <unistd.h>

#include <chrono>
#include <cstdarg>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "tests/emulator/emulated_ptx.h"

struct CUgraph_st {
    std::vector<emu::work> nodes;
};

struct CUgraphExec_st {
    std::shared_ptr<const std::vector<emu::work>> nodes;
};

/* `next` directly follows it, and overlaps it. */
struct kernel_node {
    emu::launch launch;
    bool fails;
    std::shared_ptr<kernel_node> next;
};

struct CUstream_st {
    std::deque<emu::work> queue;
    size_t queued = 0, done = 0;
    std::unique_ptr<CUgraph_st> capture;
    std::shared_ptr<kernel_node> last_kernel; /* unless other work has followed */
};

/* The point in a stream at which it was last recorded. */
struct CUevent_st {
    cudaStream_t stream;
    size_t mark;
    bool timed;
    std::chrono::steady_clock::time_point reached;
};

namespace
{

constexpr size_t USUAL_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 99 << 10; /* as on sm_89 */
constexpr size_t MOST_PARAMETER_BYTES = 4096;

struct kernel_record {
    emu::kernel kernel;
    size_t shared_limit;
};

std::recursive_mutex mutex;
std::set<cudaStream_t> streams;
std::map<const void *, kernel_record> kernels;
thread_local int device;
std::set<int> contexts;
int depth;
cudaError_t fault;

/* Appended to $DSV4_EMU_LOG at exit, as a line of JSON. */
struct statistics {
    long launches, overlapped, graphs, graph_nodes, replays;

    ~statistics()
    {
        FILE *file =
            emu::setting("LOG").empty() ? nullptr : fopen(emu::setting("LOG").c_str(), "a");
        if (!file)
            return;
        fprintf(file,
                R"({"launches": %ld, "overlapped": %ld, "host_bytes": %zu, )"
                R"("graphs": %ld, "graph_nodes": %ld, "replays": %ld, )"
                R"("contexts": %zu, "peak_bytes": %zu, "leaked": %zu})"
                "\n",
                launches, overlapped, size_t(emu::work_done.host_bytes), graphs, graph_nodes,
                replays, contexts.size(), emu::peak_device_bytes(), emu::device_bytes_in_use());
        fclose(file);
    }
} counts;

CUstream_st &checked(cudaStream_t stream)
{
    if (!streams.count(stream))
        emu::die("the default stream, or one that does not exist");
    return *stream;
}

bool advance_to(cudaStream_t stream, size_t mark)
{
    const emu::lock held;
    if (!streams.count(stream) || stream->done >= mark)
        return true;
    depth++;
    emu::open_device_memory(true);
    for (; stream->done < mark && stream->queue.front()(); stream->done++)
        stream->queue.pop_front();
    emu::open_device_memory(--depth > 0);
    return stream->done >= mark;
}

cudaError_t wait_for(cudaStream_t stream, size_t mark)
{
    if (emu::is_capturing(stream))
        emu::die("waiting for a stream that is being captured");
    if (!advance_to(stream, mark))
        emu::die("a wait with no deadline depends on a peer");
    return fault;
}

void forbid_capture(cudaStream_t stream, const char *what)
{
    if (emu::is_capturing(stream))
        emu::die("%s in a captured stream", what);
}

void note_time(cudaEvent_t event, cudaStream_t stream)
{
    emu::enqueue(stream, [event] {
        event->reached = std::chrono::steady_clock::now();
        return true;
    });
}

int device_count()
{
    return int(emu::number("GPUS", 8));
}

void check_pointers(const emu::kernel &k, const std::vector<uint4> &parameters)
{
    for (size_t at = 0; at + sizeof(uintptr_t) <= k.parameter_bytes; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, reinterpret_cast<const uint8_t *>(parameters.data()) + at, sizeof word);
        if (emu::is_pageable_address(word))
            emu::die("a kernel's parameters point to pageable memory, at their byte %zu", at);
    }
}

const bool IS_IDLE = emu::setting("FAULT") == "idle";
const bool SKIPS_WAITS = emu::setting("FAULT") == "no-wait";
const bool SKIPS_REPLAYS = emu::setting("FAULT") == "replay";
[[maybe_unused]] const int NCCL_IS_CHOSEN = setenv("DSV4_NCCL_LIBRARY", DSV4_EMULATED_NCCL, 0);

} // namespace

namespace emu
{

lock::lock()
{
    mutex.lock();
}

lock::~lock()
{
    mutex.unlock();
}

void die(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "emulator: %s\n", text);
    abort();
}

std::string setting(const char *name, const char *otherwise)
{
    const char *value = getenv((std::string("DSV4_EMU_") + name).c_str());
    return value ? value : otherwise;
}

long number(const char *name, long otherwise)
{
    const std::string text = setting(name);
    return text.empty() ? otherwise : std::stol(text);
}

long architecture()
{
    return number("ARCHITECTURE", 90);
}

const void *entry_for(const kernel &k)
{
    const lock held;
    const void *entry = reinterpret_cast<const void *>(k.function);
    kernels.insert({entry, {k, USUAL_SHARED_BYTES}});
    return entry;
}

void enqueue(cudaStream_t stream, work w)
{
    const lock held;
    open_context();
    checked(stream).last_kernel = nullptr;
    if (stream->capture) {
        stream->capture->nodes.push_back(std::move(w));
        return;
    }
    stream->queue.push_back(std::move(w));
    stream->queued++;
}

bool advance(cudaStream_t stream)
{
    const lock held;
    return advance_to(stream, checked(stream).queued);
}

void finish_all_streams()
{
    const lock held;
    for (cudaStream_t stream : streams)
        wait_for(stream, stream->queued);
}

bool is_capturing(cudaStream_t stream)
{
    const lock held;
    return streams.count(stream) && stream->capture;
}

bool has_faulted()
{
    return fault != cudaSuccess;
}

std::string device_identity()
{
    return "emulated-" + std::to_string(number("FIRST_GPU", 0) + device);
}

void open_context()
{
    const lock held;
    contexts.insert(device);
}

} // namespace emu

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): `device` and `gridDim` are
// taken

/* ---- devices ---- */

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "an emulated fault";
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = int(emu::number("DRIVER", CUDART_VERSION));
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (emu::number("DRIVER", CUDART_VERSION) < CUDART_VERSION)
        return cudaErrorInsufficientDriver;
    *count = device_count();
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int index)
{
    device = index;
    emu::open_context();
    return index >= device_count()           ? cudaErrorInvalidDevice
           : emu::setting("FAULT") == "busy" ? cudaErrorDevicesUnavailable
                                             : cudaSuccess;
}

cudaError_t cudaGetDevice(int *index)
{
    *index = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int index)
{
    *prop = {};
    const long architecture = emu::architecture();
    snprintf(prop->name, sizeof prop->name, "emulated");
    prop->uuid.bytes[0] = char(emu::number("FIRST_GPU", 0) + index);
    prop->major = int(architecture / 10);
    prop->minor = int(architecture % 10);
    prop->multiProcessorCount = int(emu::number("MULTIPROCESSORS", 2));
    prop->integrated = int(emu::number("INTEGRATED", 0));
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int index)
{
    snprintf(pciBusId, size_t(len), "0000:%02X:00.0", 0xa0 + index);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *total = emu::device_bytes();
    /* The page cache has filled an integrated one. */
    *free = emu::number("INTEGRATED", 0) ? 0 : *total - emu::device_bytes_in_use();
    return cudaSuccess;
}

/* ---- streams and events ---- */

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = *greatestPriority = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned)
{
    const emu::lock held;
    if (streams.empty()) /* the self-check is over, and only its launches stay counted */
        counts.overlapped = counts.graphs = counts.graph_nodes = counts.replays = 0;
    streams.insert(*pStream = new CUstream_st);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int)
{
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    const emu::lock held;
    emu::open_context();
    return SKIPS_WAITS ? fault : wait_for(stream, checked(stream).queued);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    const emu::lock held;
    wait_for(stream, checked(stream).queued);
    streams.erase(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = new CUevent_st{nullptr, 0, !(flags & cudaEventDisableTiming)};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    const emu::lock held;
    forbid_capture(stream, "an event");
    if (event->timed)
        note_time(event, stream);
    event->stream = stream;
    event->mark = checked(stream).queued;
    return fault;
}

/* An event inside a graph serves only for timing here. */
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    if (flags != cudaEventRecordExternal)
        return cudaEventRecord(event, stream);
    if (!emu::is_capturing(stream))
        return cudaErrorIllegalState;
    note_time(event, stream);
    return fault;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    if (!start->timed || !end->timed || start->reached == decltype(start->reached){} ||
        end->reached < start->reached)
        emu::die("the time between events that were not reached in that order");
    *ms = std::chrono::duration<float, std::milli>(end->reached - start->reached).count();
    return fault;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    emu::open_context();
    return advance_to(event->stream, event->mark) ? fault : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return wait_for(event->stream, event->mark);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    emu::enqueue(stream, [point = *event] { return advance_to(point.stream, point.mark); });
    return fault;
}

/* ---- work ---- */

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    emu::enqueue(stream, [fn, userData] {
        fn(userData);
        return true;
    });
    return fault;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    if (emu::kind_of(devPtr, count) != emu::memory_kind::device)
        emu::die("cudaMemsetAsync of host memory");
    emu::enqueue(stream, [=] { return memset(devPtr, value, count) != nullptr; });
    return fault;
}

/* A copy from pageable memory takes its bytes at once, and one to it waits. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    using emu::memory_kind;
    const memory_kind to = emu::kind_of(dst, count), from = emu::kind_of(src, count);
    if ((to == memory_kind::device) != (kind != cudaMemcpyDeviceToHost) ||
        (from == memory_kind::device) != (kind != cudaMemcpyHostToDevice))
        emu::die("a copy's direction does not fit its addresses");
    if (kind != cudaMemcpyDeviceToDevice)
        forbid_capture(stream, "a trip to the host");
    const std::string taken(static_cast<const char *>(src),
                            from == memory_kind::pageable ? count : 0);
    emu::enqueue(stream, [=] {
        return IS_IDLE || memcpy(dst, taken.empty() ? src : taken.data(), count) != nullptr;
    });
    return to == memory_kind::pageable ? cudaStreamSynchronize(stream) : fault;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *)
{
    *attr = {};
    attr->ptxVersion = int(emu::architecture());
    return emu::setting("FAULT") == "image" ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value)
{
    const emu::lock held;
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || size_t(value) > MOST_SHARED_BYTES)
        return cudaErrorInvalidValue;
    kernels.at(func).shared_limit = size_t(value);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args)
{
    static const long last_good = emu::number("LAUNCHES", -1);
    const emu::lock held;
    const kernel_record &record = kernels.at(func);
    const size_t bytes = record.kernel.parameter_bytes, shared = config->dynamicSmemBytes;
    const dim3 grid = config->gridDim;
    if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || shared > record.shared_limit ||
        bytes > MOST_PARAMETER_BYTES)
        emu::die("a launch of %u x %u blocks, with %zu shared bytes, is beyond a GPU's limits",
                 grid.x, grid.y, shared);
    const auto node =
        std::make_shared<kernel_node>(kernel_node{{record.kernel, grid, config->blockDim.x, shared,
                                                   std::vector<uint4>(bytes / sizeof(uint4) + 1)},
                                                  counts.launches++ == last_good});
    memcpy(node->launch.parameters.data(), args[0], bytes);
    check_pointers(record.kernel, node->launch.parameters);

    CUstream_st &stream = checked(config->stream);
    if (config->numAttrs > 0) {
        if (config->attrs->id != cudaLaunchAttributeProgrammaticStreamSerialization ||
            emu::architecture() < 90 || !stream.last_kernel)
            emu::die("a launch overlaps what is no kernel, or on a GPU that cannot");
        stream.last_kernel->next = node;
        counts.overlapped++;
    }
    emu::enqueue(&stream, [node] {
        fault = node->fails ? cudaErrorIllegalAddress : fault;
        if (fault != cudaSuccess || IS_IDLE)
            return true;
        if (node->next)
            emu::start_early(node->next->launch);
        emu::run_kernel(node->launch);
        return true;
    });
    stream.last_kernel = node;
    return fault;
}

/* ---- graphs ---- */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode)
{
    const emu::lock held;
    forbid_capture(stream, "a second capture");
    checked(stream).last_kernel = nullptr;
    stream->capture = std::make_unique<CUgraph_st>();
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus)
{
    *pCaptureStatus =
        emu::is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    const emu::lock held;
    checked(stream).last_kernel = nullptr;
    *pGraph = stream->capture.release();
    return *pGraph ? cudaSuccess : cudaErrorIllegalState;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long)
{
    counts.graphs++;
    counts.graph_nodes += long(graph->nodes.size());
    *pGraphExec = new CUgraphExec_st{std::make_shared<std::vector<emu::work>>(graph->nodes)};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    if (counts.replays++ % 4 == 3 && SKIPS_REPLAYS)
        return fault;
    emu::enqueue(stream, [nodes = graphExec->nodes] {
        for (const emu::work &node : *nodes)
            node();
        return true;
    });
    return fault;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    delete graphExec;
    return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
