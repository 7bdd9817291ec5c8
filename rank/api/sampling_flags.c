#include "rank/api/sampling_flags.h"

#include <string.h>

#include "base/buffer.h"
#include "base/util.h"
#include "io/text/python_json.h"
#include "rank/sample/logprobs.h"

#define FIELD(name) offsetof(dsv4_sampling_flags, name)

const dsv4_sampling_flags dsv4_unset_sampling_flags = {
    .salt = DSV4_UNSET,
    .limit = DSV4_UNSET,
    .min_tokens = DSV4_UNSET,
    .seed = DSV4_UNSET,
    .top_k = DSV4_UNSET,
    .min_keep = DSV4_UNSET,
    .repeat_last_n = DSV4_UNSET,
    .dry_allowed_length = DSV4_UNSET,
    .dry_last_n = DSV4_UNSET,
    .mirostat = DSV4_UNSET,
    .alternatives = DSV4_UNSET,
    .reasoning_budget = DSV4_UNSET,
    .reasoning_reserve = DSV4_UNSET,
    .temperature = NAN,
    .dynatemp_range = NAN,
    .dynatemp_exponent = NAN,
    .top_n_sigma = NAN,
    .tail_free = NAN,
    .typical = NAN,
    .top_p = NAN,
    .min_p = NAN,
    .xtc_probability = NAN,
    .xtc_threshold = NAN,
    .repeat_penalty = NAN,
    .frequency_penalty = NAN,
    .presence_penalty = NAN,
    .dry_multiplier = NAN,
    .dry_base = NAN,
    .mirostat_tau = NAN,
    .mirostat_eta = NAN,
};

const dsv4_option dsv4_sampling_options[] = {
    {"-n, --predict, --n-predict", "N",
     "most tokens to generate; -1 fills the context [8192, or 65536 thinking]", DSV4_OPTION_INTEGER,
     FIELD(limit), -1, INT64_MAX},
    {"--min-tokens", "N", "fewest tokens before the reply may end [0]", DSV4_OPTION_INTEGER,
     FIELD(min_tokens), 0, INT64_MAX},
    {"--ignore-eos", NULL, "never sample the end token", DSV4_OPTION_SWITCH, FIELD(ignore_eos)},
    {"-s, --seed", "N", "in generate, -1 takes a random one and prints it [the prompt's hash]",
     DSV4_OPTION_INTEGER, FIELD(seed), -1, INT64_MAX},
    {"--seed-salt", "N",
     "goes into the prompt's hash, for another answer [0; in serve, a fresh one]",
     DSV4_OPTION_INTEGER, FIELD(salt), INT64_MIN + 1, INT64_MAX},
    {"--temp, --temperature", "T", "0 always takes the likeliest token [1]", DSV4_OPTION_REAL,
     FIELD(temperature), 0, 1000000},
    {"--top-k", "N", "keep the N likeliest tokens [0: all]", DSV4_OPTION_INTEGER, FIELD(top_k), -1,
     INT32_MAX},
    {"--top-p", "P", "keep the likeliest tokens that together reach P [1]", DSV4_OPTION_REAL,
     FIELD(top_p), 0, 1},
    {"--min-p", "P", "keep tokens at least P times as likely as the best [0]", DSV4_OPTION_REAL,
     FIELD(min_p), 0, 1},
    {"--top-n-sigma, --top-nsigma", "X", "keep logits within X deviations of the best [-1: all]",
     DSV4_OPTION_REAL, FIELD(top_n_sigma), -1, 1000000},
    {"--tfs", "Z", "tail-free sampling [1: off]", DSV4_OPTION_REAL, FIELD(tail_free), 0, 1},
    {"--typical, --typical-p", "P", "locally typical sampling [1: off]", DSV4_OPTION_REAL,
     FIELD(typical), 0, 1},
    {"--xtc-probability", "P", "how often XTC removes the likeliest tokens [0]", DSV4_OPTION_REAL,
     FIELD(xtc_probability), 0, 1},
    {"--xtc-threshold", "P", "how likely those must be [0.1]", DSV4_OPTION_REAL,
     FIELD(xtc_threshold), 0, 1},
    {"--min-keep", "N", "fewest tokens that tfs, typical, top-p, min-p and XTC leave [0]",
     DSV4_OPTION_INTEGER, FIELD(min_keep), 0, INT32_MAX},
    {"--dynatemp-range", "X", "the entropy moves the temperature by up to X [0]", DSV4_OPTION_REAL,
     FIELD(dynatemp_range), 0, 1000000},
    {"--dynatemp-exp", "X", "the entropy's exponent [1]", DSV4_OPTION_REAL,
     FIELD(dynatemp_exponent), 0, 1000000},
    {"--repeat-penalty", "X", "scales the logits of recent tokens down [1]", DSV4_OPTION_REAL,
     FIELD(repeat_penalty), 0, 1000000},
    {"--frequency-penalty", "X", "subtracted for each use of a token in the reply [0]",
     DSV4_OPTION_REAL, FIELD(frequency_penalty), -1000000, 1000000},
    {"--presence-penalty", "X", "subtracted once from the reply's tokens [0]", DSV4_OPTION_REAL,
     FIELD(presence_penalty), -1000000, 1000000},
    {"--repeat-last-n", "N", "a window for all three penalties; -1: all [64 for the first]",
     DSV4_OPTION_INTEGER, FIELD(repeat_last_n), -1, INT32_MAX},
    {"--dry-multiplier", "X", "DRY's penalty for extending a repeat [0: off]", DSV4_OPTION_REAL,
     FIELD(dry_multiplier), 0, 1000000},
    {"--dry-base", "X", "its growth with each further token [1.75]", DSV4_OPTION_REAL,
     FIELD(dry_base), 0, 1000000},
    {"--dry-allowed-length", "N", "the shortest repeat that it applies to [2]", DSV4_OPTION_INTEGER,
     FIELD(dry_allowed_length), 0, INT32_MAX},
    {"--dry-penalty-last-n", "N", "how many tokens DRY searches; -1: all [64]", DSV4_OPTION_INTEGER,
     FIELD(dry_last_n), -1, INT32_MAX},
    {"--dry-sequence-breaker", "TEXT", "ends a repeat; repeatable, or none [\\n : \" *]",
     DSV4_OPTION_TEXTS, FIELD(breakers)},
    {"--mirostat", "N", "Mirostat 1 or 2, in place of the filters [0: off]", DSV4_OPTION_INTEGER,
     FIELD(mirostat), 0, 2},
    {"--mirostat-ent", "TAU", "its target surprise, in bits [5]", DSV4_OPTION_REAL,
     FIELD(mirostat_tau), 0, 1000000},
    {"--mirostat-lr", "ETA", "its learning rate [0.1]", DSV4_OPTION_REAL, FIELD(mirostat_eta), 0,
     1000000},
    {"--samplers", "LIST", "the stages in order, such as \"temperature;top_p\"", DSV4_OPTION_TEXT,
     FIELD(samplers)},
    {"-l, --logit-bias", "ID+BIAS", "or ID-BIAS; ID-inf bans the token; repeatable",
     DSV4_OPTION_TEXTS, FIELD(biases)},
    {"-r, --reverse-prompt, --stop", "TEXT", "end the answer before TEXT; repeatable",
     DSV4_OPTION_TEXTS, FIELD(stop_strings)},
    {"--logprobs", "N", "add log-probabilities to the JSON, with the N likeliest tokens",
     DSV4_OPTION_INTEGER, FIELD(alternatives), 0, DSV4_MAX_ALTERNATIVES},
    {"--reasoning-budget", "N", "most tokens to think for [-1: no limit]", DSV4_OPTION_INTEGER,
     FIELD(reasoning_budget), -1, INT64_MAX},
    {"--reasoning-reserve", "N",
     "end thinking when N tokens are left, or half of -n if fewer [0: never]", DSV4_OPTION_INTEGER,
     FIELD(reasoning_reserve), 0, INT64_MAX},
    {"--reasoning-budget-message", "TEXT", "written before a forced </think>", DSV4_OPTION_TEXT,
     FIELD(budget_message)},
    {0},
};

/* NULL if the text is not UTF-8, or memory ran out. */
static json_t *unescaped(const char *text)
{
    static const char LETTERS[] = "nrt\\", MEANINGS[] = "\n\r\t\\";
    dsv4_buffer plain = {0};
    dsv4_buffer_reserve(&plain, strlen(text));
    for (; *text; text++) {
        const char *letter = text[0] == '\\' && text[1] ? strchr(LETTERS, text[1]) : NULL;
        dsv4_buffer_append(&plain, letter ? &MEANINGS[letter - LETTERS] : text, 1);
        text += letter != NULL;
    }
    json_t *string = plain.failed ? NULL : json_stringn(plain.data, plain.size);
    dsv4_buffer_free(&plain);
    return string;
}

dsv4_status dsv4_take_strings(const dsv4_texts *given, const char *flag, json_t *field,
                              const char *key, json_t **out, dsv4_error *err)
{
    *out = NULL;
    if (given->count == 0 && !field)
        return DSV4_OK;
    *out = given->count > 0       ? json_array()
           : json_is_array(field) ? json_incref(field)
                                  : json_pack("[O]", field);
    if (!*out)
        return DSV4_NO_MEMORY(err);
    for (size_t i = 0; i < given->count; i++)
        if (!given->at[i][0] || json_array_append_new(*out, unescaped(given->at[i])) != 0)
            return DSV4_REFUSE(err, "%s takes UTF-8 text that is not empty", flag);
    for (size_t i = 0; i < json_array_size(*out); i++)
        if (!dsv4_json_is_text(json_array_get(*out, i)) ||
            dsv4_json_equals(json_array_get(*out, i), ""))
            return DSV4_REFUSE(
                err,
                "%s in the request must be a string or an array of strings, none of them empty",
                key);
    return DSV4_OK;
}
