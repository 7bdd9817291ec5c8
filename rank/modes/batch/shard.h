/* One of several equal blocks of a batch. */
#ifndef DSV4_RANK_MODES_BATCH_SHARD_H
#define DSV4_RANK_MODES_BATCH_SHARD_H

#include <stddef.h>

#include "base/error.h"

typedef struct {
    size_t index, count;
} dsv4_shard;

/* "I/N"; NULL is the whole. */
dsv4_status dsv4_shard_parse(const char *text, dsv4_shard *out, dsv4_error *err);

#endif
