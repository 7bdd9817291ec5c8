/* The speed of as much of Flash as the card holds, scaled to the whole model. A second run with few
 * layers tells what the others add. */
#include <math.h>

#include "base/log.h"
#include "base/table.h"
#include "rank/model/layers/weights.h"
#include "tests/gpu/check/check.h"

/* Flash's layers after the third alternate between two kinds, so odd counts scale exactly. */
enum { FEW_LAYERS = 3, LEAST_LAYERS = 5, VERIFIED_TOKENS = 6 };
static const double SPARE_BYTES = 7e9; /* for caches, buffers and the reserve */
/* Estimates. Each layer is made twice at about 2 GB/s, and then reads the longest prompt. */
static const double SECONDS_FOR_A_LAYER = 7, OTHER_SECONDS = 30;

typedef struct {
    const char *model;
    int prompt, generated, repetitions, depth, far_depth, most_sequences;
} workload;

static const workload REAL = {"v4-flash", 4096, 32, 3, 4096, 131072, 64};
static const workload SMALL = {"v4-mini", 9, 2, 1, 4, 8, 2};

typedef struct {
    const workload *w;
    dsv4_checkpoint checkpoint;
    dsv4_model_sizes sizes;
    dsv4_census census[DSV4_MAX_LAYERS + 1];
    size_t layers, few;
} trial;

static double bytes_held(const dsv4_weight_sizes *sizes)
{
    return (double)(sizes->bytes[DSV4_USE_WHOLE] + sizes->bytes[DSV4_USE_IF_ROUTED] +
                    sizes->bytes[DSV4_USE_ONE_ROW]);
}

static size_t layers_that_fit(const dsv4_model_sizes *sizes, double free_bytes, double seconds)
{
    const double timely = fmax(LEAST_LAYERS, (seconds - OTHER_SECONDS) / SECONDS_FOR_A_LAYER);
    double room = (free_bytes - SPARE_BYTES) * 64 / 65;
    room -= bytes_held(&sizes->embedding) + bytes_held(&sizes->head);
    size_t layers = 0;
    while (layers < dsv4_min(sizes->layer_count, (size_t)timely) &&
           (room -= bytes_held(&sizes->layers[layers])) >= 0)
        layers++;
    return layers > 0 && layers % 2 == 0 ? layers - 1 : layers;
}

/* In a step of `rows` through all layers, if tokens choose experts evenly. Caches are left out. */
static double bytes_read(const trial *t, double rows)
{
    const double touched = 1 - pow(1 - t->sizes.routed_share, rows);
    double sum = 0;
    for (size_t l = 0; l < t->sizes.layer_count; l++)
        sum += (double)t->sizes.layers[l].bytes[DSV4_USE_WHOLE] +
               touched * (double)t->sizes.layers[l].bytes[DSV4_USE_IF_ROUTED];
    return sum;
}

/* Of one token's products with weights. The layer after the last is the head. */
static double flops_in(const trial *t, size_t first, size_t end)
{
    double weights = 0;
    for (size_t l = first; l < end; l++)
        for (size_t type = 0; type < DSV4_DTYPE_COUNT; type++)
            weights += t->census[l].dense[type] + t->sizes.routed_share * t->census[l].routed[type];
    return 2 * weights;
}

/* The first repetition may also record a graph. */
static double least_seconds(const json_t *test)
{
    const json_t *samples = json_object_get(test, "samples_ns");
    double least = INFINITY;
    for (size_t i = 0; i < json_array_size(samples); i++)
        least = fmin(least, 1e-9 * json_number_value(json_array_get(samples, i)));
    return least;
}

/* `test` and `shorter` are bench's results for one test, with t->layers and t->few. */
static json_t *scale(const checker *c, const trial *t, const json_t *test, const json_t *shorter)
{
    const size_t all = t->sizes.layer_count;
    const double measured = least_seconds(test);
    const double each = fmax(0, measured - least_seconds(shorter)) / (double)(t->layers - t->few);
    const double seconds = measured + each * (double)(all - t->layers);

    const double prompt = number_at(test, "n_prompt"), generated = number_at(test, "n_gen");
    const double sequences = number_at(test, "n_parallel");
    const double tokens = (prompt + generated) * sequences;
    const double rows = prompt > 0 ? fmin(prompt, number_at(test, "n_ubatch")) : sequences;
    const double logit_rows = prompt > VERIFIED_TOKENS ? 1 : tokens;
    const double bytes = tokens / rows * bytes_read(t, rows) +
                         fmax(1, generated) * (double)t->sizes.head.bytes[DSV4_USE_WHOLE];
    const double flops = tokens * flops_in(t, 0, all) + logit_rows * flops_in(t, all, all + 1);
    return json_pack("{s:s, s:i, s:i, s:i, s:f, s:f, s:f, s:f}", "test", text_at(test, "test"),
                     "prompt", (int)prompt, "depth", (int)number_at(test, "n_depth"), "sequences",
                     (int)sequences, "measured_ts", tokens / measured, "scaled_ts",
                     tokens / seconds, "bandwidth_share",
                     bytes / seconds / number_at(c->limits, "bandwidth"), "mma_share",
                     flops / seconds / number_at(c->limits, "mma_flops"));
}

/* A run that fails or is cut short still gives the tests that it finished. */
static json_t *run_bench(checker *c, const trial *t, size_t layers, const char *tests)
{
    job *j = job_run(&c->pool,
                     RANKS(1) "bench" CUDA "--synthetic %s --layers %zu --n-cpu-moe 0 -r %d -n %d "
                              "%s -o jsonl",
                     t->w->model, layers, t->w->repetitions, t->w->generated, tests);
    succeeds(c, j, tests);
    json_t *finished = json_array(), *test;
    for (char *rest = j->out.data; rest && (test = json_loads(strsep(&rest, "\n"), 0, NULL));)
        finished = dsv4_with_item(finished, test);
    return finished;
}

static json_t *add_tests(checker *c, const trial *t, json_t *list, const char *tests)
{
    json_t *shorter = run_bench(c, t, t->few, tests);
    json_t *longer = json_array_size(shorter) > 0 ? run_bench(c, t, t->layers, tests) : NULL;
    const size_t count = dsv4_min(json_array_size(shorter), json_array_size(longer));
    for (size_t i = 0; i < count; i++) {
        const json_t *test = json_array_get(longer, i);
        if (number_at(test, "n_prompt") == 0 || number_at(test, "n_parallel") == 1)
            list = dsv4_with_item(list, scale(c, t, test, json_array_get(shorter, i)));
    }
    expect(c, count > 0, "results", "%zu tests of %s finished", count, tests);
    json_decref(shorter);
    json_decref(longer);
    return list;
}

static void print_tests(const trial *t, const json_t *list)
{
    static const char *const TITLES[] = {"<test",       ">sequences",    ">t/s",
                                         ">scaled t/s", ">of bandwidth", ">of mma rate"};
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *test = json_array_get(list, i);
        dsv4_table_add(&table, "%s", text_at(test, "test"));
        dsv4_table_add(&table, "%.0f", number_at(test, "sequences"));
        dsv4_table_add(&table, "%.1f", number_at(test, "measured_ts"));
        dsv4_table_add(&table, "%.1f", number_at(test, "scaled_ts"));
        dsv4_table_add(&table, "%.1f%%", 100 * number_at(test, "bandwidth_share"));
        dsv4_table_add(&table, "%.1f%%", 100 * number_at(test, "mma_share"));
    }
    printf("%zu layers of %s, scaled to %zu:\n", t->layers, t->w->model, t->sizes.layer_count);
    dsv4_table_print(&table, &(dsv4_error){0});
}

/* The last of its kind, so that depths are compared within one run. */
static double figure(const json_t *list, int prompt, int depth, int sequences, const char *key)
{
    for (size_t i = json_array_size(list); i-- > 0;) {
        const json_t *test = json_array_get(list, i);
        if (number_at(test, "prompt") == prompt && number_at(test, "depth") == depth &&
            number_at(test, "sequences") == sequences)
            return number_at(test, key);
    }
    return NAN;
}

static json_t *headline(checker *c, const workload *w, const json_t *list)
{
    const double decode = figure(list, 0, w->depth, 1, "scaled_ts");
    const double share = figure(list, 0, w->depth, 1, "bandwidth_share");
    const double prefill = figure(list, w->prompt, w->depth, 1, "scaled_ts");
    const double far = figure(list, 0, w->far_depth, 1, "scaled_ts") / decode;
    const double many = figure(list, 0, w->depth, w->most_sequences, "bandwidth_share");
    const double step =
        VERIFIED_TOKENS * decode / figure(list, VERIFIED_TOKENS, w->depth, 1, "scaled_ts");
    printf(
        "Decode at depth %d is %.2f of that at %d, where a step of %d tokens takes %.2f of one.\n",
        w->far_depth, far, w->depth, VERIFIED_TOKENS, step);
    summarise(c, "decode %.0f t/s, %.0f%% of bandwidth; prefill %.0f t/s; %d sequences %.0f%%",
              decode, 100 * share, prefill, w->most_sequences, 100 * many);
    /* What was not measured is NaN here, and null there. */
    return json_pack("{s:o?, s:o?, s:o?, s:o?, s:o?, s:o?}", "decode_ts", json_real(decode),
                     "decode_share", json_real(share), "prefill_ts", json_real(prefill),
                     "far_depth_ratio", json_real(far), "many_sequences_share", json_real(many),
                     "six_token_step", json_real(step));
}

static void run_tests(checker *c, const trial *t)
{
    const workload *w = t->w;
    char by_sequences[80], by_depth[80];
    snprintf(by_sequences, sizeof by_sequences, "-p %d --all-logits -d %d -np '1-%d*2'",
             VERIFIED_TOKENS, w->depth, w->most_sequences);
    snprintf(by_depth, sizeof by_depth, "-p %d -b %d -ub %d -d 0,%d,%d", w->prompt, w->prompt,
             w->prompt, w->depth, w->far_depth);
    json_t *list = add_tests(c, t, json_array(), by_sequences);
    list = add_tests(c, t, list, by_depth);
    if (json_array_size(list) > 0)
        print_tests(t, list);
    json_t *main_figures = headline(c, w, list);
    c->stage.figures =
        json_pack("{s:s, s:i, s:i, s:o?, s:o?}", "model", w->model, "layers", (int)t->layers,
                  "scaled_to", (int)t->sizes.layer_count, "headline", main_figures, "tests", list);
}

void measure_speed(checker *c)
{
    static trial t;
    dsv4_error err = {"the card's limits could not be measured"};
    t.w = c->flags.emulator ? &SMALL : &REAL;
    if (!c->limits ||
        dsv4_checkpoint_open_synthetic(&(dsv4_synthetic){t.w->model}, &t.checkpoint, &err) ||
        dsv4_measure_model(&t.checkpoint, &t.sizes, &err)) {
        expect(c, false, "speed", "%s", err.message);
    } else {
        dsv4_take_census(&t.checkpoint, t.census);
        t.layers = c->flags.layers > 0 ? (size_t)c->flags.layers
                   : c->flags.emulator ? LEAST_LAYERS
                                       : layers_that_fit(&t.sizes, number_at(c->card, "free_bytes"),
                                                         c->pool.deadline - dsv4_now());
        t.few = dsv4_min(FEW_LAYERS, t.layers - 1);
        if (t.layers < 2)
            SKIP(c, "it takes two layers of %s, and there is room for fewer", t.w->model);
        else
            run_tests(c, &t);
    }
    dsv4_checkpoint_close(&t.checkpoint);
}
