#include "rank/engine/executor/round_costs.h"

/* A first guess at what each further row adds in arithmetic. The engine measures the rest. */
static const double COST_OF_A_ROW = 0.025;
static const double GPU_SPEEDUP = 20; /* of its memory over a host's, roughly */

/* Each is a time: bytes over the speed of their memory. */
typedef struct {
    double dense, routed;
} reading;

static void add_reading(reading *sum, const dsv4_weight_sizes *sizes, bool dense_on_gpu,
                        bool routed_on_gpu)
{
    sum->dense += (double)sizes->bytes[DSV4_USE_WHOLE] / (dense_on_gpu ? GPU_SPEEDUP : 1);
    sum->routed += (double)sizes->bytes[DSV4_USE_IF_ROUTED] / (routed_on_gpu ? GPU_SPEEDUP : 1);
}

/* Rows choose their experts independently, and a step reads each expert once. */
static double cost_of(reading r, double routed_share, size_t rows)
{
    double unread = 1;
    for (size_t i = 0; i < rows; i++)
        unread *= 1 - routed_share;
    return (r.dense + r.routed * (1 - unread)) * (1 + COST_OF_A_ROW * (double)(rows - 1));
}

void dsv4_estimate_round_costs(const dsv4_model_sizes *model, const dsv4_layout *layout,
                               size_t rounds, double costs[DSV4_MAX_DRAFTS + 1])
{
    reading trunk = {0}, drafter = {0};
    bool gpu = false;
    for (size_t stage = 0; stage < layout->split.stages; stage++) {
        const size_t first = layout->split.cuts[stage];
        gpu = dsv4_stage_assignment(layout, stage)->residency == DSV4_UPLOAD_TO_GPU;
        for (size_t l = first; l < layout->split.cuts[stage + 1]; l++)
            add_reading(&trunk, &model->layers[l], gpu,
                        gpu &&
                            l - first >= dsv4_stage_assignment(layout, stage)->host_expert_layers);
    }
    add_reading(&trunk, &model->head, gpu, gpu);
    add_reading(&drafter, &model->head, gpu, gpu);
    add_reading(&drafter, &model->drafter, gpu, gpu);

    const double share = model->routed_share, plain = cost_of(trunk, share, rounds);
    const dsv4_drafter_config *config = &layout->drafter;
    for (size_t k = 0; k <= DSV4_MAX_DRAFTS; k++) {
        const double drafting = k == 0 || !config->kind ? 0
                                : config->kind == DSV4_DSPARK
                                    ? cost_of(drafter, share, config->block)
                                    : (double)k * cost_of(drafter, share, 1);
        costs[k] = (cost_of(trunk, share, rounds * (1 + k)) + (double)rounds * drafting) / plain;
    }
}
