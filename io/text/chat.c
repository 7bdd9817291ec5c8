#include "io/text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "io/text/api_messages.h"
#include "io/text/encoder.h"
#include "io/text/python_json.h"

static const char PARAGRAPH[] = "\n\n";

/* What the model sees as one message. It knows no tool role: a run of user and tool messages is
 * one user turn with several parts. So is a run of system messages that the API has gathered. */
typedef struct {
    dsv4_role role;
    const dsv4_message *parts; /* the first has the turn's task */
    size_t part_count;
} turn;

/* A tool's result, and where its call stands among the assistant's calls. */
typedef struct {
    const dsv4_message *message;
    size_t call;
} result;

typedef struct {
    const dsv4_dialect *dialect;
    const dsv4_tool_markup *markup;
    bool is_api, omits_reply_header, thinking, keep_reasoning, has_shown_tools;
    dsv4_message *arranged; /* room for the API's order */
    turn *turns;
    size_t turn_count;
    size_t answer_start; /* the first turn of the answer that is being given */
    json_t *call_places; /* of the latest calls that were written, by their printed ids */
    result *results;     /* room to sort one turn's */
    dsv4_buffer json;    /* room to print one value */
    const char *missing; /* the first token that the tokenizer lacked */
    dsv4_encoder encoder;
} renderer;

static bool asks(const renderer *r, size_t index)
{
    const dsv4_role role = r->turns[index].role;
    if (role == DSV4_ROLE_SYSTEM)
        return index > 0 && r->dialect->system_token;
    return role == DSV4_ROLE_USER || role == DSV4_ROLE_DEVELOPER;
}

static bool joins(const renderer *r, const dsv4_message *message, const turn *previous)
{
    if (previous->role == DSV4_ROLE_SYSTEM && message->role == DSV4_ROLE_SYSTEM)
        return r->is_api && !r->dialect->system_token;
    if (previous->role != DSV4_ROLE_USER)
        return false;
    return message->role == DSV4_ROLE_TOOL ||
           (message->role == DSV4_ROLE_USER && previous->parts->task == DSV4_TASK_NONE);
}

static void gather_turns(renderer *r, const dsv4_message *messages, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const dsv4_message *message = &messages[i];
        const dsv4_role role = message->role == DSV4_ROLE_TOOL ? DSV4_ROLE_USER : message->role;
        if (i > 0 && joins(r, message, &r->turns[r->turn_count - 1]))
            r->turns[r->turn_count - 1].part_count++;
        else
            r->turns[r->turn_count++] = (turn){role, message, 1};
        const bool continues =
            message->role == DSV4_ROLE_TOOL && r->dialect->results_continue_answer;
        if (asks(r, r->turn_count - 1) && !continues)
            r->answer_start = r->turn_count;
        if (message->tools)
            r->keep_reasoning = true;
    }
}

/* Whether the turn is an assistant's that the model is to go on with. */
static bool is_continued(const renderer *r, size_t index)
{
    return index + 1 == r->turn_count && r->turns[index].role == DSV4_ROLE_ASSISTANT &&
           r->turns[index].parts->unfinished;
}

/* To the API every finished reply is history, even in a loop of calls. V4.1 also takes a reply for
 * history if nothing precedes it. */
static void gather_api_turns(renderer *r, const dsv4_conversation *conversation)
{
    gather_turns(r, r->arranged, dsv4_arrange_api_messages(conversation, r->arranged));
    const size_t least = r->dialect->system_token ? 2 : 1;
    const bool continues = r->turn_count >= least && is_continued(r, r->turn_count - 1);
    r->answer_start = r->turn_count - continues;
}

static void drop_old_developer_turns(renderer *r)
{
    size_t kept = 0;
    for (size_t i = 0; i < r->turn_count; i++)
        if (r->turns[i].role != DSV4_ROLE_DEVELOPER || i + 1 >= r->answer_start)
            r->turns[kept++] = r->turns[i];
    r->answer_start -= r->turn_count - kept;
    r->turn_count = kept;
}

static void require(renderer *r, const char *token)
{
    if (!r->missing && dsv4_tokenizer_find(r->encoder.tokenizer, token) < 0)
        r->missing = token;
}

static void write_fixed(renderer *r, const char *text)
{
    if (strstr(text, DSV4_TOKEN_DSML))
        require(r, DSV4_TOKEN_DSML);
    dsv4_encoder_write_markup(&r->encoder, text, strlen(text));
}

static void write_token(renderer *r, const char *token)
{
    require(r, token);
    write_fixed(r, token);
}

/* Writes nothing for NULL. */
static void write_string(renderer *r, const json_t *string)
{
    dsv4_encoder_write_text(&r->encoder, json_string_value(string), json_string_length(string));
}

static void write_json(renderer *r, const json_t *value)
{
    r->json.size = 0;
    dsv4_json_print_styled(value, r->is_api ? r->dialect->api->numbers : DSV4_NUMBERS_PYTHON,
                           &r->json);
    if (!r->json.failed)
        dsv4_encoder_write_text(&r->encoder, r->json.data, r->json.size);
}

static void write_content(renderer *r, const json_t *content)
{
    if (!json_is_array(content)) {
        write_string(r, content);
        return;
    }
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *item = json_array_get(content, i), *type = json_object_get(item, "type");
        if (i > 0)
            write_fixed(r, PARAGRAPH);
        if (dsv4_json_equals(type, "text")) {
            write_string(r, json_object_get(item, "text"));
        } else if (r->is_api &&
                   (dsv4_json_equals(type, "image_url") || dsv4_json_equals(type, "file"))) {
            write_fixed(r, "[Unsupported Image]");
        } else if (!r->is_api && dsv4_is_image(r->dialect, item)) {
            write_token(r, r->dialect->image_token);
        } else {
            write_fixed(r, "[Unsupported ");
            write_string(r, type);
            write_fixed(r, "]");
        }
    }
}

static void write_tools(renderer *r, const json_t *tools)
{
    const char *more = r->is_api && r->has_shown_tools ? r->dialect->api->more_tools : NULL;
    r->has_shown_tools = true;
    write_fixed(r, PARAGRAPH);
    write_fixed(r, more ? more : r->markup->tools_head);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (i > 0)
            write_fixed(r, "\n");
        write_json(r, json_array_get(tools, i));
    }
    write_fixed(r, more ? "" : r->markup->tools_tail);
}

static void write_format(renderer *r, const json_t *format)
{
    const json_t *type = r->is_api ? json_object_get(format, "type") : NULL;
    const json_t *schema = dsv4_json_member(json_object_get(format, "json_schema"), "schema");
    write_fixed(r, PARAGRAPH);
    if (dsv4_json_equals(type, "json_object")) {
        write_fixed(r, r->dialect->api->any_json);
        return;
    }
    write_fixed(r, r->markup->format_head);
    write_json(r, schema && dsv4_json_equals(type, "json_schema") ? schema : format);
}

static void write_instructions(renderer *r, const turn *t)
{
    const dsv4_message *end = t->parts + t->part_count;
    const char *separator = "";
    for (const dsv4_message *part = t->parts; part < end; part++)
        if (dsv4_message_has_content(part)) {
            write_fixed(r, separator);
            write_content(r, part->content);
            separator = PARAGRAPH;
        }
    for (const dsv4_message *part = t->parts; part < end; part++) {
        if (part->tools)
            write_tools(r, part->tools);
        if (part->response_format)
            write_format(r, part->response_format);
    }
}

/* Valid until the next value is printed. */
static const char *print_id(renderer *r, const json_t *id)
{
    r->json.size = 0;
    dsv4_json_print(id, &r->json);
    return r->json.failed ? "" : r->json.data;
}

static void note_calls(renderer *r, const json_t *calls)
{
    json_decref(r->call_places);
    r->call_places = json_object();
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *id = json_object_get(json_array_get(calls, i), "id");
        if (id && (r->is_api || !dsv4_json_equals(id, "")) &&
            json_object_set_new(r->call_places, print_id(r, id), json_integer((json_int_t)i)) != 0)
            r->json.failed = true;
    }
}

/* An unknown id counts as the first call, and a repeated one as its last. */
static size_t find_call(renderer *r, const json_t *id)
{
    return id ? (size_t)json_integer_value(json_object_get(r->call_places, print_id(r, id))) : 0;
}

static int compare_results(const void *first, const void *second)
{
    const result *a = first, *b = second;
    if (a->call != b->call)
        return a->call < b->call ? -1 : 1;
    return (a->message > b->message) - (a->message < b->message);
}

/* Results take the order of their calls, in the places that results had. Text stays where it is. */
static void write_user_parts(renderer *r, const turn *t)
{
    size_t count = 0;
    for (size_t i = 0; i < t->part_count; i++)
        if (t->parts[i].role == DSV4_ROLE_TOOL)
            r->results[count++] = (result){&t->parts[i], find_call(r, t->parts[i].call_id)};
    qsort(r->results, count, sizeof *r->results, compare_results);

    for (size_t i = 0, written = 0; i < t->part_count; i++) {
        if (i > 0)
            write_fixed(r, PARAGRAPH);
        if (t->parts[i].role == DSV4_ROLE_TOOL) {
            write_fixed(r, r->markup->result_open);
            write_content(r, r->results[written++].message->content);
            write_fixed(r, r->markup->result_close);
        } else {
            write_content(r, t->parts[i].content);
        }
    }
}

static void write_parameter(renderer *r, const char *name, const json_t *value)
{
    write_fixed(r, r->markup->parameter_open);
    dsv4_encoder_write_text(&r->encoder, name, strlen(name));
    if (dsv4_json_is_text(value)) {
        write_fixed(r, r->markup->parameter_string);
        write_string(r, value);
    } else {
        write_fixed(r, r->markup->parameter_json);
        write_json(r, value);
    }
    write_fixed(r, r->markup->parameter_close);
}

static void begin_call(renderer *r, const json_t *name)
{
    write_fixed(r, r->markup->invoke_open);
    write_string(r, name);
    write_fixed(r, r->markup->invoke_open_end);
}

static void write_call(renderer *r, const json_t *call)
{
    begin_call(r, json_object_get(call, "name"));
    json_t *arguments = json_object_get(call, "arguments");
    for (void *at = json_object_iter(arguments); at; at = json_object_iter_next(arguments, at)) {
        if (at != json_object_iter(arguments))
            write_fixed(r, "\n");
        write_parameter(r, json_object_iter_key(at), json_object_iter_value(at));
    }
    const bool is_tight =
        r->is_api && r->dialect->api->closes_empty_calls && json_object_size(arguments) == 0;
    write_fixed(r, r->markup->invoke_close + (is_tight ? strlen("\n") : 0));
}

/* Whether a reply at this place has reasoning. Without tools, only the current answer keeps it. */
static bool reasons_at(const renderer *r, size_t index)
{
    return r->thinking && (r->keep_reasoning || index >= r->answer_start);
}

static void write_reply(renderer *r, size_t index)
{
    const dsv4_message *message = r->turns[index].parts;
    const bool answers_task = index > 0 && r->turns[index - 1].parts->task != DSV4_TASK_NONE;
    if (reasons_at(r, index) && !answers_task) {
        write_string(r, message->reasoning);
        if (r->is_api && is_continued(r, index) && !dsv4_message_has_content(message) &&
            !message->calls)
            return; /* the model goes on reasoning */
        write_token(r, DSV4_TOKEN_THINK_END);
    }
    write_content(r, message->content);
    if (message->calls) {
        note_calls(r, message->calls);
        write_fixed(r, r->markup->calls_open);
        for (size_t i = 0; i < json_array_size(message->calls); i++) {
            if (i > 0)
                write_fixed(r, "\n");
            write_call(r, json_array_get(message->calls, i));
        }
        write_fixed(r, r->markup->calls_close);
    }
    if (!message->unfinished)
        write_token(r, DSV4_TOKEN_EOS);
}

static void write_reply_header(renderer *r, bool reasons)
{
    write_token(r, DSV4_TOKEN_ASSISTANT);
    write_token(r, reasons ? DSV4_TOKEN_THINK : DSV4_TOKEN_THINK_END);
}

/* The API gives each reply a header. The encoder gives one to each message that asks. */
static bool has_cue(const renderer *r, size_t next, dsv4_task task)
{
    const bool is_end = next == r->turn_count;
    if (r->is_api)
        return is_end ? !r->omits_reply_header : r->turns[next].role == DSV4_ROLE_ASSISTANT;
    if (next == 0 || (task == DSV4_TASK_NONE && !asks(r, next - 1)))
        return false;
    return is_end || r->turns[next].role == DSV4_ROLE_ASSISTANT ||
           r->turns[next].role == DSV4_ROLE_REMINDER;
}

/* What hands the word to the model before the turn `next`, or after the last. */
static void write_cue(renderer *r, size_t next)
{
    const dsv4_task task = next > 0 ? r->turns[next - 1].parts->task : DSV4_TASK_NONE;
    if (!has_cue(r, next, task))
        return;
    if (task == DSV4_TASK_ACTION)
        write_reply_header(r, r->thinking);
    if (task != DSV4_TASK_NONE)
        write_token(r, dsv4_task_tokens[task]);
    else
        write_reply_header(r, reasons_at(r, next));
}

static void write_turn(renderer *r, size_t index)
{
    const turn *t = &r->turns[index];
    switch (t->role) {
    case DSV4_ROLE_SYSTEM:
        if (index > 0 && r->dialect->system_token)
            write_token(r, r->dialect->system_token);
        write_instructions(r, t);
        break;
    case DSV4_ROLE_DEVELOPER:
        write_token(r, DSV4_TOKEN_USER);
        write_instructions(r, t);
        break;
    case DSV4_ROLE_USER:
    case DSV4_ROLE_TOOL:
        write_token(r, DSV4_TOKEN_USER);
        write_user_parts(r, t);
        break;
    case DSV4_ROLE_REMINDER:
        write_token(r, DSV4_TOKEN_REMINDER);
        write_content(r, t->parts->content);
        break;
    case DSV4_ROLE_ASSISTANT:
        write_reply(r, index);
        break;
    }
}

static void write_effort(renderer *r, dsv4_effort effort)
{
    const dsv4_effort_scale *scale = r->dialect->scale;
    if (!scale) {
        write_fixed(r, r->dialect->openings[effort.level]);
        return;
    }
    if (effort.level != DSV4_EFFORT_NUMBER)
        effort = (dsv4_effort){DSV4_EFFORT_NUMBER, scale->numbers[effort.level]};
    const dsv4_effort_text number = dsv4_effort_spell(effort);
    write_fixed(r, scale->head);
    write_fixed(r, number.text);
    write_fixed(r, scale->tail);
}

/* The effort and the first system message share one system token. */
static void write_opening(renderer *r, dsv4_effort effort)
{
    write_token(r, DSV4_TOKEN_BOS);
    if (r->dialect->system_token && r->turn_count == 0)
        return; /* the API has dropped every message */
    if (r->dialect->system_token && (r->thinking || r->turns->role == DSV4_ROLE_SYSTEM))
        write_token(r, r->dialect->system_token);
    if (r->thinking)
        write_effort(r, effort);
}

/* A model that reasons first is brought to its call by the constraint alone. */
static bool opens_block(const dsv4_conversation *conversation)
{
    return conversation->must_call && !conversation->thinking && !conversation->leaves_block_closed;
}

void dsv4_chat_lead_in(const dsv4_conversation *conversation, dsv4_buffer *out)
{
    if (opens_block(conversation))
        dsv4_buffer_append_text(out, conversation->dialect->markup->calls_open);
}

void dsv4_chat_continued(const dsv4_conversation *conversation, dsv4_buffer *out)
{
    const dsv4_message *last = &conversation->messages[conversation->count - 1];
    if (last->role != DSV4_ROLE_ASSISTANT || !last->unfinished)
        return;
    const json_t *content = last->content;
    for (size_t i = 0; i < (json_is_array(content) ? json_array_size(content) : 1); i++) {
        const json_t *text =
            json_is_array(content) ? json_object_get(json_array_get(content, i), "text") : content;
        dsv4_buffer_append_text(out, i > 0 ? PARAGRAPH : "");
        if (json_is_string(text))
            dsv4_buffer_append(out, json_string_value(text), json_string_length(text));
    }
}

static dsv4_status render(renderer *r, const dsv4_conversation *conversation, dsv4_tokens *out,
                          dsv4_error *err)
{
    if (!r->arranged || !r->turns || !r->results)
        return DSV4_NO_MEMORY(err);
    if (r->is_api)
        gather_api_turns(r, conversation);
    else
        gather_turns(r, conversation->messages, conversation->count);
    if (r->thinking && !r->keep_reasoning)
        drop_old_developer_turns(r);
    write_opening(r, conversation->effort);
    for (size_t i = 0; i < r->turn_count; i++) {
        write_cue(r, i);
        write_turn(r, i);
    }
    write_cue(r, r->turn_count);
    if (opens_block(conversation))
        write_fixed(r, r->markup->calls_open);

    DSV4_TRY(dsv4_encoder_finish(&r->encoder, out, err));
    if (r->json.failed)
        return DSV4_NO_MEMORY(err);
    if (r->missing)
        return DSV4_REFUSE(err, "this chat prompt needs the token %s, which the tokenizer lacks",
                           r->missing);
    return DSV4_OK;
}

dsv4_status dsv4_chat_encode(const dsv4_conversation *conversation, const dsv4_tokenizer *tokenizer,
                             dsv4_tokens *out, dsv4_error *err)
{
    *out = (dsv4_tokens){0};
    const dsv4_dialect *dialect = conversation->dialect;
    DSV4_TRY(dsv4_dialect_check_effort(dialect, conversation->effort, err));
    dsv4_message *arranged = calloc(conversation->count + 1, sizeof *arranged);
    turn *turns = calloc(conversation->count + 1, sizeof *turns);
    result *results = calloc(conversation->count + 1, sizeof *results);
    renderer r = {.dialect = dialect,
                  .markup = dialect->markup,
                  .is_api = conversation->is_api,
                  .omits_reply_header = conversation->omits_reply_header,
                  .thinking = conversation->thinking,
                  .keep_reasoning = conversation->keep_reasoning,
                  .arranged = arranged,
                  .turns = turns,
                  .results = results,
                  .encoder = {.tokenizer = tokenizer}};
    const dsv4_status status = render(&r, conversation, out, err);
    if (status != DSV4_OK)
        dsv4_tokens_free(out);
    free(arranged);
    free(turns);
    free(results);
    json_decref(r.call_places);
    dsv4_buffer_free(&r.json);
    return status;
}
