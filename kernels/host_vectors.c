/* Norms, rotations, and the making of cached vectors. */
#include <math.h>

#include "base/maths.h"
#include "kernels/host.h"

float dsv4_inverse_rms(const float *x, size_t size, float eps)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (double)x[i] * x[i];
    return (float)(1 / sqrt(sum / (double)size + eps));
}

void dsv4_normalise(const float *x, const float *weight, size_t size, float eps, float *out)
{
    const float scale = dsv4_inverse_rms(x, size, eps);
    for (size_t i = 0; i < size; i++)
        out[i] = x[i] * scale * weight[i];
}

void dsv4_rotation_at(const float *frequencies, size_t rope_size, size_t position,
                      dsv4_rotation *out)
{
    out->pairs = rope_size / 2;
    for (size_t i = 0; i < out->pairs; i++) {
        /* The model was trained with the angle rounded to float32. */
        const float angle = (float)position * frequencies[i];
        double sine, cosine;
        dsv4_sincos(angle, &sine, &cosine);
        out->sin[i] = (float)sine;
        out->cos[i] = (float)cosine;
    }
}

void dsv4_rotate(const dsv4_rotation *rotation, float direction, float *vector, size_t size)
{
    float *tail = vector + size - 2 * rotation->pairs;
    for (size_t i = 0; i < rotation->pairs; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): the tail lies in the vector
        const float a = tail[2 * i], b = tail[2 * i + 1];
        const float cosine = rotation->cos[i], sine = direction * rotation->sin[i];
        tail[2 * i] = a * cosine - b * sine;
        tail[2 * i + 1] = a * sine + b * cosine;
    }
}

/* `normed` may be NULL. */
static void cache_vector(const dsv4_shape *shape, const dsv4_cache_recipe *recipe,
                         const float *vector, size_t position, float *normed, uint8_t *stored)
{
    float work[DSV4_MAX_HEAD_SIZE];
    dsv4_rotation rotation;
    dsv4_normalise(vector, recipe->norm, recipe->format.size, shape->norm_eps, work);
    if (normed)
        memcpy(normed, work, recipe->format.size * sizeof *work);
    dsv4_rotation_at(recipe->frequencies, shape->rope_size, position, &rotation);
    dsv4_rotate(&rotation, 1, work, recipe->format.size);
    dsv4_cache_store(&recipe->format, work, stored);
}

void dsv4_pool_entry(const dsv4_compression *op, const dsv4_row *rows, size_t r, dsv4_part channels,
                     float *entry)
{
    const size_t end = channels.first + channels.count, span = dsv4_pooled_span(op, &rows[r]);
    float top[DSV4_MAX_HEAD_SIZE], total[DSV4_MAX_HEAD_SIZE];
    for (size_t c = channels.first; c < end; c++) {
        top[c] = -INFINITY;
        total[c] = entry[c] = 0;
    }
    for (size_t back = span; back-- > 0;) {
        const dsv4_pooled_item item = dsv4_pooled(op, rows, r, back);
        for (size_t c = channels.first; c < end; c++) {
            const float score = dsv4_pooled_score(&item, c);
            top[c] = score > top[c] ? score : top[c];
        }
    }
    for (size_t back = span; back-- > 0;) {
        const dsv4_pooled_item item = dsv4_pooled(op, rows, r, back);
        for (size_t first = channels.first; first < end; first += DSV4_EXP_BLOCK) {
            const size_t count = dsv4_min(DSV4_EXP_BLOCK, end - first);
            double shares[DSV4_EXP_BLOCK] = {0};
            for (size_t i = 0, c = first; i < count; i++, c++) {
                const float below = dsv4_pooled_score(&item, c) - top[c];
                shares[i] = below < DSV4_EXP_FLOOR ? DSV4_EXP_FLOOR : below; /* keeps a NaN */
            }
            dsv4_exp_block(shares);
            for (size_t i = 0, c = first; i < count; i++, c++) {
                total[c] += (float)shares[i];
                entry[c] += (float)shares[i] * item.values[c];
            }
        }
    }
    for (size_t c = channels.first; c < end; c++)
        entry[c] /= total[c];
}

static void compress_row(const dsv4_shape *shape, const dsv4_compression *op, const dsv4_row *rows,
                         size_t r)
{
    const size_t size = op->recipe.format.size;
    float entry[DSV4_MAX_HEAD_SIZE], *normed = op->normed ? op->normed + r * size : NULL;
    if (dsv4_finishes_group(&op->entries, &rows[r])) {
        const size_t index = dsv4_paged_count(&op->entries, &rows[r]) - 1;
        if (!op->pooled)
            dsv4_pool_entry(op, rows, r, (dsv4_part){0, size}, entry);
        cache_vector(shape, &op->recipe, op->pooled ? op->pooled + r * size : entry,
                     index * op->entries.ratio, normed,
                     dsv4_paged_item(&op->entries, &rows[r], index));
    } else if (normed) {
        memset(normed, 0, size * sizeof *normed);
    }
}

void dsv4_update_cache(const dsv4_shape *shape, const dsv4_cache_update *op, const dsv4_row *rows,
                       size_t r, size_t kind)
{
    if (kind > 0)
        compress_row(shape, &op->compressions[kind - 1], rows, r);
    else if (op->vectors)
        cache_vector(shape, &op->recipe, op->vectors + r * shape->head_size,
                     (size_t)rows[r].position, NULL, op->window.fresh + r * op->window.item_bytes);
}
