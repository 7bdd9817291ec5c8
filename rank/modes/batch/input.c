#include "rank/modes/batch/input.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "io/jsonl_outline.h"
#include "rank/api/openai/completions.h"
#include "rank/api/openai/fields.h"

/* A custom_id, by enough of its digest that no two are ever confused. */
typedef struct {
    uint8_t key[16];
    size_t line;
} sighting;

typedef struct {
    size_t line, first_line;
} repeat;

typedef struct {
    const char *path;
    dsv4_sha256 hash;
    size_t requests, faults, raw_texts;
    dsv4_jsonl_outline outline;
    dsv4_buffer sightings;
    const dsv4_api_config *config;
    dsv4_batch_input *input;
} survey;

static dsv4_status note_body(survey *s, dsv4_envelope *envelope, dsv4_error *err)
{
    char place[48];
    snprintf(place, sizeof place, " (first on line %zu)", envelope->line);
    dsv4_request request = {s->config};
    dsv4_sampling_flags flags = *s->config->sampling;
    dsv4_status status = dsv4_api_translate(envelope->api, &envelope->body, &request, err);
    if (status == DSV4_OK)
        dsv4_name_unknown_fields(envelope->body, place);
    if (status == DSV4_OK)
        status = envelope->api->read(envelope->body, &request, &flags, err);
    if (status == DSV4_OK && request.prompts->tokens.count <= s->config->context) {
        s->input->tokens += request.prompts->tokens.count;
        s->input->has_scoring |= request.echoes || request.shows_prompt_logprobs;
        status = dsv4_preambles_add(&s->input->preambles, envelope->index, &request.prompts->tokens,
                                    request.cache_scope, err);
    }
    if (status == DSV4_OK && flags.seed == DSV4_UNSET)
        status = dsv4_repeats_add(&s->input->prompts, envelope->index, &request.prompts->tokens,
                                  request.samples, err);
    dsv4_request_free(&request);
    return status == DSV4_BAD_INPUT ? DSV4_OK : status;
}

static dsv4_status note_custom_id(survey *s, const dsv4_envelope *envelope, dsv4_error *err)
{
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_of(json_string_value(envelope->custom_id),
                            json_string_length(envelope->custom_id), &digest, err));
    sighting seen = {.line = envelope->line};
    memcpy(seen.key, digest.bytes, sizeof seen.key);
    dsv4_buffer_append(&s->sightings, &seen, sizeof seen);
    return s->sightings.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status survey_line(survey *s, const dsv4_line *line, dsv4_error *err)
{
    dsv4_sha256_add(&s->hash, line->text, line->size);
    dsv4_sha256_add(&s->hash, "\n", 1);
    dsv4_jsonl_outline_add(&s->outline, line);

    dsv4_envelope envelope;
    dsv4_status status = dsv4_envelope_read(line, s->requests++, &envelope, err);
    s->faults += envelope.fault != NULL;
    s->raw_texts += envelope.api == &dsv4_completions_api &&
                    json_is_string(json_object_get(envelope.body, "prompt"));
    if (status == DSV4_OK && envelope.body)
        status = note_body(s, &envelope, err);
    if (status == DSV4_OK && envelope.custom_id)
        status = note_custom_id(s, &envelope, err);
    dsv4_envelope_free(&envelope);
    return status;
}

static int by_key_and_line(const void *left, const void *right)
{
    const sighting *a = left, *b = right;
    const int order = memcmp(a->key, b->key, sizeof a->key);
    return order != 0 ? order : (a->line > b->line) - (a->line < b->line);
}

static int by_line(const void *left, const void *right)
{
    const repeat *a = left, *b = right;
    return (a->line > b->line) - (a->line < b->line);
}

static void find_repeats(dsv4_buffer *sightings, dsv4_buffer *out)
{
    const size_t count = sightings->size / sizeof(sighting);
    if (count == 0)
        return;
    qsort(sightings->data, count, sizeof(sighting), by_key_and_line);
    const sighting *seen = (const sighting *)sightings->data;
    for (size_t first = 0, i = 1; i < count; i++)
        if (memcmp(seen[i].key, seen[first].key, sizeof seen->key) == 0)
            dsv4_buffer_append(out, &(repeat){seen[i].line, seen[first].line}, sizeof(repeat));
        else
            first = i;
    if (out->size > 0)
        qsort(out->data, out->size / sizeof(repeat), sizeof(repeat), by_line);
}

static dsv4_status run_survey(survey *s, dsv4_batch_input *input, dsv4_error *err)
{
    for (;;) {
        dsv4_line line;
        DSV4_TRY(dsv4_lines_next(input->lines, &line, err));
        if (!line.text)
            break;
        DSV4_TRY(survey_line(s, &line, err));
    }
    DSV4_TRY(dsv4_jsonl_outline_check(&s->outline, s->path, err));
    DSV4_TRY(dsv4_repeats_count(&input->prompts, err));
    dsv4_preambles_choose(&input->preambles);
    find_repeats(&s->sightings, &input->repeats);
    if (input->repeats.failed)
        return DSV4_NO_MEMORY(err);
    const size_t repeats = input->repeats.size / sizeof(repeat);
    if (s->requests == 0)
        dsv4_log("warning: %s is empty", s->path);
    if (s->raw_texts > 0)
        dsv4_log("note: %zu requests have a \"prompt\", which is continued as raw text; the chat "
                 "format and its flags apply only to \"messages\"",
                 s->raw_texts);
    if (s->faults > 0)
        dsv4_log("warning: %zu of the %zu lines of %s hold no request, and get error lines",
                 s->faults, s->requests, s->path);
    if (repeats > 0)
        dsv4_log("warning: %zu of the %zu lines of %s repeat a custom_id, and get error lines",
                 repeats, s->requests, s->path);
    return dsv4_sha256_finish(&s->hash, &input->digest, err);
}

dsv4_status dsv4_batch_input_open(const char *path, dsv4_shard shard, const dsv4_api_config *config,
                                  dsv4_batch_input *out, dsv4_error *err)
{
    DSV4_TRY(dsv4_lines_open(path, &out->lines, err));
    survey s = {path, dsv4_sha256_start(), .config = config, .input = out};
    const dsv4_status status = run_survey(&s, out, err);
    dsv4_sha256_abandon(&s.hash);
    dsv4_buffer_free(&s.sightings);
    DSV4_TRY(status);
    out->first = s.requests * shard.index / shard.count;
    out->count = s.requests * (shard.index + 1) / shard.count - out->first;
    out->tokens /= shard.count;
    return dsv4_batch_input_seek(out, 0, err);
}

void dsv4_batch_input_close(dsv4_batch_input *input)
{
    dsv4_lines_close(input->lines);
    dsv4_buffer_free(&input->repeats);
    dsv4_repeats_free(&input->prompts);
    dsv4_preambles_free(&input->preambles);
    input->lines = NULL;
}

static dsv4_status next_line(dsv4_batch_input *input, dsv4_line *out, dsv4_error *err)
{
    DSV4_TRY(dsv4_lines_next(input->lines, out, err));
    return out->text ? DSV4_OK : DSV4_FAIL(err, "the input has become shorter while it was read");
}

dsv4_status dsv4_batch_input_seek(dsv4_batch_input *input, size_t taken, dsv4_error *err)
{
    DSV4_TRY(dsv4_lines_rewind(input->lines, err));
    dsv4_line skipped;
    for (size_t i = 0; i < input->first + taken; i++)
        DSV4_TRY(next_line(input, &skipped, err));
    input->taken = taken;
    return DSV4_OK;
}

dsv4_status dsv4_batch_input_take(dsv4_batch_input *input, dsv4_envelope *out, dsv4_error *why)
{
    *out = (dsv4_envelope){0};
    dsv4_line line;
    DSV4_TRY(next_line(input, &line, why));
    DSV4_TRY(dsv4_envelope_read(&line, input->first + input->taken++, out, why));
    if (out->fault || input->repeats.size == 0)
        return DSV4_OK;
    const repeat *found = bsearch(&(repeat){line.number}, input->repeats.data,
                                  input->repeats.size / sizeof(repeat), sizeof(repeat), by_line);
    if (found) {
        out->fault = "duplicate_custom_id";
        dsv4_error_set(why, "its custom_id is that of line %zu too", found->first_line);
    }
    return DSV4_OK;
}

dsv4_status dsv4_batch_input_skip(dsv4_batch_input *input, const char *id, bool *has_id,
                                  dsv4_error *err)
{
    *has_id = false;
    dsv4_line line;
    DSV4_TRY(next_line(input, &line, err));
    const size_t index = input->first + input->taken++;
    char named[DSV4_ID_DIGITS + 1], unnamed[DSV4_ID_DIGITS + 1];
    DSV4_TRY(dsv4_envelope_id(&line, index, true, named, err));
    DSV4_TRY(dsv4_envelope_id(&line, index, false, unnamed, err));
    *has_id = memcmp(id, named, DSV4_ID_DIGITS) == 0 || memcmp(id, unnamed, DSV4_ID_DIGITS) == 0;
    return DSV4_OK;
}
