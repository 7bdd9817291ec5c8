/* The job's ranks as replicas x stages x tensor shards. A stage's shards are neighbours. */
#ifndef DSV4_COMM_GRID_H
#define DSV4_COMM_GRID_H

#include <stddef.h>

enum { DSV4_MAX_RANKS = 1024 };

typedef struct {
    size_t replicas, stages, shards;
} dsv4_grid;

typedef struct {
    size_t replica, stage, shard;
} dsv4_place;

static inline size_t dsv4_grid_ranks(dsv4_grid grid)
{
    return grid.replicas * grid.stages * grid.shards;
}

static inline size_t dsv4_rank_at(dsv4_grid grid, dsv4_place place)
{
    return (place.replica * grid.stages + place.stage) * grid.shards + place.shard;
}

static inline dsv4_place dsv4_place_of(dsv4_grid grid, size_t rank)
{
    return (dsv4_place){rank / grid.shards / grid.stages, rank / grid.shards % grid.stages,
                        rank % grid.shards};
}

#endif
