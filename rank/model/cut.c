#include "rank/model/cut.h"

#include "rank/model/kv_cache/tail.h"

enum { STREAMS, CARRIED, TAPS, TOPK, CANDIDATES, ENTRIES, KEYS, PARTS };

typedef struct {
    size_t all, deep;
    size_t most_entries; /* that any of them sees */
} step_extent;

/* Part i lies from at[i] up to at[i + 1]. */
typedef struct {
    size_t at[PARTS + 1];
} offsets;

dsv4_cut dsv4_cut_before(const dsv4_config *config, size_t layer, dsv4_shared_cache cache)
{
    return (dsv4_cut){config, layer, dsv4_sharing_at(config, layer),
                      layer > dsv4_last_source(config), cache};
}

static offsets lay_out(const dsv4_cut *cut, step_extent rows)
{
    const dsv4_config *config = cut->config;
    const dsv4_shape *s = &config->shape;
    const dsv4_sharing *shared = &cut->sharing;
    const size_t going = cut->stops_shallow_rows ? rows.deep : rows.all;
    const size_t taps = cut->layer > config->drafter.taps[0] ? config->drafter.tap_count : 0;
    const bool confined =
        shared->candidates && rows.most_entries > s->candidate_blocks * s->candidate_size;
    const size_t bytes[PARTS] = {
        [STREAMS] = going * DSV4_STREAMS * s->hidden * sizeof(float),
        [CARRIED] = config->traits.carries_pre ? going * DSV4_STREAMS * sizeof(float) : 0,
        [TAPS] = rows.deep * taps * s->hidden * sizeof(float),
        [TOPK] = shared->topk_indices ? going * s->index_topk * sizeof(int32_t) : 0,
        [CANDIDATES] = confined ? going * s->candidate_blocks * sizeof(int32_t) : 0,
        [ENTRIES] = shared->entries ? rows.all * cut->cache.entries.item_bytes : 0,
        [KEYS] = shared->keys ? rows.all * cut->cache.keys.item_bytes : 0,
    };
    offsets out = {{0}};
    for (size_t i = 0; i < PARTS; i++)
        out.at[i + 1] = out.at[i] + bytes[i];
    return out;
}

size_t dsv4_most_cut_bytes(const dsv4_config *config)
{
    const dsv4_shared_cache unpacked = {{.item_bytes = config->shape.head_size * sizeof(float)},
                                        {.item_bytes = config->shape.index_size * sizeof(float)}};
    size_t most = 0;
    for (size_t layer = 1; layer <= config->layer_count; layer++) {
        const dsv4_cut cut = dsv4_cut_before(config, layer, unpacked);
        most = dsv4_max(most, lay_out(&cut, (step_extent){1, 1, SIZE_MAX}).at[PARTS]);
    }
    return most;
}

static offsets offsets_for(const dsv4_cut *cut, const dsv4_step *step)
{
    size_t longest = 0;
    for (size_t i = 0; i < step->segment_count; i++)
        longest = dsv4_max(longest, (size_t)step->segments[i].position + step->segments[i].count);
    return lay_out(cut, (step_extent){dsv4_step_rows(step), dsv4_step_deep_rows(step),
                                      longest / dsv4_max(cut->sharing.ratio, 1)});
}

size_t dsv4_cut_size(const dsv4_cut *cut, const dsv4_step *step)
{
    return offsets_for(cut, step).at[PARTS];
}

static void move_parts(const dsv4_cut *cut, const dsv4_step *step, const dsv4_row *rows,
                       const dsv4_workspace *work, bool packing)
{
    dsv4_backend *backend = work->backend;
    const offsets parts = offsets_for(cut, step);
    void *const homes[ENTRIES] = {[CARRIED] = work->carried,
                                  [TAPS] = work->taps,
                                  [TOPK] = work->topk_indices,
                                  [CANDIDATES] = work->candidates};
    for (size_t i = CARRIED; i < PARTS; i++) {
        uint8_t *part = (uint8_t *)work->streams + parts.at[i];
        const size_t bytes = parts.at[i + 1] - parts.at[i];
        if (bytes == 0)
            continue;
        if (i < ENTRIES)
            backend->ops.copy(backend, packing ? part : homes[i], packing ? homes[i] : part, bytes);
        else
            backend->ops.move_items(backend, (dsv4_rows){rows, dsv4_step_rows(step)},
                                    i == ENTRIES ? &cut->cache.entries : &cut->cache.keys,
                                    packing ? DSV4_OUT_OF_PAGES : DSV4_INTO_PAGES, part);
    }
}

void dsv4_cut_pack(const dsv4_cut *cut, const dsv4_step *step, const dsv4_row *rows,
                   const dsv4_workspace *work)
{
    move_parts(cut, step, rows, work, true);
}

void dsv4_cut_unpack(const dsv4_cut *cut, const dsv4_step *step, const dsv4_row *rows,
                     const dsv4_workspace *work)
{
    move_parts(cut, step, rows, work, false);
}
