#include "io/text/call_arguments.h"

#include "io/text/python_json.h"

/* Replaces a string by the JSON that it holds, or by NULL if that is malformed. */
static dsv4_status decode(json_t **value, dsv4_error *err)
{
    json_t *text = *value;
    bool malformed;
    const dsv4_status status =
        dsv4_json_parse(json_string_value(text), json_string_length(text), value, &malformed, err);
    json_decref(text);
    return malformed ? DSV4_OK : status;
}

static dsv4_status read_as_encoder(json_t *given, const dsv4_dialect *dialect, json_t **out,
                                   dsv4_error *err)
{
    const bool takes_any = dialect->takes_any_arguments;
    if (!dsv4_json_is_text(given) && !(takes_any && given))
        return DSV4_REFUSE(err, "must be a string that holds a JSON object");
    *out = json_incref(given);
    if (dsv4_json_is_text(*out))
        DSV4_TRY(decode(out, err));
    if (takes_any && dsv4_json_is_text(*out)) /* encoded twice */
        DSV4_TRY(decode(out, err));
    if (*out && !json_is_object(*out) && !takes_any)
        return DSV4_REFUSE(err, "holds JSON that is not an object");
    return DSV4_OK;
}

static dsv4_status read_as_api(json_t *given, json_t **out, dsv4_error *err)
{
    if (dsv4_json_is_text(given))
        return dsv4_json_parse_as_api(json_string_value(given), json_string_length(given), out,
                                      err);
    *out = given ? json_incref(given) : json_object();
    return *out ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_read_call_arguments(json_t *given, const dsv4_dialect *dialect, bool is_api,
                                     json_t **out, dsv4_error *err)
{
    *out = NULL;
    const dsv4_status status =
        is_api ? read_as_api(given, out, err) : read_as_encoder(given, dialect, out, err);
    if (status == DSV4_OK && json_is_object(*out))
        return DSV4_OK;
    json_decref(*out);
    *out = status == DSV4_OK ? json_pack("{sO}", "arguments", given) : NULL;
    return status == DSV4_OK && !*out ? DSV4_NO_MEMORY(err) : status;
}
