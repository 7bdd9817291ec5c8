#include "rank/sample/constrain/compile/char_set.h"

void dsv4_set_add(dsv4_compiler *c, dsv4_char_set *set, uint32_t first, uint32_t last)
{
    DSV4_PUSH(c, *set, (dsv4_range){first, last});
}

void dsv4_set_add_all(dsv4_compiler *c, dsv4_char_set *set, dsv4_char_set more)
{
    for (size_t i = 0; i < more.count; i++)
        DSV4_PUSH(c, *set, more.at[i]);
}

void dsv4_set_normalise(dsv4_compiler *c, dsv4_char_set *set)
{
    dsv4_sort(c, set->at, set->count, sizeof *set->at, dsv4_compare_u32);
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++) {
        const dsv4_range next = set->at[i];
        if (kept == 0 || next.least > set->at[kept - 1].most + 1)
            set->at[kept++] = next;
        else if (next.most > set->at[kept - 1].most)
            set->at[kept - 1].most = next.most;
    }
    set->count = kept;
}

dsv4_char_set dsv4_set_complement(dsv4_compiler *c, dsv4_char_set set)
{
    dsv4_char_set out = {0};
    uint32_t first = 0;
    for (size_t i = 0; i < set.count; i++) {
        if (set.at[i].least > first)
            dsv4_set_add(c, &out, first, set.at[i].least - 1);
        first = set.at[i].most + 1;
    }
    if (first <= DSV4_LAST_CODE)
        dsv4_set_add(c, &out, first, DSV4_LAST_CODE);
    return out;
}

dsv4_char_set dsv4_set_union(dsv4_compiler *c, dsv4_char_set a, dsv4_char_set b)
{
    dsv4_char_set out = {0};
    dsv4_set_add_all(c, &out, a);
    dsv4_set_add_all(c, &out, b);
    dsv4_set_normalise(c, &out);
    return out;
}

dsv4_char_set dsv4_set_intersection(dsv4_compiler *c, dsv4_char_set a, dsv4_char_set b)
{
    return dsv4_set_complement(
        c, dsv4_set_union(c, dsv4_set_complement(c, a), dsv4_set_complement(c, b)));
}

/* ---- classes ---- */

static uint32_t past_surrogates(uint32_t code)
{
    return code >= DSV4_FIRST_SURROGATE && code <= DSV4_LAST_SURROGATE ? DSV4_LAST_SURROGATE + 1
                                                                       : code;
}

static dsv4_alphabet cut_at_ends(dsv4_compiler *c, const dsv4_char_set *sets, size_t count)
{
    dsv4_indices ends = {0};
    DSV4_PUSH(c, ends, 0);
    for (const dsv4_char_set *set = sets; set < sets + count; set++)
        for (size_t i = 0; i < set->count; i++) {
            DSV4_PUSH(c, ends, past_surrogates(set->at[i].least));
            DSV4_PUSH(c, ends, past_surrogates(set->at[i].most + 1));
        }
    dsv4_sort(c, ends.at, ends.count, sizeof *ends.at, dsv4_compare_u32);
    dsv4_alphabet alphabet = {.classes = 1};
    DSV4_PUSH(c, alphabet.runs, (dsv4_class_run){0});
    for (size_t i = 1; i < ends.count && ends.at[i] <= DSV4_LAST_CODE; i++)
        if (ends.at[i] != ends.at[i - 1])
            DSV4_PUSH(c, alphabet.runs, (dsv4_class_run){ends.at[i]});
    return alphabet;
}

static dsv4_indices runs_within(dsv4_compiler *c, const dsv4_alphabet *alphabet, dsv4_char_set set)
{
    const dsv4_class_run *runs = alphabet->runs.at;
    const size_t count = alphabet->runs.count;
    dsv4_indices out = {0};
    for (size_t i = 0; i < set.count; i++)
        for (size_t run = dsv4_run_of(runs, count, past_surrogates(set.at[i].least));
             run < count && runs[run].first <= set.at[i].most; run++)
            DSV4_PUSH(c, out, (uint32_t)run);
    return out;
}

dsv4_alphabet dsv4_alphabet_of(dsv4_compiler *c, const dsv4_char_set *sets, size_t count,
                               dsv4_indices *members)
{
    dsv4_alphabet alphabet = cut_at_ends(c, sets, count);
    dsv4_class_run *runs = alphabet.runs.at;
    dsv4_map refined = {0}; /* by a set and a class that it cuts into */
    for (size_t s = 0; s < count; s++) {
        members[s] = runs_within(c, &alphabet, sets[s]);
        for (size_t i = 0; i < members[s].count; i++) {
            uint32_t *class_id = &runs[members[s].at[i]].class_id;
            const uint32_t key[] = {(uint32_t)s, *class_id};
            *class_id = 1 + (uint32_t)dsv4_map_index(c, &refined, key, sizeof key);
        }
    }
    dsv4_map dense = {0};
    for (size_t i = 0; i < alphabet.runs.count; i++)
        runs[i].class_id = (uint32_t)dsv4_map_index(c, &dense, &runs[i].class_id, sizeof(uint32_t));
    alphabet.classes = dense.count;

    size_t *listed_for = dsv4_take(c, alphabet.classes, sizeof *listed_for);
    for (size_t s = 0; s < count; s++) {
        size_t kept = 0;
        for (size_t i = 0; i < members[s].count; i++) {
            const uint32_t class_id = runs[members[s].at[i]].class_id;
            if (listed_for[class_id] != s + 1)
                members[s].at[kept++] = class_id;
            listed_for[class_id] = s + 1;
        }
        members[s].count = kept;
    }
    return alphabet;
}
