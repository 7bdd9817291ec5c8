#include "rank/modes/bench/record.h"

#include <math.h>

#include "io/json_build.h"
#include "rank/modes/bench/limit.h"
#include "rank/modes/bench/model_summary.h"

dsv4_footprint dsv4_footprint_of(const dsv4_executor *executor)
{
    const dsv4_kv_cache *state = dsv4_stage_kv_cache(executor->stage);
    return (dsv4_footprint){(double)state->page_bytes / (double)state->page_positions,
                            dsv4_peak_memory()};
}

static json_t *describe_build(const dsv4_rank_facts *rank)
{
    const dsv4_gpu *gpu = &rank->site.gpu;
    return json_pack("{s:s, s:i, s:o, s:s, s:s}", "build_commit", rank->build.commit,
                     "build_number", rank->build.number, "cpu_info",
                     dsv4_json_of_name(rank->processor), "gpu_info", gpu->present ? gpu->name : "",
                     "backends", gpu->present ? "CUDA" : "CPU");
}

static json_t *describe_model(const dsv4_executor *executor)
{
    const dsv4_model_summary model = dsv4_summarise_model(executor);
    return json_pack("{s:o, s:s, s:I, s:I}", "model_filename", dsv4_json_of_name(model.name),
                     "model_type", model.type, "model_size", (json_int_t)model.bytes,
                     "model_n_params", (json_int_t)model.parameters);
}

static json_t *describe_settings(const dsv4_executor *executor, const dsv4_test *test)
{
    const dsv4_split *split = &executor->layout.split;
    char layers[DSV4_SPLIT_TEXT_BYTES];
    dsv4_split_text(split, '/', layers);
    size_t gpu_layers = 0;
    for (size_t stage = 0; stage < split->stages; stage++)
        if (dsv4_stage_assignment(&executor->layout, stage)->residency == DSV4_UPLOAD_TO_GPU)
            gpu_layers += split->cuts[stage + 1] - split->cuts[stage];
    const char *cache = dsv4_stage_kv_cache(executor->stage)->formats.window.packed ? "fp8" : "f32";
    return json_pack(
        "{s:I, s:I, s:I, s:s, s:s, s:i, s:s, s:s, s:s, s:s, s:I, s:I, s:I}", "n_batch",
        (json_int_t)test->batch, "n_ubatch", (json_int_t)test->ubatch, "n_threads",
        (json_int_t)executor->threads, "type_k", cache, "type_v", cache, "n_gpu_layers",
        (int)gpu_layers, "split_mode", executor->grid.shards > 1 ? "tensor" : "layer",
        "tensor_split", layers, "kernels", dsv4_stage_backend(executor->stage)->name, "arithmetic",
        executor->arithmetic.data, "n_ranks", (json_int_t)dsv4_grid_ranks(executor->grid),
        "n_parallel", (json_int_t)test->parallel, "all_logits", (json_int_t)test->all_logits);
}

static json_t *describe_displaced_weights(const dsv4_layout *layout)
{
    const size_t *cuts = layout->split.cuts;
    size_t on_host = 0, paged = 0;
    for (size_t stage = 0; stage < layout->split.stages; stage++) {
        const dsv4_assignment *assigned = dsv4_stage_assignment(layout, stage);
        on_host += assigned->host_expert_layers;
        paged += assigned->residency < DSV4_REPACK_ALL ? cuts[stage + 1] - cuts[stage] : 0;
    }
    return json_pack("{s:i, s:i}", "n_cpu_moe", (int)on_host, "n_paged_layers", (int)paged);
}

/* The transport is that of the slowest link. */
static json_t *describe_cluster(const dsv4_executor *executor, const dsv4_inventory *inventory)
{
    const dsv4_link_facts *slowest = &inventory->at->link;
    for (size_t rank = 1; rank < inventory->ranks; rank++)
        if (inventory->at[rank].link.bandwidth < slowest->bandwidth)
            slowest = &inventory->at[rank].link;
    return json_pack("{s:I, s:o, s:s}", "n_nodes", (json_int_t)dsv4_inventory_nodes(inventory),
                     "transport", dsv4_json_of_name(slowest->transport), "sample_on",
                     executor->pipeline.delivery == DSV4_LOGITS_TO_ALL ? "all" : "last");
}

static json_t *describe_test(const dsv4_test *test, time_t started)
{
    char name[DSV4_TEST_NAME_BYTES];
    return json_pack("{s:s, s:I, s:I, s:I, s:o}", "test", dsv4_test_name(test, name), "n_prompt",
                     (json_int_t)test->prompt, "n_gen", (json_int_t)test->generated, "n_depth",
                     (json_int_t)test->depth, "test_time", dsv4_json_of_time(started));
}

static json_t *nanoseconds(double seconds)
{
    return isnan(seconds) ? json_null() : json_integer(llround(1e9 * seconds));
}

static json_t *describe_latencies(const dsv4_measurement *measured)
{
    return json_pack("{s:o, s:o, s:o, s:o}", "ttft_p50_ns", nanoseconds(measured->first_token[0]),
                     "ttft_p99_ns", nanoseconds(measured->first_token[1]), "itl_p50_ns",
                     nanoseconds(measured->next_token[0]), "itl_p99_ns",
                     nanoseconds(measured->next_token[1]));
}

static json_t *describe_splits(const dsv4_measurement *measured, size_t ranks)
{
    const double count = (double)measured->repetitions;
    json_t *compute = json_array(), *transfer = json_array(), *waiting = json_array();
    for (const dsv4_time_split *s = measured->splits; s < measured->splits + ranks; s++) {
        compute = dsv4_with_item(compute, nanoseconds(s->compute / count));
        transfer = dsv4_with_item(transfer, nanoseconds(s->transfer / count));
        waiting = dsv4_with_item(waiting, nanoseconds(s->waiting / count));
    }
    return json_pack("{s:o, s:o, s:o}", "rank_compute_ns", compute, "rank_transfer_ns", transfer,
                     "rank_wait_ns", waiting);
}

/* A prompt is bound by arithmetic, so the limit says nothing of it. */
static json_t *describe_limit(const dsv4_executor *executor, const dsv4_inventory *inventory,
                              const dsv4_test *test, const dsv4_measurement *measured)
{
    if (test->prompt > 0)
        return json_pack("{s:n, s:n}", "bandwidth_share", "rank_bandwidth_share");
    const double count = (double)measured->repetitions;
    double by_rank[DSV4_MAX_RANKS], seconds = 0;
    const double limit = dsv4_memory_limit(executor, inventory, test, by_rank);
    for (size_t i = 0; i < measured->repetitions; i++)
        seconds += measured->seconds[i];
    json_t *shares = json_array();
    for (size_t rank = 0; rank < inventory->ranks; rank++)
        shares = dsv4_with_item(
            shares, json_real(count * by_rank[rank] / fmax(measured->splits[rank].compute, 1e-9)));
    return json_pack("{s:f, s:o}", "bandwidth_share", count * limit / seconds,
                     "rank_bandwidth_share", shares);
}

typedef struct {
    double mean, deviation; /* the sample's standard deviation; 0 for a single value */
} spread;

static spread spread_of(const json_t *samples)
{
    const size_t count = json_array_size(samples);
    double mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        mean += json_number_value(json_array_get(samples, i)) / (double)count;
    for (size_t i = 0; i < count; i++) {
        const double distance = json_number_value(json_array_get(samples, i)) - mean;
        squares += distance * distance;
    }
    return (spread){mean, count > 1 ? sqrt(squares / (double)(count - 1)) : 0};
}

static json_t *describe_measurement(const dsv4_test *test, size_t replicas,
                                    const dsv4_measurement *measured)
{
    const double tokens = (double)(replicas * test->parallel * (test->prompt + test->generated));
    json_t *times = json_array(), *rates = json_array();
    for (size_t i = 0; i < measured->repetitions; i++) {
        times = dsv4_with_item(times, nanoseconds(measured->seconds[i]));
        rates = dsv4_with_item(rates, json_real(tokens / measured->seconds[i]));
    }
    const spread ns = spread_of(times), ts = spread_of(rates);
    return json_pack(
        "{s:I, s:I, s:f, s:f, s:f, s:I, s:o, s:o}", "avg_ns", llround(ns.mean), "stddev_ns",
        llround(ns.deviation), "avg_ts", ts.mean, "stddev_ts", ts.deviation,
        "cache_bytes_per_token", measured->footprint.cache_bytes_per_token, "peak_memory_bytes",
        (json_int_t)measured->footprint.peak_bytes, "samples_ns", times, "samples_ts", rates);
}

static json_t *describe_grid(dsv4_grid grid)
{
    return json_pack("{s:I, s:I}", "n_replicas", (json_int_t)grid.replicas, "n_shards",
                     (json_int_t)grid.shards);
}

/* New keys go last, so that the columns of CSV keep their places. */
json_t *dsv4_record_make(const dsv4_executor *executor, const dsv4_inventory *inventory,
                         const dsv4_test *test, const dsv4_measurement *measured)
{
    json_t *const parts[] = {describe_build(inventory->at),
                             describe_model(executor),
                             describe_settings(executor, test),
                             describe_displaced_weights(&executor->layout),
                             describe_cluster(executor, inventory),
                             describe_test(test, measured->started),
                             describe_latencies(measured),
                             describe_splits(measured, inventory->ranks),
                             describe_limit(executor, inventory, test, measured),
                             describe_measurement(test, executor->grid.replicas, measured),
                             describe_grid(executor->grid)};
    json_t *record = json_object();
    for (size_t i = 0; i < DSV4_COUNT(parts); i++)
        record = dsv4_with_keys(record, parts[i]);
    return record;
}
