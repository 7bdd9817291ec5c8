/* What a job's ranks run on, and what their memory and links can do. */
#ifndef DSV4_RANK_MODES_MEASURE_INVENTORY_H
#define DSV4_RANK_MODES_MEASURE_INVENTORY_H

#include <jansson.h>

#include "rank/modes/measure/build.h"
#include "rank/modes/measure/links.h"

/* Plain data, so that it can be sent to other ranks. */
typedef struct {
    char host[256], system[200], processor[128];
    char cpus[128]; /* that it may use: "0-15,32-47" */
    char kernels[96], arithmetic[48];
    dsv4_build build;
    dsv4_site site;
    dsv4_place place;
    size_t threads, first_layer, layers;
    double bandwidth;       /* of its memory, while the other ranks read theirs */
    double bandwidth_alone; /* and while they rest */
    dsv4_link_facts link;   /* to the next rank, if there are several */
    char gathers_by[16];    /* empty without shards */
    double gather_seconds;  /* for one token's hidden state */
} dsv4_rank_facts;

typedef struct {
    size_t ranks;
    dsv4_rank_facts *at;       /* [ranks] */
    dsv4_buffer *environments; /* [ranks] */
} dsv4_inventory;

/* Collective, for a started executor with an idle pipeline. It takes about a second, and fills in
 * rank 0's `out`. The caller frees that, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_inventory_take(dsv4_executor *executor, dsv4_inventory *out, dsv4_error *err);
void dsv4_inventory_free(dsv4_inventory *inventory);

size_t dsv4_inventory_nodes(const dsv4_inventory *inventory);

enum { DSV4_UUID_TEXT_BYTES = 48 };
const char *dsv4_uuid_text(const dsv4_gpu *gpu, char text[DSV4_UUID_TEXT_BYTES]); /* nvidia-smi's */

/* An object with the lists `ranks` and `links`, which the caller releases. NULL means that memory
 * ran out. */
json_t *dsv4_inventory_json(const dsv4_inventory *inventory);

#endif
