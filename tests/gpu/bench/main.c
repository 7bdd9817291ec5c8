/* dsv4-gpu-bench: describes and times a GPU, as JSON. Exits with 77 if there is none. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "base/log.h"
#include "base/options.h"
#include "kernels/cuda/cuda.h"
#include "tests/gpu/bench/limits.h"
#include "tests/gpu/bench/steps.h"

enum { NO_GPU = 77 };
enum { CARD, LIMITS, KERNELS };

typedef struct {
    int subject;
    bool small, help;
    dsv4_step_bench steps;
} flags;

#define FIELD(name) offsetof(flags, name)

static const dsv4_option OPTIONS[] = {
    {"--show", "card|limits|kernels",
     "what the GPU is; its bandwidth and mma.sync rate; or each kernel's time [kernels]",
     DSV4_OPTION_CHOICE, FIELD(subject)},
    {"--small", NULL, "measure the limits on little work, for the emulator", DSV4_OPTION_SWITCH,
     FIELD(small)},
    {"--synthetic", DSV4_SYNTHETIC_NAMES, "the model [v4-flash]", DSV4_OPTION_TEXT,
     FIELD(steps.model.name)},
    {"--layers", "N", "its first layers [5]", DSV4_OPTION_INTEGER, FIELD(steps.model.layers), 1,
     256},
    {"--experts", "N", "routed experts in a layer [all]", DSV4_OPTION_INTEGER,
     FIELD(steps.model.experts), 1, DSV4_MAX_EXPERTS},
    {"-d", "N", "tokens in the cache before each step [4096]", DSV4_OPTION_INTEGER,
     FIELD(steps.depth), 0, 1 << 20},
    {"-ub", "N", "tokens in the largest step [512]", DSV4_OPTION_INTEGER, FIELD(steps.chunk), 1,
     1 << 14},
    {"-r", "N", "timed steps of each size [20]", DSV4_OPTION_INTEGER, FIELD(steps.repetitions), 1,
     1000},
    {"-h, --help", NULL, "show this", DSV4_OPTION_SWITCH, FIELD(help)},
    {0},
};

static dsv4_status describe_card(const dsv4_gpu *gpu, json_t **out, dsv4_error *err)
{
    struct cudaDeviceProp device;
    int count, driver;
    cudaError_t fault;
    if ((fault = cudaGetDeviceProperties(&device, gpu->index)) != cudaSuccess ||
        (fault = cudaGetDeviceCount(&count)) != cudaSuccess ||
        (fault = cudaDriverGetVersion(&driver)) != cudaSuccess)
        return DSV4_FAIL(err, "cannot describe the GPU: %s", cudaGetErrorString(fault));
    /* Half of an integrated GPU's memory is left to the host. */
    const uint64_t bytes = gpu->integrated ? device.totalGlobalMem / 2 : gpu->free_bytes;
    *out =
        json_pack("{s:s, s:i, s:i, s:I, s:b, s:i, s:i, s:i}", "name", gpu->name, "architecture",
                  10 * device.major + device.minor, "multiprocessors", device.multiProcessorCount,
                  "free_bytes", (json_int_t)bytes, "integrated", gpu->integrated, "count", count,
                  "driver_cuda", driver, "runtime_cuda", CUDART_VERSION);
    return DSV4_OK;
}

static dsv4_status measure_limits(bool small, json_t **out, dsv4_error *err)
{
    dsv4_backend *backend;
    DSV4_TRY(dsv4_cuda_create(&(dsv4_shape){.hidden = 1, .out_groups = 1},
                              &(dsv4_backend_options){0}, &backend, err));
    const double bandwidth = dsv4_measure_bandwidth(backend, small ? 1 << 16 : (size_t)4 << 30);
    const double rate = dsv4_measure_mma_rate(backend, small ? 1 : 40000);
    *out = json_pack("{s:f, s:f}", "bandwidth", bandwidth, "mma_flops", rate);
    const dsv4_status status = backend->ops.check(backend, err);
    dsv4_backend_free(backend);
    return status;
}

static dsv4_status show(const flags *f, dsv4_gpu *gpu, dsv4_error *err)
{
    DSV4_TRY(dsv4_gpu_open(0, gpu, err));
    if (!gpu->present)
        return DSV4_FAIL(err, "%s", gpu->absence);
    json_t *result = NULL;
    dsv4_status status = f->subject == CARD     ? describe_card(gpu, &result, err)
                         : f->subject == LIMITS ? measure_limits(f->small, &result, err)
                                                : dsv4_time_steps(&f->steps, &result, err);
    if (status == DSV4_OK &&
        (json_dumpf(result, stdout, JSON_REAL_PRECISION(6)) != 0 || puts("") == EOF))
        status = DSV4_FAIL(err, "cannot write the result");
    json_decref(result);
    return status;
}

int main(int count, char **args)
{
    flags f = {.subject = KERNELS, .steps = {{"v4-flash", 5}, 4096, 512, 20}};
    const dsv4_option_group group = {"Flags", OPTIONS, &f};
    dsv4_gpu gpu = {0};
    dsv4_error err;
    dsv4_status status = dsv4_options_parse(&group, 1, count - 1, args + 1, &err);
    if (status == DSV4_OK && f.help)
        dsv4_options_print(&group, 1, stdout);
    else if (status == DSV4_OK)
        status = show(&f, &gpu, &err);
    const bool absent = gpu.absence[0] && !gpu.unusable;
    if (status != DSV4_OK)
        dsv4_log("%s%s", absent ? "" : "error: ", err.message);
    return absent ? NO_GPU : (int)status;
}
