/* Gives sequences the ratings and the tracks that a step has read out for them. */
#ifndef DSV4_RANK_ENGINE_READOUTS_H
#define DSV4_RANK_ENGINE_READOUTS_H

#include "rank/engine/forward.h"
#include "rank/engine/scheduler/schedule.h"

/* Logits that could not be rated set their reply's `fault`, and are no failure. */
void dsv4_take_ratings(const dsv4_flight *flight, const dsv4_step_output *output);

dsv4_status dsv4_take_tracks(const dsv4_flight *flight, const dsv4_tracks *tracks,
                             const dsv4_step_output *output, dsv4_error *err);

#endif
