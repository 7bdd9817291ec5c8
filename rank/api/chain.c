#include "rank/api/chain.h"

#include <string.h>

#include "base/log.h"
#include "base/log_once.h"
#include "base/util.h"

/* Each stage's name in --samplers, then another that is accepted. */
static const char *const NAMES[DSV4_FILTER_KINDS][2] = {
    [DSV4_PENALTIES] = {"penalties"},
    [DSV4_DRY] = {"dry"},
    [DSV4_TOP_N_SIGMA] = {"top_n_sigma"},
    [DSV4_TOP_K] = {"top_k"},
    [DSV4_TAIL_FREE] = {"tfs_z", "tfs"},
    [DSV4_TYPICAL] = {"typ_p", "typical"},
    [DSV4_TOP_P] = {"top_p"},
    [DSV4_MIN_P] = {"min_p"},
    [DSV4_XTC] = {"xtc"},
    [DSV4_TEMPERATURE] = {"temperature", "temp"},
};
static const char *const SELECTORS[] = {
    [DSV4_SELECT_KEYED] = "keyed", [DSV4_SELECT_GREEDY] = "greedy", [DSV4_SELECT_DIST] = "dist"};
static const char DEFAULT_ORDER[] =
    "penalties;dry;top_n_sigma;top_k;tfs_z;typ_p;top_p;min_p;xtc;temperature";

/* The defaults are DeepSeek's: temperature 1, and every other stage off. */
static dsv4_filter filter_of(const dsv4_sampling_flags *flags, dsv4_filter_kind kind)
{
    const double values[] = {
        [DSV4_PENALTIES] = dsv4_real_or(flags->repeat_penalty, 1),
        [DSV4_DRY] = dsv4_real_or(flags->dry_multiplier, 0),
        [DSV4_TOP_N_SIGMA] = dsv4_real_or(flags->top_n_sigma, -1),
        [DSV4_TOP_K] = flags->top_k == DSV4_UNSET ? 0 : (double)flags->top_k,
        [DSV4_TAIL_FREE] = dsv4_real_or(flags->tail_free, 1),
        [DSV4_TYPICAL] = dsv4_real_or(flags->typical, 1),
        [DSV4_TOP_P] = dsv4_real_or(flags->top_p, 1),
        [DSV4_MIN_P] = dsv4_real_or(flags->min_p, 0),
        [DSV4_XTC] = dsv4_real_or(flags->xtc_probability, 0),
        [DSV4_TEMPERATURE] = dsv4_real_or(flags->temperature, 1),
    };
    return (dsv4_filter){
        .kind = kind,
        .value = values[kind],
        .min_keep = dsv4_count_or(flags->min_keep, 0),
        .last_n = kind == DSV4_DRY
                      ? dsv4_count_or(flags->dry_last_n, 64)
                      : dsv4_count_or(flags->repeat_last_n, flags->repeats_see_all ? SIZE_MAX : 64),
        .counts_reply = flags->repeat_last_n == DSV4_UNSET,
        .frequency = dsv4_real_or(flags->frequency_penalty, 0),
        .presence = dsv4_real_or(flags->presence_penalty, 0),
        .base = dsv4_real_or(flags->dry_base, 1.75),
        .allowed_length = dsv4_count_or(flags->dry_allowed_length, 2),
        .threshold = dsv4_real_or(flags->xtc_threshold, 0.1),
        .range = flags->mirostat > 0 ? 0 : dsv4_real_or(flags->dynatemp_range, 0),
        .exponent = dsv4_real_or(flags->dynatemp_exponent, 1),
    };
}

/* A hyphen may stand for an underscore. */
static bool spells(const char *word, size_t length, const char *name)
{
    if (!name || strlen(name) != length)
        return false;
    for (size_t i = 0; i < length; i++)
        if ((word[i] == '-' ? '_' : word[i]) != name[i])
            return false;
    return true;
}

static dsv4_status add_stage(const dsv4_sampling_flags *flags, const char *word, size_t length,
                             bool is_last, dsv4_sampling *out, dsv4_error *err)
{
    for (dsv4_filter_kind kind = 0; kind < DSV4_FILTER_KINDS; kind++) {
        if (!spells(word, length, NAMES[kind][0]) && !spells(word, length, NAMES[kind][1]))
            continue;
        const dsv4_filter filter = filter_of(flags, kind);
        if (out->filter_count == DSV4_MAX_FILTERS)
            return DSV4_REFUSE(err, "--samplers takes at most %d stages", DSV4_MAX_FILTERS);
        if (dsv4_filter_is_on(&filter))
            out->filters[out->filter_count++] = filter;
        return DSV4_OK;
    }
    for (dsv4_selector selector = 0; selector < DSV4_COUNT(SELECTORS); selector++) {
        if (!spells(word, length, SELECTORS[selector]))
            continue;
        out->selector = selector;
        return is_last
                   ? DSV4_OK
                   : DSV4_REFUSE(err, "%s selects the token, so it must come last in --samplers",
                                 SELECTORS[selector]);
    }
    return DSV4_REFUSE(
        err, "--samplers has no stage '%.*s'; it takes any of %s, then keyed, greedy or dist",
        (int)length, word, DEFAULT_ORDER);
}

static dsv4_status add_stages(const dsv4_sampling_flags *flags, const char *list,
                              dsv4_sampling *out, dsv4_error *err)
{
    static const char SEPARATORS[] = ";, ";
    for (list += strspn(list, SEPARATORS); *list;) {
        const char *word = list;
        const size_t length = strcspn(word, SEPARATORS);
        list += length + strspn(word + length, SEPARATORS);
        DSV4_TRY(add_stage(flags, word, length, !*list, out, err));
    }
    return DSV4_OK;
}

static void warn_of_unused_stages(const dsv4_sampling_flags *flags, const dsv4_sampling *sampling)
{
    static dsv4_mentions named;
    for (dsv4_filter_kind kind = 0; kind < DSV4_FILTER_KINDS; kind++) {
        const dsv4_filter filter = filter_of(flags, kind);
        if (dsv4_filter_is_on(&filter) && !dsv4_chain_has(sampling, kind) &&
            dsv4_is_first_mention(&named, NAMES[kind][0]))
            dsv4_log("warning: %s has no effect, since %s", NAMES[kind][0],
                     flags->samplers ? "--samplers leaves it out" : "Mirostat replaces it");
    }
    if (flags->mirostat > 0 && flags->dynatemp_range > 0 &&
        dsv4_is_first_mention(&named, "dynatemp_range"))
        dsv4_log("warning: the dynamic temperature has no effect, since Mirostat replaces it");
}

dsv4_status dsv4_build_chain(const dsv4_sampling_flags *flags, dsv4_sampling *out, dsv4_error *err)
{
    if (flags->repeat_penalty == 0)
        return DSV4_REFUSE(err, "the repeat penalty must be above 0; 1 turns it off");
    if (flags->mirostat > 0 && flags->samplers)
        return DSV4_REFUSE(err, "Mirostat replaces the stages of --samplers; use one or the other");
    *out = (dsv4_sampling){.tau = dsv4_real_or(flags->mirostat_tau, 5),
                           .eta = dsv4_real_or(flags->mirostat_eta, 0.1)};
    const char *order = flags->samplers ? flags->samplers : DEFAULT_ORDER;
    if (flags->mirostat > 0) {
        out->selector = flags->mirostat == 1 ? DSV4_SELECT_MIROSTAT_1 : DSV4_SELECT_MIROSTAT_2;
        order = "temperature";
    }
    DSV4_TRY(add_stages(flags, order, out, err));
    warn_of_unused_stages(flags, out);
    return DSV4_OK;
}

bool dsv4_chain_has(const dsv4_sampling *sampling, dsv4_filter_kind kind)
{
    for (size_t i = 0; i < sampling->filter_count; i++)
        if (sampling->filters[i].kind == kind)
            return true;
    return false;
}
