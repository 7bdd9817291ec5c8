#include "rank/modes/check/tables.h"

#include "base/log.h"
#include "base/table.h"
#include "rank/modes/check/logits.h"

static void add_rank(dsv4_table *table, size_t rank, const dsv4_rank_facts *facts,
                     const dsv4_examination *examination)
{
    const dsv4_gpu *gpu = &facts->site.gpu;
    const dsv4_machine *machine = &facts->site.machine;
    char uuid[DSV4_UUID_TEXT_BYTES];
    dsv4_table_add(table, "%zu", rank);
    dsv4_table_add(table, "%s", facts->host);
    dsv4_table_add(table, "%s", gpu->present ? gpu->name : facts->processor);
    dsv4_table_add(table, "%s", gpu->present ? dsv4_uuid_text(gpu, uuid) : "-");
    dsv4_table_add(table, "%d", CPU_COUNT(&machine->cpus));
    dsv4_table_add(table, "%s%s", facts->cpus, machine->pinned ? " (pinned)" : "");
    dsv4_table_add(table, "%zu", facts->threads);
    dsv4_table_add(table, "%s", gpu->present ? facts->arithmetic : facts->kernels);
    dsv4_table_add(table, "%s", DSV4_AMOUNT(gpu->present ? gpu->free_bytes : machine->memory));
    dsv4_table_add(table, "%s/s", DSV4_AMOUNT(facts->bandwidth));
    dsv4_table_add(table, "%.0f", examination->flops / 1e9);
    dsv4_table_add(table, "%.0f%%", 100 * examination->cpu_share);
}

static dsv4_status print_ranks(const dsv4_findings *f, dsv4_error *err)
{
    static const char *const TITLES[] = {">rank",   "<host",      "<device",  "<UUID",
                                         ">CPUs",   "<binding",   ">threads", "<kernels",
                                         ">memory", ">bandwidth", ">GFLOP/s", ">running"};
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    for (size_t rank = 0; rank < f->ranks; rank++)
        add_rank(&table, rank, &f->facts[rank], &f->examinations[rank]);
    return dsv4_table_print(&table, err);
}

static dsv4_status print_links(const dsv4_findings *f, dsv4_error *err)
{
    static const char *const TITLES[] = {">link", "<hosts", "<transport", ">latency", ">bandwidth"};
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    for (size_t rank = 0; rank < f->ranks; rank++) {
        const size_t next = (rank + 1) % f->ranks;
        const dsv4_link_facts *link = &f->facts[rank].link;
        dsv4_table_add(&table, "%zu > %zu", rank, next);
        dsv4_table_add(&table, "%s > %s", f->facts[rank].host, f->facts[next].host);
        dsv4_table_add(&table, "%s", link->transport);
        dsv4_table_add(&table, "%.0f us", 1e6 * link->latency);
        dsv4_table_add(&table, "%s/s", DSV4_AMOUNT(link->bandwidth));
    }
    putchar('\n');
    return dsv4_table_print(&table, err);
}

static dsv4_status print_gathers(const dsv4_findings *f, dsv4_error *err)
{
    static const char *const TITLES[] = {">shards", ">replica", ">stage", "<transport", ">gather"};
    dsv4_table table = {TITLES, DSV4_COUNT(TITLES)};
    const size_t shards = f->facts[f->ranks - 1].place.shard + 1;
    for (size_t rank = 0; rank < f->ranks; rank += shards) {
        const dsv4_rank_facts *first = &f->facts[rank];
        dsv4_table_add(&table, "%zu-%zu", rank, rank + shards - 1);
        dsv4_table_add(&table, "%zu", first->place.replica);
        dsv4_table_add(&table, "%zu", first->place.stage);
        dsv4_table_add(&table, "%s", first->gathers_by);
        dsv4_table_add(&table, "%.1f us", 1e6 * first->gather_seconds);
    }
    putchar('\n');
    return dsv4_table_print(&table, err);
}

static void print_verdicts(const dsv4_findings *f, const char *model)
{
    static const char *const VERDICTS[] = {
        [DSV4_LOGITS_SAME] = "the job gives the same bits as one rank",
        [DSV4_LOGITS_DIFFER] = "the job gives OTHER bits than one rank",
        [DSV4_LOGITS_INCOMPARABLE] = "not compared, since the ranks differ in their arithmetic"};
    size_t passed = 0;
    for (size_t rank = 0; rank < f->ranks; rank++)
        passed += !f->examinations[rank].kernel_fault[0];
    printf("\nKernels: %zu of %zu ranks pass the self-check\n", passed, f->ranks);
    printf("Logits:  %s (%d tokens of %s)\n", VERDICTS[dsv4_judge_logits(f)], DSV4_CHECKED_TOKENS,
           model);
}

dsv4_status dsv4_print_findings(const dsv4_findings *findings, const char *model,
                                const json_t *problems, dsv4_error *err)
{
    DSV4_TRY(print_ranks(findings, err));
    if (findings->ranks > 1)
        DSV4_TRY(print_links(findings, err));
    if (*findings->facts->gathers_by)
        DSV4_TRY(print_gathers(findings, err));
    print_verdicts(findings, model);
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        printf("\nProblem: %s\nRemedy:  %s\n",
               json_string_value(json_object_get(problem, "message")),
               json_string_value(json_object_get(problem, "remedy")));
    }
    if (json_array_size(problems) == 0)
        puts("\nNo problems found.");
    return DSV4_OK;
}
