/* The scheduler against a scripted model, whose logits depend on all that a slot has been fed. */
#include <stdlib.h>

#include "base/random.h"
#include "rank/engine/replicas.h"
#include "rank/engine/scheduler/capacity.h"
#include "rank/model/kv_cache/pages.h"
#include "rank/sample/rating.h"
#include "rank/sample/seed.h"
#include "rank/sample/serialized_reply.h"
#include "tests/unit/allocations.h"
#include "tests/unit/unit.h"

enum { VOCABULARY = 16, CONTEXT = 400, PAGE = 8, SEQUENCES = 60 };
enum { MOST_STAGES = 4, MOST_ROWS = 128, MOST_SLOTS = 64, DRAFTS = 5 };

typedef struct {
    size_t stages, parallel, rows, cache_tokens;
    bool drafts;
    size_t tail;
    size_t prefixes; /* with some, it serves: it keeps turns, scores, and cancels */
} setting;

typedef struct {
    uint64_t states[CONTEXT]; /* a digest of the tokens up to each position */
    size_t length, furthest, exact_from;
} slot_state;

static struct {
    dsv4_arena arena;
    dsv4_limits limits;
    dsv4_sampler scratch;
    dsv4_sequence sequences[SEQUENCES];
    dsv4_sequence_group groups[SEQUENCES];
    size_t rows_at_end[SEQUENCES], late; /* so many of the last come once a step is settled */
    int32_t alone[SEQUENCES][CONTEXT];
    size_t count, finished, rated, spared_ratings;
    bool done[SEQUENCES], serves;
    size_t cancelled_at[SEQUENCES]; /* the steps that had been planned by then */
    size_t sent, settled, stages;

    slot_state slots[MOST_SLOTS];
    dsv4_pages pages;
    float logits[2 * MOST_STAGES][MOST_ROWS][VOCABULARY];
    dsv4_logprob ratings[2 * MOST_STAGES][3 * MOST_ROWS];
    dsv4_pool *threads;
    size_t tail, rows_fed, shallow_rows, prefetch_rows, full_pipelines, most_pages;
    uint64_t random;
} world;

static size_t below(size_t end)
{
    return dsv4_random_below(&world.random, (uint32_t)end);
}

static void logits_of(uint64_t state, float *out)
{
    for (uint64_t token = 0; token < VOCABULARY; token++)
        out[token] = (float)(dsv4_token_key(state, token) % 5);
}

static uint64_t state_after(uint64_t state, int32_t token)
{
    return dsv4_mix64(state + (uint64_t)token + 1);
}

static void start_reply(dsv4_reply *reply, const int32_t *prompt, size_t length, size_t limit)
{
    dsv4_error err;
    const dsv4_reply_params request = {length, limit, .seed = world.count};
    assert_ok(dsv4_reply_init(reply, &request, prompt, &world.scratch, &err));
}

static void add_request(const int32_t *prompt, size_t length, size_t limit)
{
    dsv4_error err;
    dsv4_reply reply;
    start_reply(&reply, prompt, length, limit);
    uint64_t state = 0;
    for (size_t i = 0; reply.finish == DSV4_UNFINISHED; i++) {
        state = state_after(state, reply.history[i]);
        if (i + 1 < length)
            continue;
        float logits[VOCABULARY];
        int32_t token;
        logits_of(state, logits);
        assert_ok(dsv4_reply_choose(&reply, logits, &token, &err));
        dsv4_reply_commit(&reply, token);
    }
    memcpy(world.alone[world.count], reply.tokens, limit * sizeof(int32_t));
    dsv4_reply_free(&reply);
    start_reply(&world.sequences[world.count].reply, prompt, length, limit);
    world.count++;
}

static void fill_randomly(int32_t *tokens, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        tokens[i] = (int32_t)below(VOCABULARY);
}

static void begin(uint64_t seed)
{
    dsv4_error err;
    memset(&world, 0, sizeof world);
    world.random = seed;
    assert_ok(dsv4_reply_scratch_init(&world.scratch, VOCABULARY, CONTEXT, &err));
}

/* It holds a segment to the rules of step.h, as a stage does. */
static void run_segment(const dsv4_segment *segment, const int32_t *tokens, float *logits,
                        dsv4_rater *rater)
{
    slot_state *slot = &world.slots[segment->slot];
    const size_t first = segment->position, end = first + segment->count;
    if (segment->forks) {
        *slot = world.slots[segment->parent];
        dsv4_pages_share(&world.pages, segment->parent, segment->slot);
    }
    if (first == 0)
        slot->length = slot->furthest = slot->exact_from = 0;
    assert_true(first <= slot->length && first + DSV4_MAX_REWIND >= slot->furthest);
    assert_true(end <= CONTEXT && (segment->count > 0 || segment->forks || first == 0));
    int32_t copied;
    assert_true(dsv4_pages_own(&world.pages, segment->slot, first, end, &copied));
    slot->length = end;
    slot->furthest = dsv4_max(slot->furthest, end);
    if (segment->shallow)
        slot->exact_from = end + world.tail - 1;
    assert_true(segment->logit_rows == 0 || end - segment->logit_rows >= slot->exact_from);
    for (size_t at = first; at < end; at++)
        slot->states[at] = state_after(at > 0 ? slot->states[at - 1] : 0, tokens[at - first]);
    for (size_t row = 0; row < segment->logit_rows; row++)
        logits_of(slot->states[end - segment->logit_rows + row], logits + row * VOCABULARY);
    for (size_t row = 0; row < segment->rated.count; row++) {
        float own[VOCABULARY];
        const size_t at = first + segment->rated.first + row;
        assert_in_range(at, slot->exact_from, end - 1);
        logits_of(slot->states[at], own);
        dsv4_rate_rows(rater, own, 1);
    }
}

static void run_order(const dsv4_scheduled_step *order, float *logits, dsv4_logprob *ratings)
{
    const dsv4_step *step = &order->step;
    dsv4_rater rater = {world.threads, VOCABULARY, step, ratings};
    assert_in_range(step->segment_count, 1, dsv4_most_segments(&world.limits));
    assert_true(dsv4_step_rows(step) <= world.limits.rows);
    assert_true(dsv4_step_logit_rows(step) <= world.limits.logit_rows);
    assert_true(order->serialized_bytes <= world.limits.serialized_bytes);
    assert_true(step->prefetch.count <= world.limits.rows);
    world.prefetch_rows += step->prefetch.count;
    bool fed[MOST_SLOTS] = {false};
    const int32_t *tokens = step->tokens;
    for (const dsv4_segment *s = step->segments; s < step->segments + step->segment_count; s++) {
        assert_false(fed[s->slot] || (s->forks && fed[s->parent]));
        fed[s->slot] = s->count > 0;
        run_segment(s, tokens, logits, &rater);
        tokens += s->count;
        logits += (size_t)s->logit_rows * VOCABULARY;
    }
    world.rows_fed += dsv4_step_rows(step);
    world.shallow_rows += dsv4_step_rows(step) - dsv4_step_deep_rows(step);
    world.most_pages = dsv4_max(world.most_pages, world.pages.count - world.pages.free_count);
}

static dsv4_status on_token(dsv4_sequence *sequence, dsv4_error *err)
{
    const int32_t token = sequence->reply.tokens[sequence->reply.count - 1];
    (void)err;
    assert_int_equal(token, world.alone[sequence - world.sequences][sequence->reply.count - 1]);
    sequence->keeps |= world.serves && !below(30);
    return DSV4_OK;
}

/* Three in four are right. */
static dsv4_status draft(void *context, const dsv4_draft_job *jobs, size_t count, dsv4_error *err)
{
    (void)context, (void)err;
    for (const dsv4_draft_job *job = jobs; job < jobs + count; job++) {
        const dsv4_sequence *sequence = world.sequences;
        while (&sequence->reply != job->round.reply)
            sequence++;
        job->drafts->count = below(job->drafts->count + 1);
        for (size_t i = 0; i < job->drafts->count; i++)
            job->drafts->tokens[i] =
                world.alone[sequence - world.sequences][sequence->reply.count + i] ^ !below(4);
    }
    return DSV4_OK;
}

static void check_ratings(const dsv4_sequence *sequence)
{
    const dsv4_ratings *ratings = sequence->ratings;
    const int32_t *prompt = sequence->reply.history;
    assert_true(ratings->count == ratings->length ||
                sequence->reply.finish == DSV4_FINISH_CANCELLED);
    uint64_t state = 0;
    for (size_t at = 1; at < ratings->count; at++) {
        float logits[VOCABULARY];
        dsv4_logprobs wanted;
        logits_of(state = state_after(state, prompt[at - 1]), logits);
        dsv4_logprobs_of(logits, VOCABULARY, prompt[at], ratings->columns - 1, &wanted);
        const dsv4_logprobs got = dsv4_ratings_at(ratings, at, ratings->columns - 1);
        assert_true(got.chosen.token == prompt[at] && got.chosen.logprob == wanted.chosen.logprob);
        assert_int_equal(got.top_count, wanted.top_count);
        assert_memory_equal(got.top, wanted.top, wanted.top_count * sizeof *got.top);
    }
    world.spared_ratings += sequence->cached;
}

static dsv4_status on_finish(dsv4_sequence *sequence, dsv4_error *err)
{
    (void)err;
    const ptrdiff_t index = sequence - world.sequences;
    if (sequence->reply.finish == DSV4_FINISH_CANCELLED)
        assert_true(world.settled <= world.cancelled_at[index]);
    else
        assert_int_equal(sequence->reply.count, sequence->reply.params.limit);
    assert_false(world.done[index] || dsv4_sequence_scores(sequence));
    world.done[index] = true;
    world.rows_at_end[index] = world.rows_fed;
    if (sequence->ratings)
        check_ratings(sequence);
    dsv4_ratings_release(sequence->ratings);
    dsv4_reply_free(&sequence->reply);
    world.finished++;
    return DSV4_OK;
}

static dsv4_status on_scores(dsv4_sequence *sequence, size_t position, size_t rows,
                             const dsv4_round_output *output, dsv4_error *err)
{
    (void)err;
    assert_true(position + rows < sequence->reply.params.prompt_length);
    uint64_t state = 0;
    for (size_t at = 0; at < position + rows; at++) {
        float logits[VOCABULARY];
        logits_of(state = state_after(state, sequence->reply.history[at]), logits);
        if (at >= position)
            assert_memory_equal(output->logits + (at - position) * VOCABULARY, logits,
                                sizeof logits);
    }
    world.rated += rows;
    return DSV4_OK;
}

static dsv4_status submit(void *context, const dsv4_scheduled_step *step, dsv4_error *err)
{
    (void)context, (void)err;
    const size_t depth =
        dsv4_most_sequences(&world.limits) == 1 ? 2 * world.stages - 1 : world.stages;
    assert_true(world.sent - world.settled < depth && world.sent < 100000);
    const size_t place = world.sent++ % DSV4_COUNT(world.logits);
    run_order(step, world.logits[place][0], world.ratings[place]);
    world.full_pipelines += world.sent - world.settled == depth;
    return DSV4_OK;
}

static dsv4_status collect(void *context, dsv4_step_output *out, dsv4_error *err)
{
    (void)context, (void)err;
    assert_true(world.settled < world.sent);
    const size_t place = world.settled++ % DSV4_COUNT(world.logits);
    *out = (dsv4_step_output){world.logits[place][0], .ratings = world.ratings[place]};
    return DSV4_OK;
}

static void price(void *context, size_t rounds, double costs[DSV4_MAX_DRAFTS + 1])
{
    (void)context, (void)rounds;
    for (size_t k = 0; k <= DSV4_MAX_DRAFTS; k++)
        costs[k] = 1;
}

static void cancel_sometimes(size_t added)
{
    dsv4_error err;
    const size_t index = below((size_t)20 * SEQUENCES);
    if (index >= added || world.done[index] ||
        world.sequences[index].reply.finish == DSV4_FINISH_CANCELLED)
        return;
    world.cancelled_at[index] = world.sent;
    assert_ok(dsv4_sequence_cancel(&world.sequences[index], &err));
}

/* Runs the requests to their end, checking each token against the request's alone. */
static dsv4_engine_counts run(setting s)
{
    dsv4_error err;
    const dsv4_capacity_flags flags = {(int64_t)s.parallel, (int64_t)s.cache_tokens,
                                       (int64_t)s.prefixes};
    const dsv4_capacity_facts facts = {s.stages, CONTEXT, s.rows, VOCABULARY,
                                       s.drafts ? DRAFTS : 0};
    assert_ok(dsv4_capacity_limits(&flags, facts, &world.limits, &err));
    world.pages = dsv4_pages_plan(&world.limits, PAGE, &world.arena);
    const dsv4_engine_config config = {
        {.submit = submit, .collect = collect, .draft = draft, .price = price},
        {world.limits, PAGE, s.stages, s.tail, s.prefixes > 0},
        {s.drafts ? DSV4_DRAFTS_BY_MODEL : DSV4_NO_DRAFTS, DRAFTS, DRAFTS}};
    static const dsv4_sequence_hooks HOOKS = {on_token, on_scores, on_finish};
    world.serves = s.prefixes > 0;
    world.tail = s.tail;
    world.stages = s.stages;
    dsv4_engine engine;
    assert_ok(dsv4_engine_open(&config, &world.arena, &engine, &err));

    assert_ok(dsv4_pool_create(1, &world.threads, &err));
    const size_t allocated = allocated_bytes;
    for (size_t added = 0; world.finished < world.count;) {
        while (added < world.count && dsv4_replicas_want_more(&(dsv4_replicas){&engine, 1}) &&
               (world.late > 0 ? added + world.late < world.count || world.settled > 0
                               : !world.serves || added == world.finished || !below(20))) {
            world.sequences[added].hooks = &HOOKS;
            assert_ok(dsv4_engine_add(&engine, &world.sequences[added++], &err));
        }
        if (world.serves && world.late == 0)
            cancel_sometimes(added);
        assert_ok(dsv4_engine_step(&engine, &err));
    }
    assert_int_equal(allocated_bytes, allocated);
    const dsv4_engine_counts counts = dsv4_engine_count(&engine);
    dsv4_engine_free(&engine);
    dsv4_pool_free(world.threads);
    dsv4_sampler_free(&world.scratch);
    dsv4_arena_free(&world.arena);
    return counts;
}

static void any_load_gives_each_request_its_own_tokens(void **state)
{
    (void)state;
    size_t dropped = 0, spared = 0, accepted = 0, shallow = 0, rated = 0, spared_ratings = 0;
    for (uint64_t seed = 1; seed <= 600; seed++) {
        begin(seed);
        int32_t prompt[CONTEXT];
        fill_randomly(prompt, 0, CONTEXT);
        for (size_t i = 1 + below(SEQUENCES); i > 0; i--) {
            fill_randomly(prompt, below(4) ? below(CONTEXT) : 0, below(3) ? CONTEXT : 0);
            const size_t length = 1 + below(below(2) ? CONTEXT - 1 : 60);
            const bool is_rated = seed % 3 == 0 && below(3);
            add_request(prompt, length,
                        !is_rated + below(dsv4_min(CONTEXT - length, below(2)   ? CONTEXT
                                                                     : is_rated ? 3
                                                                                : 9)));
            if (is_rated)
                world.sequences[world.count - 1].ratings =
                    dsv4_ratings_make(*prompt, length, below(3));
            world.sequences[world.count - 1].score_end =
                seed > 300 && length > 1 && !is_rated && !below(8) ? length - 1 : 0;
            if (seed > 300) {
                world.sequences[world.count - 1].group = &world.groups[below(1 + seed % 40)];
                world.sequences[world.count - 1].scope = !below(9);
            }
            if (seed > 300 && below(2)) /* the next turn */
                memcpy(prompt + length, world.alone[world.count - 1],
                       world.sequences[world.count - 1].reply.params.limit * sizeof *prompt);
        }
        const dsv4_engine_counts counts =
            run((setting){1 + below(MOST_STAGES), 1 + below(below(2) ? 32 : 4),
                          1 + below(below(3) ? MOST_ROWS : 6), below(2) * CONTEXT, below(2),
                          seed % 2 * (1 + seed % 90), seed > 300 ? 2 + below(30) : 0});
        dropped += counts.preempted;
        spared += counts.cached;
        accepted += counts.accepted;
        shallow += world.shallow_rows;
        rated += world.rated;
        spared_ratings += world.spared_ratings;
    }
    assert_true(dropped > 100 && spared > 10000 && accepted > 10000 && shallow > 10000 &&
                rated > 10000 && spared_ratings > 10000);
}

/* All have 100 tokens in common, each of three interleaved groups 100 more, and then they part. */
static void a_shared_prefix_is_computed_once(void **state)
{
    (void)state;
    enum { GROUPS = 3, OWN = 10, LIMIT = 3 };
    for (size_t parallel = 1; parallel <= 32; parallel *= 2) {
        begin(parallel);
        int32_t prompts[GROUPS][200 + OWN];
        fill_randomly(prompts[0], 0, 100);
        for (int32_t group = 0; group < GROUPS; group++) {
            memmove(prompts[group], prompts[0], 100 * sizeof(int32_t));
            fill_randomly(prompts[group], 100, 200 + OWN);
            prompts[group][100] = group;
        }
        for (int32_t i = 0; i < GROUPS * VOCABULARY; i++) {
            prompts[i % GROUPS][200] = i / GROUPS;
            add_request(prompts[i % GROUPS], 200 + OWN, LIMIT);
        }
        run((setting){2, parallel, 64});
        assert_int_equal(world.rows_fed, 100 + GROUPS * 100 + world.count * (OWN + LIMIT - 1));
    }
}

static void every_stage_has_a_step_and_pages_follow_the_tokens(void **state)
{
    (void)state;
    enum { LENGTH = 12, LIMIT = 100, PARALLEL = 20 };
    for (size_t stages = 1; stages <= MOST_STAGES; stages++) {
        begin(stages);
        int32_t prompt[LENGTH];
        for (size_t i = 0; i < SEQUENCES; i++) {
            fill_randomly(prompt, 0, LENGTH);
            add_request(prompt, LENGTH, LIMIT);
        }
        const dsv4_engine_counts counts = run((setting){stages, PARALLEL, MOST_ROWS});
        assert_true(world.full_pipelines >= counts.steps * 95 / 100);
        assert_true(counts.steps <= stages * (SEQUENCES / PARALLEL) * LIMIT * 11 / 10);
        assert_true(world.most_pages <= PARALLEL * (LENGTH + LIMIT) / PAGE);
    }
}

/* Returns the share of all rows that had been fed when a short request, which came second, ended.
 */
static double share_before_short_request(size_t sequences, size_t length, size_t limit, setting s)
{
    begin(3);
    int32_t prompt[CONTEXT];
    for (size_t i = 0; i <= sequences; i++) {
        fill_randomly(prompt, 0, CONTEXT);
        add_request(prompt, i < sequences ? length : 4, i < sequences ? limit : 6);
        world.sequences[i].group = &world.groups[i == sequences];
    }
    world.late = 1;
    run(s);
    return (double)world.rows_at_end[sequences] / (double)world.rows_fed;
}

static void a_short_request_does_not_wait_for_a_large_one(void **state)
{
    (void)state;
    for (size_t stages = 1; stages <= 2; stages++) {
        /* Rows, slots and then pages are what is scarce. */
        assert_true(
            share_before_short_request(8, 390, 1, (setting){stages, 9, 128, .prefixes = 8}) < 0.25);
        assert_true(share_before_short_request(4, 2, 300, (setting){stages, 4, 64, .prefixes = 8}) <
                    0.1);
        assert_true(share_before_short_request(
                        2, 199, 200, (setting){stages, 4, 128, CONTEXT, .prefixes = 8}) < 0.5);
    }
}

static void a_long_prompt_does_not_wait_for_many_short_ones(void **state)
{
    (void)state;
    begin(6);
    int32_t prompt[CONTEXT];
    for (size_t i = 0; i < SEQUENCES; i++) {
        fill_randomly(prompt, 0, CONTEXT);
        add_request(prompt, i == 0 ? 320 : 64, 1);
        world.sequences[i].group = &world.groups[i];
    }
    world.late = SEQUENCES - 1;
    run((setting){1, 8, 64, .prefixes = 8});
    assert_true(world.rows_at_end[0] <= 2 * (size_t)320);
}

static void a_lone_sequence_has_a_chunk_on_each_stage_and_link(void **state)
{
    (void)state;
    for (size_t scored = 0; scored <= 319; scored += 319) {
        begin(7);
        int32_t prompt[320] = {0};
        add_request(prompt, DSV4_COUNT(prompt), 1);
        world.sequences->score_end = scored;
        const dsv4_engine_counts counts = run((setting){3, 1, 32});
        assert_true(world.full_pipelines + 6 >= counts.steps && world.rated == scored);
    }
}

static void only_tails_are_deep_and_a_kept_prefix_has_its_own(void **state)
{
    (void)state;
    enum { TAIL = 50, SHARED = 150, LENGTH = 350 };
    begin(4);
    int32_t prompt[LENGTH];
    fill_randomly(prompt, 0, LENGTH);
    add_request(prompt, LENGTH, 3);
    prompt[SHARED] ^= 1;
    add_request(prompt, SHARED + 5, 3);
    const dsv4_engine_counts counts = run((setting){2, 4, 64, 4000, .tail = TAIL});
    assert_int_equal(counts.cached, SHARED);
    assert_int_equal(world.shallow_rows, LENGTH - 2 * TAIL - DSV4_MAX_REWIND);
}

static void each_chunk_of_a_prompt_prefetches_the_next(void **state)
{
    (void)state;
    begin(5);
    int32_t prompt[300] = {0};
    add_request(prompt, DSV4_COUNT(prompt), 9);
    run((setting){1, 1, 64});
    assert_int_equal(world.prefetch_rows, DSV4_COUNT(prompt) - 64);
}

static void a_reply_goes_on_from_its_serialized_form(void **state)
{
    (void)state;
    begin(1);
    dsv4_error err;
    const dsv4_reply_params request = {
        3, 40, 7, {.selector = DSV4_SELECT_MIROSTAT_2, 2, 0.5, 1}, .budget = {25, 2, {9, 8}}};
    dsv4_reply kept, sent = {0};
    assert_ok(dsv4_reply_init(&kept, &request, (const int32_t[]){1, 2, 3}, &world.scratch, &err));
    kept.sampler.biases[0] = (dsv4_bias){8, -INFINITY};
    while (kept.finish == DSV4_UNFINISHED) {
        void *serialized = malloc(dsv4_reply_serialized_bytes(&kept));
        dsv4_reply_serialize(&kept, kept.count, serialized);
        assert_int_equal(dsv4_serialized_slot(serialized), kept.count);
        assert_ok(dsv4_reply_deserialize(serialized, &world.scratch, &sent, &err));
        free(serialized);

        float logits[VOCABULARY];
        logits_of(kept.digest, logits);
        const dsv4_round_output next = {logits};
        assert_ok(dsv4_reply_commit_round(&kept, &next, &(dsv4_round){0}, &err));
        assert_ok(dsv4_reply_commit_round(&sent, &next, &(dsv4_round){0}, &err));
        assert_memory_equal(sent.history, kept.history, dsv4_reply_length(&kept) * sizeof(int32_t));
        assert_true(sent.digest == kept.digest && sent.mu == kept.mu);
        dsv4_reply_free(&sent);
    }
    assert_int_equal(kept.tokens[16], 8);
    dsv4_reply_free(&kept);
    dsv4_sampler_free(&world.scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_load_gives_each_request_its_own_tokens),
        cmocka_unit_test(a_shared_prefix_is_computed_once),
        cmocka_unit_test(every_stage_has_a_step_and_pages_follow_the_tokens),
        cmocka_unit_test(a_short_request_does_not_wait_for_a_large_one),
        cmocka_unit_test(a_long_prompt_does_not_wait_for_many_short_ones),
        cmocka_unit_test(a_lone_sequence_has_a_chunk_on_each_stage_and_link),
        cmocka_unit_test(only_tails_are_deep_and_a_kept_prefix_has_its_own),
        cmocka_unit_test(each_chunk_of_a_prompt_prefetches_the_next),
        cmocka_unit_test(a_reply_goes_on_from_its_serialized_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
