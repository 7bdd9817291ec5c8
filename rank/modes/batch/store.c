#include "rank/modes/batch/store.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "io/json_build.h"
#include "io/text/python_json.h"
#include "rank/api/openai/answer.h"
#include "rank/modes/batch/manifest.h"

/* A row's status in the HDF5 file. */
enum { ANSWERED = 200, REFUSED = 400, UNMATCHED = 409, FAILED = 500 };

static dsv4_status take_over(dsv4_store *store, dsv4_error *err)
{
    const dsv4_store_options *options = &store->options;
    dsv4_resume *resume = &store->resume;
    const bool is_empty = store->output.bytes == 0 && dsv4_resume_reply_count(resume) == 0;
    if (!resume->job && !is_empty)
        return DSV4_REFUSE(err,
                           "%s is not empty, and there is no %s to say what job it is from; name "
                           "another output, or delete it to start over",
                           options->output, resume->path.text);
    if (resume->is_version_1)
        DSV4_TRY(dsv4_manifest_migrate(resume->job, options->fingerprint, err));
    /* Even without a line, a migrated job may have an HDF5 file under its old id. */
    if (is_empty && !dsv4_manifest_is_migrated(resume->job))
        return DSV4_OK;
    const dsv4_status status = dsv4_manifest_continue(store->manifest, resume->job,
                                                      options->fingerprint, options->output, err);
    if (status != DSV4_OK)
        return is_empty && status == DSV4_BAD_INPUT ? DSV4_OK : status;
    return dsv4_batch_output_survey(&store->output, store->input, resume, err);
}

dsv4_status dsv4_store_open(dsv4_store_options options, dsv4_batch_input *input, json_t *manifest,
                            size_t vocabulary, dsv4_store *out, dsv4_error *err)
{
    out->options = options;
    out->input = input;
    out->manifest = manifest;
    DSV4_TRY(dsv4_batch_output_open(options.output, &out->output, err));
    const dsv4_status status =
        dsv4_resume_open(options.output, out->output.created, vocabulary, &out->resume, err);
    if (status != DSV4_OK && out->output.created)
        unlink(options.output);
    DSV4_TRY(status);
    return take_over(out, err);
}

void dsv4_store_close(dsv4_store *store)
{
    dsv4_results_file_close(store->h5);
    dsv4_resume_free(&store->resume);
    dsv4_batch_output_close(&store->output);
    json_decref(store->manifest);
    *store = (dsv4_store){0};
}

static const char *manifest_text(const dsv4_store *store, const char *key)
{
    return json_string_value(json_object_get(store->manifest, key));
}

/* Activations change no line, so only the HDF5 file is bound to them. */
static dsv4_status name_job(dsv4_store *store, dsv4_error *err)
{
    const dsv4_activations *activations = store->options.activations;
    snprintf(store->job, sizeof store->job, "%s", manifest_text(store, "id"));
    if (!activations)
        return DSV4_OK;
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, store->job, strlen(store->job));
    dsv4_sha256_add(&hash, &activations->tracks.has_all_streams, sizeof(bool));
    for (size_t i = 0; i < activations->tracks.count; i++)
        dsv4_sha256_add(&hash, activations->datasets[i].name,
                        strlen(activations->datasets[i].name));
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_finish(&hash, &digest, err));
    dsv4_digest_hex(&digest, store->job);
    return DSV4_OK;
}

/* After a kill, either file may be ahead of the other. The output decides: rows beyond its lines
 * are dropped, and rows that are missing are computed again and compared with their lines. */
static dsv4_status open_h5(dsv4_store *store, dsv4_error *err)
{
    const dsv4_store_options *options = &store->options;
    const size_t lines = store->output.lines;
    const dsv4_track_datasets tracks =
        options->activations ? (dsv4_track_datasets){options->activations->datasets,
                                                     options->activations->tracks.count}
                             : (dsv4_track_datasets){0};
    DSV4_TRY(name_job(store, err));
    DSV4_TRY(dsv4_results_file_open(options->h5, store->job, tracks, &store->h5, err));
    DSV4_TRY(dsv4_results_file_expect(store->h5, store->input->first, store->input->count, err));
    DSV4_TRY(dsv4_results_file_keep(store->h5, lines, err));
    const size_t rows = dsv4_results_file_count(store->h5);
    if (rows > lines && !dsv4_manifest_is_repeatable(store->manifest))
        return DSV4_REFUSE(err,
                           "%s is finished, but %s lacks lines that may now come out differently; "
                           "restore them, or move %s away",
                           options->h5, options->output, options->h5);
    if (rows < lines)
        dsv4_log("note: %s lacks %zu requests that %s has, so they are computed again", options->h5,
                 lines - rows, options->output);
    store->done = dsv4_min(lines, rows);
    return DSV4_OK;
}

dsv4_status dsv4_store_begin(dsv4_store *store, const char *arithmetic, dsv4_error *err)
{
    const dsv4_store_options *options = &store->options;
    DSV4_TRY(dsv4_manifest_run_under(store->manifest, arithmetic, options->allow_mixed,
                                     options->output, err));
    store->done = store->output.lines;
    if (options->h5)
        DSV4_TRY(open_h5(store, err));
    if (store->resume.is_version_1 && store->output.lines > 0)
        dsv4_log("note: %s is from dsv4 0.1.0; its %zu lines are kept, and unfinished replies "
                 "start again. Delete it if it has equal requests, which got one sample, or a "
                 "tight max_tokens, which cut reasoning short",
                 options->output, store->output.lines);
    DSV4_TRY(dsv4_batch_output_cut(&store->output, err));
    dsv4_resume_keep_lines(&store->resume, store->output.lines);
    DSV4_TRY(dsv4_batch_input_seek(store->input, store->done, err));
    return dsv4_store_save(store, NULL, err);
}

static int status_of(const dsv4_entry *entry)
{
    return !entry->refusal ? ANSWERED : entry->has_failed ? FAILED : REFUSED;
}

static dsv4_status put_line(dsv4_store *store, const dsv4_entry *entry, dsv4_error *err)
{
    if (entry->refusal)
        return dsv4_batch_output_refuse(&store->output, &store->resume, &entry->envelope,
                                        status_of(entry), entry->refusal, err);
    return dsv4_batch_output_answer(&store->output, &store->resume, &entry->envelope,
                                    &entry->request, err);
}

static bool agree_on(const json_t *a, const json_t *b, const char *key)
{
    const json_t *mine = json_object_get(a, key), *theirs = json_object_get(b, key);
    return mine == theirs || json_equal(mine, theirs);
}

/* In all that a row could contradict. Either may be NULL, for a refusal. */
static bool bodies_agree(const json_t *a, const json_t *b)
{
    static const char *const SHOWN[] = {"seed",      "finish_reason", "message",        "text",
                                        "token_ids", "logprobs",      "prompt_logprobs"};
    const json_t *mine = json_object_get(a, "choices"), *theirs = json_object_get(b, "choices");
    const json_t *my_usage = json_object_get(a, "usage"),
                 *their_usage = json_object_get(b, "usage");
    bool same = json_array_size(mine) == json_array_size(theirs) &&
                (mine || !my_usage == !their_usage) && agree_on(a, b, "content") &&
                agree_on(a, b, "output") && agree_on(a, b, "prompt_logprobs") &&
                agree_on(my_usage, their_usage, "prompt_tokens") &&
                agree_on(my_usage, their_usage, "completion_tokens");
    for (size_t i = 0; i < json_array_size(mine); i++)
        for (size_t key = 0; key < DSV4_COUNT(SHOWN); key++)
            same = same && agree_on(json_array_get(mine, i), json_array_get(theirs, i), SHOWN[key]);
    return same;
}

/* A piece at a time: as a tree, a line's log-probabilities can take gigabytes. */
static dsv4_status has_same_text(const dsv4_buffer *line, const dsv4_entry *entry, bool *out,
                                 dsv4_error *err)
{
    static const char BODY[] = ", \"body\": ";
    const char *key = memmem(line->data, line->size, BODY, strlen(BODY));
    size_t at = key ? (size_t)(key - line->data) + strlen(BODY) : 0;
    dsv4_response response = {entry->envelope.api, &entry->request, entry->envelope.id};
    dsv4_buffer *piece = &response.piece;
    dsv4_status status = DSV4_OK;
    for (*out = key && !entry->refusal; *out && !response.is_finished; at += piece->size) {
        piece->size = 0;
        status = dsv4_response_write(&response, err);
        *out = status == DSV4_OK && piece->size <= line->size - at &&
               memcmp(line->data + at, piece->data, piece->size) == 0;
    }
    dsv4_response_free(&response);
    return status;
}

static dsv4_status find_row_status(dsv4_store *store, const dsv4_entry *entry, int *out,
                                   dsv4_error *err)
{
    *out = status_of(entry);
    if (store->done >= store->output.lines)
        return DSV4_OK;
    const dsv4_buffer *text = &store->output.line;
    bool is_same;
    DSV4_TRY(dsv4_batch_output_read(&store->output, store->done, err));
    DSV4_TRY(has_same_text(text, entry, &is_same, err));
    if (is_same)
        return DSV4_OK;
    json_t *line = NULL, *body = NULL;
    dsv4_status status = dsv4_json_parse(text->data, text->size, &line, &(bool){false}, err);
    if (status == DSV4_OK && !entry->refusal)
        status = dsv4_response_body(entry->envelope.api, &entry->request, entry->envelope.id, &body,
                                    err);
    if (status == DSV4_OK &&
        !bodies_agree(body, json_object_get(json_object_get(line, "response"), "body"))) {
        *out = UNMATCHED;
        store->unmatched++;
    }
    json_decref(line);
    json_decref(body);
    return status;
}

static dsv4_status find_reason(const dsv4_choice *choice, const char **out, dsv4_error *err)
{
    dsv4_parsed_reply reply;
    const dsv4_status status = dsv4_choice_parse(choice, &reply, err);
    *out = dsv4_openai_reason(dsv4_parsed_reply_reason(&reply));
    dsv4_parsed_reply_free(&reply);
    return status;
}

static dsv4_status put_record(dsv4_store *store, const dsv4_entry *entry, dsv4_error *err)
{
    int row_status;
    DSV4_TRY(find_row_status(store, entry, &row_status, err));
    static const dsv4_request NOTHING;
    const dsv4_request *c = row_status == ANSWERED ? &entry->request : &NOTHING;
    if (store->options.activations)
        DSV4_TRY(dsv4_activations_store(store->options.activations, entry->tracks,
                                        row_status == ANSWERED, store->h5, err));
    const dsv4_ratings *ratings = c->choice_count > 0 ? c->choices->ratings : NULL;
    size_t tokens = ratings ? ratings->length : 0;
    const char *reasons[DSV4_MAX_SAMPLES];
    for (size_t i = 0; i < c->choice_count; i++) {
        tokens += c->choices[i].record.count;
        DSV4_TRY(find_reason(&c->choices[i], &reasons[i], err));
    }
    double *logprobs = calloc(tokens + 1, sizeof *logprobs), *next = logprobs;
    if (!logprobs)
        return DSV4_NO_MEMORY(err);

    for (size_t t = 0; ratings && t < ratings->length; t++)
        *next++ = ratings->rows[t * ratings->columns].logprob;
    dsv4_choice_record choices[DSV4_MAX_SAMPLES];
    for (size_t i = 0; i < c->choice_count; i++) {
        const dsv4_reply_record *record = &c->choices[i].record;
        choices[i] = (dsv4_choice_record){c->choices[i].seed, reasons[i], record->tokens, next,
                                          record->count};
        for (size_t t = 0; t < record->count; t++)
            *next++ = record->logprobs[t * record->columns].logprob;
    }
    const json_t *custom_id = entry->envelope.custom_id;
    const dsv4_request_record record = {
        .index = entry->envelope.index,
        .custom_id = json_string_value(custom_id),
        .custom_id_size = json_string_length(custom_id),
        .status = row_status,
        .prompt = c->prompts ? c->prompts->tokens.ids : NULL,
        .prompt_count = c->prompts ? c->prompts->tokens.count : 0,
        .choices = choices,
        .choice_count = c->choice_count,
        .prompt_logprobs = ratings ? logprobs : NULL,
    };
    const dsv4_status status = dsv4_results_file_append(store->h5, &record, err);
    free(logprobs);
    return status;
}

dsv4_status dsv4_store_put(dsv4_store *store, const dsv4_entry *entry, dsv4_error *err)
{
    if (store->h5 && dsv4_results_file_count(store->h5) == store->done)
        DSV4_TRY(put_record(store, entry, err));
    if (store->output.lines == store->done)
        DSV4_TRY(put_line(store, entry, err));
    store->done++;
    return DSV4_OK;
}

dsv4_status dsv4_store_sync(dsv4_store *store, dsv4_error *err)
{
    if (store->h5)
        DSV4_TRY(dsv4_results_file_sync(store->h5, err));
    DSV4_TRY(dsv4_resume_sync(&store->resume, err));
    return dsv4_batch_output_sync(&store->output, err);
}

static dsv4_status save_choice(dsv4_store *store, const dsv4_entry *entry, size_t index,
                               dsv4_error *err)
{
    const dsv4_choice *choice = &entry->request.choices[index];
    dsv4_saved_reply reply = {entry->envelope.index, index, choice->record};
    if (!choice->sequence)
        return dsv4_resume_add(&store->resume, &reply, err);
    dsv4_status status = dsv4_record_of_reply(&choice->sequence->reply, &reply.record, err);
    if (status == DSV4_OK)
        status = dsv4_resume_add(&store->resume, &reply, err);
    dsv4_record_free(&reply.record);
    return status;
}

dsv4_status dsv4_store_save(dsv4_store *store, const dsv4_entry *entries, dsv4_error *err)
{
    DSV4_TRY(dsv4_store_sync(store, err));
    dsv4_resume_begin(&store->resume);
    for (const dsv4_entry *entry = entries; entry; entry = entry->next)
        for (size_t i = 0; i < entry->request.choice_count; i++)
            DSV4_TRY(save_choice(store, entry, i, err));
    return dsv4_resume_save(&store->resume, store->manifest, store->done,
                            store->input->first + store->input->taken, err);
}

dsv4_status dsv4_store_publish(dsv4_store *store, dsv4_error *err)
{
    if (!store->h5)
        return DSV4_OK;
    if (store->unmatched > 0)
        dsv4_log("warning: %zu requests came out differently from their lines in %s, which another "
                 "version or arithmetic wrote; their rows in %s are empty, with status %d",
                 store->unmatched, store->options.output, store->options.h5, UNMATCHED);
    dsv4_buffer settings = {0}, arithmetic = {0};
    dsv4_json_print(json_object_get(store->manifest, "settings"), &settings);
    const json_t *ids = json_object_get(store->manifest, "arithmetic");
    for (size_t i = 0; i < json_array_size(ids); i++)
        dsv4_buffer_print(&arithmetic, "%s%s", i ? " " : "",
                          json_string_value(json_array_get(ids, i)));
    const dsv4_provenance provenance = {
        .job = store->job,
        .model = store->options.model,
        .model_fingerprint = manifest_text(store, "model"),
        .input_sha256 = manifest_text(store, "input"),
        .settings = settings.data,
        .arithmetic = arithmetic.data,
        .requests = store->input->count,
    };
    const dsv4_status status = settings.failed || arithmetic.failed
                                   ? DSV4_NO_MEMORY(err)
                                   : dsv4_results_file_publish(store->h5, &provenance, err);
    dsv4_buffer_free(&settings);
    dsv4_buffer_free(&arithmetic);
    return status;
}
