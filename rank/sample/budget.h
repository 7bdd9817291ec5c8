/* The thinking budget, which ends reasoning in time to leave room for an answer.
 * Its state follows from the committed tokens alone, whoever chose them. */
#ifndef DSV4_RANK_SAMPLE_BUDGET_H
#define DSV4_RANK_SAMPLE_BUDGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DSV4_MAX_CLOSE_TOKENS = 128 };

/* Plain data. Zero-initialised, it is off. */
typedef struct {
    size_t reserve; /* the close is forced when only this many tokens are left */
    size_t close_count;
    int32_t close[DSV4_MAX_CLOSE_TOKENS]; /* any lead-in, then the token that ends reasoning */
} dsv4_budget;

typedef struct {
    bool closed;
    size_t forced; /* how many tokens of the close have been committed */
} dsv4_budget_state;

/* A reserve takes at most half of the limit, but a cap on reasoning tokens (SIZE_MAX: none) can
 * raise it further. */
size_t dsv4_budget_reserve(size_t limit, size_t wanted, size_t reasoning_cap);

/* The token to commit in place of `candidate`. `left` counts that token too. */
int32_t dsv4_budget_apply(const dsv4_budget *budget, dsv4_budget_state state, size_t left,
                          int32_t candidate);

dsv4_budget_state dsv4_budget_after(const dsv4_budget *budget, dsv4_budget_state state, size_t left,
                                    int32_t committed);

/* Whether the reasoning reached its limit. Only a lead-in shows that it would have gone on. */
bool dsv4_budget_has_cut(const dsv4_budget *budget, dsv4_budget_state state);

#endif
