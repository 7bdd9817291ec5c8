/* Fetches the rows of the Engram tables that a step's tokens name. The tables stay in their files,
 * and only those rows are ever read. It knows nothing of back ends, and one thread uses it. */
#ifndef DSV4_RANK_MODEL_LAYERS_ENGRAM_H
#define DSV4_RANK_MODEL_LAYERS_ENGRAM_H

#include "kernels/cache.h"
#include "rank/model/load/checkpoint.h"

typedef struct dsv4_engram dsv4_engram;

/* After the longest rewind, the longest n-gram is still there. */
enum { DSV4_ENGRAM_HISTORY = DSV4_MAX_REWIND + DSV4_MAX_NGRAM };

/* A GGUF file has the token map in its keys. */
static inline bool dsv4_engram_needs_tokenizer(const dsv4_checkpoint *checkpoint)
{
    return checkpoint->config.shape.engram_width > 0 && checkpoint->format != DSV4_FORMAT_GGUF &&
           !checkpoint->config_only;
}

/* Checks the shape and type of a layer's table, reads none of it, and gives the bytes that it takes
 * on disk. It works for a config that stands alone, too. */
dsv4_status dsv4_engram_measure(const dsv4_checkpoint *checkpoint, size_t layer, uint64_t *bytes,
                                dsv4_error *err);

/* For the Engram layers in [first_layer, end_layer). Borrows the checkpoint. The caller frees *out,
 * which is NULL on failure and if there is no such layer. */
dsv4_status dsv4_engram_open(const dsv4_checkpoint *checkpoint, size_t first_layer,
                             size_t end_layer, const dsv4_limits *limits, dsv4_engram **out,
                             dsv4_error *err);
void dsv4_engram_free(dsv4_engram *engram); /* NULL is allowed */

/* Gives slot `to` the recent tokens of slot `from`. */
void dsv4_engram_fork(dsv4_engram *engram, size_t from, size_t to);

/* Tells a restored slot one of its last DSV4_ENGRAM_HISTORY tokens. */
void dsv4_engram_remind(dsv4_engram *engram, size_t slot, size_t position, int32_t token);

/* Remembers a step's tokens by slot and position, starts reading their rows for all the layers, and
 * returns at once. After those, the prefetch hint's rows are brought into the page cache. What is
 * left of an earlier request is dropped. Allocates nothing. */
void dsv4_engram_request(dsv4_engram *engram, const dsv4_row *rows, size_t count,
                         dsv4_prefetch_hint prefetch);

/* Waits for one layer's rows. *out is [count][shape.engram_width], valid until the next request. */
dsv4_status dsv4_engram_collect(dsv4_engram *engram, size_t layer, const float **out,
                                dsv4_error *err);

#endif
