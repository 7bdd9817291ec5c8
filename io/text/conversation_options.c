#include "io/text/conversation_options.h"

#include <string.h>

#include "base/util.h"
#include "io/text/json_fields.h"

typedef struct {
    dsv4_conversation *out;
    dsv4_error *err;
} reader;

static dsv4_status read_effort_number(const json_t *value, dsv4_effort *out, dsv4_error *err)
{
    json_int_t number;
    if (!dsv4_json_whole(value, &number) || number < 1 || number > DSV4_HIGHEST_EFFORT)
        return DSV4_REFUSE(err,
                           "\"reasoning_effort\" takes low|high|max or, for V4.1, a whole number "
                           "from 1 to %d",
                           DSV4_HIGHEST_EFFORT);
    *out = (dsv4_effort){DSV4_EFFORT_NUMBER, (int)number};
    return DSV4_OK;
}

/* The API has several ways to say it, which must agree. */
static dsv4_status say_thinking(const reader *r, bool thinking)
{
    if (r->out->thinking_said && r->out->thinking != thinking)
        return DSV4_REFUSE(r->err, "the request turns thinking both on and off");
    r->out->thinking_said = true;
    r->out->thinking = thinking;
    return DSV4_OK;
}

static dsv4_status read_api_effort(const reader *r, const json_t *object, const char *key)
{
    const json_t *value = dsv4_json_member(object, key);
    if (!value)
        return DSV4_OK;
    dsv4_effort effort;
    DSV4_TRY(dsv4_json_is_text(value) ? dsv4_effort_parse(json_string_value(value), &effort, r->err)
                                      : read_effort_number(value, &effort, r->err));
    if (effort.level == DSV4_EFFORT_NONE)
        return r->out->thinking_said ? DSV4_OK : say_thinking(r, false);
    const dsv4_effort earlier = r->out->effort;
    if (earlier.level != DSV4_EFFORT_DEFAULT &&
        (earlier.level != effort.level || earlier.number != effort.number))
        return DSV4_REFUSE(r->err, "the request names two reasoning efforts");
    r->out->effort = effort;
    return DSV4_OK;
}

/* Reads true or false, or the API's {"type": "enabled"}. */
static dsv4_status read_api_thinking(const reader *r, const json_t *object, const char *key)
{
    const json_t *value = dsv4_json_member(object, key), *type = json_object_get(value, "type");
    if (json_is_true(value) || dsv4_json_equals(type, "enabled") ||
        dsv4_json_equals(type, "adaptive"))
        return say_thinking(r, true);
    if (json_is_false(value) || dsv4_json_equals(type, "disabled"))
        return say_thinking(r, false);
    if (value)
        return DSV4_REFUSE(
            r->err, "\"%s\" takes {\"type\": \"enabled\"}, {\"type\": \"disabled\"}, true or false",
            key);
    return DSV4_OK;
}

static dsv4_status read_drop_thinking(const reader *r, const json_t *object)
{
    bool drop = !r->out->keep_reasoning;
    DSV4_TRY(dsv4_field_bool(object, "drop_thinking", &drop, r->err));
    r->out->keep_reasoning = !drop;
    return DSV4_OK;
}

/* Refuses what is no object, and a key that is not among `keys`, unless it is null. */
static dsv4_status check_object(const reader *r, const json_t *request, const char *name,
                                const char *const *keys, size_t count)
{
    json_t *object = dsv4_json_member(request, name);
    if (object && !json_is_object(object))
        return DSV4_REFUSE(r->err, "\"%s\" must be an object", name);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        bool is_known = json_is_null(json_object_iter_value(at));
        for (size_t i = 0; i < count; i++)
            is_known |= strcmp(json_object_iter_key(at), keys[i]) == 0;
        if (!is_known)
            return DSV4_REFUSE(r->err, "%s.%.80s is not supported", name, json_object_iter_key(at));
    }
    return DSV4_OK;
}

/* vLLM's two fields. The second is on by default, unless the first is given. */
static dsv4_status read_ending(const reader *r, const json_t *request)
{
    dsv4_message *last = &r->out->messages[r->out->count - 1];
    bool continues = false;
    DSV4_TRY(dsv4_field_bool(request, "continue_final_message", &continues, r->err));
    bool adds_header = !continues;
    DSV4_TRY(dsv4_field_bool(request, "add_generation_prompt", &adds_header, r->err));
    if (continues && adds_header)
        return DSV4_REFUSE(r->err, "\"continue_final_message\" and \"add_generation_prompt\" "
                                   "cannot both be true");
    if (continues && last->role != DSV4_ROLE_ASSISTANT && last->role != DSV4_ROLE_USER)
        return DSV4_REFUSE(r->err, "\"continue_final_message\" needs an assistant's or a user's "
                                   "message at the end");
    last->unfinished |= continues;
    r->out->omits_reply_header |= !adds_header;
    return DSV4_OK;
}

static dsv4_status read_api_options(const reader *r, const json_t *request)
{
    static const char *const KWARGS[] = {"thinking", "enable_thinking", "reasoning_effort",
                                         "drop_thinking"};
    /* max_tokens is a budget, and the last three only say how to show the reasoning. */
    static const char *const REASONING[] = {"effort",  "enabled", "max_tokens",
                                            "exclude", "summary", "generate_summary"};
    DSV4_TRY(check_object(r, request, "chat_template_kwargs", KWARGS, DSV4_COUNT(KWARGS)));
    DSV4_TRY(check_object(r, request, "reasoning", REASONING, DSV4_COUNT(REASONING)));
    const json_t *kwargs = json_object_get(request, "chat_template_kwargs");
    const json_t *reasoning = json_object_get(request, "reasoning");

    /* The switches come first, as they beat the effort none. */
    DSV4_TRY(read_api_thinking(r, request, "thinking"));
    DSV4_TRY(read_api_thinking(r, request, "enable_thinking"));
    DSV4_TRY(read_api_thinking(r, kwargs, "thinking"));
    DSV4_TRY(read_api_thinking(r, kwargs, "enable_thinking"));
    DSV4_TRY(read_api_thinking(r, reasoning, "enabled"));
    DSV4_TRY(read_api_effort(r, request, "reasoning_effort"));
    DSV4_TRY(read_api_effort(r, kwargs, "reasoning_effort"));
    DSV4_TRY(read_api_effort(r, reasoning, "effort"));
    DSV4_TRY(read_drop_thinking(r, kwargs));
    return read_ending(r, request);
}

static dsv4_status read_encoder_effort(const reader *r, const json_t *source)
{
    const json_t *value = dsv4_json_member(source, "reasoning_effort");
    if (!value)
        return DSV4_OK;
    if (r->out->dialect->scale && !dsv4_json_is_text(value))
        return read_effort_number(value, &r->out->effort, r->err);
    int level = DSV4_EFFORT_DEFAULT;
    DSV4_TRY(dsv4_field_choice(source, "reasoning_effort", dsv4_effort_names,
                               DSV4_COUNT(dsv4_effort_names), &level, r->err));
    r->out->effort.level = (dsv4_effort_level)level;
    return DSV4_OK;
}

static dsv4_status read_encoder_options(const reader *r, const json_t *source)
{
    static const char *const MODES[] = {[false] = "chat", [true] = "thinking"};
    static const char *const API_ONLY[] = {"thinking",
                                           "enable_thinking",
                                           "reasoning",
                                           "chat_template_kwargs",
                                           "continue_final_message",
                                           "add_generation_prompt"};
    for (size_t i = 0; i < DSV4_COUNT(API_ONLY); i++)
        if (dsv4_json_member(source, API_ONLY[i]))
            return DSV4_REFUSE(r->err, "\"thinking_mode\" cannot go with \"%s\"", API_ONLY[i]);
    int thinking = false;
    DSV4_TRY(
        dsv4_field_choice(source, "thinking_mode", MODES, DSV4_COUNT(MODES), &thinking, r->err));
    r->out->thinking = thinking;
    r->out->thinking_said = true;
    return read_encoder_effort(r, source);
}

static dsv4_status read_revision(const reader *r, const json_t *source)
{
    const json_t *revision = dsv4_json_member(source, "revision");
    const dsv4_dialect *dialect = r->out->dialect;
    if (!revision)
        return DSV4_OK;
    if (!dialect->first_release)
        return DSV4_REFUSE(r->err, "\"revision\" has no meaning in the %s chat format",
                           dialect->name);
    if (!dsv4_json_equals(revision, "first"))
        return DSV4_REFUSE(r->err, "\"revision\" takes only first, not '%.80s'",
                           dsv4_json_shown(revision));
    r->out->dialect = dialect->first_release;
    return DSV4_OK;
}

dsv4_status dsv4_conversation_read_options(const json_t *source, dsv4_conversation *out,
                                           dsv4_error *err)
{
    const reader r = {out, err};
    DSV4_TRY(out->is_api ? read_api_options(&r, source) : read_encoder_options(&r, source));
    DSV4_TRY(read_drop_thinking(&r, source));
    return read_revision(&r, source);
}
