#include "rank/modes/serve/body.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "io/text/python_json.h"
#include "io/text_stream.h"
#include "rank/api/openai/fields.h"

enum { MOST_STRINGS = 64, LONGEST_STRING = 256 };

/* They are searched for at every token, while all other requests wait. */
static dsv4_status check_strings(const json_t *body, const char *key, dsv4_error *err)
{
    const json_t *given = json_object_get(body, key);
    bool fit =
        json_array_size(given) <= MOST_STRINGS && json_string_length(given) <= LONGEST_STRING;
    for (size_t i = 0; i < json_array_size(given); i++)
        fit &= json_string_length(json_array_get(given, i)) <= LONGEST_STRING;
    return fit ? DSV4_OK
               : DSV4_REFUSE(err, "\"%s\" takes up to %d strings of up to %d bytes", key,
                             MOST_STRINGS, LONGEST_STRING);
}

static dsv4_status prepare(const dsv4_serve_config *config, const dsv4_api *api, json_t **body,
                           dsv4_request *out, dsv4_error *err)
{
    if (!json_is_object(*body))
        return DSV4_REFUSE(err, "the body must be a JSON object");
    for (size_t i = 0; i < config->ignored_fields->count; i++)
        json_object_del(*body, config->ignored_fields->at[i]);
    out->config = config->api;
    return dsv4_api_translate(api, body, out, err);
}

static dsv4_status check_body(const json_t *body, dsv4_error *err)
{
    dsv4_name_unknown_fields(body, "");
    DSV4_TRY(check_strings(body, "stop", err));
    DSV4_TRY(check_strings(body, "dry_sequence_breakers", err));
    const json_t *model = dsv4_json_member(body, "model");
    if (model && (!dsv4_json_is_text(model) || json_string_length(model) > LONGEST_STRING))
        return DSV4_REFUSE(err, "\"model\" must be a string of up to %d bytes", LONGEST_STRING);
    return DSV4_OK;
}

static bool is_surrogate(const char *escape, const char *third_digits)
{
    return strncasecmp(escape, "\\ud", 3) == 0 && escape[3] && strchr(third_digits, escape[3]) &&
           isxdigit((unsigned char)escape[4]) && isxdigit((unsigned char)escape[5]);
}

/* JavaScript writes half a pair when it cuts a text inside an emoji. In an agent's history that
 * would spoil every later turn. */
static void replace_lone_surrogates(char *text)
{
    static const char HIGH[] = "89abAB", LOW[] = "cdefCDEF",
                      REPLACEMENT[6] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2) {
        if (is_surrogate(at, HIGH) && is_surrogate(at + 6, LOW))
            at += 6;
        else if (is_surrogate(at, HIGH) || is_surrogate(at, LOW))
            memcpy(at, REPLACEMENT, sizeof REPLACEMENT);
    }
}

static dsv4_status parse(const char *body, size_t size, json_t **out, dsv4_error *err)
{
    const size_t mark = dsv4_bom_size(body, size);
    if (dsv4_json_nesting(body, size) > DSV4_MAX_NESTING)
        return DSV4_REFUSE(err, "the body is nested more than %d deep", DSV4_MAX_NESTING);
    dsv4_buffer text = {0};
    dsv4_buffer_append(&text, body + mark, size - mark);
    if (text.failed)
        return DSV4_NO_MEMORY(err);
    replace_lone_surrogates(text.data);
    bool malformed;
    const dsv4_status status = dsv4_json_parse(text.data, text.size, out, &malformed, err);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "the body");
    dsv4_buffer_free(&text);
    return status;
}

dsv4_status dsv4_read_body(const dsv4_serve_config *config, const dsv4_api *api, const char *body,
                           size_t size, dsv4_request *out, dsv4_error *err)
{
    json_t *json;
    DSV4_TRY(parse(body, size, &json, err));
    dsv4_status status = prepare(config, api, &json, out, err);
    if (status == DSV4_OK && !api->is_query)
        status = check_body(json, err);
    if (status == DSV4_OK)
        status = dsv4_api_read(api, config->api, json, 0, out, err);
    json_decref(json);
    return status;
}
