#include "rank/sample/logprobs.h"

#include "base/maths.h"

void dsv4_logprobs_of(dsv4_candidate_pool *scratch, const float *logits, int32_t chosen,
                      size_t alternatives, dsv4_logprobs *out)
{
    dsv4_candidates_load(scratch, logits);
    const dsv4_softmax softmax = dsv4_candidates_softmax(scratch);
    const double ln_total = dsv4_ln(softmax.total);
    out->chosen = (dsv4_logprob){chosen, logits[chosen] - softmax.top - ln_total};
    out->top_count = 0;
    if (alternatives == 0)
        return;

    dsv4_candidates_load(scratch, logits); /* unlisted, the first few are quicker to find */
    dsv4_candidates_keep_first(scratch, dsv4_min(alternatives, DSV4_MAX_ALTERNATIVES));
    const dsv4_candidates top = dsv4_first_sorted(scratch->list, SIZE_MAX);
    for (size_t i = 0; i < top.count; i++)
        out->top[i] = (dsv4_logprob){top.at[i].token, top.at[i].logit - softmax.top - ln_total};
    out->top_count = top.count;
}

void dsv4_logprobs_pack(const dsv4_logprobs *from, size_t columns, dsv4_logprob *row)
{
    row[0] = from->chosen;
    for (size_t j = 0; j + 1 < columns; j++)
        row[1 + j] = j < from->top_count ? from->top[j] : (dsv4_logprob){-1};
}

dsv4_logprobs dsv4_logprobs_unpack(const dsv4_logprob *row, size_t columns)
{
    dsv4_logprobs out = {row[0]};
    for (size_t j = 1; j < columns && row[j].token >= 0; j++)
        out.top[out.top_count++] = row[j];
    return out;
}
