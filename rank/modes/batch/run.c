#include "rank/modes/batch/run.h"

#include <stdlib.h>

#include "base/log.h"
#include "rank/api/openai/answer.h"
#include "rank/modes/batch/progress.h"

/* Finished requests wait behind a long reply; beyond this much of them, no more are read. */
static const size_t MOST_BACKLOG_BYTES = (size_t)256 << 20;
enum { MOST_READS_AT_ONCE = 4096 };

/* Work on the disk is put off until it would be this small a share of the time. */
static const double SYNC_SHARE = 0.05, SAVE_SHARE = 0.02;
static const double LEAST_SAVE_PAUSE_SECONDS = 10;

typedef struct {
    const dsv4_replicas *replicas;
    const dsv4_api_config *api;
    dsv4_store *store;
    dsv4_batch_progress progress;

    dsv4_entry *entries, **entries_end; /* in the order of the input */
    size_t backlog_bytes;
    double next_sync, next_save;
} batch;

/* ---- a request's way ---- */

static size_t bytes_of(const dsv4_entry *entry)
{
    const dsv4_request *r = &entry->request;
    size_t bytes = sizeof *entry + json_string_length(entry->envelope.custom_id) +
                   entry->envelope.metadata_bytes;
    for (size_t i = 0; i < r->prompt_count; i++)
        bytes += r->prompts[i].tokens.capacity * sizeof(int32_t);
    for (size_t i = 0; i < r->choice_count; i++) {
        const dsv4_reply_record *record = &r->choices[i].record;
        const dsv4_ratings *ratings = r->choices[i].ratings;
        bytes += ratings ? ratings->length * ratings->columns * sizeof(dsv4_logprob) : 0;
        bytes += sizeof *r->choices +
                 record->count * (sizeof(int32_t) + record->columns * sizeof(dsv4_logprob));
    }
    return bytes;
}

static void note_finished(batch *b, const dsv4_entry *entry)
{
    b->backlog_bytes += bytes_of(entry);
    b->progress.finished++;
}

static dsv4_status on_output(void *context, const dsv4_output *output, dsv4_error *err)
{
    batch *b = context;
    const dsv4_entry *entry = output->request->owner;
    if (output->kind == DSV4_OUTPUT_TRACK)
        return dsv4_activations_put(b->store->options.activations, entry->tracks, output->track,
                                    output->end, output->rows, output->items, err);
    if (output->kind == DSV4_OUTPUT_END)
        note_finished(b, entry);
    return DSV4_OK;
}

/* `err` holds the reason. */
static dsv4_status note_error(batch *b, dsv4_entry *entry, dsv4_error *err)
{
    dsv4_error_prefix(err, "line %zu", entry->envelope.line);
    entry->refusal = dsv4_json_of_error(err);
    if (!entry->refusal)
        return DSV4_NO_MEMORY(err);
    if (b->progress.refused++ == 0)
        dsv4_log("warning: the first request to get an error line is on %s", err->message);
    return DSV4_OK;
}

static dsv4_status refuse(batch *b, dsv4_entry *entry, dsv4_error *err)
{
    dsv4_request_free(&entry->request);
    DSV4_TRY(note_error(b, entry, err));
    note_finished(b, entry);
    return DSV4_OK;
}

static void prepare(batch *b, dsv4_entry *entry)
{
    const dsv4_store *store = b->store;
    dsv4_request *request = &entry->request;
    const dsv4_tokens *prompt = &request->prompts->tokens;
    const dsv4_preamble *preamble =
        dsv4_preamble_of(&store->input->preambles, prompt, request->cache_scope);
    request->owner = entry;
    request->preamble = preamble ? preamble->length : 0;
    request->is_last_of_preamble = preamble && preamble->last == entry->envelope.index;
    /* A finished file has its rows, though the output may lack lines. */
    request->captures =
        store->options.activations &&
        dsv4_results_file_count(store->h5) <= entry->envelope.index - store->input->first;
    if (request->captures)
        entry->tracks = dsv4_activations_expect(store->options.activations, prompt->count);
}

static dsv4_status read_request(batch *b, dsv4_error *err)
{
    dsv4_entry *entry = *b->entries_end = calloc(1, sizeof *entry);
    if (!entry)
        return DSV4_NO_MEMORY(err);
    b->entries_end = &entry->next;
    dsv4_envelope *envelope = &entry->envelope;
    DSV4_TRY(dsv4_batch_input_take(b->store->input, envelope, err));
    dsv4_request *request = &entry->request;
    const size_t earlier = dsv4_repeats_before(&b->store->input->prompts, envelope->index);
    request->config = b->api;
    dsv4_status status = envelope->fault
                             ? DSV4_BAD_INPUT
                             : dsv4_api_translate(envelope->api, &envelope->body, request, err);
    if (status == DSV4_OK)
        status = dsv4_api_read(envelope->api, b->api, envelope->body, earlier, request, err);
    json_decref(envelope->body);
    envelope->body = NULL;
    if (status == DSV4_BAD_INPUT)
        return refuse(b, entry, err);
    DSV4_TRY(status);
    prepare(b, entry);
    for (size_t i = 0; i < request->choice_count; i++) {
        const dsv4_reply_record *saved = dsv4_resume_find(&b->store->resume, envelope->index, i);
        if (saved)
            DSV4_TRY(dsv4_choice_resume(&request->choices[i], saved, err));
    }
    DSV4_TRY(dsv4_request_submit(request, b->replicas, NULL, on_output, b, err));
    if (request->unfinished == 0 && request->choices->record.count > 0) {
        b->progress.finished--; /* an earlier run's work must not count in this one's rate */
        b->progress.done_before++;
    }
    return DSV4_OK;
}

static dsv4_status read_ahead(batch *b, dsv4_error *err)
{
    const dsv4_batch_input *input = b->store->input;
    const size_t end = dsv4_min(input->count, input->taken + MOST_READS_AT_ONCE);
    while (input->taken < end && dsv4_replicas_want_more(b->replicas) &&
           b->backlog_bytes < MOST_BACKLOG_BYTES)
        DSV4_TRY(read_request(b, err));
    return DSV4_OK;
}

static void free_first_entry(batch *b)
{
    dsv4_entry *entry = b->entries;
    b->entries = entry->next;
    if (!b->entries)
        b->entries_end = &b->entries;
    dsv4_request_free(&entry->request);
    dsv4_envelope_free(&entry->envelope);
    json_decref(entry->refusal);
    free(entry);
}

/* ---- the disk ---- */

static dsv4_status store_due(batch *b, dsv4_error *err)
{
    while (b->entries && b->entries->request.unfinished == 0) {
        b->entries->has_failed = dsv4_request_check(&b->entries->request, err) != DSV4_OK;
        if (b->entries->has_failed)
            DSV4_TRY(note_error(b, b->entries, err));
        DSV4_TRY(dsv4_store_put(b->store, b->entries, err));
        b->backlog_bytes -= bytes_of(b->entries);
        free_first_entry(b);
    }
    const double now = dsv4_now();
    if (now >= b->next_save) {
        DSV4_TRY(dsv4_store_save(b->store, b->entries, err));
        b->next_save = now + fmax(LEAST_SAVE_PAUSE_SECONDS, (dsv4_now() - now) / SAVE_SHARE);
    } else if (now >= b->next_sync && b->store->output.unsynced) {
        DSV4_TRY(dsv4_store_sync(b->store, err));
        b->next_sync = now + (dsv4_now() - now) / SYNC_SHARE;
    }
    return DSV4_OK;
}

/* ---- steps ---- */

static bool is_done(const batch *b)
{
    return b->store->done == b->store->input->count;
}

static dsv4_status work(batch *b, double deadline, dsv4_error *err)
{
    dsv4_status asked = DSV4_OK;
    while (!is_done(b) && (asked = dsv4_replicas_poll(b->replicas, err)) == DSV4_OK &&
           dsv4_now() < deadline) {
        DSV4_TRY(read_ahead(b, err));
        DSV4_TRY(dsv4_replicas_step(b->replicas, err));
        DSV4_TRY(store_due(b, err));
        dsv4_batch_progress_update(&b->progress, b->replicas);
    }
    if (asked != DSV4_STOPPED)
        DSV4_TRY(asked);
    /* A TERM may be followed by a KILL before the steps in flight are through. */
    if (dsv4_replicas_count(b->replicas).steps_in_flight > 0)
        DSV4_TRY(dsv4_store_save(b->store, b->entries, err));
    DSV4_TRY(dsv4_replicas_drain(b->replicas, err));
    b->next_save = 0;
    DSV4_TRY(store_due(b, err));
    DSV4_TRY(dsv4_store_publish(b->store, err));
    dsv4_batch_progress_finish(&b->progress, b->replicas);
    const dsv4_batch_output *output = &b->store->output;
    dsv4_log("%s has %zu of %zu lines, %zu with errors", output->path, output->lines,
             b->store->input->count, output->errors);
    if (is_done(b) && output->lines > 0 && output->errors == output->lines)
        return DSV4_REFUSE(err, "no request succeeded; the lines of %s say why", output->path);
    if (is_done(b))
        return DSV4_OK;
    dsv4_error_set(err, "stopped by %s with %zu of %zu lines written; the same command goes on",
                   asked == DSV4_STOPPED ? "a signal" : "the deadline", b->store->done,
                   b->store->input->count);
    return DSV4_STOPPED;
}

dsv4_status dsv4_batch_run(const dsv4_batch *job, dsv4_error *err)
{
    dsv4_store *store = job->store;
    batch b = {job->replicas, job->api, store};
    b.entries_end = &b.entries;
    b.progress = dsv4_batch_progress_start(store->input->count, store->done);
    b.next_save = dsv4_now() + LEAST_SAVE_PAUSE_SECONDS;
    const dsv4_status status = work(&b, job->deadline, err);
    /* Unless ranks may have disagreed, what was generated before a failure is worth keeping. */
    dsv4_error unheard;
    if (status != DSV4_OK && status != DSV4_STOPPED && !job->ranks_compare)
        dsv4_store_save(store, b.entries, &unheard);
    while (b.entries)
        free_first_entry(&b);
    return status;
}
