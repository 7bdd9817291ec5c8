#include "comm/nccl_library.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { FIRST_NONBLOCKING_VERSION = NCCL_VERSION(2, 14, 0) };

dsv4_status dsv4_nccl_load(dsv4_nccl *out, dsv4_error *err)
{
    const char *path = getenv("DSV4_NCCL_LIBRARY");
    path = path && *path ? path : "libnccl.so.2";
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return DSV4_FAIL(err, "cannot load NCCL: %s", dlerror());
#define FIND(name)                                              \
    if (!(*(void **)&out->name = dlsym(library, "nccl" #name))) \
        return DSV4_FAIL(err, "%s has no nccl" #name "; NCCL 2.14 or later is needed", path);
    DSV4_NCCL_FUNCTIONS(FIND)

    int version = 0;
    out->GetVersion(&version);
    if (version < FIRST_NONBLOCKING_VERSION)
        return DSV4_FAIL(err, "%s is older than NCCL 2.14", path);
    return DSV4_OK;
}
