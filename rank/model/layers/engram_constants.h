/* What turns token ids into rows of the Engram tables. It is derived for a checkpoint's folder, and
 * read from the keys of a GGUF file. */
#ifndef DSV4_RANK_MODEL_LAYERS_ENGRAM_CONSTANTS_H
#define DSV4_RANK_MODEL_LAYERS_ENGRAM_CONSTANTS_H

#include "rank/model/layers/engram_hash.h"
#include "rank/model/load/checkpoint.h"

/* out[shape.vocabulary]: the class of each token. */
dsv4_status dsv4_engram_load_token_map(const dsv4_checkpoint *checkpoint, int32_t *out,
                                       dsv4_error *err);

/* Refuses a hash that could name a row outside the table, which in a GGUF file has `table_rows`. */
dsv4_status dsv4_engram_load_hash(const dsv4_checkpoint *checkpoint, size_t layer,
                                  uint64_t table_rows, dsv4_engram_hash *out, dsv4_error *err);

/* Of a checkpoint's folder. Refuses one that has none. */
dsv4_status dsv4_engram_find_tokenizer(const dsv4_checkpoint *checkpoint, dsv4_path *out,
                                       dsv4_error *err);

#endif
