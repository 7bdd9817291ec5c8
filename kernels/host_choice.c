/* Choosing experts and entries. */
#include <math.h>

#include "base/maths.h"
#include "kernels/host.h"

void dsv4_top_k(const float *scores, size_t count, size_t wanted, int32_t *indices)
{
    if (count <= wanted) {
        for (size_t i = 0; i < count; i++)
            indices[i] = (int32_t)i;
        return;
    }
    /* Radix selection finds the lowest winning rank, a byte at a time, in linear time. */
    uint32_t threshold = 0, known = 0;
    size_t ties = wanted;
    for (int shift = 24; shift >= 0; shift -= 8) {
        uint32_t histogram[256] = {0};
        for (size_t i = 0; i < count; i++) {
            const uint32_t rank = dsv4_rank_of(scores[i]);
            histogram[rank >> shift & 255] += (rank & known) == threshold;
        }
        uint32_t byte = 255;
        for (; histogram[byte] < ties; byte--)
            ties -= histogram[byte];
        threshold |= byte << shift;
        known |= 255u << shift;
        if (histogram[byte] == ties) /* all of them win */
            break;
    }
    /* Without branches, which would be mispredicted half the time. */
    for (size_t i = 0, found = 0; i < count && found < wanted; i++) {
        const uint32_t rank = dsv4_rank_of(scores[i]) & known;
        const bool tie_wins = (rank == threshold) & (ties > 0);
        indices[found] = (int32_t)i;
        found += (rank > threshold) | tie_wins;
        ties -= tie_wins;
    }
}

/* The newest block always, and the best of the others, by their highest scores. */
static void choose_candidates(const dsv4_shape *shape, float *scores, size_t count,
                              int32_t *candidates, dsv4_top_k_finder *top_k)
{
    const size_t size = shape->candidate_size, older = (count - 1) / size;
    const size_t wanted = dsv4_min(older, shape->candidate_blocks - 1);
    for (size_t b = 0; wanted < older && b < older; b++) {
        float best = scores[b * size];
        for (size_t j = b * size + 1; j < (b + 1) * size; j++)
            best = dsv4_rank_of(scores[j]) > dsv4_rank_of(best) ? scores[j] : best;
        scores[b] = best;
    }
    top_k(scores, older, wanted, candidates);
    candidates[wanted] = (int32_t)older;
}

void dsv4_topk_row(const dsv4_shape *shape, const dsv4_selection *op, const dsv4_row *rows,
                   size_t r, float *scores, dsv4_top_k_finder *top_k)
{
    const dsv4_contenders among = dsv4_contenders_of(shape, op, rows, r);
    int32_t *topk_indices = op->topk_indices + r * shape->index_topk;
    top_k(scores, among.count, shape->index_topk, topk_indices);
    for (size_t i = 0; among.blocks && i < shape->index_topk; i++)
        topk_indices[i] = (int32_t)dsv4_contender(&among, (size_t)topk_indices[i]);
    if (op->makes_candidates && among.count > 0)
        choose_candidates(shape, scores, among.count, op->candidates + r * shape->candidate_blocks,
                          top_k);
}

/* sqrt(softplus(z)) */
static float affinity(float z)
{
    const double softplus = z > 20 ? z : z < -20 ? dsv4_exp(z) : dsv4_ln(1 + dsv4_exp(z));
    return (float)sqrt(softplus);
}

void dsv4_score_experts(const dsv4_routing *op, size_t r, dsv4_part experts, float *scores)
{
    for (size_t e = experts.first; !op->table && e < experts.first + experts.count; e++)
        scores[e] = affinity(op->logits[r * op->experts + e]) + op->bias[e];
}

void dsv4_route_row(const dsv4_shape *shape, const dsv4_routing *op, const dsv4_row *rows, size_t r,
                    const float *scores)
{
    const size_t active = op->active_experts;
    const float *logits = op->logits + r * op->experts;
    int32_t *chosen = op->chosen + r * active;
    float *weights = op->weights + r * active;

    if (op->table)
        memcpy(chosen, op->table + (size_t)rows[r].token * active, active * sizeof *chosen);
    else
        dsv4_top_k(scores, op->experts, active, chosen);

    float total = 1e-20f; /* for when every affinity underflows */
    for (size_t i = 0; i < active; i++) {
        weights[i] = affinity(logits[chosen[i]]);
        total += weights[i];
    }
    for (size_t i = 0; i < active; i++)
        weights[i] = (op->raw_weights ? weights[i] : weights[i] / total) * shape->route_scale;
}
