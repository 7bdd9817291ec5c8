#include "rank/modes/check/diagnosis.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/ranges.h"
#include "io/json_build.h"
#include "rank/modes/measure/turns.h"

static const double LEAST_CPU_SHARE = 0.8; /* of what the job's own threads leave a rank */
static const double LEAST_RANK_SPEED = 2.0 / 3, LEAST_LINK_SPEED = 0.25; /* of their peers' */
/* Bytes per second. A token sends 64 KB or more, so these carry about 1,000 and 10,000 of them. */
static const double SLOWEST_CPU_LINK = 500e6 / 8, SLOWEST_GPU_LINK = 5e9 / 8;
static const double LONGEST_LATENCY = 2e-3;

/* Whether the rank has the symptom. If so, `what` completes a sentence that begins with the rank.
 */
typedef bool symptom(const dsv4_findings *f, size_t rank, dsv4_error *what);

#define FOUND(what, ...) (dsv4_error_set(what, __VA_ARGS__), true)

static bool same_logits(const dsv4_digest *a, const dsv4_digest *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static bool has_other_build(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const dsv4_build *mine = &f->facts[rank].build, *first = &f->facts->build;
    if (strcmp(mine->id, first->id) != 0)
        return FOUND(what, "runs build %s, but rank 0 runs %s", mine->id, first->id);
    return strcmp(mine->mpi, first->mpi) != 0 &&
           FOUND(what, "has %s, but rank 0 has %s", mine->mpi, first->mpi);
}

static bool has_wrong_kernels(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const char *fault = f->examinations[rank].kernel_fault;
    return *fault && FOUND(what, "computes wrongly: %s", fault);
}

static bool has_other_arithmetic(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const char *mine = f->facts[rank].arithmetic, *first = f->facts->arithmetic;
    return strcmp(mine, first) != 0 &&
           FOUND(what, "computes with %s and rank 0 with %s, so answers depend on the split", mine,
                 first);
}

dsv4_verdict dsv4_judge_logits(const dsv4_findings *findings)
{
    dsv4_error ignored;
    for (size_t rank = 1; rank < findings->ranks; rank++)
        if (has_other_arithmetic(findings, rank, &ignored))
            return DSV4_LOGITS_INCOMPARABLE;
    return same_logits(&findings->logits, &findings->examinations->logits) ? DSV4_LOGITS_SAME
                                                                           : DSV4_LOGITS_DIFFER;
}

static bool ran_alike(const dsv4_findings *f, size_t a, size_t b)
{
    return f->examinations[a].ran_alone && f->examinations[b].ran_alone &&
           strcmp(f->facts[a].arithmetic, f->facts[b].arithmetic) == 0;
}

/* It is not in the majority. Of two that disagree, both are suspects. */
static bool is_wrong_alone(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    size_t peers = 0, agreeing = 0;
    for (size_t other = 0; other < f->ranks; other++) {
        peers += ran_alike(f, rank, other);
        agreeing += ran_alike(f, rank, other) &&
                    same_logits(&f->examinations[rank].logits, &f->examinations[other].logits);
    }
    return peers > 1 && 2 * agreeing <= peers &&
           FOUND(what, "gives other logits by itself than %zu of the %zu other ranks do",
                 peers - agreeing, peers - 1);
}

static bool is_wrong_together(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    return rank == 0 && dsv4_judge_logits(f) == DSV4_LOGITS_DIFFER &&
           FOUND(what, "gives other logits by itself than the whole job does");
}

static bool lacks_gpu(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const dsv4_gpu *mine = &f->facts[rank].site.gpu;
    for (size_t other = 0; mine->absence[0] && other < f->ranks; other++)
        if (f->facts[other].site.gpu.present)
            return FOUND(what, "uses the CPU, since %s", mine->absence);
    return false;
}

static bool shares_gpu(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const dsv4_gpu *mine = &f->facts[rank].site.gpu;
    char uuid[DSV4_UUID_TEXT_BYTES];
    for (size_t other = 0; mine->present && other < f->ranks; other++) {
        const dsv4_gpu *theirs = &f->facts[other].site.gpu;
        if (other != rank && theirs->present &&
            memcmp(mine->uuid, theirs->uuid, sizeof mine->uuid) == 0)
            return FOUND(what, "shares %s with rank %zu", dsv4_uuid_text(mine, uuid), other);
    }
    return false;
}

static bool is_pinned(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    return f->facts[rank].site.machine.pinned &&
           FOUND(what, "is pinned to one core (CPU %s)", f->facts[rank].cpus);
}

/* The job's threads that may run where the rank's do, and the CPUs that they have together. */
typedef struct {
    double threads, cpus;
} crowd;

static crowd crowd_of(const dsv4_findings *f, size_t rank)
{
    const dsv4_site *site = &f->facts[rank].site;
    cpu_set_t either = site->machine.cpus, both;
    double threads = 0;
    for (const dsv4_rank_facts *other = f->facts; other < f->facts + f->ranks; other++) {
        CPU_AND(&both, &site->machine.cpus, &other->site.machine.cpus);
        if (other->site.host != site->host || CPU_COUNT(&both) == 0)
            continue;
        CPU_OR(&either, &either, &other->site.machine.cpus);
        threads += (double)other->threads;
    }
    return (crowd){threads, fmin(CPU_COUNT(&either), site->machine.cpu_quota)};
}

static bool is_crowded(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const crowd c = crowd_of(f, rank);
    return c.threads > c.cpus &&
           FOUND(what, "is on %g CPU%s (%s), where the job runs %g threads", c.cpus,
                 c.cpus == 1 ? "" : "s", f->facts[rank].cpus, c.threads);
}

/* A scheduler may put as many as the next whole number of threads on a core. */
static bool has_busy_core(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const crowd c = crowd_of(f, rank);
    const double share = f->examinations[rank].cpu_share;
    return share < LEAST_CPU_SHARE / ceil(c.threads / c.cpus) &&
           FOUND(
               what,
               "is slow because it shares its core with a busy process: it ran for only %.0f%% of "
               "the time on CPU %s",
               100 * share, f->facts[rank].cpus);
}

static bool is_slow(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    if (has_busy_core(f, rank, what))
        return false;
    double bandwidths[DSV4_MAX_RANKS], flops[DSV4_MAX_RANKS];
    size_t peers = 0;
    for (size_t other = 0; other < f->ranks; other++)
        if (f->facts[other].site.gpu.present == f->facts[rank].site.gpu.present) {
            bandwidths[peers] = f->facts[other].bandwidth;
            flops[peers++] = f->examinations[other].flops;
        }
    const double usual_bandwidth = dsv4_median(bandwidths, peers);
    const double usual_flops = dsv4_median(flops, peers);
    if (f->examinations[rank].flops < LEAST_RANK_SPEED * usual_flops)
        return FOUND(what, "is slow: it computes at %.0f GFLOP/s, where %.0f is usual",
                     f->examinations[rank].flops / 1e9, usual_flops / 1e9);
    return f->facts[rank].bandwidth < LEAST_RANK_SPEED * usual_bandwidth &&
           FOUND(what, "is slow: it reads memory at %s/s, where %s/s is usual",
                 DSV4_AMOUNT(f->facts[rank].bandwidth), DSV4_AMOUNT(usual_bandwidth));
}

static bool leaves_host(const dsv4_findings *f, size_t rank)
{
    return f->facts[rank].site.host != f->facts[(rank + 1) % f->ranks].site.host;
}

static bool uses_nccl(const dsv4_findings *f, size_t rank)
{
    return strstr(f->facts[rank].link.transport, "NCCL");
}

static bool lacks_nccl(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const char *failure = f->facts[rank].link.nccl_failure;
    return *failure && FOUND(what, "sends to rank %zu through host memory: %s",
                             rank + f->facts[f->ranks - 1].place.shard + 1, failure);
}

/* Links within a host differ by design, with its sockets and switches. */
static double least_bandwidth(const dsv4_findings *f, size_t rank)
{
    double others[DSV4_MAX_RANKS] = {0};
    size_t peers = 0;
    for (size_t other = 0; leaves_host(f, rank) && other < f->ranks; other++)
        if (leaves_host(f, other) && uses_nccl(f, other) == uses_nccl(f, rank))
            others[peers++] = f->facts[other].link.bandwidth;
    const bool joins_gpus =
        f->facts[rank].site.gpu.present && f->facts[(rank + 1) % f->ranks].site.gpu.present;
    return fmax(joins_gpus ? SLOWEST_GPU_LINK : SLOWEST_CPU_LINK,
                LEAST_LINK_SPEED * dsv4_median(others, peers));
}

static bool has_slow_link(const dsv4_findings *f, size_t rank, dsv4_error *what)
{
    const size_t next = (rank + 1) % f->ranks;
    const dsv4_link_facts *link = &f->facts[rank].link;
    if (f->ranks == 1)
        return false;
    if (link->bandwidth < least_bandwidth(f, rank))
        return FOUND(
            what,
            "has a slow link to rank %zu on %s: %.0f Mbit/s by %s, where %.0f is the least "
            "to expect",
            next, f->facts[next].host, 8e-6 * link->bandwidth, link->transport,
            8e-6 * least_bandwidth(f, rank));
    return link->latency > LONGEST_LATENCY &&
           FOUND(what, "has a slow link to rank %zu on %s: a message takes %.1f ms by %s", next,
                 f->facts[next].host, 1e3 * link->latency, link->transport);
}

/* Wrong answers come first, and causes before their effects. */
static const struct {
    const char *kind;
    symptom *shows;
    const char *remedy;
} AILMENTS[] = {
    {"mixed-builds", has_other_build, DSV4_MIXED_BUILDS_REMEDY},
    {"wrong-kernels", has_wrong_kernels,
     "suspect that device, its driver or the compiler, and leave the node out; --backend cpu or "
     "--isa portable avoids those kernels"},
    {"wrong-rank", is_wrong_alone, "test that node's memory and device, and leave it out"},
    {"wrong-logits", is_wrong_together,
     "unless a rank is named above, suspect the network; try --transport mpi or another MPI "
     "transport, and run the check on fewer nodes to find the link"},
    {"missing-gpu", lacks_gpu, "mend that node's driver, or ask Slurm for a GPU for every rank"},
    {"mixed-arithmetic", has_other_arithmetic,
     "use one kind of device and the same --backend on all ranks"},
    {"shared-gpu", shares_gpu,
     "start one rank for each GPU, as `dsv4 run` does, and see that CUDA_VISIBLE_DEVICES hides "
     "none"},
    {"pinned", is_pinned,
     "start with `dsv4 run` or `mpirun --bind-to none`; under srun, raise --cpus-per-task"},
    {"crowded", is_crowded, "start fewer ranks on that host, lower -t, or ask for more CPUs"},
    {"busy-core", has_busy_core,
     "see with `top` what else runs there, or ask Slurm for --exclusive nodes"},
    {"slow-rank", is_slow,
     "see to its cores, memory channels, clocks and cooling, or leave it out; for a rank that is "
     "slower by design, `dsv4 plan --check` suggests a --split"},
    {"no-nccl", lacks_nccl,
     "load NCCL's module or set DSV4_NCCL_LIBRARY, and ask it why with NCCL_DEBUG=WARN; "
     "--transport mpi does without it"},
    {"slow-link", has_slow_link,
     "see to the port's speed (ethtool, ibstat) and any shaping (tc qdisc), and that MPI and NCCL "
     "use the fastest network (btl_tcp_if_include, UCX_NET_DEVICES, NCCL_SOCKET_IFNAME)"},
};

/* Has no `ranks` if all are well. */
static json_t *look_for(const dsv4_findings *f, symptom *shows)
{
    json_t *ranks = json_array();
    dsv4_error message = {0}, what;
    bool others[DSV4_MAX_RANKS] = {0};
    for (size_t rank = 0; rank < f->ranks; rank++) {
        if (!shows(f, rank, &what))
            continue;
        ranks = dsv4_with_item(ranks, json_integer((json_int_t)rank));
        others[rank] = message.message[0];
        if (!others[rank])
            dsv4_error_set(&message, "rank %zu on %s %s", rank, f->facts[rank].host, what.message);
    }
    char list[128], text[sizeof message.message + 2 * sizeof list];
    dsv4_ranges_text(others, f->ranks, list, sizeof list);
    snprintf(text, sizeof text, "%s%s%s", message.message,
             !*list                        ? ""
             : json_array_size(ranks) == 2 ? "; likewise rank "
                                           : "; likewise ranks ",
             list);
    return json_pack("{s:o, s:o}", "ranks", ranks, "message", dsv4_json_of_name(text));
}

json_t *dsv4_diagnose(const dsv4_findings *findings)
{
    json_t *problems = json_array();
    for (size_t i = 0; i < DSV4_COUNT(AILMENTS); i++) {
        json_t *problem = dsv4_with_keys(json_pack("{s:s}", "kind", AILMENTS[i].kind),
                                         look_for(findings, AILMENTS[i].shows));
        problem = dsv4_with_key(problem, "remedy", json_string(AILMENTS[i].remedy));
        if (problem && json_array_size(json_object_get(problem, "ranks")) == 0)
            json_decref(problem);
        else
            problems = dsv4_with_item(problems, problem);
    }
    return problems;
}
