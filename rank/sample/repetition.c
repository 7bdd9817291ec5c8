#include "rank/sample/repetition.h"

#include "base/maths.h"

static dsv4_history last_of(dsv4_history history, size_t count)
{
    return count < history.count ? (dsv4_history){history.tokens + history.count - count, count}
                                 : history;
}

static void clear_marks(const dsv4_candidate_pool *pool, dsv4_history window, uint32_t *marks)
{
    for (size_t i = 0; i < window.count; i++)
        if ((size_t)window.tokens[i] < pool->vocabulary)
            marks[window.tokens[i]] = 0;
}

static void penalise(dsv4_candidate_pool *pool, const dsv4_filter *filter, dsv4_history window,
                     const dsv4_repetition *repetition)
{
    uint32_t *counts = repetition->marks;
    for (size_t i = 0; i < window.count; i++)
        if ((size_t)window.tokens[i] < pool->vocabulary && counts[window.tokens[i]]++ == 0)
            dsv4_candidates_single_out(pool, window.tokens[i]);

    for (size_t i = 0; i < pool->list.count; i++) {
        dsv4_candidate *c = &pool->list.at[i];
        if (counts[c->token] == 0)
            continue;
        const double scaled = c->logit <= 0 ? c->logit * filter->value : c->logit / filter->value;
        c->logit =
            dsv4_bounded_logit(scaled - (counts[c->token] * filter->frequency + filter->presence));
    }
    clear_marks(pool, window, counts);
}

void dsv4_apply_penalties(dsv4_candidate_pool *pool, const dsv4_filter *filter,
                          dsv4_history history, const dsv4_repetition *repetition)
{
    if (!filter->counts_reply) {
        penalise(pool, filter, last_of(history, filter->last_n), repetition);
        return;
    }
    const dsv4_filter scaling = {.value = filter->value};
    const dsv4_filter subtracting = {
        .value = 1, .frequency = filter->frequency, .presence = filter->presence};
    if (filter->value != 1)
        penalise(pool, &scaling, last_of(history, filter->last_n), repetition);
    if (filter->frequency != 0 || filter->presence != 0)
        penalise(pool, &subtracting, last_of(history, history.generated), repetition);
}

static const dsv4_breaker *first_breaker_from(const dsv4_repetition *repetition, int32_t token)
{
    size_t low = 0, high = repetition->breaker_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (repetition->breakers[middle].tokens[0] < token)
            low = middle + 1;
        else
            high = middle;
    }
    return repetition->breakers + low;
}

/* The length of the longest breaker that `tokens` begins with, or 0. */
static size_t breaker_at(const dsv4_repetition *repetition, const int32_t *tokens, size_t count)
{
    const dsv4_breaker *end = repetition->breakers + repetition->breaker_count;
    size_t longest = 0;
    for (const dsv4_breaker *b = first_breaker_from(repetition, tokens[0]);
         b < end && b->tokens[0] == tokens[0]; b++)
        if (b->length <= count && memcmp(b->tokens, tokens, b->length * sizeof *tokens) == 0)
            longest = dsv4_max(longest, b->length);
    return longest;
}

static size_t tokens_since_breaker(const dsv4_repetition *repetition, dsv4_history window)
{
    for (size_t count = 1; count <= window.count; count++) {
        const size_t length = breaker_at(repetition, last_of(window, count).tokens, count);
        if (length > 0)
            return count - length;
    }
    return window.count;
}

/* matches[back]: how long a suffix of the window also ends `back` tokens earlier. This is the
 * Z-algorithm, run backwards. */
static void match_suffixes(dsv4_history window, uint32_t *matches)
{
    const int32_t *last = window.tokens + window.count - 1;
    size_t known_start = 0, known_end = 0;
    for (size_t back = 1; back < window.count; back++) {
        size_t length =
            back < known_end ? dsv4_min(matches[back - known_start], known_end - back) : 0;
        while (back + length < window.count && *(last - length) == *(last - back - length))
            length++;
        matches[back] = (uint32_t)length;
        if (back + length > known_end) {
            known_start = back;
            known_end = back + length;
        }
    }
}

static double dry_penalty(const dsv4_filter *filter, size_t excess)
{
    const double LN_FLOAT_MAX = 88.7228391, ln_base = dsv4_ln(filter->base);
    const double exponent = filter->base > 1.000001
                                ? fmin((double)excess, floor(LN_FLOAT_MAX / ln_base))
                                : (double)excess;
    return filter->value * dsv4_exp(exponent * ln_base);
}

void dsv4_apply_dry(dsv4_candidate_pool *pool, const dsv4_filter *filter, dsv4_history history,
                    const dsv4_repetition *repetition)
{
    const dsv4_history window = last_of(history, filter->last_n);
    if (window.count <= filter->allowed_length)
        return;
    const size_t longest = tokens_since_breaker(repetition, window);
    match_suffixes(window, repetition->matches);

    /* A mark is 1 more than the excess of the longest repeat that the token would extend. */
    uint32_t *marks = repetition->marks;
    for (size_t back = 1; back < window.count; back++) {
        const size_t length = dsv4_min(repetition->matches[back], longest);
        const int32_t next = window.tokens[window.count - back];
        if (length < filter->allowed_length || (size_t)next >= pool->vocabulary)
            continue;
        marks[next] = (uint32_t)dsv4_max(marks[next], length - filter->allowed_length + 1);
        dsv4_candidates_single_out(pool, next);
    }
    for (size_t i = 0; i < pool->list.count; i++) {
        dsv4_candidate *c = &pool->list.at[i];
        if (marks[c->token] > 0 && breaker_at(repetition, &c->token, 1) == 0)
            c->logit = dsv4_bounded_logit(c->logit - dry_penalty(filter, marks[c->token] - 1));
    }
    clear_marks(pool, window, marks);
}
