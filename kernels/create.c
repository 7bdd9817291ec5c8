#include "kernels/create.h"

#include <unistd.h>

#include "base/log.h"
#include "kernels/check/self_check.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/profile.h"
#include "kernels/ref/ref.h"

static dsv4_status create_portable(const dsv4_shape *shape, const dsv4_backend_options *options,
                                   dsv4_backend **out, dsv4_error *err)
{
    dsv4_backend_options portable = *options;
    portable.isa = DSV4_ISA_PORTABLE;
    portable.threads = 1;
    return dsv4_cpu_create(shape, &portable, out, err);
}

dsv4_status dsv4_check_kernels(dsv4_backend_options options, dsv4_error *err)
{
    options.shard = options.shards = 0;
    options.exchange = NULL;
    if (options.kind == DSV4_BACKEND_CUDA)
        return dsv4_self_check(dsv4_cuda_create, dsv4_ref_create, options, err);
    /* The fast CPU kernels round activations, as `ref` does not and the portable ones do. */
    options.no_tensor_cores = true;
    if (options.precision == DSV4_PRECISION_FAST)
        DSV4_TRY(dsv4_self_check(dsv4_cpu_create, create_portable, options, err));
    options.precision = DSV4_PRECISION_F32;
    return dsv4_self_check(dsv4_cpu_create, dsv4_ref_create, options, err);
}

/* Tries more cautious options after a failed check, whose message is in `err`. */
static dsv4_status fall_back(dsv4_backend_options *options, dsv4_error *err)
{
    const dsv4_error first = *err;
    const char *how = "without overlapping kernels, which is slower";
    options->no_overlap = true;
    dsv4_status status = dsv4_check_kernels(*options, err);
    if (status != DSV4_OK && options->precision == DSV4_PRECISION_FAST &&
        !options->no_tensor_cores) {
        how = "with the plain CUDA kernels, which are slower and give other bits";
        options->no_tensor_cores = true;
        status = dsv4_check_kernels(*options, err);
    }
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    if (status == DSV4_OK)
        dsv4_log("warning: on %s, %s; going on %s", host, first.message, how);
    return status;
}

static dsv4_status create_checked_cuda(const dsv4_shape *shape, dsv4_backend_options options,
                                       dsv4_backend **out, dsv4_error *err)
{
    dsv4_status status = options.no_self_check ? DSV4_OK : dsv4_check_kernels(options, err);
    if (status != DSV4_OK)
        status = fall_back(&options, err);
    if (status == DSV4_OK)
        return dsv4_cuda_create(shape, &options, out, err);
    dsv4_error_append(err, "; suspect the card or its driver, or use --backend cpu");
    return DSV4_FAILED;
}

dsv4_status dsv4_backend_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                                dsv4_backend **out, dsv4_error *err)
{
    *out = NULL;
    if (options->kind == DSV4_BACKEND_REF)
        DSV4_TRY(dsv4_ref_create(shape, options, out, err));
    else if (options->kind == DSV4_BACKEND_CUDA)
        DSV4_TRY(create_checked_cuda(shape, *options, out, err));
    else
        DSV4_TRY(dsv4_cpu_create(shape, options, out, err));
    return options->profile ? dsv4_profile_wrap(options->profile, out, err) : DSV4_OK;
}
