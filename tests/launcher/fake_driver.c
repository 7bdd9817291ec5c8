/* As much of NVIDIA's driver as the launcher calls. It has $FAKE_GPUS devices. */
#include <stdlib.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);

enum { NOT_INITIALIZED = 3, NO_DEVICE = 100 };
static int devices;

int cuInit(unsigned flags)
{
    (void)flags;
    const char *setting = getenv("FAKE_GPUS");
    devices = setting ? (int)strtol(setting, NULL, 10) : 0;
    return devices > 0 ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *count)
{
    *count = devices;
    return devices > 0 ? 0 : NOT_INITIALIZED;
}
