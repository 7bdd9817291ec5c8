#include "rank/engine/draft_length.h"

#include <math.h>

#include "base/util.h"

static const double FADE = 0.93;       /* for each round */
static const double LEAST_GAIN = 1.03; /* the costs are estimates, so a wider window must earn it */
static const double BIN_FADE = 0.99, BIN_PRIOR = 3; /* the second in drafts */
static const double TIME_FADE = 0.85, FIRST_WEIGHT = 0.1, LEAST_SLOPE = 0.1;
static const double MOST_SURPRISE =
    2; /* a step that is slower still was held up by something else */
enum { FIRST_REST = 4, LONGEST_REST = 64, FIRST_GAP = 2, LONGEST_GAP = 48, MOST_ATTEMPTS = 4 };

dsv4_draft_length dsv4_draft_length_start(size_t least, size_t most)
{
    return (dsv4_draft_length){
        least, most, .slope = 1, .weight = FIRST_WEIGHT, .all = {1.5, 2}, .rest = FIRST_REST};
}

/* ---- what a round costs ---- */

static double guessed_excess(const dsv4_draft_length *d, double drafts)
{
    const size_t whole = dsv4_min((size_t)drafts, DSV4_MAX_DRAFTS - 1);
    const double cost =
        d->costs[whole] + (drafts - (double)whole) * (d->costs[whole + 1] - d->costs[whole]);
    return cost / d->costs[d->least] - 1;
}

static double cost_of(const dsv4_draft_length *d, size_t drafts)
{
    return 1 + d->slope * guessed_excess(d, (double)drafts);
}

void dsv4_draft_length_time(dsv4_draft_length *d, double drafts, double seconds)
{
    const double excess = fmax(0, guessed_excess(d, drafts));
    const double expected = d->shortest * (1 + d->slope * excess);
    if (d->shortest > 0)
        seconds = fmin(seconds, MOST_SURPRISE * expected);
    if (drafts <= (double)d->least) {
        d->shortest = d->shortest > 0 ? (d->shortest + seconds) / 2 : seconds;
        if (d->since_narrowest > 0)
            d->timing_gap = dsv4_min(dsv4_max(2 * d->timing_gap, FIRST_GAP), LONGEST_GAP);
        d->since_narrowest = 0;
        return;
    }
    d->since_narrowest++;
    if (d->shortest == 0)
        return;
    /* Least squares, of a line through the narrowest round. */
    d->weight = TIME_FADE * d->weight + excess * excess;
    d->slope =
        fmax(LEAST_SLOPE,
             d->slope + excess * (seconds / d->shortest - 1 - d->slope * excess) / d->weight);
}

/* Prompts or forced drafts may keep every step from being a narrow one. */
static bool wants_timing(dsv4_draft_length *d)
{
    d->attempts = d->since_narrowest > d->timing_gap ? d->attempts + 1 : 0;
    if (d->attempts > MOST_ATTEMPTS) {
        d->attempts = d->since_narrowest = 0;
        d->timing_gap = LONGEST_GAP;
    }
    return d->attempts > 0;
}

void dsv4_draft_length_forget_times(dsv4_draft_length *d)
{
    d->shortest = 0;
    d->timing_gap = 0;
}

/* ---- what it yields ---- */

static size_t bin_of(float confidence)
{
    return dsv4_min((size_t)(DSV4_CONFIDENCE_BINS / (1 + exp(-(double)confidence))),
                    DSV4_CONFIDENCE_BINS - 1);
}

/* A confidence is trusted only as far as drafts have borne it out. */
static double chance_of(const dsv4_draft_length *d, float confidence)
{
    const size_t bin = bin_of(confidence);
    const double prior =
        (((double)bin + 0.5) / DSV4_CONFIDENCE_BINS + d->all.right / d->all.judged) / 2;
    return (d->by_confidence[bin].right + BIN_PRIOR * prior) /
           (d->by_confidence[bin].judged + BIN_PRIOR);
}

/* The drafts after a wrong one say nothing. A long rest leaves little evidence, but never none. */
void dsv4_draft_length_learn(dsv4_draft_length *d, const dsv4_drafts *drafts, size_t drafted,
                             size_t accepted)
{
    const size_t judged = dsv4_min(accepted + 1, drafted);
    const double fade = d->all.judged > 1 ? FADE : 1;
    d->all = (dsv4_draft_record){fade * d->all.right + (double)accepted,
                                 fade * d->all.judged + (double)judged};
    if (!d->has_confidences || judged == 0)
        return;
    for (dsv4_draft_record *bin = d->by_confidence; bin < d->by_confidence + DSV4_CONFIDENCE_BINS;
         bin++)
        *bin = (dsv4_draft_record){BIN_FADE * bin->right, BIN_FADE * bin->judged};
    for (size_t i = 0; i < judged && !isnan(drafts->confidences[i]); i++) {
        dsv4_draft_record *bin = &d->by_confidence[bin_of(drafts->confidences[i])];
        bin->right += i < accepted;
        bin->judged++;
    }
}

/* ---- the choice ---- */

/* If each draft is right with chance r, k of them yield 1 + r + ... + r^k tokens. */
static size_t most_gainful(const dsv4_draft_length *d, double *best_rate)
{
    const double chance = d->all.right / d->all.judged;
    size_t best = d->least;
    double tokens = 0, all_right = 1;
    *best_rate = 0;
    for (size_t k = 0; k <= d->most; k++) {
        tokens += all_right;
        all_right *= chance;
        if (k >= d->least && tokens / cost_of(d, k) > *best_rate * LEAST_GAIN) {
            *best_rate = tokens / cost_of(d, k);
            best = k;
        }
    }
    return best;
}

size_t dsv4_draft_length_choose(dsv4_draft_length *d)
{
    double rate;
    const size_t best = most_gainful(d, &rate);
    if (best > d->least) {
        d->rested = 0;
        d->rest = FIRST_REST;
        if (wants_timing(d))
            return d->least;
        return d->has_confidences ? d->most : best;
    }
    if (++d->rested <= d->rest)
        return d->least;
    d->rested = 0;
    d->rest = dsv4_min(2 * d->rest, LONGEST_REST);
    return dsv4_min(d->least + 1, d->most);
}

/* A draft stays if it adds as many tokens as its time would give at the best rate. */
void dsv4_draft_length_trim(dsv4_draft_length *d, dsv4_drafts *drafts)
{
    double rate, all_right = 1;
    const size_t usual = most_gainful(d, &rate);
    for (size_t i = 0; i < drafts->count; i++) {
        const float confidence = drafts->confidences[i];
        d->has_confidences |= !isnan(confidence);
        all_right *= isnan(confidence) ? 1 : chance_of(d, confidence);
        const bool pays = isnan(confidence)
                              ? !d->has_confidences || i < usual
                              : all_right >= rate * (cost_of(d, i + 1) - cost_of(d, i));
        if (i > d->least && !pays)
            drafts->count = i;
    }
}
