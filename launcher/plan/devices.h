/* What `dsv4 plan` takes a device to be, from its maker's data sheet. */
#ifndef DSV4_LAUNCHER_PLAN_DEVICES_H
#define DSV4_LAUNCHER_PLAN_DEVICES_H

#include <stddef.h>

typedef struct {
    const char *name;
    int architecture; /* the sm number */
    double gibibytes;
    double bandwidth;      /* of its memory, in bytes per second */
    double flops;          /* dense, in BF16 */
    double link_bandwidth; /* to the others of its node, one way */
    double gather_seconds; /* for a few kilobytes, within a node */
    double launch_seconds; /* of a kernel */
} dsv4_device;

/* A card by its name, in any case; or NULL. */
const dsv4_device *dsv4_card_named(const char *name, size_t length);
#define DSV4_CARD_NAMES "A100, H100, H200, H20, GH200, B200, L40S, RTX4090, RTX5090, RTXPRO6000"

/* These stand for a GPU, and a NUMA node, of which only the size is known. */
extern const dsv4_device *const dsv4_usual_card, dsv4_usual_socket;

#endif
