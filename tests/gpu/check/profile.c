/* Each kernel's time within steps of several sizes. */
#include "base/table.h"
#include "tests/gpu/check/check.h"

static void print_step(const json_t *step)
{
    static const char *const TITLES[] = {"<kernel", ">blocks", ">calls", ">us each", ">share"};
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    const double whole = number_at(step, "step_us");
    const json_t *kernels = json_object_get(step, "kernels");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        const json_t *blocks = json_object_get(kernel, "blocks");
        const double calls = number_at(kernel, "calls"), each = number_at(kernel, "us");
        dsv4_table_add(&table, "%s", text_at(kernel, "kernel"));
        dsv4_table_add(&table, "%.0f x %.0f", json_number_value(json_array_get(blocks, 0)),
                       json_number_value(json_array_get(blocks, 1)));
        dsv4_table_add(&table, "%.0f", calls);
        dsv4_table_add(&table, "%.1f", each);
        dsv4_table_add(&table, "%.1f%%", 100 * calls * each / whole);
    }
    printf("A step of %.0f takes %.0f us, %s:\n", number_at(step, "tokens"), whole,
           json_is_true(json_object_get(step, "graph")) ? "as a graph" : "launch by launch");
    dsv4_table_print(&table, &(dsv4_error){0});
}

void profile_kernels(checker *c)
{
    /* Five layers have every kind twice, but for the rarest. They take 20 GB with all experts. */
    const bool tight = number_at(c->card, "free_bytes") < 23e9;
    job *j = job_run(&c->pool, "dsv4-gpu-bench %s",
                     c->flags.emulator ? "--synthetic v4-mini --layers 3 -d 12 -ub 9 -r 1"
                     : tight           ? "--experts 64"
                                       : "");
    json_t *profile = result_of(c, j, "kernel times");
    if (!profile)
        return;
    const json_t *steps = json_object_get(profile, "steps"), *decode = json_array_get(steps, 0);
    const size_t kinds = json_array_size(json_object_get(decode, "kernels"));
    if (expect(c, kinds > 0, "kernel times", "%zu kinds of launch in a decode step", kinds)) {
        print_step(decode);
        print_step(json_array_get(steps, json_array_size(steps) - 1));
    }
    summarise(c, "a decode step of %.0f layers and the head takes %.0f us",
              number_at(profile, "layers"), number_at(decode, "step_us"));
    c->stage.figures = profile;
}
