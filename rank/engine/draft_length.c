#include "rank/engine/draft_length.h"

#include "base/util.h"

static const double FADE = 0.93;       /* for each round */
static const double LEAST_GAIN = 1.03; /* the costs are estimates, so a wider window must earn it */
enum { FIRST_REST = 4, LONGEST_REST = 64 };

dsv4_draft_length dsv4_draft_length_start(size_t least, size_t most)
{
    return (dsv4_draft_length){least, most, .right = 1.5, .judged = 2, .rest = FIRST_REST};
}

/* If each draft is right with chance r, k of them yield 1 + r + ... + r^k tokens. */
static size_t most_gainful(const dsv4_draft_length *draft_length)
{
    const double chance = draft_length->right / draft_length->judged;
    size_t best = draft_length->least;
    double best_rate = 0, tokens = 0, all_right = 1;
    for (size_t k = 0; k <= draft_length->most; k++) {
        tokens += all_right;
        all_right *= chance;
        if (k >= draft_length->least && tokens / draft_length->costs[k] > best_rate * LEAST_GAIN) {
            best_rate = tokens / draft_length->costs[k];
            best = k;
        }
    }
    return best;
}

size_t dsv4_draft_length_choose(dsv4_draft_length *draft_length)
{
    const size_t best = most_gainful(draft_length);
    if (best > 0) {
        draft_length->rested = 0;
        draft_length->rest = FIRST_REST;
        return best;
    }
    if (++draft_length->rested <= draft_length->rest)
        return 0;
    draft_length->rested = 0;
    draft_length->rest = dsv4_min(2 * draft_length->rest, LONGEST_REST);
    return dsv4_min(1, draft_length->most);
}

/* The drafts after a wrong one say nothing. A long rest leaves little evidence, but never none. */
void dsv4_draft_length_learn(dsv4_draft_length *draft_length, size_t drafted, size_t accepted)
{
    const double fade = draft_length->judged > 1 ? FADE : 1;
    draft_length->right = fade * draft_length->right + (double)accepted;
    draft_length->judged = fade * draft_length->judged + (double)dsv4_min(accepted + 1, drafted);
}
