#include "rank/model/layers/engram.h"

#include <stdlib.h>
#include <string.h>

#include "rank/model/layers/engram_constants.h"
#include "rank/model/layers/engram_reader.h"

typedef struct {
    int32_t classes[DSV4_ENGRAM_HISTORY]; /* by position, modulo that */
} history;

struct dsv4_engram {
    const dsv4_engram_config *config;
    dsv4_arena arena;
    size_t vocabulary, most_tokens;
    int32_t *token_map;
    history *slots;

    size_t layer_count, layers[DSV4_MAX_LAYERS];
    dsv4_engram_hash *hashes;  /* [layer_count] */
    dsv4_engram_order *orders; /* [layer_count] */
    dsv4_engram_reader *reader;
};

dsv4_status dsv4_engram_measure(const dsv4_checkpoint *checkpoint, size_t layer, uint64_t *bytes,
                                dsv4_error *err)
{
    *bytes = 0;
    const uint64_t rows = checkpoint->config.layers[layer].engram_rows;
    if (rows == 0)
        return DSV4_OK;
    dsv4_engram_table table;
    dsv4_engram_hash hash;
    DSV4_TRY(dsv4_engram_table_find(checkpoint, layer, &table, err));
    DSV4_TRY(dsv4_engram_load_hash(checkpoint, layer, table.rows, &hash, err));
    *bytes = rows * dsv4_engram_row_bytes(&table);
    dsv4_path path;
    return dsv4_engram_needs_tokenizer(checkpoint)
               ? dsv4_engram_find_tokenizer(checkpoint, &path, err)
               : DSV4_OK;
}

static dsv4_status add_layer(dsv4_engram *engram, const dsv4_checkpoint *checkpoint, size_t layer,
                             dsv4_error *err)
{
    const size_t index = engram->layer_count++;
    const size_t most_rows = engram->most_tokens * dsv4_engram_columns(engram->config);
    dsv4_engram_order *order = &engram->orders[index];
    engram->layers[index] = layer;
    DSV4_TRY(dsv4_engram_table_find(checkpoint, layer, &order->table, err));
    DSV4_TRY(
        dsv4_engram_load_hash(checkpoint, layer, order->table.rows, &engram->hashes[index], err));
    DSV4_TRY(dsv4_engram_table_open(&order->table, err));
    order->rows = dsv4_arena_take(&engram->arena, 2 * most_rows, sizeof *order->rows);
    order->values =
        dsv4_arena_take(&engram->arena, most_rows, engram->config->row_size * sizeof(float));
    return engram->arena.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status prepare(dsv4_engram *engram, const dsv4_checkpoint *checkpoint,
                           size_t first_layer, size_t end_layer, const dsv4_limits *limits,
                           dsv4_error *err)
{
    const dsv4_config *config = &checkpoint->config;
    dsv4_arena *arena = &engram->arena;
    engram->config = &config->engram;
    engram->vocabulary = config->shape.vocabulary;
    engram->most_tokens = limits->rows;
    engram->token_map = dsv4_arena_take(arena, config->shape.vocabulary, sizeof(int32_t));
    engram->slots = dsv4_arena_take(arena, limits->slots, sizeof *engram->slots);
    engram->hashes = dsv4_arena_take(arena, end_layer - first_layer, sizeof *engram->hashes);
    engram->orders = dsv4_arena_take(arena, end_layer - first_layer, sizeof *engram->orders);
    if (arena->failed)
        return DSV4_NO_MEMORY(err);
    for (size_t layer = first_layer; layer < end_layer; layer++)
        if (config->layers[layer].engram_rows > 0)
            DSV4_TRY(add_layer(engram, checkpoint, layer, err));
    DSV4_TRY(dsv4_engram_load_token_map(checkpoint, engram->token_map, err));
    return dsv4_engram_reader_create(engram->orders, engram->layer_count, &engram->reader, err);
}

dsv4_status dsv4_engram_open(const dsv4_checkpoint *checkpoint, size_t first_layer,
                             size_t end_layer, const dsv4_limits *limits, dsv4_engram **out,
                             dsv4_error *err)
{
    *out = NULL;
    while (first_layer < end_layer && checkpoint->config.layers[first_layer].engram_rows == 0)
        first_layer++;
    if (first_layer == end_layer)
        return DSV4_OK;
    dsv4_engram *engram = calloc(1, sizeof *engram);
    if (!engram)
        return DSV4_NO_MEMORY(err);
    const dsv4_status status = prepare(engram, checkpoint, first_layer, end_layer, limits, err);
    if (status == DSV4_OK)
        *out = engram;
    else
        dsv4_engram_free(engram);
    return status;
}

void dsv4_engram_free(dsv4_engram *engram)
{
    if (!engram)
        return;
    dsv4_engram_reader_free(engram->reader);
    for (size_t i = 0; i < engram->layer_count; i++)
        dsv4_engram_table_close(&engram->orders[i].table);
    dsv4_arena_free(&engram->arena);
    free(engram);
}

void dsv4_engram_fork(dsv4_engram *engram, size_t from, size_t to)
{
    engram->slots[to] = engram->slots[from];
}

void dsv4_engram_remind(dsv4_engram *engram, size_t slot, size_t position, int32_t token)
{
    engram->slots[slot].classes[position % DSV4_ENGRAM_HISTORY] = engram->token_map[token];
}

/* `latest` has the class of the token at place `at` in the orders, then those before it. */
static void order_rows(dsv4_engram *engram, const int32_t *latest, size_t at)
{
    for (size_t i = 0; i < engram->layer_count; i++)
        dsv4_engram_hash_rows(engram->config, &engram->hashes[i], latest,
                              engram->orders[i].rows + at * dsv4_engram_columns(engram->config));
}

/* Returns the end of the orders. The first few tokens lack those before them, and are left out. */
static size_t order_prefetches(dsv4_engram *engram, dsv4_prefetch_hint prefetch, size_t at)
{
    const size_t ngram = engram->config->ngram,
                 count = dsv4_min(prefetch.count, engram->most_tokens);
    int32_t latest[DSV4_MAX_NGRAM] = {0};
    for (size_t i = 0; i < count && (size_t)prefetch.tokens[i] < engram->vocabulary; i++) {
        memmove(latest + 1, latest, (ngram - 1) * sizeof *latest);
        latest[0] = engram->token_map[prefetch.tokens[i]];
        if (i + 1 >= ngram)
            order_rows(engram, latest, at++);
    }
    return at;
}

void dsv4_engram_request(dsv4_engram *engram, const dsv4_row *rows, size_t count,
                         dsv4_prefetch_hint prefetch)
{
    const dsv4_engram_config *config = engram->config;
    const size_t columns = dsv4_engram_columns(config);
    const int32_t before_start = engram->token_map[config->pad_token];
    dsv4_engram_reader_stop(engram->reader);
    for (size_t r = 0; r < count; r++) {
        const size_t position = (size_t)rows[r].position;
        const int32_t *kept = engram->slots[rows[r].slot].classes;
        int32_t latest[DSV4_MAX_NGRAM];
        dsv4_engram_remind(engram, (size_t)rows[r].slot, position, rows[r].token);
        for (size_t back = 0; back < config->ngram; back++)
            latest[back] =
                back <= position ? kept[(position - back) % DSV4_ENGRAM_HISTORY] : before_start;
        order_rows(engram, latest, r);
    }
    const size_t foreseen = order_prefetches(engram, prefetch, count) - count;
    dsv4_engram_reader_start(engram->reader, count * columns, foreseen * columns);
}

dsv4_status dsv4_engram_collect(dsv4_engram *engram, size_t layer, const float **out,
                                dsv4_error *err)
{
    *out = NULL;
    size_t index = 0;
    while (index < engram->layer_count && engram->layers[index] != layer)
        index++;
    if (index == engram->layer_count)
        return DSV4_FAIL(err, "layer %zu has no Engram table on this rank", layer);
    DSV4_TRY(dsv4_engram_reader_wait(engram->reader, index, err));
    *out = engram->orders[index].values;
    return DSV4_OK;
}
