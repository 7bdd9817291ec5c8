/* Each fault is planted in the findings of a healthy cluster, and must be all that is named. */
#include <stdio.h>

#include "rank/modes/check/diagnosis.h"
#include "tests/unit/unit.h"

enum { RANKS = 6, RANKS_PER_HOST = 2, CORES = 4 };

static dsv4_rank_facts facts[RANKS];
static dsv4_examination examinations[RANKS];
static dsv4_findings findings;

static int make_healthy(void **state)
{
    (void)state;
    findings = (dsv4_findings){RANKS, facts, examinations};
    for (size_t rank = 0; rank < RANKS; rank++) {
        facts[rank] = (dsv4_rank_facts){
            .arithmetic = "cpu",
            .build = {.id = "abc", .mpi = "MPI 1"},
            .site = {.machine.cpu_quota = INFINITY, .host = rank - rank % RANKS_PER_HOST},
            .threads = CORES,
            .bandwidth = 100e9 - 4e9 * (double)rank,
            .link = {"TCP on eth0", 50e-6, rank % RANKS_PER_HOST ? 1.2e9 : 9e9},
        };
        snprintf(facts[rank].host, sizeof facts->host, "n%zu", rank / RANKS_PER_HOST);
        for (size_t core = 0; core < CORES; core++)
            CPU_SET(rank % RANKS_PER_HOST * CORES + core, &facts[rank].site.machine.cpus);
        examinations[rank] = (dsv4_examination){"", 0.97, 1e12, true};
    }
    return 0;
}

static void give_gpus(void)
{
    for (size_t rank = 0; rank < RANKS; rank++)
        facts[rank].site.gpu = (dsv4_gpu){.present = true, .uuid = {(uint8_t)rank}};
}

/* `wanted` is like "pinned 0 1, slow-link 3". `part` must be in the first message. */
static void assert_diagnosis(const char *wanted, const char *part)
{
    json_t *problems = dsv4_diagnose(&findings);
    dsv4_buffer got = {0};
    dsv4_buffer_append_text(&got, "");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        const json_t *ranks = json_object_get(problem, "ranks");
        dsv4_buffer_print(&got, "%s%s", i ? ", " : "",
                          json_string_value(json_object_get(problem, "kind")));
        for (size_t k = 0; k < json_array_size(ranks); k++)
            dsv4_buffer_print(&got, " %d", (int)json_integer_value(json_array_get(ranks, k)));
    }
    assert_string_equal(got.data, wanted);
    const char *message =
        json_string_value(json_object_get(json_array_get(problems, 0), "message"));
    if (message && !strstr(message, part))
        fail_msg("'%s' does not say '%s'", message, part);
    dsv4_buffer_free(&got);
    json_decref(problems);
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(a_healthy_cluster_has_no_problems)
{
    assert_diagnosis("", "");
    give_gpus();
    assert_diagnosis("", "");
    findings.ranks = 1;
    facts->link = (dsv4_link_facts){0};
    assert_diagnosis("", "");
}

TEST(builds)
{
    facts[2].build.id[0] = 'x';
    assert_diagnosis("mixed-builds 2", "rank 2 on n1 runs build xbc, but rank 0 runs abc");
    facts[1].build.mpi[4] = facts[3].build.mpi[4] = '2';
    assert_diagnosis("mixed-builds 1 2 3", "has MPI 2, but rank 0 has MPI 1; likewise ranks 2-3");
}

TEST(wrong_answers)
{
    findings.logits.bytes[31] = 1;
    assert_diagnosis("wrong-logits 0", "than the whole job");
    examinations[4].logits.bytes[0] = 1;
    assert_diagnosis("wrong-rank 4, wrong-logits 0", "than 5 of the 5 other ranks");
    snprintf(examinations[4].kernel_fault, sizeof examinations->kernel_fault, "sums");
    assert_diagnosis("wrong-kernels 4, wrong-rank 4, wrong-logits 0", "computes wrongly: sums");
}

TEST(of_two_that_disagree_both_are_suspects)
{
    findings.ranks = 2;
    examinations[1].logits.bytes[0] = 1;
    assert_diagnosis("wrong-rank 0 1", "likewise rank 1");
    examinations[1].ran_alone = false;
    assert_diagnosis("", "");
}

TEST(other_arithmetic_explains_other_logits)
{
    give_gpus();
    facts[3].site.gpu = (dsv4_gpu){.absence = "no GPU is visible"};
    facts[3].arithmetic[0] = 'x';
    examinations[3].flops /= 100;
    findings.logits.bytes[0] = examinations[3].logits.bytes[0] = 1;
    assert_int_equal(dsv4_judge_logits(&findings), DSV4_LOGITS_INCOMPARABLE);
    assert_diagnosis("missing-gpu 3, mixed-arithmetic 3", "since no GPU is visible");
}

TEST(two_ranks_on_a_gpu)
{
    give_gpus();
    facts[3].site.gpu.uuid[0] = 2;
    assert_diagnosis("shared-gpu 2 3", "GPU-02000000-0000-0000-0000-000000000000 with rank 3");
}

TEST(the_jobs_own_threads_are_no_busy_process)
{
    facts[1].site.machine.cpus = facts[0].site.machine.cpus;
    examinations[0].cpu_share = examinations[1].cpu_share = 0.5;
    assert_diagnosis("crowded 0 1", "where the job runs 8 threads");
    examinations[1].cpu_share = 0.3;
    assert_diagnosis("crowded 0 1, busy-core 1", "");
}

TEST(slow_ranks)
{
    examinations[5].cpu_share = 0.5;
    examinations[5].flops /= 2;
    assert_diagnosis("busy-core 5", "ran for only 50%");
    examinations[5].cpu_share = 1;
    assert_diagnosis("slow-rank 5", "at 500 GFLOP/s, where 1000 is usual");
    facts[1].bandwidth = 40e9;
    assert_diagnosis("slow-rank 1 5", "reads memory at 40.0 GB/s");
}

TEST(slow_links)
{
    facts[3].link.bandwidth = 1e9 / 8;
    assert_diagnosis("slow-link 3", "to rank 4 on n2: 1000 Mbit/s by TCP on eth0, where 2400");
    facts[1].link.bandwidth = facts[5].link.bandwidth = 1e9 / 8;
    assert_diagnosis("", "");
    facts[2].link.latency = 0.02;
    assert_diagnosis("slow-link 2", "takes 20.0 ms");
    give_gpus();
    assert_diagnosis("slow-link 1 2 3 5", "where 5000");
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup(name, make_healthy)
    const struct CMUnitTest tests[] = {
        CASE(a_healthy_cluster_has_no_problems),
        CASE(builds),
        CASE(wrong_answers),
        CASE(of_two_that_disagree_both_are_suspects),
        CASE(other_arithmetic_explains_other_logits),
        CASE(two_ranks_on_a_gpu),
        CASE(the_jobs_own_threads_are_no_busy_process),
        CASE(slow_ranks),
        CASE(slow_links),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
