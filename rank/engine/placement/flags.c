#include "rank/engine/placement/flags.h"

#include "comm/comm.h"

const dsv4_executor_flags dsv4_default_executor_flags = {
    .timeout = DSV4_DEFAULT_TIMEOUT_SECONDS,
    .shards = 1,
    .replicas = 1,
    .host_expert_layers = -1,
};

#define FIELD(name) offsetof(dsv4_executor_flags, name)

const dsv4_option dsv4_executor_options[] = {
    {"-m, --model", "PATH",
     "a checkpoint's folder, a GGUF file, or ORG/NAME in Hugging Face's cache [a toy]",
     DSV4_OPTION_TEXT, FIELD(model)},
    {"--synthetic", DSV4_SYNTHETIC_NAMES, "in place of -m: seeded weights, made in memory",
     DSV4_OPTION_TEXT, FIELD(synthetic.name)},
    {"--layers", "N", "keep only the synthetic model's first layers", DSV4_OPTION_INTEGER,
     FIELD(synthetic.layers), 1, INT32_MAX},
    {"--experts", "N", "give each of its layers fewer routed experts", DSV4_OPTION_INTEGER,
     FIELD(synthetic.experts), 1, INT32_MAX},
    {"-c, --ctx-size", "N", "most tokens of prompt and reply together [0: the model's]",
     DSV4_OPTION_INTEGER, FIELD(context), 0, INT32_MAX},
    {"-tp, --tensor-parallel-size", "N",
     "ranks that share each stage, for a faster reply; 0: as many of a host's as can [1]",
     DSV4_OPTION_INTEGER, FIELD(shards), 0, DSV4_MAX_RANKS},
    {"-dp, --data-parallel-size", "N", "replicas of the model, for more replies at once [1]",
     DSV4_OPTION_INTEGER, FIELD(replicas), 1, DSV4_MAX_RANKS},
    {"--split", "N,N,...", "layers for each stage [balanced]", DSV4_OPTION_TEXT, FIELD(split)},
    {"-ub, --ubatch-size", "N", "most tokens in one step [512; on GPUs up to 4096]",
     DSV4_OPTION_INTEGER, FIELD(chunk), 1, INT32_MAX},
    {"-t, --threads", "N", "threads for each rank [0: its share of the CPUs it may use]",
     DSV4_OPTION_INTEGER, FIELD(threads), -1, 1024},
    {"--backend", "auto|cpu|ref|cuda", "ref is plain and slow [auto: the rank's GPU, or else cpu]",
     DSV4_OPTION_CHOICE, FIELD(backend)},
    {"--precision", "fast|f32", "f32 keeps activations and caches in float32 [fast]",
     DSV4_OPTION_CHOICE, FIELD(precision)},
    {"--cache-rounding", "on|off", "the rounding that the model was trained with [on]",
     DSV4_OPTION_CHOICE, FIELD(no_cache_rounding)},
    {"--no-exact-tail", NULL, "take all of a V4.1 prompt through all layers; it changes no result",
     DSV4_OPTION_SWITCH, FIELD(no_exact_tail)},
    {"--isa", "auto|avx512|avx2|neon|portable", "the CPU kernels; all give the same bits [auto]",
     DSV4_OPTION_CHOICE, FIELD(isa)},
    {"--no-repack", NULL, "read weights from the mapped files even if they fit in memory",
     DSV4_OPTION_SWITCH, FIELD(no_repack)},
    {"-ncmoe, --n-cpu-moe", "N",
     "layers whose routed experts GPUs read from host memory [-1: as few as will do]",
     DSV4_OPTION_INTEGER, FIELD(host_expert_layers), -1, INT32_MAX},
    {"--transport", "auto|nccl|mpi",
     "for activations [auto: nccl or shared memory where they work]", DSV4_OPTION_CHOICE,
     FIELD(transport)},
    {"--no-cuda-graphs", NULL, "launch every kernel by itself", DSV4_OPTION_SWITCH,
     FIELD(no_graphs)},
    {"--timeout", "SECONDS", "how long a rank may be silent before the job ends [60]",
     DSV4_OPTION_REAL, FIELD(timeout), 1, 1000000},
    {0},
};
