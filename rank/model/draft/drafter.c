#include "rank/model/draft/drafter.h"

#include <math.h>

struct dsv4_drafter {
    dsv4_drafter_home home;
    dsv4_backend *backend;
    dsv4_drafter_weights weights;
    dsv4_layer blocks[DSV4_MAX_DRAFT_BLOCKS];
    dsv4_expert *experts;
    dsv4_matrix embedding, output;

    size_t together; /* sequences in one pass */
    dsv4_row *host_rows, *rows;
    float *host_logits, *logits; /* [together][block + 1][vocabulary], and [together] confidences */
    float *hidden;               /* DSpark: [rows][hidden] before the norm. MTP: [rows] streams */
    float *markov_rows;          /* DSpark: [together][DSV4_STREAMS][markov_rank] */
    float *plain_sum;            /* MTP: [rows] coefficients with which mix_out just adds */

    /* Of the call under way. */
    const dsv4_row *step_rows;
};

static bool is_dspark(const dsv4_drafter *d)
{
    return d->home.config->drafter.kind == DSV4_DSPARK;
}

dsv4_status dsv4_drafter_plan(dsv4_drafter_home home, dsv4_arena *arena, dsv4_drafter **out,
                              dsv4_error *err)
{
    dsv4_drafter *d = *out = dsv4_arena_take(arena, 1, sizeof *d);
    if (!d)
        return DSV4_NO_MEMORY(err);
    dsv4_backend *backend = home.work->backend;
    *d = (dsv4_drafter){home, backend};
    const dsv4_shape *s = &backend->shape;
    const dsv4_drafter_config *config = &home.config->drafter;
    const size_t rows = dsv4_max(home.max_rows, config->block);
    const size_t logit_rows = dsv4_min(home.kv->limits.logit_rows, home.max_rows);
    d->together =
        dsv4_max(1, dsv4_min(dsv4_min(DSV4_DRAFTED_TOGETHER, dsv4_most_sequences(&home.kv->limits)),
                             logit_rows / (config->block + 1)));
    const size_t logits = d->together * ((config->block + 1) * s->vocabulary + 1);

    d->experts = dsv4_arena_take(arena, config->blocks * (config->experts + 1), sizeof *d->experts);
    d->host_rows = dsv4_arena_take(arena, rows, sizeof *d->host_rows);
    d->host_logits = dsv4_arena_take(arena, logits, sizeof(float));
    d->rows = backend->ops.allocate(backend, rows, sizeof *d->rows);
    d->logits = backend->ops.allocate(backend, logits, sizeof(float));
    d->hidden = backend->ops.allocate(
        backend, is_dspark(d) ? d->together * config->block : DSV4_STREAMS * rows,
        s->hidden * sizeof(float));
    d->markov_rows = backend->ops.allocate(
        backend, d->together * DSV4_STREAMS * config->markov_rank, sizeof(float));
    d->plain_sum =
        backend->ops.allocate(backend, is_dspark(d) ? 0 : rows, DSV4_MIX_SIZE * sizeof(float));
    const bool whole = d->rows && d->logits && d->hidden && d->markov_rows && d->plain_sum;
    return whole && !arena->failed ? DSV4_OK : DSV4_NO_MEMORY(err);
}

void dsv4_drafter_load(dsv4_drafter *d, dsv4_loader *loader, const dsv4_matrix *embedding,
                       const dsv4_matrix *output, const float *frequencies)
{
    const dsv4_drafter_home *home = &d->home;
    d->embedding = embedding ? *embedding : dsv4_load_embedding(loader);
    d->output = *output;
    d->weights = dsv4_load_drafter(loader, d->experts);
    for (size_t i = 0; i < home->config->drafter.blocks; i++)
        d->blocks[i] = (dsv4_layer){.weights = d->weights.blocks[i],
                                    .kv = &home->block_kv[i],
                                    .traits = home->config->traits,
                                    .formats = home->kv->formats,
                                    .frequencies = frequencies,
                                    .sees_whole_segment = is_dspark(d)};

    float mix[DSV4_MIX_SIZE] = {0};
    for (size_t i = 0; i < DSV4_STREAMS; i++)
        mix[DSV4_MIX_POST + i] = mix[DSV4_MIX_CARRY + i * (DSV4_STREAMS + 1)] = 1;
    for (size_t r = 0; !is_dspark(d) && r < home->max_rows; r++)
        d->backend->ops.upload(d->backend, d->plain_sum + r * DSV4_MIX_SIZE, mix, sizeof mix);
}

static void send_rows(dsv4_drafter *d, size_t count)
{
    d->backend->ops.upload(d->backend, d->rows, d->host_rows, count * sizeof *d->rows);
}

static dsv4_status fetch_logits(dsv4_drafter *d, size_t first, size_t count, dsv4_error *err)
{
    d->backend->ops.download(d->backend, d->host_logits + first, d->logits + first,
                             count * sizeof(float));
    return d->backend->ops.check(d->backend, err);
}

/* Requests for as many drafts each, from `first` on, that one pass serves. */
typedef struct {
    const dsv4_draft_batch *batch;
    dsv4_draft_request *at;
    size_t first, count;
} group;

static int32_t token_before(const dsv4_draft_request *request, size_t index)
{
    return index == 0 ? request->token : request->drafts.tokens[index - 1];
}

static dsv4_status choose(group g, size_t i, size_t index, const float *logits, float confidence,
                          dsv4_error *err)
{
    g.at[i].drafts.confidences[index] = confidence;
    return g.batch->choose(g.batch->context, g.first + i, index, logits, err);
}

/* ---- DSpark: its windows hold the trunk's states, and one pass drafts a whole block ---- */

static void dspark_remember(void *context, size_t rows)
{
    const dsv4_drafter *d = context;
    const dsv4_workspace *work = d->home.work;
    dsv4_apply(d->backend, rows, &d->weights.from_taps, work->taps, work->x);
    d->backend->ops.normalise(d->backend, rows, d->weights.tap_norm, d->backend->shape.hidden,
                              work->x);
    for (size_t i = 0; i < d->home.config->drafter.blocks; i++)
        dsv4_layer_remember(&d->blocks[i], work, (dsv4_rows){d->step_rows, rows});
}

static void dspark_pass(void *context, size_t count)
{
    const dsv4_drafter *d = context;
    const dsv4_workspace *work = d->home.work;
    const dsv4_ops *ops = &d->backend->ops;
    const size_t hidden = d->backend->shape.hidden;
    const dsv4_rows rows = {d->rows, count};
    dsv4_embed(&d->embedding, work, rows);
    for (size_t i = 0; i < d->home.config->drafter.blocks; i++)
        dsv4_layer_forward(&d->blocks[i], work, rows, count);

    dsv4_mixer without_norm = d->weights.mixer;
    without_norm.norm = NULL;
    ops->mix_in(d->backend, count, &without_norm, work->streams, work->carried, work->mix,
                d->hidden);
    ops->copy(d->backend, work->x, d->hidden, count * hidden * sizeof(float));
    ops->normalise(d->backend, count, d->weights.mixer.norm, hidden, work->x);
    dsv4_apply(d->backend, count, &d->output, work->x, d->logits);
}

/* What the tokens before slot b add to its logits, and then the confidences, to `out`. */
static void dspark_markov(dsv4_drafter *d, group g, size_t b, float *out)
{
    const dsv4_ops *ops = &d->backend->ops;
    const dsv4_drafter_weights *w = &d->weights;
    const size_t hidden = d->backend->shape.hidden, rank = w->markov_in.cols,
                 block = d->home.config->drafter.block;
    float *joined = d->home.work->streams;
    for (size_t i = 0; i < g.count; i++)
        d->host_rows[i] = (dsv4_row){.token = token_before(&g.at[i], b)};
    send_rows(d, g.count);
    ops->embed(d->backend, (dsv4_rows){d->rows, g.count}, &w->markov_in, d->markov_rows, NULL);
    for (size_t i = 0; i < g.count; i++) {
        float *row = joined + i * (hidden + rank);
        ops->copy(d->backend, row, d->hidden + (i * block + b) * hidden, hidden * sizeof(float));
        ops->copy(d->backend, row + hidden, d->markov_rows + i * DSV4_STREAMS * rank,
                  rank * sizeof(float));
    }
    dsv4_product products[] = {
        dsv4_whole_product(&w->markov_out, d->markov_rows, out),
        dsv4_whole_product(&w->confidence, joined, out + g.count * d->backend->shape.vocabulary)};
    products[0].x_stride = DSV4_STREAMS * rank;
    dsv4_multiply(d->backend, g.count, products, DSV4_COUNT(products));
}

static dsv4_status dspark_run(dsv4_drafter *d, group g, dsv4_error *err)
{
    const dsv4_drafter_config *config = &d->home.config->drafter;
    const size_t block = config->block, vocabulary = d->backend->shape.vocabulary,
                 rows = g.count * block;
    /* The slots see one another, so all of them run. They write no cache, and may pass its end. */
    for (size_t r = 0; r < rows; r++) {
        const dsv4_draft_request *request = &g.at[r / block];
        const size_t b = r % block;
        d->host_rows[r] = (dsv4_row){.token = b == 0 ? request->token : config->noise_token,
                                     .position = (int32_t)(request->position + 1 + b),
                                     .slot = (int32_t)request->slot,
                                     .earlier = (int32_t)b,
                                     .later = (int32_t)(block - 1 - b)};
    }
    send_rows(d, rows);
    d->backend->ops.repeat(d->backend, dspark_pass, d, rows);
    DSV4_TRY(fetch_logits(d, 0, (rows - block + g.at->drafts.count) * vocabulary, err));

    const float *markov = d->host_logits + rows * vocabulary,
                *confidences = markov + g.count * vocabulary;
    for (size_t b = 0; b < g.at->drafts.count; b++) {
        dspark_markov(d, g, b, d->logits + rows * vocabulary);
        DSV4_TRY(fetch_logits(d, rows * vocabulary, g.count * (vocabulary + 1), err));
        for (size_t i = 0; i < g.count; i++) {
            float *logits = d->host_logits + (i * block + b) * vocabulary;
            for (size_t t = 0; t < vocabulary; t++)
                logits[t] += markov[i * vocabulary + t];
            DSV4_TRY(choose(g, i, b, logits, confidences[i], err));
        }
    }
    return DSV4_OK;
}

/* ---- MTP: its row p joins the trunk's streams at p with the token at p + 1 ---- */

/* From d->rows and the streams in d->hidden, which are used up, to the workspace's streams. */
static void mtp_join(const dsv4_drafter *d, size_t rows)
{
    const dsv4_workspace *work = d->home.work;
    const dsv4_ops *ops = &d->backend->ops;
    const size_t hidden = d->backend->shape.hidden, width = DSV4_STREAMS * hidden;
    dsv4_embed(&d->embedding, work, (dsv4_rows){d->rows, rows});
    ops->normalise(d->backend, DSV4_STREAMS * rows, d->weights.token_norm, hidden, work->streams);
    ops->normalise(d->backend, DSV4_STREAMS * rows, d->weights.stream_norm, hidden, d->hidden);
    const dsv4_product token = {.matrix = &d->weights.from_token,
                                .first_output = 0,
                                .outputs = hidden,
                                .x = work->streams,
                                .x_stride = width,
                                .y = work->y,
                                .y_stride = hidden};
    dsv4_multiply(d->backend, rows, &token, 1);

    dsv4_product streams[DSV4_STREAMS];
    for (size_t i = 0; i < DSV4_STREAMS; i++)
        streams[i] = (dsv4_product){.matrix = &d->weights.from_stream,
                                    .first_output = 0,
                                    .outputs = hidden,
                                    .x = d->hidden + i * hidden,
                                    .x_stride = width,
                                    .y = work->streams + i * hidden,
                                    .y_stride = width};
    dsv4_multiply(d->backend, rows, streams, DSV4_STREAMS);
    ops->mix_out(d->backend, rows, d->plain_sum, work->y, work->streams);
}

static void mtp_remember(void *context, size_t rows)
{
    const dsv4_drafter *d = context;
    const dsv4_workspace *work = d->home.work;
    mtp_join(d, rows);
    d->backend->ops.mix_in(d->backend, rows, &d->blocks->weights.attention.mixer, work->streams,
                           NULL, work->mix, work->x);
    dsv4_layer_remember(d->blocks, work, (dsv4_rows){d->rows, rows});
}

/* A row's token completes the pair of the position before it. */
static void mtp_absorb(dsv4_drafter *d, const dsv4_row *host_rows, dsv4_rows rows)
{
    const dsv4_ops *ops = &d->backend->ops;
    dsv4_ring recent = d->home.kv->recent_streams;
    recent.fresh = (uint8_t *)d->home.work->streams;
    const size_t bytes = recent.item_bytes;
    uint8_t *to = (uint8_t *)d->hidden;
    size_t pairs = 0;
    for (size_t r = 0; r < rows.count; r += 1 + (size_t)host_rows[r].later) {
        const dsv4_row *first = &host_rows[r];
        const int32_t skipped = first->position == 0;
        if (!skipped)
            ops->copy(d->backend, to + pairs * bytes, dsv4_ring_item(&recent, host_rows, r, 1),
                      bytes);
        ops->copy(d->backend, to + (pairs + !skipped) * bytes, recent.fresh + r * bytes,
                  (size_t)first->later * bytes);
        for (int32_t i = skipped; i <= first->later; i++)
            d->host_rows[pairs++] = (dsv4_row){.token = first[i].token,
                                               .position = first[i].position - 1,
                                               .slot = first->slot,
                                               .earlier = i - skipped,
                                               .later = first[i].later};
    }
    ops->keep(d->backend, rows, &(dsv4_cache_update){.window = recent});
    if (pairs == 0)
        return;
    send_rows(d, pairs);
    ops->repeat(d->backend, mtp_remember, d, pairs);
}

/* Further drafts feed the block's own output back in the trunk's place. */
static void mtp_pass(void *context, size_t rows)
{
    const dsv4_drafter *d = context;
    const dsv4_workspace *work = d->home.work;
    mtp_join(d, rows);
    dsv4_layer_forward(d->blocks, work, (dsv4_rows){d->rows, rows}, rows);
    d->backend->ops.copy(d->backend, d->hidden, work->streams,
                         rows * d->home.kv->recent_streams.item_bytes);
    dsv4_head_forward(&(dsv4_head_weights){d->weights.mixer, d->output}, work, rows, work->streams,
                      NULL, d->logits);
}

static dsv4_status mtp_run(dsv4_drafter *d, group g, dsv4_error *err)
{
    const dsv4_ring *recent = &d->home.kv->recent_streams;
    const size_t vocabulary = d->backend->shape.vocabulary;
    for (size_t i = 0; i < g.count; i++)
        d->backend->ops.copy(d->backend, (uint8_t *)d->hidden + i * recent->item_bytes,
                             dsv4_ring_kept(recent, g.at[i].slot, g.at[i].position),
                             recent->item_bytes);
    for (size_t j = 0; j < g.at->drafts.count; j++) {
        for (size_t i = 0; i < g.count; i++)
            d->host_rows[i] = (dsv4_row){.token = token_before(&g.at[i], j),
                                         .position = (int32_t)(g.at[i].position + j),
                                         .slot = (int32_t)g.at[i].slot};
        send_rows(d, g.count);
        d->backend->ops.repeat(d->backend, mtp_pass, d, g.count);
        DSV4_TRY(fetch_logits(d, 0, g.count * vocabulary, err));
        for (size_t i = 0; i < g.count; i++)
            DSV4_TRY(choose(g, i, j, d->host_logits + i * vocabulary, NAN, err));
    }
    return DSV4_OK;
}

void dsv4_drafter_absorb(dsv4_drafter *d, const dsv4_row *host_rows, dsv4_rows rows)
{
    d->step_rows = rows.at;
    if (is_dspark(d))
        d->backend->ops.repeat(d->backend, dspark_remember, d, rows.count);
    else
        mtp_absorb(d, host_rows, rows);
}

dsv4_status dsv4_drafter_run(dsv4_drafter *d, const dsv4_draft_batch *batch, dsv4_error *err)
{
    const size_t most = dsv4_most_drafts(&d->home.config->drafter);
    for (group g = {batch}; g.first < batch->count; g.first += g.count) {
        g.at = batch->requests + g.first;
        const size_t drafts = g.at->drafts.count,
                     room = dsv4_min(d->together, batch->count - g.first);
        for (g.count = 0; g.count < room && g.at[g.count].drafts.count == drafts; g.count++)
            if (drafts > most || g.at[g.count].position + drafts > d->home.kv->limits.positions)
                return DSV4_FAIL(err, "%zu drafts after position %zu are outside what was planned",
                                 drafts, g.at[g.count].position);
        if (drafts > 0)
            DSV4_TRY((is_dspark(d) ? dspark_run : mtp_run)(d, g, err));
    }
    return DSV4_OK;
}
