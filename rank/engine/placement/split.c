#include "rank/engine/placement/split.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double GPU_FAVOUR = 1000; /* so great that CPUs get only what GPUs cannot hold */

dsv4_status dsv4_split_parse(const char *text, size_t stages, size_t layers, dsv4_split *out,
                             dsv4_error *err)
{
    *out = (dsv4_split){.stages = stages};
    size_t parts = 0, total = 0;
    for (const char *at = text;;) {
        char *end;
        const long count = strtol(at, &end, 10);
        while (isspace((unsigned char)*end))
            end++;
        if (count < 1 || count > DSV4_MAX_LAYERS || (*end && *end != ','))
            return DSV4_REFUSE(err,
                               "--split takes each stage's number of layers, at least 1, "
                               "separated by commas; not '%s'",
                               text);
        total += (size_t)count;
        if (++parts <= stages)
            out->cuts[parts] = total;
        if (!*end)
            break;
        at = end + 1;
    }
    if (parts != stages)
        return DSV4_REFUSE(err, "--split %s is for %zu stages, but the job has %zu", text, parts,
                           stages);
    if (total != layers)
        return DSV4_REFUSE(err, "--split %s adds up to %zu layers, but the model has %zu", text,
                           total, layers);
    return DSV4_OK;
}

const char *dsv4_split_text(const dsv4_split *split, char separator,
                            char text[DSV4_SPLIT_TEXT_BYTES])
{
    char *end = text;
    for (size_t stage = 0; stage < split->stages; stage++)
        end += sprintf(end, "%zu%c", split->cuts[stage + 1] - split->cuts[stage], separator);
    end[-1] = '\0';
    return text;
}

size_t dsv4_split_parts(const char *text)
{
    size_t parts = 1;
    for (; *text; text++)
        parts += *text == ',';
    return parts;
}

size_t dsv4_split_layers(const char *text)
{
    size_t layers = 0;
    for (const char *at = text; at; at = strchr(at, ',')) {
        at += *at == ',';
        layers += dsv4_min(strtoul(at, NULL, 10), DSV4_MAX_LAYERS);
    }
    return layers;
}

void dsv4_add_sizes(dsv4_weight_sizes *sum, const dsv4_weight_sizes *part)
{
    for (size_t use = 0; use < DSV4_USE_COUNT; use++)
        sum->bytes[use] += part->bytes[use];
    sum->working += part->working;
}

dsv4_weight_sizes dsv4_stage_sizes(const dsv4_model_sizes *model, size_t first, size_t end)
{
    dsv4_weight_sizes sum = {.working = model->received[first]};
    if (first == 0)
        dsv4_add_sizes(&sum, &model->embedding);
    for (size_t l = first; l < end; l++)
        dsv4_add_sizes(&sum, &model->layers[l]);
    if (end < model->layer_count)
        return sum;
    dsv4_add_sizes(&sum, &model->head);
    dsv4_add_sizes(&sum, &model->drafter);
    if (first > 0 && model->drafter.bytes[DSV4_USE_WHOLE] > 0)
        dsv4_add_sizes(&sum, &model->embedding);
    return sum;
}

uint64_t dsv4_resident_bytes(const dsv4_weight_sizes *sizes, dsv4_residency residency)
{
    return (residency >= DSV4_REPACK_DENSE ? sizes->bytes[DSV4_USE_WHOLE] : 0) +
           (residency >= DSV4_REPACK_ALL ? sizes->bytes[DSV4_USE_IF_ROUTED] : 0) +
           (residency >= DSV4_UPLOAD_TO_GPU ? sizes->bytes[DSV4_USE_ONE_ROW] : 0);
}

/* FP8's scales grow, and slabs end unfilled. */
uint64_t dsv4_bytes_as_tiles(uint64_t stored)
{
    return stored + stored / 64;
}

uint64_t dsv4_gpu_bytes(const dsv4_model_sizes *model, const dsv4_weight_sizes *sizes)
{
    return dsv4_bytes_as_tiles(dsv4_resident_bytes(sizes, DSV4_UPLOAD_TO_GPU)) + sizes->working +
           model->stage_working;
}

/* Above 1, the weights do not fit. */
static double fullness(const dsv4_weight_sizes *sizes, dsv4_residency residency, uint64_t memory)
{
    return (double)dsv4_resident_bytes(sizes, residency) /
           (DSV4_SHARE_FOR_WEIGHTS * (double)memory + 1);
}

dsv4_residency dsv4_choose_residency(const dsv4_weight_sizes *sizes, uint64_t memory)
{
    if (fullness(sizes, DSV4_REPACK_ALL, memory) <= 1)
        return DSV4_REPACK_ALL;
    /* Half is left to the page cache, through which the routed experts must then pass. */
    return fullness(sizes, DSV4_REPACK_DENSE, memory / 2) <= 1 ? DSV4_REPACK_DENSE
                                                               : DSV4_REPACK_NONE;
}

typedef struct {
    const dsv4_model_sizes *model;
    const dsv4_room *rooms;
    double most_fullness, routed_share, longest;
} problem;

typedef double burden(const problem *p, size_t stage, size_t first, size_t end);

static double memory_burden(const problem *p, size_t stage, size_t first, size_t end)
{
    const dsv4_room *room = &p->rooms[stage];
    const dsv4_weight_sizes sizes = dsv4_stage_sizes(p->model, first, end);
    return room->is_gpu ? (double)dsv4_gpu_bytes(p->model, &sizes) / ((double)room->bytes + 1)
                        : fullness(&sizes, DSV4_REPACK_ALL, room->bytes);
}

static double time_burden(const problem *p, size_t stage, size_t first, size_t end)
{
    if (memory_burden(p, stage, first, end) > p->most_fullness)
        return INFINITY;
    const double *seconds = p->rooms[stage].layer_seconds;
    if (seconds) {
        double sum = 0;
        for (size_t l = first; l < end + (end == p->model->layer_count); l++)
            sum += seconds[l];
        return sum;
    }
    const dsv4_weight_sizes sizes = dsv4_stage_sizes(p->model, first, end);
    const double read = (double)sizes.bytes[DSV4_USE_WHOLE] +
                        (double)sizes.bytes[DSV4_USE_IF_ROUTED] * p->routed_share;
    return p->rooms[stage].is_gpu ? read / GPU_FAVOUR : read;
}

static double squared_time(const problem *p, size_t stage, size_t first, size_t end)
{
    const double time = time_burden(p, stage, first, end);
    return time <= p->longest ? time * time : INFINITY;
}

static double add(double a, double b)
{
    return a + b;
}

/* Minimises the stages' burdens, as `join` combines them, by dynamic programming. Returns that. */
static double minimise(const problem *p, burden *weigh, double (*join)(double, double),
                       dsv4_split *split)
{
    const size_t layers = p->model->layer_count;
    double best[DSV4_MAX_LAYERS + 1] = {0}; /* [end]: for the stages so far on layers [0, end) */
    uint8_t first_layer[DSV4_MAX_LAYERS][DSV4_MAX_LAYERS + 1] = {{0}}; /* [stage][end] */
    for (size_t end = 1; end <= layers; end++)
        best[end] = INFINITY;

    for (size_t stage = 0; stage < split->stages; stage++)
        for (size_t end = layers; end > stage; end--) {
            best[end] = INFINITY;
            for (size_t first = stage; first < (stage == 0 ? 1 : end); first++) {
                const double total = join(best[first], weigh(p, stage, first, end));
                if (total <= best[end]) {
                    best[end] = total;
                    first_layer[stage][end] = (uint8_t)first;
                }
            }
        }

    split->cuts[split->stages] = layers;
    for (size_t stage = split->stages; stage-- > 0;)
        split->cuts[stage] = first_layer[stage][split->cuts[stage + 1]];
    return best[layers];
}

double dsv4_share_of_experts(const dsv4_model_sizes *model, double rows)
{
    return 1 - pow(1 - model->routed_share, rows);
}

dsv4_split dsv4_split_balance(const dsv4_model_sizes *model, size_t stages, const dsv4_room *rooms,
                              size_t sequences)
{
    dsv4_split split = {.stages = stages};
    problem p = {model, rooms, 0, dsv4_share_of_experts(model, (double)dsv4_max(sequences, 1))};
    p.most_fullness = fmax(1, minimise(&p, memory_burden, fmax, &split));
    p.longest = minimise(&p, time_burden, fmax, &split);
    if (sequences > 1) /* of the splits that are as fast, the most even leaves all most room */
        minimise(&p, squared_time, add, &split);
    return split;
}
