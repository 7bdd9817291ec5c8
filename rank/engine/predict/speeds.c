#include "rank/engine/predict/speeds.h"

#include "io/json_build.h"

static const char *const PART_NAMES[DSV4_PROBE_KINDS] = {
    [DSV4_PROBE_STREAMS] = "streams",     [DSV4_PROBE_CACHES] = "caches",
    [DSV4_PROBE_WINDOW] = "window",       [DSV4_PROBE_ATTENTION] = "attention",
    [DSV4_PROBE_SELECTION] = "selection",
};

static const double LEAST_SECONDS = 1e-20, MOST_SECONDS = 1e4, MOST_ROWS = 1e6;

double dsv4_curve_at(const dsv4_curve *curve, double rows)
{
    double from_rows = 0, from_seconds = 0;
    for (size_t i = 0; i < curve->count; i++) {
        if (rows <= curve->rows[i])
            return from_seconds + (curve->seconds[i] - from_seconds) * (rows - from_rows) /
                                      (curve->rows[i] - from_rows);
        from_rows = curve->rows[i];
        from_seconds = curve->seconds[i];
    }
    return from_seconds * rows / from_rows;
}

static json_t *curve_json(const dsv4_curve *curve)
{
    json_t *rows = json_array(), *seconds = json_array();
    for (size_t i = 0; i < curve->count; i++) {
        rows = dsv4_with_item(rows, json_integer((json_int_t)curve->rows[i]));
        seconds = dsv4_with_item(seconds, json_real(curve->seconds[i]));
    }
    return json_pack("{s:o, s:o, s:f}", "tokens", rows, "seconds", seconds, "alone", curve->alone);
}

json_t *dsv4_speeds_json(const dsv4_speeds *speeds)
{
    json_t *all = json_object();
    for (size_t type = 0; type < DSV4_DTYPE_COUNT; type++)
        if (speeds->products[type].count > 0)
            all = dsv4_with_key(all, dsv4_dtypes[type].name, curve_json(&speeds->products[type]));
    for (size_t kind = DSV4_PROBE_STREAMS; kind < DSV4_PROBE_KINDS; kind++)
        all = dsv4_with_key(all, PART_NAMES[kind], curve_json(&speeds->parts[kind]));
    return all;
}

static bool is_time(double seconds)
{
    return seconds >= LEAST_SECONDS && seconds <= MOST_SECONDS;
}

static dsv4_status read_curve(const json_t *all, const char *name, dsv4_curve *out, dsv4_error *err)
{
    const json_t *curve = json_object_get(all, name), *alone = json_object_get(curve, "alone");
    const json_t *rows = json_object_get(curve, "tokens");
    const json_t *seconds = json_object_get(curve, "seconds");
    out->count = json_array_size(rows);
    bool valid =
        out->count > 0 && out->count <= DSV4_CURVE_POINTS && json_array_size(seconds) == out->count;
    for (size_t i = 0; valid && i < out->count; i++) {
        out->rows[i] = json_number_value(json_array_get(rows, i));
        out->seconds[i] = json_number_value(json_array_get(seconds, i));
        valid = is_time(out->seconds[i]) && out->rows[i] <= MOST_ROWS &&
                (i == 0 ? out->rows[i] == 1 : out->rows[i] > out->rows[i - 1]);
    }
    out->alone = alone ? json_number_value(alone) : out->seconds[0];
    if (valid && is_time(out->alone))
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "speeds.%s needs up to %d `tokens` that rise from 1, and positive `seconds` "
                       "for each",
                       name, DSV4_CURVE_POINTS);
}

dsv4_status dsv4_speeds_from_json(const json_t *json, dsv4_speeds *out, dsv4_error *err)
{
    *out = (dsv4_speeds){0};
    for (size_t type = 0; type < DSV4_OTHER_DTYPE; type++)
        if (json_object_get(json, dsv4_dtypes[type].name))
            DSV4_TRY(read_curve(json, dsv4_dtypes[type].name, &out->products[type], err));
    for (size_t kind = DSV4_PROBE_STREAMS; kind < DSV4_PROBE_KINDS; kind++)
        DSV4_TRY(read_curve(json, PART_NAMES[kind], &out->parts[kind], err));
    const json_t *launch = json_object_get(json, "launch");
    out->launch = json_number_value(launch);
    return !launch || is_time(out->launch)
               ? DSV4_OK
               : DSV4_REFUSE(err, "speeds.launch must be a positive number of seconds");
}
