/* The flags that shape a reply. */
#ifndef DSV4_RANK_API_SAMPLING_FLAGS_H
#define DSV4_RANK_API_SAMPLING_FLAGS_H

#include <jansson.h>
#include <math.h>

#include "base/options.h"
#include "rank/sample/constrain/constraint.h"

#define DSV4_UNSET INT64_MIN

/* A number that no flag gave is DSV4_UNSET or NAN, and is then taken from the request or the
 * defaults. */
typedef struct {
    int64_t salt, limit, min_tokens, seed, top_k, min_keep, repeat_last_n, dry_allowed_length,
        dry_last_n, mirostat, alternatives, reasoning_budget, reasoning_reserve;
    double temperature, dynatemp_range, dynatemp_exponent, top_n_sigma, tail_free, typical, top_p,
        min_p, xtc_probability, xtc_threshold, repeat_penalty, frequency_penalty, presence_penalty,
        dry_multiplier, dry_base, mirostat_tau, mirostat_eta;
    bool ignore_eos;
    bool repeats_see_all; /* the repeat penalty is vLLM's, which has no window of its own */
    const char *samplers, *budget_message;
    dsv4_texts biases, breakers, stop_strings;

    /* What only a request can say. Its values are borrowed, or NULL, and yield to the flags. */
    json_t *given_biases, *given_breakers, *given_stop_strings, *stop_tokens;
    bool forbids_calls;
    dsv4_answer_format format; /* or the flags' schema, once that has been read */
} dsv4_sampling_flags;

extern const dsv4_sampling_flags dsv4_unset_sampling_flags;
extern const dsv4_option dsv4_sampling_options[];

/* The values of a repeatable flag, with \n, \r, \t and \\ unescaped, as an array of strings.
 * Without any, the string or strings of the request's `field`, named `key`; without those, NULL.
 * The caller releases *out whether or not this succeeds. */
dsv4_status dsv4_take_strings(const dsv4_texts *given, const char *flag, json_t *field,
                              const char *key, json_t **out, dsv4_error *err);

static inline double dsv4_real_or(double given, double fallback)
{
    return isnan(given) ? fallback : given;
}

/* -1 stands for no limit. */
static inline size_t dsv4_count_or(int64_t given, size_t fallback)
{
    return given == DSV4_UNSET ? fallback : given < 0 ? SIZE_MAX : (size_t)given;
}

#endif
