#include "rank/modes/serve/metrics.h"

static const double BOUNDS[DSV4_BUCKETS] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,   2.5,
                                            5,    10,    25,   50,  100,  250, 500, 1000};

void dsv4_histogram_add(dsv4_histogram *histogram, double seconds)
{
    size_t bucket = 0;
    while (bucket < DSV4_BUCKETS && seconds > BOUNDS[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += seconds;
}

static void introduce(const char *name, const char *type, const char *help, dsv4_buffer *out)
{
    dsv4_buffer_print(out, "# HELP dsv4_%s %s\n# TYPE dsv4_%s %s\n", name, help, name, type);
}

static void print_histogram(const char *name, const char *help, const dsv4_histogram *histogram,
                            dsv4_buffer *out)
{
    introduce(name, "histogram", help, out);
    size_t count = 0;
    for (size_t i = 0; i < DSV4_BUCKETS; i++) {
        count += histogram->counts[i];
        dsv4_buffer_print(out, "dsv4_%s_bucket{le=\"%g\"} %zu\n", name, BOUNDS[i], count);
    }
    count += histogram->counts[DSV4_BUCKETS];
    dsv4_buffer_print(out, "dsv4_%s_bucket{le=\"+Inf\"} %zu\ndsv4_%s_sum %.6f\ndsv4_%s_count %zu\n",
                      name, count, name, histogram->sum, name, count);
}

void dsv4_metrics_print(const dsv4_metrics *metrics, const dsv4_loop_status *loop,
                        size_t connections, dsv4_buffer *out)
{
    const dsv4_engine_counts *counts = &loop->counts;
    const struct {
        const char *name, *type, *help;
        size_t value;
    } figures[] = {
        {"connections", "gauge", "Open connections.", connections},
        {"sequences_running", "gauge", "Sequences that have a slot.", counts->running},
        {"sequences_waiting", "gauge", "Sequences in the queue.", counts->waiting},
        {"cache_pages", "gauge", "Pages in the cache's pool.", counts->pages},
        {"cache_pages_used", "gauge", "Pages that hold tokens.",
         counts->pages - counts->free_pages},
        {"cache_prefixes", "gauge", "Prefixes whose KV cache is kept.", counts->prefixes},
        {"prompt_tokens_computed_total", "counter", "Prompt tokens that were computed.",
         counts->computed},
        {"prompt_tokens_cached_total", "counter", "Prompt tokens from the cache.", counts->cached},
        {"generated_tokens_total", "counter", "Tokens of replies.", counts->generated},
        {"steps_total", "counter", "Steps through the pipeline.", counts->steps},
        {"sequences_dropped_total", "counter", "Sequences that a full cache made start over.",
         counts->preempted},
        {"drafted_tokens_total", "counter", "Guesses that were checked.", counts->drafted},
        {"accepted_tokens_total", "counter", "Guesses that were right.", counts->accepted},
        {"expert_cache_hits_total", "counter", "Experts of a host that a step found on the GPU.",
         counts->expert_hits},
        {"expert_cache_misses_total", "counter", "Experts that a step read from a host.",
         counts->expert_misses},
        {"states_saved_total", "counter", "Files written to the cache folder.", loop->saved},
        {"states_restored_total", "counter", "Files read from the cache folder.", loop->restored},
    };
    for (size_t i = 0; i < DSV4_COUNT(figures); i++) {
        introduce(figures[i].name, figures[i].type, figures[i].help, out);
        dsv4_buffer_print(out, "dsv4_%s %zu\n", figures[i].name, figures[i].value);
    }
    introduce("requests_total", "counter",
              "Completions and errors, by status; 499: the client went.", out);
    for (int status = 0; status < DSV4_STATUS_END; status++)
        if (metrics->requests[status] > 0 || status == 200)
            dsv4_buffer_print(out, "dsv4_requests_total{status=\"%d\"} %zu\n", status,
                              metrics->requests[status]);
    print_histogram("time_to_first_token_seconds", "From a request's arrival to its first token.",
                    &metrics->first_token, out);
    print_histogram("request_duration_seconds", "From a request's arrival to its whole answer.",
                    &metrics->duration, out);
}
