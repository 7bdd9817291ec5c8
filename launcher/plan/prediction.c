#include "launcher/plan/prediction.h"

#include <math.h>

#include "rank/model/kv_cache/tail.h"
#include "rank/modes/bench/suite.h"

/* A step passes stage 0, its link, stage 1 and so on; the last link leads back to rank 0. */
typedef struct {
    size_t count;
    double seconds[2 * DSV4_MAX_LAYERS];
} stations;

bool dsv4_links_are_known(const dsv4_measured_cluster *cluster, size_t ranks)
{
    for (size_t rank = 0; ranks > 1 && rank < ranks; rank++)
        if (dsv4_link_like(cluster, rank, ranks).bandwidth == 0)
            return false;
    return true;
}

static stations time_stations(const dsv4_scenario *s, const dsv4_split *split,
                              dsv4_step_outline step, bool returns_logits)
{
    const size_t logit_bytes = step.logit_rows * s->model->config.shape.vocabulary * sizeof(float);
    stations all = {0};
    for (size_t rank = 0; rank < split->stages; rank++) {
        const bool last = rank + 1 == split->stages;
        const dsv4_speeds *speeds = &dsv4_rank_like(s->cluster, rank)->speeds;
        for (size_t l = split->cuts[rank]; l < split->cuts[rank + 1] + last; l++)
            all.seconds[all.count] += dsv4_layer_seconds(s->model, speeds, l, step);
        all.count++;
        if (split->stages == 1)
            break;
        const dsv4_link_speed link = dsv4_link_like(s->cluster, rank, split->stages);
        const size_t bytes = !last ? dsv4_crossing_bytes(s->model, split->cuts[rank + 1], step)
                                   : returns_logits * logit_bytes;
        all.seconds[all.count++] = link.latency + (double)bytes / link.bandwidth;
    }
    return all;
}

/* A chunk starts at a station once it has left the one before, and the chunk ahead has gone on. */
static double prompt_seconds(const dsv4_scenario *s, const dsv4_split *split)
{
    const size_t end = s->depth + s->prompt, tail = dsv4_exact_tail(&s->model->config);
    double free_at[2 * DSV4_MAX_LAYERS] = {0}, time = 0;
    for (size_t at = s->depth, rows; at < end; at += rows) {
        const size_t shallow = dsv4_shallow_tokens(tail, at, end);
        rows = dsv4_min(s->chunk, shallow > 0 ? shallow : end - at);
        const dsv4_step_outline step = {rows, at + rows == end, at + rows / 2, shallow > 0};
        const stations all = time_stations(s, split, step, true);
        time = 0;
        for (size_t i = 0; i < all.count; i++)
            time = free_at[i] = fmax(time, free_at[i]) + all.seconds[i];
    }
    return time;
}

static dsv4_step_outline decode_step(const dsv4_scenario *s, size_t sequences, size_t ranks)
{
    const size_t groups = dsv4_decode_groups(sequences, ranks, s->chunk);
    const size_t rows = dsv4_ceil_div(sequences, groups);
    return (dsv4_step_outline){rows, rows, s->depth, .alone = groups == 1 || ranks == 1};
}

/* Steps leave no faster than the slowest station lets them, nor than those in flight go round. */
static double decode_rate(const dsv4_scenario *s, const dsv4_split *split, size_t sequences,
                          bool returns_logits)
{
    const size_t groups = dsv4_decode_groups(sequences, split->stages, s->chunk);
    const stations all =
        time_stations(s, split, decode_step(s, sequences, split->stages), returns_logits);
    double trip = 0, slowest = 0;
    for (size_t i = 0; i < all.count; i++) {
        trip += all.seconds[i];
        slowest = fmax(slowest, all.seconds[i]);
    }
    const double period = fmax(slowest, trip / (double)dsv4_min(groups, split->stages));
    return (double)sequences / ((double)groups * period);
}

dsv4_predicted_rates dsv4_predict(const dsv4_scenario *scenario, const dsv4_split *split)
{
    return (dsv4_predicted_rates){(double)scenario->prompt / prompt_seconds(scenario, split),
                                  decode_rate(scenario, split, 1, true),
                                  decode_rate(scenario, split, scenario->parallel, false)};
}

dsv4_step_outline dsv4_prompt_step(const dsv4_scenario *scenario)
{
    return (dsv4_step_outline){dsv4_min(scenario->chunk, scenario->prompt),
                               .position = scenario->depth + scenario->prompt / 2};
}

dsv4_step_outline dsv4_batch_step(const dsv4_scenario *scenario, size_t ranks)
{
    return decode_step(scenario, scenario->parallel, ranks);
}
