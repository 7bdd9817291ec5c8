#include "kernels/backend.h"

#include "kernels/cpu/cpu.h"
#include "kernels/profile.h"
#include "kernels/ref/ref.h"

dsv4_status dsv4_backend_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                                dsv4_backend **out, dsv4_error *err)
{
    *out = NULL;
    if (options->kind == DSV4_BACKEND_REF)
        DSV4_TRY(dsv4_ref_create(shape, options, out, err));
    else
        DSV4_TRY(dsv4_cpu_create(shape, options, out, err));
    return options->profile ? dsv4_profile_wrap(options->profile, out, err) : DSV4_OK;
}

void dsv4_backend_free(dsv4_backend *backend)
{
    if (backend)
        backend->ops.destroy(backend);
}
