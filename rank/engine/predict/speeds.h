/* How fast a rank's kernels are, as a check measures it and stores it. */
#ifndef DSV4_RANK_ENGINE_PREDICT_SPEEDS_H
#define DSV4_RANK_ENGINE_PREDICT_SPEEDS_H

#include <jansson.h>

#include "kernels/check/probes.h"

#define DSV4_CHECK_FORMAT "dsv4-check"
enum { DSV4_CHECK_FORMAT_VERSION = 1 };

enum { DSV4_CURVE_POINTS = 8 };

/* The time of a probe's unit, by the tokens in a step. Those rise, from 1. */
typedef struct {
    size_t count;
    double rows[DSV4_CURVE_POINTS], seconds[DSV4_CURVE_POINTS];
    double alone; /* for one token, while the host's other ranks rest */
} dsv4_curve;

/* Straight between the points, and in proportion beyond the last. */
double dsv4_curve_at(const dsv4_curve *curve, double rows);

/* Plain data, so that it can be sent to other ranks. A curve without points was not measured. */
typedef struct {
    dsv4_curve products[DSV4_DTYPE_COUNT];
    dsv4_curve parts[DSV4_PROBE_KINDS]; /* from DSV4_PROBE_STREAMS on */
    double launch; /* seconds for each CUDA launch; 0 where the curves were timed with theirs */
} dsv4_speeds;

/* The caller releases it. NULL means that memory ran out. */
json_t *dsv4_speeds_json(const dsv4_speeds *speeds);

/* Refuses a malformed curve, and a missing one unless it is of products. */
dsv4_status dsv4_speeds_from_json(const json_t *json, dsv4_speeds *out, dsv4_error *err);

#endif
