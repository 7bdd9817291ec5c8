/* Replies packed end to end, for another rank to go on drawing them. Earlier tokens'
 * log-probabilities stay behind. */
#ifndef DSV4_RANK_SAMPLE_SERIALIZED_REPLY_H
#define DSV4_RANK_SAMPLE_SERIALIZED_REPLY_H

#include "rank/sample/reply.h"

/* What the reply takes of a parcel: a multiple of 8, to which a parcel must be aligned. */
size_t dsv4_parcel_bytes(const dsv4_reply *reply);

void dsv4_parcel_pack(const dsv4_reply *reply, size_t slot, void *parcel);

size_t dsv4_parcel_slot(const void *parcel);

/* Copies the reply out of the parcel. It draws in `scratch`, which must outlive it. The caller
 * frees `out` whether or not this succeeds. */
dsv4_status dsv4_parcel_unpack(const void *parcel, const dsv4_sampler *scratch, dsv4_reply *out,
                               dsv4_error *err);

#endif
