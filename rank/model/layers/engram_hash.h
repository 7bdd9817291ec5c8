/* From the classes of the latest tokens to rows of an Engram table. The table has a column of rows
 * for each head of each n-gram length, and a column's size is a prime. */
#ifndef DSV4_RANK_MODEL_LAYERS_ENGRAM_HASH_H
#define DSV4_RANK_MODEL_LAYERS_ENGRAM_HASH_H

#include "rank/model/config.h"

enum { DSV4_MAX_ENGRAM_COLUMNS = (DSV4_MAX_NGRAM - 1) * DSV4_MAX_ENGRAM_HEADS };

/* One layer's. */
typedef struct {
    uint64_t multipliers[DSV4_MAX_NGRAM]; /* by distance from the newest token */
    uint64_t primes[DSV4_MAX_ENGRAM_COLUMNS], offsets[DSV4_MAX_ENGRAM_COLUMNS];
} dsv4_engram_hash;

/* Releases store no constants, for they follow from the config. Refuses a config whose primes do
 * not add up to the layer's rows. */
dsv4_status dsv4_engram_hash_derive(const dsv4_config *config, size_t layer, dsv4_engram_hash *out,
                                    dsv4_error *err);

/* classes[ngram], newest first; rows[columns]. */
void dsv4_engram_hash_rows(const dsv4_engram_config *engram, const dsv4_engram_hash *hash,
                           const int32_t *classes, uint64_t *rows);

#endif
