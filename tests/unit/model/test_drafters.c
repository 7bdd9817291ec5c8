/* V4's MTP and DSpark against DeepSeek's reference, on the CPU or a GPU. */
#include "tests/unit/allocations.h"
#include "tests/unit/engine/lone_sequence.h"
#include "tests/unit/model/reference.h"
#include "tests/unit/unit.h"

#define TINY "v4-tiny"
#define RESULTS TINY "/expected.safetensors", TINY "/dspark/expected.safetensors"
static const tiny_model WITH_MTP = {TINY, RESULTS}, WITH_DSPARK = {"tiny-dspark", RESULTS};

static void check_mtp(trial *t)
{
    size_t count;
    const int32_t *positions = expected(&t->trunk_results, "", "mtp_positions", &count);
    const float *logits = expected(&t->trunk_results, t->mode, "mtp_logits", NULL);
    const int32_t *best = expected(&t->trunk_results, t->mode, "mtp_argmax", NULL);
    assert_int_equal(count, 16);
    for (size_t i = 0; i < count; i++) {
        int32_t drafts[3];
        draft_at(t, (size_t)positions[i], 3, drafts);
        assert_all_near(t->logits[0], logits + i * VOCABULARY, VOCABULARY);
        assert_int_equal(drafts[0], best[positions[i]]);
    }
}

static void check_four_rounds(trial *t)
{
    check_dspark(t, (dspark_names){"positions", "logits", "confidence"}, 0, 4);
}

static void in_both_modes(const tiny_model *model, void (*check)(trial *))
{
    on_each_back_end(model, "cache", check);
    if (!has_gpu()) /* the emulator is slow, and this mode only leaves steps out */
        on_each_back_end(model, "exact", check);
}

static void mtp_matches_the_reference(void **state)
{
    (void)state;
    in_both_modes(&WITH_MTP, check_mtp);
}

static void dspark_matches_the_reference(void **state)
{
    (void)state;
    in_both_modes(&WITH_DSPARK, check_four_rounds);
}

static dsv4_status submit(void *context, const dsv4_scheduled_step *scheduled, dsv4_error *err)
{
    (void)err;
    const dsv4_segment *segment = scheduled->step.segments;
    feed(context, scheduled->step.tokens, segment->position, segment->count, segment->logit_rows);
    return DSV4_OK;
}

static dsv4_status collect(void *context, dsv4_step_output *out, dsv4_error *err)
{
    (void)err;
    *out = (dsv4_step_output){((trial *)context)->logits[0]};
    return DSV4_OK;
}

static dsv4_status draft(void *context, const dsv4_draft_job *job, size_t count, dsv4_error *err)
{
    (void)count, (void)err;
    trial *t = context;
    const size_t newest = job->round.reply->count;
    draft_greedily(t, (dsv4_draft_request){
                          0, newest - 1, job->round.reply->history[newest], {job->drafts->count}});
    *job->drafts = t->request.drafts;
    return DSV4_OK;
}

static dsv4_status note_allocations(dsv4_sequence *sequence, dsv4_error *err)
{
    (void)err;
    if (sequence->reply.count == 1)
        *(size_t *)sequence->owner = allocated_bytes;
    return DSV4_OK;
}

static void steady_rounds_allocate_nothing(void **state)
{
    (void)state;
    static trial t;
    dsv4_error err;
    for (int dspark = 0; dspark < 2; dspark++) {
        open_trial(&t, dspark ? &WITH_DSPARK : &WITH_MTP, "cache",
                   has_gpu() ? DSV4_BACKEND_CUDA : DSV4_BACKEND_CPU);
        size_t steady_allocations = 0;
        dsv4_sequence sequence = {.hooks = &(dsv4_sequence_hooks){note_allocations},
                                  .owner = &steady_allocations};
        assert_ok(dsv4_reply_init(&sequence.reply, &(dsv4_reply_params){1, 8}, &(int32_t){0},
                                  scratch_for(VOCABULARY), &err));
        dsv4_engine_counts counts;
        assert_int_equal(run_alone(&sequence, (dsv4_forward){&t, submit, collect, .draft = draft},
                                   (dsv4_draft_config){DSV4_DRAFTS_BY_MODEL, 2, 2}, &counts),
                         DSV4_OK);
        assert_true(counts.drafted > 4);
        assert_int_equal(allocated_bytes, steady_allocations);
        dsv4_reply_free(&sequence.reply);
        close_trial(&t);
    }
}

int main(int count, char **args)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mtp_matches_the_reference),
        cmocka_unit_test(dspark_matches_the_reference),
        cmocka_unit_test(steady_rounds_allocate_nothing),
    };
    if (prepare(count, args)) /* the CUDA runtime, which is linked in, allocates for itself */
        cmocka_set_skip_filter("steady_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
