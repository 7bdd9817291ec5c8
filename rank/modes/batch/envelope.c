#include "rank/modes/batch/envelope.h"

#include <string.h>

#include "base/sha256.h"
#include "io/text/python_json.h"
#include "rank/api/openai/chat.h"
#include "rank/api/openai/completions.h"
#include "rank/api/openai/fields.h"
#include "rank/api/responses/responses.h"

static dsv4_status parse(const dsv4_line *line, json_t **out, const char **fault, dsv4_error *why)
{
    *fault = "line_too_long";
    if (line->too_long)
        return DSV4_REFUSE(why, "it is longer than the limit of %d MiB", DSV4_MAX_LINE_BYTES >> 20);
    *fault = "nested_too_deeply";
    if (dsv4_json_nesting(line->text, line->size) > DSV4_MAX_NESTING)
        return DSV4_REFUSE(why, "its JSON is nested more than %d deep", DSV4_MAX_NESTING);
    *fault = "invalid_json";
    DSV4_TRY(dsv4_json_parse_line(line->text, line->size, out, why));
    return json_is_object(*out) ? DSV4_OK : DSV4_REFUSE(why, "it is not a JSON object");
}

static dsv4_status read_url(const json_t *url, const dsv4_api **api, dsv4_error *why)
{
    *api = json_is_string(url) ? dsv4_api_of_route(json_string_value(url), json_string_length(url))
                               : NULL;
    return *api && !(*api)->is_query
               ? DSV4_OK
               : DSV4_REFUSE(why, "\"url\" must be /v1/chat/completions, /v1/completions, "
                                  "/v1/responses or /v1/messages");
}

static bool asks(const json_t *object)
{
    return dsv4_json_member(object, "messages") || dsv4_json_member(object, "prompt");
}

static dsv4_status read_id(json_t *id, dsv4_envelope *out, dsv4_error *why)
{
    json_int_t number;
    const char *literal =
        json_is_string(id) && !dsv4_json_is_text(id) ? json_string_value(id) + 1 : "N";
    if (!id || dsv4_json_is_text(id)) {
        out->custom_id = id ? json_incref(id) : json_sprintf("request-%zu", out->index + 1);
    } else if (dsv4_json_whole(id, &number)) {
        out->numeric_id = json_incref(id);
        out->custom_id = json_sprintf("%" JSON_INTEGER_FORMAT, number);
    } else if (!literal[strspn(literal, "-0123456789")]) { /* beyond int64, as a hash may be */
        out->numeric_id = json_incref(id);
        out->custom_id = json_string(literal);
    } else {
        return DSV4_REFUSE(why, "\"custom_id\" must be a string or an integer");
    }
    return out->custom_id ? DSV4_OK : DSV4_NO_MEMORY(why);
}

static dsv4_status unwrap(json_t *object, dsv4_envelope *out, dsv4_error *why)
{
    const json_t *metadata = dsv4_json_member(object, "metadata");
    metadata = metadata ? metadata : dsv4_json_member(json_object_get(object, "body"), "metadata");
    if (metadata && !(out->metadata = dsv4_json_without_nan(metadata)))
        return DSV4_NO_MEMORY(why);
    DSV4_TRY(read_id(dsv4_json_member(object, "custom_id"), out, why));

    /* A data set's own columns may be called "url", "body" or "prompt". */
    json_t *body = json_object_get(object, "body");
    const json_t *method = dsv4_json_member(object, "method"),
                 *url = dsv4_json_member(object, "url");
    const dsv4_api *named;
    const bool names_route = url && read_url(url, &named, &(dsv4_error){0}) == DSV4_OK;
    const bool has_input = dsv4_json_member(body, "input");
    const bool bare = (asks(object) || (names_route && dsv4_json_member(object, "input"))) &&
                      !asks(body) && !has_input;
    body = bare ? object : body;
    if (!json_is_object(body))
        return DSV4_REFUSE(why, "it needs a \"body\" object, \"messages\" or a \"prompt\"");
    if (!bare && method && !dsv4_json_equals(method, "POST"))
        return DSV4_REFUSE(why, "\"method\" must be POST");
    if (!bare)
        DSV4_TRY(dsv4_check_outer_fields(object, why));
    const bool has_messages = dsv4_json_member(body, "messages");
    out->api = has_messages               ? &dsv4_chat_api
               : has_input && !asks(body) ? &dsv4_responses_api
                                          : &dsv4_completions_api;
    if (bare ? names_route : url != NULL)
        DSV4_TRY(read_url(url, &out->api, why));
    else if (has_messages && dsv4_json_member(body, "prompt"))
        return DSV4_REFUSE(why, "it has both \"messages\" and a \"prompt\"; leave one out");
    out->body = json_incref(body);
    return DSV4_OK;
}

dsv4_status dsv4_envelope_id(const dsv4_line *line, size_t index, bool named,
                             char out[DSV4_ID_DIGITS + 1], dsv4_error *err)
{
    char place[32] = "", hex[65];
    if (!named)
        snprintf(place, sizeof place, "\n%zu", index);
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, line->text, line->size);
    dsv4_sha256_add(&hash, place, strlen(place));
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_finish(&hash, &digest, err));
    dsv4_digest_hex(&digest, hex);
    memcpy(out, hex, DSV4_ID_DIGITS);
    out[DSV4_ID_DIGITS] = '\0';
    return DSV4_OK;
}

dsv4_status dsv4_envelope_read(const dsv4_line *line, size_t index, dsv4_envelope *out,
                               dsv4_error *why)
{
    *out = (dsv4_envelope){index, line->number};
    json_t *object = NULL;
    dsv4_status status = parse(line, &object, &out->fault, why);
    if (status == DSV4_OK) {
        status = unwrap(object, out, why);
        out->fault = status == DSV4_OK ? NULL : "invalid_request";
    }
    const bool named = out->numeric_id || dsv4_json_is_text(json_object_get(object, "custom_id"));
    out->metadata_bytes = out->metadata ? line->size : 0;
    json_decref(object);
    return status == DSV4_FAILED ? status : dsv4_envelope_id(line, index, named, out->id, why);
}

void dsv4_envelope_free(dsv4_envelope *envelope)
{
    json_decref(envelope->custom_id);
    json_decref(envelope->body);
    json_decref(envelope->numeric_id);
    json_decref(envelope->metadata);
    envelope->custom_id = envelope->numeric_id = envelope->metadata = envelope->body = NULL;
}
