/* How many kernels the CUDA back end launches, at most. Tests hold this to the emulator's count. */
#ifndef DSV4_RANK_ENGINE_PREDICT_LAUNCHES_H
#define DSV4_RANK_ENGINE_PREDICT_LAUNCHES_H

#include "rank/model/config.h"

/* For a step of `rows` in a job whose context is `context`. The embedding counts with the first
 * layer, and the layer after the last is the head. */
size_t dsv4_layer_launches(const dsv4_config *config, size_t context, size_t layer, size_t rows);

#endif
