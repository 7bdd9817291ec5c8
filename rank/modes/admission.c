#include "rank/modes/admission.h"

#include <inttypes.h>
#include <math.h>

#include "base/log.h"
#include "rank/sample/seed.h"

#define UNSET INT64_MIN
#define FIELD(name) offsetof(dsv4_sampling_flags, name)

const dsv4_sampling_flags dsv4_unset_sampling_flags = {UNSET, UNSET, 0,   UNSET,
                                                       NAN,   NAN,   NAN, false};

const dsv4_option dsv4_sampling_options[] = {
    {"-n, --predict, --n-predict", "N",
     "most tokens to generate; -1 fills the context [8192, or 65536 thinking]", DSV4_OPTION_INTEGER,
     FIELD(limit), -1, INT64_MAX},
    {"--ignore-eos", NULL, "never draw the end token", DSV4_OPTION_SWITCH, FIELD(ignore_eos)},
    {"-s, --seed", "N", "-1 takes a random one and prints it [the prompt's hash]",
     DSV4_OPTION_INTEGER, FIELD(seed), -1, INT64_MAX},
    {"--seed-salt", "N", "goes into the prompt's hash, for another answer [0]", DSV4_OPTION_INTEGER,
     FIELD(salt), INT64_MIN, INT64_MAX},
    {"--temp, --temperature", "T", "0 always takes the likeliest token [1]", DSV4_OPTION_REAL,
     FIELD(temperature), 0, 1000000},
    {"--top-k", "N", "keep the N likeliest tokens [0: all]", DSV4_OPTION_INTEGER, FIELD(top_k), -1,
     INT32_MAX},
    {"--top-p", "P", "keep the likeliest tokens that together reach P [1]", DSV4_OPTION_REAL,
     FIELD(top_p), 0, 1},
    {"--min-p", "P", "keep tokens at least P times as likely as the best [0]", DSV4_OPTION_REAL,
     FIELD(min_p), 0, 1},
    {0},
};

/* The fields of an OpenAI request that stand for these flags. The first one given wins. */
static const struct {
    const char *key;
    size_t field;
} REQUEST_FIELDS[] = {
    {"max_completion_tokens", FIELD(limit)},
    {"max_tokens", FIELD(limit)},
    {"seed", FIELD(seed)},
    {"temperature", FIELD(temperature)},
    {"top_k", FIELD(top_k)},
    {"top_p", FIELD(top_p)},
    {"min_p", FIELD(min_p)},
};

static dsv4_status take_field(const json_t *value, const char *key, size_t offset,
                              dsv4_sampling_flags *flags, dsv4_error *err)
{
    const dsv4_option *option = dsv4_sampling_options;
    while (option->offset != offset)
        option++;
    const bool whole = option->kind == DSV4_OPTION_INTEGER;
    const double number = json_number_value(value);
    if (!(whole ? json_is_integer(value) : json_is_number(value)) ||
        number < (double)option->least || number > (double)option->most)
        return DSV4_REFUSE(err, "%s in --messages must be a %snumber from %" PRId64 " to %" PRId64,
                           key, whole ? "whole " : "", option->least, option->most);

    void *field = (char *)flags + offset;
    if (whole && *(int64_t *)field == UNSET)
        *(int64_t *)field = json_integer_value(value);
    else if (!whole && isnan(*(double *)field))
        *(double *)field = number;
    return DSV4_OK;
}

static void warn_of_unused_fields(const json_t *request)
{
    static const struct {
        const char *key;
        double harmless; /* a number that asks for nothing */
    } UNUSED[] = {{"stop", NAN},           {"logit_bias", NAN},      {"logprobs", 0},      {"n", 1},
                  {"presence_penalty", 0}, {"frequency_penalty", 0}, {"repeat_penalty", 1}};
    for (size_t i = 0; i < DSV4_COUNT(UNUSED); i++) {
        const json_t *value = json_object_get(request, UNUSED[i].key);
        if (value && !json_is_null(value) && !json_is_false(value) &&
            !(json_is_number(value) && json_number_value(value) == UNUSED[i].harmless))
            dsv4_log("warning: %s in --messages is not supported, and has no effect",
                     UNUSED[i].key);
    }
}

static dsv4_status take_request_fields(const json_t *request, dsv4_sampling_flags *flags,
                                       dsv4_error *err)
{
    for (size_t i = 0; i < DSV4_COUNT(REQUEST_FIELDS); i++) {
        const json_t *value = json_object_get(request, REQUEST_FIELDS[i].key);
        if (value && !json_is_null(value))
            DSV4_TRY(take_field(value, REQUEST_FIELDS[i].key, REQUEST_FIELDS[i].field, flags, err));
    }
    warn_of_unused_fields(request);
    return DSV4_OK;
}

static dsv4_status settle_limit(int64_t asked, const dsv4_prompt *prompt, size_t context,
                                size_t *limit, dsv4_error *err)
{
    const size_t length = prompt->tokens.count, room = context - length;
    *limit = asked == UNSET ? dsv4_min(prompt->default_length, room)
             : asked < 0    ? room
                            : (size_t)asked;
    if (*limit > room)
        return DSV4_REFUSE(err,
                           "the prompt's %zu tokens and %zu new ones exceed the context of %zu; "
                           "at most -n %zu fits",
                           length, *limit, context, room);
    if (room == 0 && asked != 0)
        return DSV4_REFUSE(
            err, "the prompt's %zu tokens fill the context, leaving no room for a reply", length);
    return DSV4_OK;
}

static dsv4_status settle_seed(const dsv4_sampling_flags *flags, const dsv4_tokens *prompt,
                               uint64_t *seed, dsv4_error *err)
{
    if (flags->seed == UNSET)
        return dsv4_seed_of_prompt(prompt->ids, prompt->count, flags->salt, seed, err);
    if (flags->salt != 0)
        return DSV4_REFUSE(err,
                           "--seed-salt changes the prompt's hash, which a given seed replaces; "
                           "use one or the other");
    *seed = (uint64_t)flags->seed;
    if (flags->seed >= 0)
        return DSV4_OK;
    DSV4_TRY(dsv4_random_seed(seed, err));
    dsv4_log("random seed: %" PRIu64, *seed);
    return DSV4_OK;
}

static double given_or(double value, double fallback)
{
    return isnan(value) ? fallback : value;
}

dsv4_status dsv4_admit(dsv4_sampling_flags flags, const dsv4_prompt *prompt,
                       const dsv4_config *config, size_t context, dsv4_request *out,
                       dsv4_error *err)
{
    _Static_assert((int)DSV4_MAX_BANNED >= (int)DSV4_MAX_END_TOKENS, "--ignore-eos bans them all");
    DSV4_TRY(take_request_fields(prompt->request, &flags, err));
    *out = (dsv4_request){
        .prompt_length = prompt->tokens.count,
        .end_token_count = config->end_token_count,
        /* llama.cpp's order, with DeepSeek's defaults. */
        .sampling = {.filter_count = 4,
                     .filters = {{DSV4_TOP_K, flags.top_k == UNSET ? 0 : (double)flags.top_k},
                                 {DSV4_TOP_P, given_or(flags.top_p, 1)},
                                 {DSV4_MIN_P, given_or(flags.min_p, 0)},
                                 {DSV4_TEMPERATURE, given_or(flags.temperature, 1)}},
                     .banned_count = flags.ignore_eos ? config->end_token_count : 0},
    };
    for (size_t i = 0; i < config->end_token_count; i++)
        out->end_tokens[i] = out->sampling.banned[i] = config->end_tokens[i];
    DSV4_TRY(settle_limit(flags.limit, prompt, context, &out->limit, err));
    return settle_seed(&flags, &prompt->tokens, &out->seed, err);
}
