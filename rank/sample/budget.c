#include "rank/sample/budget.h"

#include "base/util.h"

size_t dsv4_budget_reserve(size_t limit, size_t wanted, size_t reasoning_cap)
{
    return dsv4_max(dsv4_min(wanted, limit / 2), limit - dsv4_min(reasoning_cap, limit));
}

static bool ends_reasoning(const dsv4_budget *budget, int32_t token)
{
    return token == budget->close[budget->close_count - 1];
}

int32_t dsv4_budget_apply(const dsv4_budget *budget, dsv4_budget_state state, size_t left,
                          int32_t candidate)
{
    if (budget->close_count == 0 || state.closed || left > budget->reserve ||
        (state.forced == 0 && ends_reasoning(budget, candidate)))
        return candidate;
    return budget->close[state.forced];
}

dsv4_budget_state dsv4_budget_after(const dsv4_budget *budget, dsv4_budget_state state, size_t left,
                                    int32_t committed)
{
    if (budget->close_count == 0 || state.closed)
        return state;
    state.forced += left <= budget->reserve;
    state.closed = ends_reasoning(budget, committed) || state.forced == budget->close_count;
    return state;
}

bool dsv4_budget_has_cut(const dsv4_budget *budget, dsv4_budget_state state)
{
    return state.forced > 0 && (state.forced == budget->close_count || !state.closed);
}
