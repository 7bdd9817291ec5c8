/* Counts the samples that earlier requests took of the same prompt, so that later ones get others.
 */
#ifndef DSV4_RANK_API_REPEATS_H
#define DSV4_RANK_API_REPEATS_H

#include "base/buffer.h"
#include "io/text/tokens.h"

/* Zero-initialise it. It takes 32 bytes a request until it is counted, and then 16 a repeat. */
typedef struct {
    dsv4_buffer requests, found;
} dsv4_repeats;

/* `index` is the request's place among all. */
dsv4_status dsv4_repeats_add(dsv4_repeats *repeats, size_t index, const dsv4_tokens *prompt,
                             size_t samples, dsv4_error *err);

/* Once, after the last has been added. */
dsv4_status dsv4_repeats_count(dsv4_repeats *repeats, dsv4_error *err);

size_t dsv4_repeats_before(const dsv4_repeats *repeats, size_t index);
void dsv4_repeats_free(dsv4_repeats *repeats);

#endif
