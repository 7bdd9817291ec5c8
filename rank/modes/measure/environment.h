/* The environment variables that can bear on a measurement. */
#ifndef DSV4_RANK_MODES_MEASURE_ENVIRONMENT_H
#define DSV4_RANK_MODES_MEASURE_ENVIRONMENT_H

#include <jansson.h>

#include "base/buffer.h"

/* Appends NAME=VALUE and a NUL for each. Results get passed around, so keys are left out. */
void dsv4_list_environment(dsv4_buffer *out);

/* Such a list as an object, which the caller releases. NULL means that memory ran out. */
json_t *dsv4_environment_json(const dsv4_buffer *list);

#endif
