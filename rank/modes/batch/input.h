/* A batch file, or one shard of it. Opening reads it through once, for its digest and its repeated
 * custom_ids and prompts; after that it takes no more memory than a line. */
#ifndef DSV4_RANK_MODES_BATCH_INPUT_H
#define DSV4_RANK_MODES_BATCH_INPUT_H

#include "base/buffer.h"
#include "base/sha256.h"
#include "rank/api/repeats.h"
#include "rank/modes/batch/envelope.h"
#include "rank/modes/batch/preambles.h"
#include "rank/modes/batch/shard.h"

typedef struct {
    dsv4_digest digest;  /* of all its lines, whatever lies between them */
    size_t first, count; /* the shard's requests */
    size_t taken;        /* of those */
    uint64_t tokens;     /* of their prompts; for a shard, its share of the whole file's */
    bool has_scoring;    /* some prompt is to be rated */
    dsv4_preambles preambles;

    dsv4_lines *lines;
    dsv4_buffer repeats;  /* by rising line */
    dsv4_repeats prompts; /* by index */
} dsv4_batch_input;

/* The caller closes `out`, zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_batch_input_open(const char *path, dsv4_shard shard, const dsv4_api_config *config,
                                  dsv4_batch_input *out, dsv4_error *err);
void dsv4_batch_input_close(dsv4_batch_input *input);

/* Goes to where so many of the shard's requests have been taken. */
dsv4_status dsv4_batch_input_seek(dsv4_batch_input *input, size_t taken, dsv4_error *err);

/* While taken < count. Otherwise as dsv4_envelope_read, with a repeated custom_id as one more
 * fault. */
dsv4_status dsv4_batch_input_take(dsv4_batch_input *input, dsv4_envelope *out, dsv4_error *why);

/* While taken < count. Takes a request without parsing it, and says whether its id could be the
 * first DSV4_ID_DIGITS bytes of `id`. */
dsv4_status dsv4_batch_input_skip(dsv4_batch_input *input, const char *id, bool *has_id,
                                  dsv4_error *err);

#endif
