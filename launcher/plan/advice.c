#include "launcher/plan/advice.h"

#include <math.h>

#include "rank/engine/predict/cost.h"
#include "rank/engine/predict/launches.h"

/* Of a data sheet's figures, what the kernels are taken to reach. */
static const double BANDWIDTH_SHARE = 0.7, FLOPS_SHARE = 0.4;
static const double BUS_BANDWIDTH = 25e9; /* from a host's experts */
static const double HOP_SECONDS = 50e-6;  /* from one stage to the next */
static const double LEAST_GAIN = 1.03;    /* for which a simpler grid is given up */
enum { GPU_GATHERS = 4, CPU_GATHERS = 7 };

typedef struct {
    const dsv4_plan_question *question;
    const dsv4_costed_model *model;
    const dsv4_plan_outcome *outcome;
} candidate;

static double multiply_adds(const candidate *c, size_t layer)
{
    const dsv4_census *census = &c->model->census[layer];
    double sum = 0;
    for (size_t type = 0; type < DSV4_DTYPE_COUNT; type++)
        sum += census->dense[type] + census->routed[type] * c->outcome->sizes.routed_share;
    return sum;
}

static double gather_seconds(const candidate *c, const dsv4_device *device, size_t layer,
                             size_t rows)
{
    const dsv4_config *config = &c->model->config;
    const dsv4_shape *s = &config->shape;
    const double shards = (double)c->outcome->layout.grid.shards;
    const bool is_head = layer == config->layer_count;
    const size_t count = is_head ? 1 : c->question->cluster.has_gpus ? GPU_GATHERS : CPU_GATHERS;
    const size_t values = is_head ? s->vocabulary
                                  : s->out_groups * s->out_rank + 2 * s->hidden +
                                        (s->active_experts + 1) * s->expert_size;
    if (shards == 1)
        return 0;
    return (double)count * (device->gather_seconds + device->launch_seconds) +
           (double)(rows * values * sizeof(float)) * (1 - 1 / shards) / device->link_bandwidth;
}

/* The layer after the last is the head. */
static double layer_seconds(const candidate *c, size_t rank, size_t layer, size_t rows)
{
    const dsv4_layout *layout = &c->outcome->layout;
    const dsv4_model_sizes *sizes = &c->outcome->sizes;
    const dsv4_device *device = dsv4_cluster_device(&c->question->cluster, rank);
    const uint64_t *bytes =
        layer < sizes->layer_count ? sizes->layers[layer].bytes : sizes->head.bytes;
    const double bandwidth = BANDWIDTH_SHARE * device->bandwidth;
    const bool is_on_host =
        layer - dsv4_layers_of(layout, rank).first < layout->ranks[rank].host_expert_layers;
    const double reading =
        (double)bytes[DSV4_USE_WHOLE] / bandwidth + (double)bytes[DSV4_USE_IF_ROUTED] *
                                                        dsv4_share_of_experts(sizes, (double)rows) /
                                                        (is_on_host ? BUS_BANDWIDTH : bandwidth);
    const double computing = 2 * (double)rows * multiply_adds(c, layer) /
                             (double)layout->grid.shards / (FLOPS_SHARE * device->flops);
    const size_t launches = dsv4_layer_launches(&c->model->config, c->model->context, layer, rows);
    return fmax(reading, computing) + (double)launches * device->launch_seconds +
           gather_seconds(c, device, layer, rows);
}

/* Of its slowest rank. */
static double stage_seconds(const candidate *c, size_t stage, size_t rows)
{
    const dsv4_layout *layout = &c->outcome->layout;
    const size_t *cuts = layout->split.cuts + stage,
                 end = cuts[1] + (stage + 1 == layout->grid.stages);
    double longest = 0;
    for (size_t rank = 0; rank < dsv4_grid_ranks(layout->grid); rank++) {
        double seconds = layout->grid.stages > 1 ? HOP_SECONDS : 0;
        if (dsv4_place_of(layout->grid, rank).stage != stage)
            continue;
        for (size_t layer = cuts[0]; layer < end; layer++)
            seconds += layer_seconds(c, rank, layer, rows);
        longest = fmax(longest, seconds);
    }
    return longest;
}

static dsv4_grid_speed predict(const candidate *c)
{
    const dsv4_grid grid = c->outcome->layout.grid;
    if (c->outcome->layout.lacks_room)
        return (dsv4_grid_speed){0};
    const size_t sequences = dsv4_most_sequences(&c->outcome->limits);
    const size_t rows = dsv4_ceil_div(sequences, grid.stages);
    double one = 0, trip = 0, slowest = 0;
    for (size_t stage = 0; stage < grid.stages; stage++) {
        const double seconds = stage_seconds(c, stage, rows);
        one += stage_seconds(c, stage, 1);
        trip += seconds;
        slowest = fmax(slowest, seconds);
    }
    const double round = fmax(trip, slowest * (double)dsv4_ceil_div(sequences, rows));
    return (dsv4_grid_speed){grid, 1 / one, (double)(grid.replicas * sequences) / round};
}

static dsv4_status try_grid(const dsv4_plan_question *q, const dsv4_costed_model *model,
                            dsv4_grid grid, dsv4_grid_speed *best, dsv4_error *err)
{
    if (dsv4_plan_unlike_rank(q, grid) > 0)
        return DSV4_OK;
    dsv4_plan_outcome outcome;
    DSV4_TRY(dsv4_plan_fit_grid(q, grid, &outcome, err));
    const dsv4_grid_speed speed = predict(&(candidate){q, model, &outcome});
    if (q->single ? speed.one_reply > LEAST_GAIN * best->one_reply
                  : speed.all_replies > LEAST_GAIN * best->all_replies)
        *best = speed;
    return DSV4_OK;
}

/* Shards stay within a node. Of grids that are as fast, the first has the fewest of them, and then
 * the fewest replicas. */
static dsv4_status search(const dsv4_plan_question *q, const dsv4_costed_model *model,
                          dsv4_grid_speed *best, dsv4_error *err)
{
    const size_t count = q->cluster.count, per_node = dsv4_min(count, q->cluster.per_node);
    for (size_t shards = 1; shards <= dsv4_min(per_node, dsv4_most_shards(&model->config));
         shards++)
        for (size_t replicas = 1; replicas <= (q->single ? 1 : count / shards); replicas++) {
            const size_t stages = dsv4_min(count / shards / replicas, model->config.layer_count);
            const bool is_aligned = count == per_node || per_node % shards == 0;
            if (is_aligned && (q->single || count % (shards * replicas) == 0))
                DSV4_TRY(try_grid(q, model, (dsv4_grid){replicas, stages, shards}, best, err));
        }
    return DSV4_OK;
}

dsv4_status dsv4_advise(const dsv4_plan_question *question, const dsv4_plan_outcome *given,
                        dsv4_advice *out, dsv4_error *err)
{
    dsv4_costed_model model;
    dsv4_cost_model(&question->model.checkpoint, &model);
    *out = (dsv4_advice){predict(&(candidate){question, &model, given})};
    dsv4_plan_question varied = *question;
    varied.single = true;
    DSV4_TRY(search(&varied, &model, &out->for_one_reply, err));
    varied.single = false;
    return search(&varied, &model, &out->for_throughput, err);
}
