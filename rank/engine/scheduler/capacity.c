#include "rank/engine/scheduler/capacity.h"

#include "base/util.h"
#include "rank/sample/reply.h"

enum { LEAST_PARALLEL = 32, PARALLEL_FOR_A_RANK = 16, USUAL_LENGTH = 8192 };
enum { BATCH_PREFIXES = 16, PREFIXES_FOR_A_CLIENT = 4, SCORED_ROWS = 128 };

const dsv4_option dsv4_capacity_options[] = {
    {"-np, --parallel", "N", "sequences at once [16 for each rank, and at least 32]",
     DSV4_OPTION_INTEGER, offsetof(dsv4_capacity_flags, parallel), 1, 4096},
    {"--cache-tokens", "N", "tokens that all of them hold together [8192 each, and at least -c]",
     DSV4_OPTION_TOKENS, offsetof(dsv4_capacity_flags, cache_tokens), 1, INT32_MAX},
    {"--cache-prefixes", "N", "prefixes whose KV cache is kept [16; a server 4 for each sequence]",
     DSV4_OPTION_INTEGER, offsetof(dsv4_capacity_flags, prefixes), 2, 16384},
    {0},
};

dsv4_status dsv4_capacity_limits(const dsv4_capacity_flags *flags, dsv4_capacity_facts facts,
                                 dsv4_limits *out, dsv4_error *err)
{
    const size_t parallel = flags->parallel > 0
                                ? (size_t)flags->parallel
                                : dsv4_max(LEAST_PARALLEL, PARALLEL_FOR_A_RANK * facts.ranks);
    const size_t tokens =
        flags->cache_tokens > 0
            ? (size_t)flags->cache_tokens
            : dsv4_max(facts.context, parallel * dsv4_min(facts.context, USUAL_LENGTH));
    if (tokens < facts.context)
        return DSV4_REFUSE(err,
                           "--cache-tokens %zu cannot hold one sequence of the whole context, %zu "
                           "tokens; raise it, or lower -c",
                           tokens, facts.context);
    const size_t rows = dsv4_min(facts.chunk, parallel * facts.context);
    const size_t sampled_rows = dsv4_ceil_div(parallel, facts.ranks) * (1 + facts.most_drafts);
    const size_t prefixes = flags->prefixes > 0
                                ? (size_t)flags->prefixes
                                : dsv4_max(BATCH_PREFIXES + facts.preambles,
                                           facts.serves * (PREFIXES_FOR_A_CLIENT * parallel));
    *out = (dsv4_limits){
        .rows = rows,
        .logit_rows =
            dsv4_min(rows, dsv4_max(sampled_rows, facts.serves || facts.rates ? SCORED_ROWS : 0)),
        .slots = parallel + prefixes,
        .prefixes = prefixes,
        .positions = facts.context,
        .total_positions = tokens,
        .counts_whole_pages = flags->cache_tokens > 0,
        /* The largest reply, and as much again as ordinary ones come to. */
        .serialized_bytes = facts.context * sizeof(int32_t) +
                            facts.vocabulary * (sizeof(dsv4_bias) + sizeof(dsv4_breaker)) +
                            DSV4_MAX_GRAMMAR_BYTES + 2 * parallel * sizeof(dsv4_reply),
    };
    return DSV4_OK;
}

dsv4_limits dsv4_one_reply_limits(size_t prompt, size_t positions, size_t chunk, size_t most_drafts)
{
    const size_t window = 1 + most_drafts;
    return (dsv4_limits){.rows = dsv4_max(window, dsv4_min(chunk, prompt)),
                         .logit_rows = window,
                         .slots = 1,
                         .positions = positions,
                         .total_positions = positions};
}
