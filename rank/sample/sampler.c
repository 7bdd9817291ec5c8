#include "rank/sample/sampler.h"

#include "rank/sample/draw.h"
#include "rank/sample/filters.h"
#include "rank/sample/mirostat.h"
#include "rank/sample/seed.h"

/* Other random numbers are keyed as if they were tokens beyond every vocabulary. */
static const uint64_t DIST_KEY = 1ull << 32, XTC_KEY = (1ull << 32) + 1;

static double uniform_for(uint64_t purpose, const dsv4_occasion *occasion)
{
    const uint64_t position_key = dsv4_position_key(occasion->seed, occasion->position);
    return dsv4_key_uniform(dsv4_token_key(position_key, purpose));
}

bool dsv4_filter_is_on(const dsv4_filter *filter)
{
    switch (filter->kind) {
    case DSV4_PENALTIES:
        return filter->last_n > 0 &&
               (filter->value != 1 || filter->frequency != 0 || filter->presence != 0);
    case DSV4_DRY:
        return filter->last_n > 0 && filter->value != 0 && filter->base >= 1;
    case DSV4_TOP_K:
        return filter->value >= 1;
    case DSV4_TAIL_FREE:
    case DSV4_TYPICAL:
    case DSV4_TOP_P:
        return filter->value < 1;
    case DSV4_TOP_N_SIGMA:
    case DSV4_MIN_P:
        return filter->value > 0;
    case DSV4_XTC:
        return filter->value > 0 && filter->threshold <= 0.5;
    case DSV4_TEMPERATURE:
        return filter->value != 1 || filter->range > 0;
    default:
        return false;
    }
}

bool dsv4_sampling_is_greedy(const dsv4_sampling *sampling)
{
    for (size_t i = 0; i < sampling->filter_count; i++) {
        const dsv4_filter *filter = &sampling->filters[i];
        if (filter->kind == DSV4_TEMPERATURE && filter->value <= 0 && filter->range <= 0)
            return true;
    }
    return sampling->selector == DSV4_SELECT_GREEDY;
}

bool dsv4_sampling_is_pointwise(const dsv4_sampling *sampling)
{
    for (size_t i = 0; i < sampling->filter_count; i++) {
        const dsv4_filter *filter = &sampling->filters[i];
        if (filter->kind == DSV4_TEMPERATURE && filter->range <= 0 && filter->value <= 0)
            return true;
        const bool is_pointwise = filter->kind == DSV4_PENALTIES || filter->kind == DSV4_DRY ||
                                  (filter->kind == DSV4_TEMPERATURE && filter->range <= 0);
        if (!is_pointwise && dsv4_filter_is_on(filter))
            return false;
    }
    return sampling->selector == DSV4_SELECT_KEYED || sampling->selector == DSV4_SELECT_GREEDY;
}

static void apply_bias(dsv4_candidate_pool *pool, dsv4_bias bias)
{
    dsv4_candidate *biased = dsv4_candidates_single_out(pool, bias.token);
    if (biased && bias.amount == -INFINITY)
        pool->list.count--;
    else if (biased)
        biased->logit = dsv4_bounded_logit(biased->logit + bias.amount);
}

static void apply_filter(dsv4_sampler *sampler, const dsv4_filter *filter,
                         const dsv4_occasion *occasion)
{
    static void (*const BY_LOGITS[])(dsv4_candidate_pool *, const dsv4_filter *) = {
        [DSV4_TOP_N_SIGMA] = dsv4_apply_top_n_sigma,
        [DSV4_TOP_K] = dsv4_apply_top_k,
        [DSV4_TAIL_FREE] = dsv4_apply_tail_free,
        [DSV4_TYPICAL] = dsv4_apply_typical,
        [DSV4_TOP_P] = dsv4_apply_top_p,
        [DSV4_MIN_P] = dsv4_apply_min_p,
        [DSV4_XTC] = dsv4_apply_xtc,
        [DSV4_TEMPERATURE] = dsv4_apply_temperature,
    };
    if (filter->kind == DSV4_PENALTIES)
        dsv4_apply_penalties(&sampler->pool, filter, occasion->history, &sampler->repetition);
    else if (filter->kind == DSV4_DRY)
        dsv4_apply_dry(&sampler->pool, filter, occasion->history, &sampler->repetition);
    else if (filter->kind != DSV4_XTC || uniform_for(XTC_KEY, occasion) <= filter->value)
        BY_LOGITS[filter->kind](&sampler->pool, filter);
}

static dsv4_sampled select_token(dsv4_candidate_pool *pool, const dsv4_sampling *sampling,
                                 const dsv4_occasion *occasion)
{
    const uint64_t key = dsv4_position_key(occasion->seed, occasion->position);
    const double mu = occasion->mu;
    switch (sampling->selector) {
    case DSV4_SELECT_KEYED:
        return (dsv4_sampled){DSV4_SAMPLED, dsv4_keyed_draw(pool, key).token, mu};
    case DSV4_SELECT_GREEDY:
        return (dsv4_sampled){DSV4_SAMPLED, dsv4_candidates_leader(pool).token, mu};
    case DSV4_SELECT_DIST:
        return (dsv4_sampled){DSV4_SAMPLED,
                              dsv4_walking_draw(pool, uniform_for(DIST_KEY, occasion)).token, mu};
    case DSV4_SELECT_MIROSTAT_1:
        dsv4_mirostat_1_truncate(pool, mu);
        break;
    case DSV4_SELECT_MIROSTAT_2:
        dsv4_mirostat_2_truncate(pool, mu);
        break;
    default:
        return (dsv4_sampled){DSV4_NO_SELECTION, -1, mu};
    }
    const dsv4_candidate drawn = dsv4_keyed_draw(pool, key);
    return (dsv4_sampled){DSV4_SAMPLED, drawn.token,
                          dsv4_mirostat_next_mu(sampling, mu, dsv4_surprise(pool, drawn.logit))};
}

dsv4_sample_fault dsv4_logits_fault(const float *logits, size_t vocabulary, size_t position)
{
    size_t token = 0;
    while (token < vocabulary && logits[token] < INFINITY)
        token++;
    const dsv4_sample_status status = token == vocabulary    ? DSV4_SAMPLED
                                      : isnan(logits[token]) ? DSV4_NAN_LOGIT
                                                             : DSV4_INFINITE_LOGIT;
    return (dsv4_sample_fault){status, (int32_t)token, (uint32_t)position};
}

static dsv4_sampled run_chain(dsv4_sampler *sampler, const float *logits,
                              const dsv4_occasion *occasion)
{
    const dsv4_sampling *sampling = &sampler->sampling;
    if (sampler->vocabulary == 0)
        return (dsv4_sampled){DSV4_NO_LOGITS, -1};
    if (sampling->selector == DSV4_SELECT_UNIFORM) {
        const uint64_t key = dsv4_position_key(occasion->seed, occasion->position);
        return (dsv4_sampled){DSV4_SAMPLED, (int32_t)(key % sampler->vocabulary)};
    }
    if (!dsv4_candidates_load(&sampler->pool, logits)) {
        const dsv4_sample_fault fault = dsv4_logits_fault(logits, sampler->vocabulary, 0);
        return (dsv4_sampled){fault.status, fault.token};
    }
    if (occasion->allowed)
        dsv4_candidates_restrict(&sampler->pool, occasion->allowed);
    for (size_t i = 0; i < occasion->banned_count; i++)
        apply_bias(&sampler->pool, (dsv4_bias){occasion->banned[i], -INFINITY});
    for (size_t i = 0; i < sampling->bias_count; i++)
        apply_bias(&sampler->pool, sampler->biases[i]);
    if (dsv4_candidates_leader(&sampler->pool).token < 0)
        return (dsv4_sampled){DSV4_ALL_MASKED, -1};
    for (size_t i = 0; i < sampling->filter_count; i++)
        if (dsv4_filter_is_on(&sampling->filters[i]))
            apply_filter(sampler, &sampling->filters[i], occasion);
    return select_token(&sampler->pool, sampling, occasion);
}

dsv4_status dsv4_sample(dsv4_sampler *sampler, const float *logits, const dsv4_occasion *occasion,
                        dsv4_sampled *out, dsv4_error *err)
{
    *out = run_chain(sampler, logits, occasion);
    return dsv4_explain_sample_fault(
        (dsv4_sample_fault){out->status, out->token, (uint32_t)occasion->position}, err);
}

dsv4_status dsv4_explain_sample_fault(dsv4_sample_fault fault, dsv4_error *err)
{
    switch (fault.status) {
    case DSV4_SAMPLED:
        return DSV4_OK;
    case DSV4_NO_LOGITS:
        return DSV4_REFUSE(err, "there are no logits for position %u", fault.position);
    case DSV4_NAN_LOGIT:
    case DSV4_INFINITE_LOGIT:
        return DSV4_REFUSE(err,
                           "the model gave %s logits for position %u, first at token %d; its "
                           "weights are probably damaged",
                           fault.status == DSV4_NAN_LOGIT ? "NaN" : "infinite", fault.position,
                           fault.token);
    case DSV4_ALL_MASKED:
        return DSV4_REFUSE(err, "every token is masked at position %u", fault.position);
    case DSV4_NO_MATCHER_MEMORY:
        return DSV4_REFUSE(err, "the constraint ran out of memory at position %u", fault.position);
    default:
        return DSV4_REFUSE(err, "the sampler chain has no stage that selects a token");
    }
}

static dsv4_status take_tables(dsv4_sampler *sampler, dsv4_error *err)
{
    const dsv4_sampling *sampling = &sampler->sampling;
    dsv4_arena *arena = &sampler->arena;
    sampler->biases = dsv4_arena_take(arena, sampling->bias_count + 1, sizeof(dsv4_bias));
    sampler->repetition.breakers =
        dsv4_arena_take(arena, sampling->breaker_count + 1, sizeof(dsv4_breaker));
    sampler->repetition.breaker_count = sampling->breaker_count;
    return arena->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_sampler_init(dsv4_sampler *sampler, const dsv4_sampling *sampling,
                              size_t vocabulary, size_t longest_history, dsv4_error *err)
{
    *sampler = (dsv4_sampler){.sampling = *sampling, .vocabulary = vocabulary};
    dsv4_arena *arena = &sampler->arena;
    sampler->repetition.marks = dsv4_arena_take(arena, vocabulary + 1, sizeof(uint32_t));
    sampler->repetition.matches = dsv4_arena_take(arena, longest_history + 1, sizeof(uint32_t));
    dsv4_candidates_init(&sampler->pool, vocabulary, arena);
    return take_tables(sampler, err);
}

dsv4_status dsv4_sampler_init_sharing(dsv4_sampler *sampler, const dsv4_sampling *sampling,
                                      const dsv4_sampler *lender, dsv4_error *err)
{
    *sampler = *lender;
    sampler->sampling = *sampling;
    sampler->arena = (dsv4_arena){0};
    return take_tables(sampler, err);
}

void dsv4_sampler_free(dsv4_sampler *sampler)
{
    dsv4_arena_free(&sampler->arena);
}
