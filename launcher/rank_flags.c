#include "launcher/rank_flags.h"

#include <string.h>

#include "base/util.h"
#include "launcher/words.h"

static const struct {
    const char *names;
    unsigned roles;
} FLAGS[] = {
    {"-p", DSV4_FLAG_FREE_TEXT | DSV4_FLAG_BENCH_TEST},
    {"--prompt -sys --system-prompt -r --reverse-prompt --stop --label", DSV4_FLAG_FREE_TEXT},
    {"--reasoning-budget-message --dry-sequence-breaker", DSV4_FLAG_FREE_TEXT},
    {"-f --file --messages --tokens -sysf --system-prompt-file", DSV4_FLAG_PROMPT_FILE},
    {"--n-prompt -n --n-gen -pg", DSV4_FLAG_BENCH_TEST},
    {"-np --parallel", DSV4_FLAG_BENCH_TEST | DSV4_FLAG_PARALLEL},
    {"-tp --tensor-parallel-size", DSV4_FLAG_SHARDS},
    {"-dp --data-parallel-size", DSV4_FLAG_REPLICAS},
    {"--trace", DSV4_FLAG_SINGLE_RUN},
    {"--split", DSV4_FLAG_SPLIT | DSV4_FLAG_SINGLE_RUN},
    {"--h5", DSV4_FLAG_H5 | DSV4_FLAG_SINGLE_RUN},
    {"-m --model", DSV4_FLAG_MODEL},
    {"--synthetic", DSV4_FLAG_SYNTHETIC},
    {"--layers", DSV4_FLAG_LAYERS},
    {"--backend", DSV4_FLAG_BACKEND},
    {"-i --input-file", DSV4_FLAG_INPUT},
    {"-o --output-file", DSV4_FLAG_OUTPUT},
    {"--shard", DSV4_FLAG_SHARD},
    {"--deadline", DSV4_FLAG_DEADLINE},
    {"--host", DSV4_FLAG_HOST},
    {"-h --help", DSV4_FLAG_HELP},
};

bool dsv4_flag_is(unsigned roles, const char *word)
{
    for (size_t i = 0; i < DSV4_COUNT(FLAGS); i++)
        if (FLAGS[i].roles & roles && dsv4_is_flag(FLAGS[i].names, word))
            return true;
    return false;
}

bool dsv4_takes_text(const char *word)
{
    return !strchr(word, '=') && dsv4_flag_is(DSV4_FLAG_FREE_TEXT, word);
}
