/* What bench/gpu_counts.py counts under the emulator, as JSON.
 *
 *   count-work launches MODEL LAYERS   the kernels of a decode step of a synthetic model
 *   count-work blocks DEPTH            the steps of all blocks and of the longest, for one token
 *   count-work experts                 what a small cache of experts reads from the host */
#include <cstdio>
#include <cstring>
#include <numeric>

#include "tests/emulator/emulator.h"

extern "C" {
#include "kernels/check/trials.h"
#include "kernels/cuda/internal.h"
#include "rank/model/stage.h"
}

namespace
{

dsv4_error err;
dsv4_arena arena;

void must(dsv4_status status)
{
    if (status != DSV4_OK)
        emu::die("%s", err.message);
}

dsv4_checkpoint &open_model(const char *name, long layers)
{
    static dsv4_checkpoint checkpoint;
    const dsv4_synthetic model = {name, layers};
    must(dsv4_checkpoint_open_synthetic(&model, &checkpoint, &err));
    return checkpoint;
}

void list_launches(const char *name, long layers)
{
    dsv4_loader loader = {&open_model(name, layers)};
    loader.residency = DSV4_UPLOAD_TO_GPU;
    loader.err = &err;
    const dsv4_config &config = loader.checkpoint->config;
    dsv4_stage_options options = {
        0, config.layer_count, {1, 1, 1, config.context, config.context}, true};
    options.backend.kind = DSV4_BACKEND_CUDA;
    options.backend.no_self_check = true;
    dsv4_stage *stage;
    must(dsv4_stage_load(loader, &options, &stage));

    std::string names;
    const auto note = [](void *list, dsv4_kernel_launch launch) {
        if (launch.kernel)
            *static_cast<std::string *>(list) += std::string(", \"") + launch.kernel + '"';
    };
    dsv4_cuda_observe(dsv4_stage_workspace(stage)->backend, note, &names);
    const dsv4_segment segment = {0, 0, 1};
    const int32_t token = 0;
    const dsv4_step step = {&segment, 1, &token};
    must(dsv4_stage_run(stage, &step, nullptr, nullptr, &err));
    printf("[%s]\n", names.c_str() + 2);
    dsv4_stage_free(stage);
}

dsv4_backend *make_backend(const dsv4_shape &shape, size_t rows, size_t entries)
{
    dsv4_backend_options options = {};
    options.max_rows = rows;
    options.max_entries = entries;
    dsv4_backend *backend;
    must(dsv4_cuda_create(&shape, &options, &backend, &err));
    return backend;
}

void count_blocks(size_t depth)
{
    dsv4_backend *backend = make_backend(open_model("v4-flash", 4).config.shape, 1, depth / 4);
    for (const dsv4_trial_family family : {DSV4_TRIAL_SELECTION, DSV4_TRIAL_ATTENTION}) {
        dsv4_trial trial = {family, 1};
        trial.position = depth - 1;
        trial.ratio = family == DSV4_TRIAL_SELECTION ? 4 : 128;
        trial.packed = true;
        dsv4_trial_results ignored;
        emu::work_done = {};
        must(dsv4_trial_run(&trial, backend, 0, 1, &arena, &ignored, &err));
        printf(R"(%s"%s": {"all": %zu, "longest": %zu})",
               family == DSV4_TRIAL_SELECTION ? "{" : ", ", dsv4_trial_names[family],
               emu::work_done.steps, emu::work_done.longest_block);
    }
    puts("}");
    dsv4_backend_free(backend);
}

constexpr size_t EXPERTS = 32, ACTIVE = 2, SLOTS = 6 + EXPERTS / DSV4_CUDA_WAVES, SIZE = 128,
                 CHUNK = 320;

template <typename T> T *send(dsv4_backend *backend, const std::vector<T> &items)
{
    void *memory = backend->ops.allocate(backend, items.size(), sizeof(T));
    backend->ops.upload(backend, memory, items.data(), items.size() * sizeof(T));
    return static_cast<T *>(memory);
}

/* Token t goes to experts 2 t and 2 t + 1. */
dsv4_mixture make_mixture(dsv4_backend *backend, std::vector<dsv4_expert> &experts)
{
    uint64_t seed = 1;
    for (dsv4_expert &expert : experts)
        for (dsv4_matrix *matrix : {&expert.gate, &expert.up, &expert.down}) {
            *matrix = dsv4_random_matrix(&arena, &seed, {DSV4_E2M1, DSV4_E8M0}, SIZE, SIZE);
            must(backend->ops.repack(backend, matrix,
                                     {nullptr, nullptr, &expert != &experts.back()}, &err));
        }
    std::vector<int32_t> table(EXPERTS);
    std::iota(table.begin(), table.end(), 0);
    const auto zeros = [&] { return send(backend, std::vector<float>(CHUNK * SIZE)); };
    const dsv4_routing routing = {EXPERTS,
                                  ACTIVE,
                                  false,
                                  zeros(),
                                  nullptr,
                                  send(backend, table),
                                  send(backend, std::vector<int32_t>(CHUNK * ACTIVE)),
                                  zeros()};
    return {experts.data(), send(backend, experts), routing, zeros(), zeros()};
}

/* Steps of `rows` that take the tokens [first, end) in turn, `count` in all. */
void count_phase(dsv4_backend *backend, const dsv4_mixture &op, const char *name, size_t first,
                 size_t end, size_t count, size_t rows)
{
    std::vector<dsv4_row> all(count);
    for (size_t r = 0; r < count; r++)
        all[r].token = int32_t(first + r % (end - first));
    const dsv4_row *at = send(backend, all);
    backend->ops.wait(backend);
    const dsv4_expert_counts before = {backend->expert_counts->hits,
                                       backend->expert_counts->misses};
    emu::work_done = {};
    for (size_t r = 0; r < count; r += rows)
        backend->ops.run_experts(backend, {at + r, rows}, &op);
    backend->ops.wait(backend);
    must(backend->ops.check(backend, &err));
    printf(R"(, "%s": {"hits": %zu, "misses": %zu, "host_bytes": %zu})", name,
           backend->expert_counts->hits - before.hits,
           backend->expert_counts->misses - before.misses, emu::work_done.host_bytes);
}

void count_experts()
{
    dsv4_shape shape = {};
    shape.hidden = shape.expert_size = SIZE;
    shape.out_groups = 1;
    shape.experts = EXPERTS;
    shape.active_experts = ACTIVE;
    dsv4_backend *backend = make_backend(shape, CHUNK, 0);
    std::vector<dsv4_expert> experts(EXPERTS + 1);
    const dsv4_mixture op = make_mixture(backend, experts);
    const size_t bytes = 3 * dsv4_cuda_tiled_bytes(&experts[0].gate);
    const dsv4_host_experts on_host = {experts.data(), 1, EXPERTS, SLOTS * bytes};
    backend->ops.cache_experts(backend, &on_host);

    printf(R"({"experts": %zu, "expert_bytes": %zu)", EXPERTS, bytes);
    count_phase(backend, op, "decode", 0, 3, 9, 1);
    count_phase(backend, op, "chunk", 0, EXPERTS / ACTIVE, CHUNK, CHUNK);
    count_phase(backend, op, "same decode", 0, 3, 3, 1);
    count_phase(backend, op, "other decode", 7, 10, 24, 1);
    puts("}");
    dsv4_backend_free(backend);
}

} // namespace

int main(int count, char **args)
{
    if (count == 4 && strcmp(args[1], "launches") == 0)
        list_launches(args[2], std::stol(args[3]));
    else if (count == 3 && strcmp(args[1], "blocks") == 0)
        count_blocks(std::stoul(args[2]));
    else if (count == 2 && strcmp(args[1], "experts") == 0)
        count_experts();
    else
        return 2;
    dsv4_arena_free(&arena);
}
