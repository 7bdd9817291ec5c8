/* What a sampler is asked to do. All of it is plain data, so that it can be sent to other ranks. */
#ifndef DSV4_RANK_SAMPLE_SETTINGS_H
#define DSV4_RANK_SAMPLE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the default order. The comments say what a filter's `value` is. */
typedef enum {
    DSV4_PENALTIES,   /* the repeat penalty; off at 1 */
    DSV4_DRY,         /* the multiplier; off at 0 */
    DSV4_TOP_N_SIGMA, /* off at 0 */
    DSV4_TOP_K,       /* off at 0 */
    DSV4_TAIL_FREE,   /* off at 1 */
    DSV4_TYPICAL,     /* off at 1 */
    DSV4_TOP_P,       /* off at 1 */
    DSV4_MIN_P,       /* off at 0 */
    DSV4_XTC,         /* the probability; off at 0 */
    DSV4_TEMPERATURE, /* 0 keeps only the likeliest token */
    DSV4_FILTER_KINDS,
} dsv4_filter_kind;

typedef struct {
    dsv4_filter_kind kind;
    double value;
    size_t min_keep;            /* tail-free, typical, top-p, min-p, XTC */
    size_t last_n;              /* penalties, DRY: how much of the history they see */
    double frequency, presence; /* penalties */
    bool counts_reply;          /* those two see the whole reply, and not last_n */
    double base;                /* DRY */
    size_t allowed_length;      /* DRY */
    double threshold;           /* XTC */
    double range, exponent;     /* dynamic temperature */
} dsv4_filter;

typedef enum {
    DSV4_SELECT_KEYED,
    DSV4_SELECT_GREEDY,
    DSV4_SELECT_DIST,
    DSV4_SELECT_MIROSTAT_1,
    DSV4_SELECT_MIROSTAT_2,
    DSV4_SELECT_NOTHING, /* a chain that only filters, and so cannot draw */
    DSV4_SELECT_UNIFORM, /* for benchmarks: any token, without a look at the logits */
} dsv4_selector;

enum { DSV4_MAX_FILTERS = 16, DSV4_MAX_BREAKER_TOKENS = 21 };

/* Zero-initialised, it is the keyed draw from the model's own distribution. */
typedef struct {
    size_t filter_count;
    dsv4_filter filters[DSV4_MAX_FILTERS];
    dsv4_selector selector;
    double tau, eta; /* Mirostat's target surprise in bits, and its learning rate */
    size_t bias_count, breaker_count;
} dsv4_sampling;

typedef struct {
    int32_t token;
    double amount; /* -inf bans the token */
} dsv4_bias;

/* DRY does not look for repeats across one of these. */
typedef struct {
    uint32_t length;
    int32_t tokens[DSV4_MAX_BREAKER_TOKENS];
} dsv4_breaker;

#endif
