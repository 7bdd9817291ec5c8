#include "launcher/plan/devices.h"

#include <string.h>
#include <strings.h>

#include "base/util.h"

/* docs/performance.md says where the times come from. */
#define NVLINK(bytes) bytes, 15e-6, 5e-6
#define PCIE(bytes) bytes, 30e-6, 5e-6

/* The SXM boards, where there are several. An L40S keeps 3 GiB for ECC. */
static const dsv4_device CARDS[] = {
    {"H100", 90, 80, 3350e9, 989e12, NVLINK(450e9)},
    {"A100", 80, 80, 2039e9, 312e12, NVLINK(300e9)},
    {"H200", 90, 141, 4800e9, 989e12, NVLINK(450e9)},
    {"H20", 90, 96, 4000e9, 148e12, NVLINK(450e9)},
    {"GH200", 90, 96, 4000e9, 989e12, NVLINK(150e9)},
    {"B200", 100, 180, 7700e9, 2250e12, NVLINK(900e9)},
    {"L40S", 89, 45, 864e9, 362e12, PCIE(32e9)},
    {"RTX4090", 89, 24, 1008e9, 165e12, PCIE(32e9)},
    {"RTX5090", 120, 32, 1792e9, 209e12, PCIE(64e9)},
    {"RTXPRO6000", 120, 96, 1597e9, 500e12, PCIE(64e9)},
};

const dsv4_device *const dsv4_usual_card = CARDS;

/* Eight channels of DDR5-4800, and 48 cores with AVX-512. */
const dsv4_device dsv4_usual_socket = {"socket", 0, 0, 307e9, 20e12, 50e9, 5e-6, 0};

const dsv4_device *dsv4_card_named(const char *name, size_t length)
{
    for (const dsv4_device *card = CARDS; card < CARDS + DSV4_COUNT(CARDS); card++)
        if (strlen(card->name) == length && strncasecmp(card->name, name, length) == 0)
            return card;
    return NULL;
}
