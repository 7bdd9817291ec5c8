#include "kernels/ref/ref.h"

#include <math.h>
#include <stdlib.h>

#include "base/maths.h"
#include "kernels/host.h"

typedef struct {
    dsv4_host host;
    float *weight_row;    /* one decoded row of any matrix */
    float *gate, *up;     /* [expert_size] */
    float *expert_output; /* [hidden] */
    float *index_queries; /* [index_heads][index_size] */
    float *index_scores;  /* [max_entries] */
} ref_backend;

/* Sums are kept in double, so that their order hardly matters. */
static float dot(const float *a, const float *b, size_t size)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (double)a[i] * b[i];
    return (float)sum;
}

static void multiply(dsv4_backend *backend, size_t rows, const dsv4_product *products, size_t count)
{
    float *weights = ((ref_backend *)backend)->weight_row;
    for (const dsv4_product *p = products; p < products + count; p++)
        for (size_t n = 0; n < p->outputs; n++) {
            dsv4_matrix_row(p->matrix, p->first_output + n, weights);
            for (size_t r = 0; r < rows; r++)
                p->y[r * p->y_stride + n] = dot(weights, p->x + r * p->x_stride, p->matrix->cols);
        }
}

static void apply(dsv4_backend *backend, size_t rows, const dsv4_matrix *matrix, const float *x,
                  float *y, size_t y_stride)
{
    const dsv4_product product = {.matrix = matrix,
                                  .first_output = 0,
                                  .outputs = matrix->rows,
                                  .x = x,
                                  .x_stride = matrix->cols,
                                  .y = y,
                                  .y_stride = y_stride};
    multiply(backend, rows, &product, 1);
}

static void normalise(dsv4_backend *backend, size_t rows, const float *weight, size_t size,
                      float *x)
{
    for (size_t r = 0; r < rows; r++)
        dsv4_normalise(x + r * size, weight, size, backend->shape.norm_eps, x + r * size);
}

static void mix_in(dsv4_backend *backend, size_t rows, const dsv4_mixer *mixer,
                   const float *streams, float *carried, float *mix, float *x)
{
    const dsv4_shape *shape = &backend->shape;
    const size_t hidden = shape->hidden, width = DSV4_STREAMS * hidden;
    apply(backend, rows, &mixer->fn, streams, mix, DSV4_MIX_SIZE);
    for (size_t r = 0; r < rows; r++, streams += width, mix += DSV4_MIX_SIZE) {
        float weights[DSV4_STREAMS];
        dsv4_mix_coefficients(shape, mixer, dsv4_inverse_rms(streams, width, shape->norm_eps),
                              carried ? carried + r * DSV4_STREAMS : NULL, mix, weights);
        for (size_t c = 0; c < hidden; c++) {
            double sum = 0;
            for (size_t i = 0; i < DSV4_STREAMS; i++)
                sum += (double)weights[i] * streams[i * hidden + c];
            x[r * hidden + c] = (float)sum;
        }
    }
    if (mixer->norm)
        normalise(backend, rows, mixer->norm, hidden, x);
}

static void mix_out(dsv4_backend *backend, size_t rows, const float *mix, const float *y,
                    float *streams)
{
    const size_t hidden = backend->shape.hidden;
    for (size_t r = 0; r < rows; r++, streams += DSV4_STREAMS * hidden, mix += DSV4_MIX_SIZE)
        for (size_t c = 0; c < hidden; c++) {
            double sums[DSV4_STREAMS];
            for (size_t j = 0; j < DSV4_STREAMS; j++) {
                sums[j] = (double)mix[DSV4_MIX_POST + j] * y[r * hidden + c];
                for (size_t i = 0; i < DSV4_STREAMS; i++)
                    sums[j] += (double)mix[DSV4_MIX_CARRY + i * DSV4_STREAMS + j] *
                               streams[i * hidden + c];
            }
            for (size_t j = 0; j < DSV4_STREAMS; j++)
                streams[j * hidden + c] = (float)sums[j];
        }
}

static void engram_gate(dsv4_backend *backend, size_t rows, const float *gate,
                        const float *engram_kv, float *streams)
{
    const size_t hidden = backend->shape.hidden;
    const float eps = backend->shape.norm_eps;
    for (size_t r = 0; r < rows; r++, engram_kv += (DSV4_STREAMS + 1) * hidden)
        for (size_t i = 0; i < DSV4_STREAMS; i++, streams += hidden) {
            const float *key = engram_kv + i * hidden, *value = engram_kv + DSV4_STREAMS * hidden;
            double sum = 0;
            for (size_t c = 0; c < hidden; c++)
                sum += (double)streams[c] * gate[i * hidden + c] * key[c];
            const float share =
                dsv4_engram_share((float)sum, dsv4_inverse_rms(streams, hidden, eps),
                                  dsv4_inverse_rms(key, hidden, eps), hidden);
            for (size_t c = 0; c < hidden; c++)
                streams[c] += share * value[c];
        }
}

static void update_caches(dsv4_backend *backend, dsv4_rows rows, const dsv4_cache_update *op)
{
    for (size_t r = 0; r < rows.count; r++)
        for (size_t kind = 0; kind <= op->compression_count; kind++)
            dsv4_update_cache(&backend->shape, op, rows.at, r, kind);
}

static void select_entries(dsv4_backend *backend, dsv4_rows rows, const dsv4_selection *op)
{
    ref_backend *ref = (ref_backend *)backend;
    const dsv4_shape *shape = &backend->shape;
    const size_t heads = shape->index_heads, size = shape->index_size;
    dsv4_rotation rotation;
    float key[DSV4_MAX_HEAD_SIZE];

    for (size_t r = 0; r < rows.count; r++) {
        dsv4_rotation_at(op->frequencies, shape->rope_size, (size_t)rows.at[r].position, &rotation);
        memcpy(ref->index_queries, op->queries + r * heads * size, heads * size * sizeof(float));
        for (size_t h = 0; h < heads; h++) {
            dsv4_rotate(&rotation, 1, ref->index_queries + h * size, size);
            dsv4_cache_round(&op->format, ref->index_queries + h * size);
        }
        /* The model also divides every score by one constant, which changes no choice. */
        const dsv4_contenders among = dsv4_contenders_of(shape, op, rows.at, r);
        for (size_t j = 0; j < among.count; j++) {
            dsv4_cache_load(&op->format,
                            dsv4_paged_item(&op->keys, &rows.at[r], dsv4_contender(&among, j)),
                            key);
            double score = 0;
            for (size_t h = 0; h < heads; h++)
                score += (double)op->weights[r * heads + h] *
                         fmaxf(0, dot(ref->index_queries + h * size, key, size));
            ref->index_scores[j] = (float)score;
        }
        dsv4_topk_row(shape, op, rows.at, r, ref->index_scores, dsv4_top_k);
    }
}

/* Replaces a rotated query by the softmax-weighted mean of the vectors that it attends to. */
static void attend_head(const dsv4_shape *shape, const dsv4_attention *op, const dsv4_row *rows,
                        size_t r, float sink, float *head)
{
    const size_t size = shape->head_size;
    const dsv4_attended attended = dsv4_attended_by(shape, op, &rows[r]);
    float vector[DSV4_MAX_HEAD_SIZE];
    double sums[DSV4_MAX_HEAD_SIZE];
    memset(sums, 0, size * sizeof *sums);

    double top = sink, total = 1; /* the sink takes a share but brings no value */
    for (size_t i = 0; i < attended.total; i++) {
        dsv4_cache_load(dsv4_attended_format(op, attended, i),
                        dsv4_attended_item(shape, op, rows, r, attended, i), vector);
        const double logit = dot(head, vector, size) / sqrt((double)size);
        const double new_top = fmax(top, logit);
        const double fade = dsv4_exp(top - new_top), share = dsv4_exp(logit - new_top);
        for (size_t c = 0; c < size; c++)
            sums[c] = sums[c] * fade + share * vector[c];
        total = total * fade + share;
        top = new_top;
    }
    for (size_t c = 0; c < size; c++)
        head[c] = (float)(sums[c] / total);
}

static void attend(dsv4_backend *backend, dsv4_rows rows, const dsv4_attention *op)
{
    const dsv4_shape *shape = &backend->shape;
    const size_t size = shape->head_size;
    dsv4_rotation rotation;
    for (size_t r = 0; r < rows.count; r++) {
        dsv4_rotation_at(op->frequencies, shape->rope_size, (size_t)rows.at[r].position, &rotation);
        for (size_t h = 0; h < op->head_count; h++) {
            float *head = op->heads + (r * op->head_count + h) * size;
            const float scale =
                op->plain_queries ? 1 : dsv4_inverse_rms(head, size, shape->norm_eps);
            for (size_t c = 0; c < size; c++)
                head[c] *= scale;
            dsv4_rotate(&rotation, 1, head, size);
            attend_head(shape, op, rows.at, r, op->sink[h], head);
            dsv4_rotate(&rotation, -1, head, size);
        }
    }
}

static void add_expert(ref_backend *ref, const dsv4_expert *expert, float weight, const float *x,
                       float *y)
{
    dsv4_backend *backend = &ref->host.base;
    const float limit = backend->shape.swiglu_limit;
    const dsv4_part inner = dsv4_own_outputs(&expert->gate, backend->shard);
    const dsv4_part outer = dsv4_own_outputs(&expert->down, backend->shard);
    float *own = ref->gate + inner.first;
    apply(backend, 1, &expert->gate, x, own, 0);
    apply(backend, 1, &expert->up, x, ref->up, 0);
    for (size_t i = 0; i < inner.count; i++) {
        /* Not fminf and fmaxf, which would hide a NaN. */
        const float gate = own[i] > limit ? limit : own[i];
        const float up = ref->up[i] > limit ? limit : ref->up[i] < -limit ? -limit : ref->up[i];
        own[i] = (float)(gate / (1 + dsv4_exp(-gate)) * up);
    }
    if (expert->gate.parts.shards > 0)
        dsv4_host_gather(backend, 1, &(dsv4_divided){ref->gate, 0, expert->gate.parts}, 1);
    apply(backend, 1, &expert->down, ref->gate, ref->expert_output, 0);
    for (size_t c = 0; c < outer.count; c++)
        y[outer.first + c] += weight * ref->expert_output[c];
}

static void run_experts(dsv4_backend *backend, dsv4_rows rows, const dsv4_mixture *op)
{
    const dsv4_shape *shape = &backend->shape;
    const size_t active = op->routing.active_experts;
    for (size_t r = 0; r < rows.count; r++) {
        float scores[DSV4_MAX_EXPERTS];
        dsv4_score_experts(&op->routing, r, (dsv4_part){0, op->routing.experts}, scores);
        dsv4_route_row(shape, &op->routing, rows.at, r, scores);
        const float *x = op->x + r * shape->hidden;
        float *y = op->y + r * shape->hidden;
        memset(y, 0, shape->hidden * sizeof *y);
        for (size_t i = r * active; i < (r + 1) * active; i++)
            add_expert((ref_backend *)backend, &op->experts[op->routing.chosen[i]],
                       op->routing.weights[i], x, y);
        add_expert((ref_backend *)backend, &op->experts[op->routing.experts], 1, x, y);
    }
}

static dsv4_status repack_nothing(dsv4_backend *backend, dsv4_matrix *matrix,
                                  dsv4_matrix_source origin, dsv4_error *err)
{
    (void)backend, (void)matrix, (void)origin, (void)err;
    return DSV4_OK;
}

static void destroy(dsv4_backend *backend)
{
    dsv4_arena_free(&((dsv4_host *)backend)->arena);
    free(backend);
}

dsv4_status dsv4_ref_create(const dsv4_shape *shape, const dsv4_backend_options *options,
                            dsv4_backend **out, dsv4_error *err)
{
    *out = NULL;
    ref_backend *ref = malloc(sizeof *ref);
    if (!ref)
        return DSV4_NO_MEMORY(err);
    dsv4_host_init(&ref->host, shape, options);
    dsv4_backend *backend = &ref->host.base;
    backend->precision = DSV4_PRECISION_F32;
    backend->name = "ref";
    backend->arithmetic = "ref.1";

    dsv4_ops *ops = &backend->ops;
    ops->destroy = destroy;
    ops->repack = repack_nothing;
    ops->mix_in = mix_in;
    ops->mix_out = mix_out;
    ops->engram_gate = engram_gate;
    ops->multiply = multiply;
    ops->normalise = normalise;
    ops->update_caches = update_caches;
    ops->select = select_entries;
    ops->attend = attend;
    ops->run_experts = run_experts;

    dsv4_arena *arena = &ref->host.arena;
    ref->weight_row = dsv4_arena_take(arena, dsv4_widest_input(shape), sizeof(float));
    ref->gate = dsv4_arena_take(arena, shape->expert_size, sizeof(float));
    ref->up = dsv4_arena_take(arena, shape->expert_size, sizeof(float));
    ref->expert_output = dsv4_arena_take(arena, shape->hidden, sizeof(float));
    ref->index_queries =
        dsv4_arena_take(arena, shape->index_heads * shape->index_size, sizeof(float));
    ref->index_scores = dsv4_arena_take(arena, options->max_entries, sizeof(float));
    if (arena->failed) {
        destroy(backend);
        return DSV4_NO_MEMORY(err);
    }
    *out = backend;
    return DSV4_OK;
}
