/* What a row reads and how it chooses: the rules that every back end shares. */
#ifndef DSV4_KERNELS_ROWS_H
#define DSV4_KERNELS_ROWS_H

#include "kernels/ops.h"

/* An integer that orders as the score does, with -0 equal to +0 and every NaN on top. */
DSV4_INLINE uint32_t dsv4_rank_of(float score)
{
    const uint32_t bits = dsv4_float_bits(score + 0.0f);
    return isnan(score) ? UINT32_MAX : bits ^ ((0 - (bits >> 31)) | 0x80000000u);
}

DSV4_INLINE float dsv4_mean_of_streams(const float *first, size_t hidden)
{
    return ((first[0] + first[hidden]) + (first[2 * hidden] + first[3 * hidden])) /
           (float)DSV4_STREAMS;
}

/* How many pending items the entry that a row finishes pools. */
DSV4_INLINE size_t dsv4_pooled_span(const dsv4_compression *op, const dsv4_row *row)
{
    return dsv4_min((op->overlap ? 2 : 1) * op->entries.ratio, (size_t)row->position + 1);
}

typedef struct {
    const float *values, *scores, *bias; /* the last may be NULL */
} dsv4_pooled_item;

DSV4_INLINE float dsv4_pooled_score(const dsv4_pooled_item *item, size_t c)
{
    return item->bias ? item->scores[c] + item->bias[c] : item->scores[c];
}

/* The part of the pending item `back` positions before row r that r's entry pools. */
DSV4_INLINE dsv4_pooled_item dsv4_pooled(const dsv4_compression *op, const dsv4_row *rows, size_t r,
                                         size_t back)
{
    const size_t size = op->recipe.format.size, ratio = op->entries.ratio;
    const size_t width = op->overlap ? 2 * size : size;
    const size_t half = op->overlap && back < ratio ? size : 0;
    const float *item = (const float *)dsv4_ring_item(&op->pending, rows, r, back);
    const size_t bias_at = (ratio - 1 - back % ratio) * width + half;
    const dsv4_pooled_item pooled = {item + half, item + width + half,
                                     op->position_bias ? op->position_bias + bias_at : NULL};
    return pooled;
}

/* The entries that a row picks among, numbered in ascending order. */
typedef struct {
    size_t count;
    const int32_t *blocks; /* NULL: they are all that it can see */
    size_t block_size;
} dsv4_contenders;

/* Candidates that leave nothing out are not read, so they need not cross a cut. */
DSV4_INLINE dsv4_contenders dsv4_contenders_of(const dsv4_shape *shape, const dsv4_selection *op,
                                               const dsv4_row *rows, size_t r)
{
    const size_t blocks = shape->candidate_blocks, size = shape->candidate_size;
    dsv4_contenders out = {dsv4_paged_count(&op->keys, &rows[r]), NULL, size};
    if (op->candidates && !op->makes_candidates && out.count > blocks * size) {
        out.count = (blocks - 1) * size + (out.count - 1) % size + 1; /* the last is the newest */
        out.blocks = op->candidates + r * blocks;
    }
    return out;
}

DSV4_INLINE size_t dsv4_contender(const dsv4_contenders *among, size_t i)
{
    const size_t size = among->block_size;
    return among->blocks ? (size_t)among->blocks[i / size] * size + i % size : i;
}

/* What the sigmoid of an Engram gate is taken of. */
DSV4_INLINE float dsv4_signed_root(float agreement)
{
    const float magnitude = fabsf(agreement);
    return copysignf(sqrtf(magnitude < 1e-6f ? 1e-6f : magnitude), agreement);
}

/* The vectors that a row attends to: its window from oldest to newest, then its entries. */
typedef struct {
    size_t in_window, total;
} dsv4_attended;

DSV4_INLINE dsv4_attended dsv4_attended_by(const dsv4_shape *shape, const dsv4_attention *op,
                                           const dsv4_row *row)
{
    const size_t segment = (size_t)row->earlier + 1 + (size_t)row->later;
    const size_t in_window =
        op->whole_segment
            ? dsv4_min((size_t)(row->position - row->earlier), shape->window) + segment
            : dsv4_min((size_t)row->position + 1, shape->window);
    const size_t entries = dsv4_paged_count(&op->entries, row);
    const dsv4_attended attended = {
        in_window, in_window + (op->topk_indices ? dsv4_min(entries, shape->index_topk) : entries)};
    return attended;
}

DSV4_INLINE const dsv4_cache_format *dsv4_attended_format(const dsv4_attention *op,
                                                          dsv4_attended attended, size_t i)
{
    return i < attended.in_window ? &op->window_format : &op->entry_format;
}

DSV4_INLINE const uint8_t *dsv4_attended_item(const dsv4_shape *shape, const dsv4_attention *op,
                                              const dsv4_row *rows, size_t r,
                                              dsv4_attended attended, size_t i)
{
    const size_t newest = op->whole_segment ? r + (size_t)rows[r].later : r;
    if (i < attended.in_window)
        return dsv4_ring_item(&op->window, rows, newest, attended.in_window - 1 - i);
    i -= attended.in_window;
    return dsv4_paged_item(&op->entries, &rows[r],
                           op->topk_indices ? (size_t)op->topk_indices[r * shape->index_topk + i]
                                            : i);
}

#endif
