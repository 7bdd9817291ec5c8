#include "rank/sample/logprobs.h"

#include "base/maths.h"

/* The likeliest `most`, and of equal ones the lowest ids. For now they hold their logits. */
static void find_leaders(const float *logits, size_t vocabulary, size_t most, dsv4_logprobs *out)
{
    float least = -INFINITY;
    out->top_count = 0;
    for (size_t token = 0; token < vocabulary; token++) {
        if (!(logits[token] > least))
            continue;
        out->top_count += out->top_count < most;
        size_t place = out->top_count - 1;
        for (; place > 0 && out->top[place - 1].logprob < logits[token]; place--)
            out->top[place] = out->top[place - 1];
        out->top[place] = (dsv4_logprob){(int32_t)token, .logprob = logits[token]};
        least = out->top_count == most ? (float)out->top[most - 1].logprob : least;
    }
}

/* Summed in the order of the tokens. A pass covers many blocks, so that their exponentials overlap
 * and no wide load waits for the narrow stores just before it. */
static double sum_of_exps(const float *logits, size_t vocabulary, double top)
{
    double total = 0, pass[16 * DSV4_EXP_BLOCK];
    for (size_t first = 0; first < vocabulary; first += DSV4_COUNT(pass)) {
        const size_t count = dsv4_min(DSV4_COUNT(pass), vocabulary - first);
        for (size_t i = 0; i < count; i++) {
            const double x = logits[first + i] - top;
            pass[i] = x > DSV4_EXP_FLOOR ? x : DSV4_EXP_FLOOR;
        }
        for (size_t i = count; i % DSV4_EXP_BLOCK != 0; i++)
            pass[i] = DSV4_EXP_FLOOR;
        for (size_t i = 0; i < count; i += DSV4_EXP_BLOCK)
            dsv4_exp_block(pass + i);
        for (size_t i = 0; i < count; i++)
            total += pass[i];
    }
    return total;
}

void dsv4_logprobs_of(const float *logits, size_t vocabulary, int32_t chosen, size_t alternatives,
                      dsv4_logprobs *out)
{
    find_leaders(logits, vocabulary, dsv4_max(1, dsv4_min(alternatives, DSV4_MAX_ALTERNATIVES)),
                 out);
    const double top = out->top_count > 0 ? out->top->logprob : -INFINITY;
    const double ln_total = dsv4_ln(sum_of_exps(logits, vocabulary, top));
    out->chosen = (dsv4_logprob){chosen, .logprob = logits[chosen] - top - ln_total};
    out->top_count = dsv4_min(out->top_count, alternatives);
    for (size_t i = 0; i < out->top_count; i++)
        out->top[i] =
            (dsv4_logprob){out->top[i].token, (int32_t)i + 1, out->top[i].logprob - top - ln_total};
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
