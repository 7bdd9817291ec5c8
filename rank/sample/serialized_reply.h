/* Replies laid end to end, for another rank to go on sampling them. Earlier tokens'
 * log-probabilities stay behind. */
#ifndef DSV4_RANK_SAMPLE_SERIALIZED_REPLY_H
#define DSV4_RANK_SAMPLE_SERIALIZED_REPLY_H

#include "rank/sample/reply.h"

/* A multiple of 8, to which the bytes must be aligned. */
size_t dsv4_reply_serialized_bytes(const dsv4_reply *reply);

void dsv4_reply_serialize(const dsv4_reply *reply, size_t slot, void *serialized);

size_t dsv4_serialized_slot(const void *serialized);

/* The copy samples in `scratch`, which must outlive it. The caller
 * frees `out` whether or not this succeeds. */
dsv4_status dsv4_reply_deserialize(const void *serialized, const dsv4_sampler *scratch,
                                   dsv4_reply *out, dsv4_error *err);

#endif
