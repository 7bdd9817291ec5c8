/* Which grid a job's ranks form. */
#ifndef DSV4_RANK_ENGINE_PLACEMENT_GRID_H
#define DSV4_RANK_ENGINE_PLACEMENT_GRID_H

#include "comm/grid.h"
#include "rank/model/config.h"

size_t dsv4_most_shards(const dsv4_config *config);

/* For -tp 0: as many as the model allows, if no stage then spans two hosts. Each host has a
 * multiple of `per_host` ranks. */
size_t dsv4_shards_within(const dsv4_config *config, size_t ranks, size_t replicas,
                          size_t per_host);

/* The ranks that `replicas` of `shards` each leave are stages. Refuses a grid that
 * the ranks or the model cannot have. */
dsv4_status dsv4_choose_grid(const dsv4_config *config, size_t ranks, size_t replicas,
                             size_t shards, dsv4_grid *out, dsv4_error *err);

/* "2 replicas x 4 stages x 2 shards", without those of which there is one. Returns `text`. */
enum { DSV4_GRID_TEXT_BYTES = 96 };
const char *dsv4_grid_text(dsv4_grid grid, char text[DSV4_GRID_TEXT_BYTES]);

#endif
