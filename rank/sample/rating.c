#include "rank/sample/rating.h"

#include "base/util.h"

/* Of equal logits the lower id comes first, as among the alternatives. */
static int32_t rank_of(const float *logits, size_t vocabulary, size_t token)
{
    const float own = logits[token];
    int32_t rank = 1;
    for (size_t t = 0; t < token; t++)
        rank += logits[t] >= own;
    for (size_t t = token + 1; t < vocabulary; t++)
        rank += logits[t] > own;
    return rank;
}

enum { ROWS_AT_ONCE = 128 };

typedef struct {
    const float *logits;
    size_t vocabulary;
    struct {
        int32_t token;
        size_t alternatives;
        dsv4_logprob *out;
    } rows[ROWS_AT_ONCE];
} rating_tasks;

/* A fault's status takes the place of the rank, negated. */
static void rate_row(const void *context, size_t row, size_t thread)
{
    (void)thread;
    const rating_tasks *t = context;
    const float *logits = t->logits + row * t->vocabulary;
    const dsv4_sample_fault fault = dsv4_logits_fault(logits, t->vocabulary, 0);
    dsv4_logprobs rating = {{fault.token, -(int32_t)fault.status}};
    if (fault.status == DSV4_SAMPLED) {
        dsv4_logprobs_of(logits, t->vocabulary, t->rows[row].token, t->rows[row].alternatives,
                         &rating);
        rating.chosen.rank = rank_of(logits, t->vocabulary, (size_t)t->rows[row].token);
    }
    dsv4_logprobs_pack(&rating, 1 + t->rows[row].alternatives, t->rows[row].out);
}

static void plan_row(dsv4_rater *r, rating_tasks *tasks, size_t row)
{
    while (r->done == r->step->segments[r->segment].rated.count) {
        r->start += r->step->segments[r->segment++].count;
        r->done = 0;
    }
    const dsv4_segment *s = &r->step->segments[r->segment];
    const size_t next = s->rated.first + ++r->done;
    tasks->rows[row].token = next < s->count ? r->step->tokens[r->start + next] : s->next_token;
    tasks->rows[row].alternatives = s->alternatives;
    tasks->rows[row].out = r->next;
    r->next += 1 + s->alternatives;
}

void dsv4_rate_rows(void *rater, const float *logits, size_t rows)
{
    dsv4_rater *r = rater;
    for (size_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        const size_t count = dsv4_min(ROWS_AT_ONCE, rows - first);
        rating_tasks tasks = {logits + first * r->vocabulary, r->vocabulary};
        for (size_t row = 0; row < count; row++)
            plan_row(r, &tasks, row);
        dsv4_pool_run(r->threads, count, rate_row, &tasks);
    }
}

size_t dsv4_rating_bytes(const dsv4_step *step)
{
    size_t count = 0;
    for (size_t i = 0; i < step->segment_count; i++)
        count += (size_t)step->segments[i].rated.count * (1 + step->segments[i].alternatives);
    return count * sizeof(dsv4_logprob);
}

dsv4_sample_fault dsv4_rating_fault(const dsv4_logprob *rating, size_t position)
{
    if (rating->rank > 0)
        return (dsv4_sample_fault){0};
    return (dsv4_sample_fault){(dsv4_sample_status)-rating->rank, rating->token,
                               (uint32_t)position};
}
