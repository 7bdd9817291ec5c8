/* What the two back ends that run in host memory, `ref` and `cpu`, have in common: memory, and
 * the arithmetic that is too small or too irregular to vectorise. None of it calls libm's
 * transcendental functions, so its bits are the same on every machine. */
#ifndef DSV4_KERNELS_HOST_H
#define DSV4_KERNELS_HOST_H

#include "base/arena.h"
#include "base/util.h"
#include "kernels/backend.h"

typedef struct {
    dsv4_backend base;
    dsv4_arena arena;
} dsv4_host;

/* Fills the operations that only move memory. */
void dsv4_host_init(dsv4_host *host, const dsv4_shape *shape);

/* 1 / sqrt(mean of squares + eps) */
float dsv4_inverse_rms(const float *x, size_t size, float eps);

/* out = weight * x / rms(x), in place if the caller likes. */
void dsv4_normalise(const float *x, const float *weight, size_t size, float eps, float *out);

typedef struct {
    size_t pairs;
    float cos[DSV4_MAX_HEAD_SIZE / 2], sin[DSV4_MAX_HEAD_SIZE / 2];
} dsv4_rotation;

void dsv4_rotation_at(const float *frequencies, size_t rope_size, size_t position,
                      dsv4_rotation *out);

/* Turns the vector's tail forward (direction 1) or back (-1). */
void dsv4_rotate(const dsv4_rotation *rotation, float direction, float *vector, size_t size);

/* In place: from mixer->fn times the streams, and their inverse RMS, to the coefficients. */
void dsv4_mix_coefficients(const dsv4_shape *shape, const dsv4_mixer *mixer, float inverse_rms,
                           float *mix);

/* The indices, ascending, of the min(count, wanted) highest scores. The lower index wins a tie. */
void dsv4_top_k(const float *scores, size_t count, size_t wanted, int32_t *indices);

/* Row r's share of an operation. Different rows may run at the same time. */
typedef void dsv4_row_task(const dsv4_shape *shape, const dsv4_row *rows, size_t r,
                           const void *operation);
dsv4_row_task dsv4_update_window_row; /* of a dsv4_window_update */
dsv4_row_task dsv4_compress_row;      /* of a dsv4_compression */
dsv4_row_task dsv4_route_row;         /* of a dsv4_routing */

/* The vectors that a row attends to: its window from oldest to newest, then its entries. */
typedef struct {
    size_t in_window, total;
} dsv4_attended;

static inline dsv4_attended dsv4_attended_by(const dsv4_shape *shape, const dsv4_attention *op,
                                             const dsv4_row *row)
{
    const size_t in_window = dsv4_min((size_t)row->position + 1, shape->window);
    const size_t entries = dsv4_paged_count(&op->entries, row);
    return (dsv4_attended){
        in_window, in_window + (op->picks ? dsv4_min(entries, shape->index_picks) : entries)};
}

static inline const uint8_t *dsv4_attended_item(const dsv4_shape *shape, const dsv4_attention *op,
                                                const dsv4_row *rows, size_t r,
                                                dsv4_attended attended, size_t i)
{
    if (i < attended.in_window)
        return dsv4_ring_item(&op->window, rows, r, attended.in_window - 1 - i);
    i -= attended.in_window;
    return dsv4_paged_item(&op->entries, &rows[r],
                           op->picks ? (size_t)op->picks[r * shape->index_picks + i] : i);
}

#endif
