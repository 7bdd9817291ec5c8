/* Which stage runs which layers. Pure functions of a described model and cluster. */
#ifndef DSV4_RANK_ENGINE_PLACEMENT_SPLIT_H
#define DSV4_RANK_ENGINE_PLACEMENT_SPLIT_H

#include "rank/model/layers/weights.h"

/* Of a host's available memory, the most that its ranks copy weights into. */
#define DSV4_SHARE_FOR_WEIGHTS 0.85

/* Stage s runs the layers from cuts[s] up to cuts[s + 1], and always at least one. The functions
 * below must not be given more stages than layers. */
typedef struct {
    size_t stages;
    size_t cuts[DSV4_MAX_LAYERS + 1];
} dsv4_split;

/* From the text of --split: layers per stage, separated by commas. */
dsv4_status dsv4_split_parse(const char *text, size_t stages, size_t layers, dsv4_split *out,
                             dsv4_error *err);

/* The reverse, with any separator. Returns `text`. */
enum { DSV4_SPLIT_TEXT_BYTES = 2 * DSV4_MAX_LAYERS + 8 };
const char *dsv4_split_text(const dsv4_split *split, char separator,
                            char text[DSV4_SPLIT_TEXT_BYTES]);

/* How many stages and how many layers such a text is for, if it is well formed. */
size_t dsv4_split_parts(const char *text);
size_t dsv4_split_layers(const char *text);

/* The memory that each of a stage's ranks has. */
typedef struct {
    uint64_t bytes;
    bool is_gpu;
    /* Optional, for all stages or none: its time for each layer, and then for the head. */
    const double *layer_seconds;
} dsv4_room;

/* Evens out the time that the stages take for a step of so many `sequences`, the head's included,
 * as far as their rooms allow. Unless those give it, that time is taken to go with the bytes read.
 * If the model does not fit, it overfills them all in proportion. */
dsv4_split dsv4_split_balance(const dsv4_model_sizes *model, size_t stages, const dsv4_room *rooms,
                              size_t sequences);

/* The share of the routed experts that a step reads, if its rows choose independently. */
double dsv4_share_of_experts(const dsv4_model_sizes *model, double rows);

void dsv4_add_sizes(dsv4_weight_sizes *sum, const dsv4_weight_sizes *part);

/* The weights of layers [first, end), with the embedding or head if they touch an end. */
dsv4_weight_sizes dsv4_stage_sizes(const dsv4_model_sizes *model, size_t first, size_t end);

/* The bytes of `sizes` that a residency copies into memory. */
uint64_t dsv4_resident_bytes(const dsv4_weight_sizes *sizes, dsv4_residency residency);

/* What weights of so many stored bytes take as a GPU's tiles. */
uint64_t dsv4_bytes_as_tiles(uint64_t stored);

/* All that a stage of these sizes takes on a GPU, with no experts on the host. */
uint64_t dsv4_gpu_bytes(const dsv4_model_sizes *model, const dsv4_weight_sizes *sizes);

/* As much as fits in `memory` and still leaves room for caches and the rest of the machine. */
dsv4_residency dsv4_choose_residency(const dsv4_weight_sizes *sizes, uint64_t memory);

#endif
