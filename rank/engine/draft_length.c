#include "rank/engine/draft_length.h"

#include "base/util.h"

static const double FADE = 0.93;       /* for each round */
static const double LEAST_GAIN = 1.03; /* the costs are estimates, so a wider window must earn it */
enum { FIRST_REST = 4, LONGEST_REST = 64 };

dsv4_pacer dsv4_pacer_start(size_t least, size_t most)
{
    return (dsv4_pacer){least, most, .right = 1.5, .judged = 2, .rest = FIRST_REST};
}

/* If each draft is right with chance r, k of them yield 1 + r + ... + r^k tokens. */
static size_t most_gainful(const dsv4_pacer *pacer)
{
    const double chance = pacer->right / pacer->judged;
    size_t best = pacer->least;
    double best_rate = 0, tokens = 0, all_right = 1;
    for (size_t k = 0; k <= pacer->most; k++) {
        tokens += all_right;
        all_right *= chance;
        if (k >= pacer->least && tokens / pacer->costs[k] > best_rate * LEAST_GAIN) {
            best_rate = tokens / pacer->costs[k];
            best = k;
        }
    }
    return best;
}

size_t dsv4_pacer_choose(dsv4_pacer *pacer)
{
    const size_t best = most_gainful(pacer);
    if (best > 0) {
        pacer->rested = 0;
        pacer->rest = FIRST_REST;
        return best;
    }
    if (++pacer->rested <= pacer->rest)
        return 0;
    pacer->rested = 0;
    pacer->rest = dsv4_min(2 * pacer->rest, LONGEST_REST);
    return dsv4_min(1, pacer->most);
}

/* The drafts after a wrong one say nothing. A long rest leaves little evidence, but never none. */
void dsv4_pacer_learn(dsv4_pacer *pacer, size_t drafted, size_t accepted)
{
    const double fade = pacer->judged > 1 ? FADE : 1;
    pacer->right = fade * pacer->right + (double)accepted;
    pacer->judged = fade * pacer->judged + (double)dsv4_min(accepted + 1, drafted);
}
