#include "rank/api/biases.h"

#include <ctype.h>
#include <stdlib.h>

#include "rank/sample/settings.h"

typedef struct {
    double *by_token;
    size_t vocabulary;
} amounts;

static dsv4_status add(amounts sums, const char *source, unsigned long long token, double amount,
                       dsv4_error *err)
{
    if (token >= sums.vocabulary)
        return DSV4_REFUSE(
            err, "token id %llu in %s is out of range: the model's vocabulary has the ids 0 to %zu",
            token, source, sums.vocabulary - 1);
    /* A ban stands, even if the other amounts have added up to infinity. */
    double *sum = &sums.by_token[token];
    *sum = amount == -INFINITY ? amount : *sum + amount;
    return DSV4_OK;
}

static dsv4_status add_flag(amounts sums, const char *text, dsv4_error *err)
{
    char *sign, *end;
    const unsigned long long token = strtoull(text, &sign, 10);
    const double amount = strtod(sign, &end);
    if (!isdigit((unsigned char)text[0]) || (*sign != '+' && *sign != '-') || *end ||
        !(amount < INFINITY))
        return DSV4_REFUSE(
            err, "--logit-bias takes ID+BIAS or ID-BIAS, such as 15+1.5 or 15-inf, not '%s'", text);
    return add(sums, "--logit-bias", token, amount, err);
}

static dsv4_status add_request_field(amounts sums, json_t *field, dsv4_error *err)
{
    if (field && !json_is_object(field))
        return DSV4_REFUSE(err,
                           "logit_bias in the request must be an object, such as {\"15\": -2}");
    const char *key;
    json_t *value;
    json_object_foreach (field, key, value) {
        char *end;
        const unsigned long long token = strtoull(key, &end, 10);
        if (!isdigit((unsigned char)key[0]) || *end ||
            !(json_is_number(value) || json_is_false(value)))
            return DSV4_REFUSE(
                err,
                "logit_bias in the request maps token ids to numbers or false, which "
                "its entry '%s' does not",
                key);
        DSV4_TRY(add(sums, "logit_bias", token,
                     json_is_false(value) ? -INFINITY : json_number_value(value), err));
    }
    return DSV4_OK;
}

static dsv4_status add_all(amounts sums, const dsv4_sampling_flags *flags,
                           const dsv4_config *config, dsv4_error *err)
{
    for (size_t i = 0; i < flags->biases.count; i++)
        DSV4_TRY(add_flag(sums, flags->biases.at[i], err));
    if (flags->biases.count == 0)
        DSV4_TRY(add_request_field(sums, flags->given_biases, err));
    for (size_t i = 0; flags->ignore_eos && i < config->end_token_count; i++)
        if ((size_t)config->end_tokens[i] < sums.vocabulary)
            sums.by_token[config->end_tokens[i]] = -INFINITY;
    return DSV4_OK;
}

dsv4_status dsv4_collect_biases(const dsv4_sampling_flags *flags, const dsv4_config *config,
                                int32_t banned, dsv4_buffer *out, dsv4_error *err)
{
    const amounts sums = {calloc(config->shape.vocabulary, sizeof(double)),
                          config->shape.vocabulary};
    if (!sums.by_token)
        return DSV4_NO_MEMORY(err);
    dsv4_status status = add_all(sums, flags, config, err);
    if ((size_t)banned < sums.vocabulary)
        sums.by_token[banned] = -INFINITY;
    size_t bans = 0;
    for (size_t token = 0; token < sums.vocabulary; token++) {
        bans += sums.by_token[token] == -INFINITY;
        if (sums.by_token[token] != 0)
            dsv4_buffer_append(out, &(dsv4_bias){(int32_t)token, sums.by_token[token]},
                               sizeof(dsv4_bias));
    }
    if (status == DSV4_OK && bans == sums.vocabulary)
        status = DSV4_REFUSE(err, "the logit biases ban every token");
    free(sums.by_token);
    return status == DSV4_OK && out->failed ? DSV4_NO_MEMORY(err) : status;
}
