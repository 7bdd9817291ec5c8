/* How rank 0 lays a job out over the ranks. A pure function of what they report. */
#ifndef DSV4_RANK_JOB_LAYOUT_H
#define DSV4_RANK_JOB_LAYOUT_H

#include "rank/job/machine.h"
#include "rank/model/placement.h"

typedef struct {
    dsv4_machine machine;
    size_t host; /* the same number for ranks on the same host */
} dsv4_site;

typedef struct {
    size_t threads;
    dsv4_adoption adoption;
    dsv4_weight_sizes sizes;
} dsv4_assignment;

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    dsv4_split split;
    dsv4_assignment ranks[DSV4_MAX_LAYERS];
} dsv4_layout;

/* `split` is the text of --split, or NULL to balance. */
dsv4_status dsv4_lay_out(const dsv4_model_sizes *model, const dsv4_site *sites, size_t ranks,
                         const char *split, dsv4_layout *out, dsv4_error *err);

#endif
