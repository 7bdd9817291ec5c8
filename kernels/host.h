/* What the two back ends that run in host memory, `ref` and `cpu`, have in common: memory, and
 * the arithmetic that is too small or too irregular to vectorise. None of it calls libm's
 * transcendental functions, so its bits are the same on every machine. */
#ifndef DSV4_KERNELS_HOST_H
#define DSV4_KERNELS_HOST_H

#include "base/arena.h"
#include "base/util.h"
#include "kernels/backend.h"
#include "kernels/cpu/pool.h"
#include "kernels/rows.h"

typedef struct {
    dsv4_backend base;
    dsv4_arena arena;
    const dsv4_exchange *exchange;
    dsv4_pool *pool;    /* the back end's, if it has threads */
    dsv4_status status; /* of the first gather that failed */
    dsv4_error fault;
} dsv4_host;

/* Fills the operations that compute next to nothing. The back end frees the arena in `destroy`. */
void dsv4_host_init(dsv4_host *host, const dsv4_shape *shape, const dsv4_backend_options *options);

void dsv4_host_gather(dsv4_backend *backend, size_t rows, const dsv4_divided *arrays, size_t count);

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

/* In place: from mixer->fn times a row's streams, and their inverse RMS, to the coefficients.
 * `weights` receives those with which the streams are summed. `carried` may be NULL. */
void dsv4_mix_coefficients(const dsv4_shape *shape, const dsv4_mixer *mixer, float inverse_rms,
                           float *carried, float *mix, float weights[DSV4_STREAMS]);

/* The share of Engram's value for a stream, from the sum of stream * gate * key and the inverse RMS
 * of stream and key. */
float dsv4_engram_share(float sum, float stream_scale, float key_scale, size_t hidden);

/* The indices, ascending, of the min(count, wanted) highest scores. The lower index wins a tie. */
typedef void dsv4_top_k_finder(const float *scores, size_t count, size_t wanted, int32_t *indices);
dsv4_top_k_finder dsv4_top_k;

/* Row r's share of an operation. Different rows may run at the same time. */
void dsv4_embed_row(const dsv4_matrix *table, const dsv4_row *rows, size_t r, float *streams,
                    float *carried);

/* Kind 0 is the window, and the compressions follow. */
void dsv4_update_cache(const dsv4_shape *shape, const dsv4_cache_update *op, const dsv4_row *rows,
                       size_t r, size_t kind);
/* A softmax over the pending items, for each channel apart. */
void dsv4_pool_entry(const dsv4_compression *op, const dsv4_row *rows, size_t r, dsv4_part channels,
                     float *entry);

/* `scores` are those of the row's contenders, unless it takes them all. They are used up. */
void dsv4_topk_row(const dsv4_shape *shape, const dsv4_selection *op, const dsv4_row *rows,
                   size_t r, float *scores, dsv4_top_k_finder *top_k);

/* Unless the routing is by token, a row's scores[experts] come first. */
void dsv4_score_experts(const dsv4_routing *op, size_t r, dsv4_part experts, float *scores);
void dsv4_route_row(const dsv4_shape *shape, const dsv4_routing *op, const dsv4_row *rows, size_t r,
                    const float *scores);

#endif
