#include "rank/engine/executor/speculation.h"

#include <string.h>

#include "base/log.h"
#include "io/file.h"
#include "rank/model/draft/drafter_files.h"

enum { TYPE_AUTO, TYPE_NONE, TYPE_DSPARK, TYPE_MTP, TYPE_LOOKUP };
enum { DRAFTS_WITHOUT_WEIGHTS = 5 };

const dsv4_speculation_flags dsv4_default_speculation_flags = {.most = -1};

#define FIELD(name) offsetof(dsv4_speculation_flags, name)

const dsv4_option dsv4_speculation_options[] = {
    {"--spec-type", "auto|none|draft-dspark|draft-mtp|ngram-simple",
     "what guesses ahead; it never changes a token [auto: the model's drafter, if it fits]",
     DSV4_OPTION_CHOICE, FIELD(type)},
    {"--spec-draft-n-max", "N", "most drafts in a round [DSpark's block; 3 for MTP; 5]",
     DSV4_OPTION_INTEGER, FIELD(most), 0, DSV4_MAX_DRAFTS},
    {"--spec-draft-n-min", "N", "fewest to ask for, however poor they are [0]", DSV4_OPTION_INTEGER,
     FIELD(least), 0, DSV4_MAX_DRAFTS},
    {"-md, --model-draft", "FILE", "a GGUF drafter, in place of the model's own", DSV4_OPTION_TEXT,
     FIELD(model)},
    {"--spec-script", "FILE", "take the drafts from these token ids, a guess at the whole reply",
     DSV4_OPTION_TEXT, FIELD(script)},
    {0},
};

/* What rank 0 tells the others. */
typedef struct {
    dsv4_drafter_config drafter;
    dsv4_path file; /* empty for the model's own */
} choice;

static dsv4_status read_script(const char *path, size_t vocabulary, dsv4_tokens *out,
                               dsv4_error *err)
{
    dsv4_buffer text = {0};
    DSV4_TRY(dsv4_read_text(path, &text, err));
    dsv4_status status = dsv4_tokens_parse(text.data, text.size, out, err);
    dsv4_buffer_free(&text);
    for (size_t i = 0; status == DSV4_OK && i < out->count; i++)
        if ((size_t)out->ids[i] >= vocabulary)
            status = DSV4_REFUSE(err, "token %d is outside the vocabulary of %zu", out->ids[i],
                                 vocabulary);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", path);
    return status;
}

/* A drafter that nobody asked for must not keep the model from running. */
static dsv4_status choose_drafter(const dsv4_speculation_flags *flags, dsv4_executor *executor,
                                  choice *out, dsv4_error *err)
{
    const bool required = flags->type != TYPE_AUTO || flags->model;
    dsv4_status status = dsv4_find_drafter(&executor->checkpoint, flags->model, &out->drafter, err);
    const dsv4_drafter_kind found = out->drafter.kind;
    if (status == DSV4_OK && flags->type != TYPE_AUTO &&
        found != (flags->type == TYPE_MTP ? DSV4_MTP : DSV4_DSPARK))
        return DSV4_REFUSE(err, "--spec-type asks for %s, but %s has %s%s",
                           flags->type == TYPE_MTP ? "MTP" : "DSpark",
                           flags->model ? flags->model : "the model",
                           found ? dsv4_drafter_names[found] : "no drafter",
                           found ? "" : "; -md names a GGUF one, and ngram-simple needs none");
    if (status == DSV4_OK && found)
        status = dsv4_executor_add_drafter(executor, &out->drafter, required, err);
    if (status != DSV4_OK && !required) {
        dsv4_log("warning: going on without the model's drafter: %s", err->message);
        out->drafter = (dsv4_drafter_config){0};
        return DSV4_OK;
    }
    snprintf(out->file.text, sizeof out->file.text, "%s",
             flags->model ? flags->model : executor->checkpoint.drafter_file.text);
    return status;
}

static dsv4_status choose(const dsv4_speculation_flags *flags, dsv4_executor *executor, choice *out,
                          dsv4_error *err)
{
    dsv4_draft_config *s = &executor->drafts;
    const bool by_model = !flags->script && flags->type != TYPE_NONE && flags->type != TYPE_LOOKUP;
    if (flags->script && (flags->type != TYPE_AUTO || flags->model))
        return DSV4_REFUSE(err,
                           "--spec-script takes the place of --spec-type and -md; use one of them");
    if (flags->model && flags->type == TYPE_LOOKUP)
        return DSV4_REFUSE(err, "ngram-simple uses no drafter; leave out -md or --spec-type");
    if (flags->most >= 0 && flags->least > flags->most)
        return DSV4_REFUSE(err, "--spec-draft-n-min is above --spec-draft-n-max");
    if (flags->model && !*flags->model)
        return DSV4_REFUSE(err, "-md needs the name of a file");
    if (flags->type == TYPE_NONE || flags->most == 0 || executor->flags->chunk == 1)
        return DSV4_OK;

    s->most_forced =
        dsv4_min(flags->most < 0 ? DSV4_MAX_DRAFTS : (size_t)flags->most, executor->chunk - 1);
    if (by_model)
        DSV4_TRY(choose_drafter(flags, executor, out, err));
    else if (flags->script)
        DSV4_TRY(read_script(flags->script, executor->checkpoint.config.shape.vocabulary,
                             &s->script, err));
    s->source = flags->script       ? DSV4_DRAFTS_BY_SCRIPT
                : !by_model         ? DSV4_DRAFTS_BY_LOOKUP
                : out->drafter.kind ? DSV4_DRAFTS_BY_MODEL
                                    : DSV4_NO_DRAFTS;

    const dsv4_drafter_config *drafter = &out->drafter;
    const size_t usual = drafter->kind ? dsv4_usual_drafts(drafter) : DRAFTS_WITHOUT_WEIGHTS;
    size_t most = flags->most < 0 ? dsv4_max(usual, (size_t)flags->least) : (size_t)flags->most;
    most = s->source ? dsv4_min(most, dsv4_min(dsv4_most_drafts(drafter), executor->chunk - 1)) : 0;
    if (s->source && (int64_t)most < (flags->most < 0 ? flags->least : flags->most))
        dsv4_log("note: the drafter and -ub allow at most %zu drafts a round", most);
    s->least = dsv4_min((size_t)flags->least, most);
    s->most = most;
    return DSV4_OK;
}

dsv4_status dsv4_choose_drafts(const dsv4_speculation_flags *flags, dsv4_executor *executor,
                               dsv4_error *err)
{
    choice chosen;
    memset(&chosen, 0, sizeof chosen);
    if (dsv4_executor_leads(executor))
        DSV4_TRY(choose(flags, executor, &chosen, err));
    DSV4_TRY(dsv4_comm_broadcast(executor->comm, &chosen, sizeof chosen, err));
    const bool is_last = executor->place.stage + 1 == executor->grid.stages;
    if (dsv4_executor_leads(executor) || !is_last || !chosen.file.text[0])
        return DSV4_OK;
    return dsv4_find_drafter(&executor->checkpoint, chosen.file.text, &chosen.drafter, err);
}
