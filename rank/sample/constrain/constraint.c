#include "rank/sample/constrain/constraint.h"

#include <stdlib.h>

#include "base/util.h"
#include "io/text/python_json.h"
#include "rank/sample/constrain/compile/references.h"
#include "rank/sample/constrain/compile/writer.h"

typedef struct {
    const dsv4_constraint *constraint;
    dsv4_buffer grammar;
    size_t work_left;
    json_t *any_object, *empty_object, *tag_keys; /* schemas */
    dsv4_draft_word *tools;

    /* Of the part at hand. */
    bool is_tool;
    bool has_key_automaton; /* of a tool's parameters. It is compiled again, with `tag_keys` */
    dsv4_offset node;
} compiling;

static dsv4_grammar *header(const compiling *job)
{
    return (dsv4_grammar *)(void *)job->grammar.data;
}

/* A failure takes back what the part has written. */
static dsv4_status compile_part(compiling *job, void (*run)(dsv4_compiler *, void *),
                                const json_t *root, bool is_lenient, dsv4_error *err)
{
    const size_t size = job->grammar.size;
    /* A tool that is not strict must leave work for the others. */
    const size_t reserved = job->is_tool && is_lenient ? job->work_left / 2 : 0;
    dsv4_compiler c = {root, job->work_left - reserved, is_lenient};
    const dsv4_status status = dsv4_compiler_run(&c, run, job, err);
    job->work_left = c.work_left + reserved;
    if (status != DSV4_OK)
        job->grammar.size = size;
    return status;
}

/* The markup has no escapes. */
static bool fits_in_tag(dsv4_span name)
{
    for (size_t i = 0; i < name.size; i++)
        if (name.at[i] == '"' || (unsigned char)name.at[i] < ' ')
            return false;
    return true;
}

/* ---- schemas ---- */

/* Returns whether an automaton allows further names. */
static bool check_parameter_names(dsv4_compiler *c, const dsv4_draft_node *node)
{
    bool has_automaton = false;
    for (size_t i = 0; i < node->alternatives.count; i++) {
        const dsv4_key_rules *keys = &node->alternatives.at[i].keys;
        has_automaton |= keys->automaton != NULL;
        for (size_t k = 0; k < keys->properties.count; k++)
            if (!fits_in_tag(dsv4_span_of_text(keys->properties.at[k].name.name)))
                dsv4_compiler_refuse(c, "a parameter's name has a quote or a control character");
    }
    return has_automaton;
}

/* The usual reason why a schema has no value is a misspelt name in "required". */
static void refuse_impossible_property(dsv4_compiler *c)
{
    const json_t *required = json_object_get(c->root, "required");
    const bool is_closed = json_is_false(json_object_get(c->root, "additionalProperties")) &&
                           !json_object_get(c->root, "patternProperties");
    for (size_t i = 0; is_closed && i < json_array_size(required); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (name && !json_object_get(json_object_get(c->root, "properties"), name))
            dsv4_compiler_refuse(c,
                                 "no value matches the schema: it requires \"%.80s\", which is not "
                                 "among its properties",
                                 name);
    }
}

static void compile_schema(dsv4_compiler *c, void *context)
{
    compiling *job = context;
    if (!json_is_object(c->root) && !json_is_boolean(c->root))
        dsv4_compiler_refuse(c, "a schema must be an object, true or false");
    dsv4_resolve_references(c);
    dsv4_term terms[] = {{!job->is_tool            ? json_true()
                          : job->has_key_automaton ? job->tag_keys
                                                   : job->any_object},
                         {c->root}};
    const dsv4_conjunctions all =
        dsv4_draft_nodes(c, dsv4_conjunction_of(c, (dsv4_terms){terms, DSV4_COUNT(terms)}));
    if (!all.at[0]->node->has_value) {
        refuse_impossible_property(c);
        dsv4_compiler_refuse(c, "no %s matches the schema", job->is_tool ? "object" : "value");
    }
    if (job->is_tool && check_parameter_names(c, all.at[0]->node) && !job->has_key_automaton)
        job->has_key_automaton = true;
    else
        job->node = dsv4_write_nodes(&(dsv4_writer){c, &job->grammar, !job->is_tool}, all);
}

/* ---- other answers ---- */

static void compile_regex(dsv4_compiler *c, void *context)
{
    compiling *job = context;
    if (!dsv4_json_is_text(c->root))
        dsv4_compiler_refuse(c, "it must be a string");
    const char *why;
    const dsv4_automaton *text =
        dsv4_regex(c, dsv4_span_of_json(c->root), DSV4_MATCH_WHOLE, DSV4_SURE_MATCH, &why);
    const dsv4_range any = {0, DSV4_UNLIMITED};
    if (!text || !dsv4_automaton_has_length(c, text, any))
        dsv4_compiler_refuse(c, "%s", text ? "no text matches it" : why);
    job->node = dsv4_write_lone_node(&(dsv4_writer){c, &job->grammar},
                                     &(dsv4_draft_alternative){DSV4_STRINGS, any, .text = text});
}

static void compile_choice(dsv4_compiler *c, void *context)
{
    compiling *job = context;
    dsv4_spans words = {0};
    while (dsv4_json_is_text(json_array_get(c->root, words.count)))
        DSV4_PUSH(c, words, dsv4_span_of_json(json_array_get(c->root, words.count)));
    if (words.count == 0 || words.count < json_array_size(c->root))
        dsv4_compiler_refuse(c, "it must be an array of strings that is not empty");
    job->node = dsv4_write_lone_node(&(dsv4_writer){c, &job->grammar},
                                     &(dsv4_draft_alternative){DSV4_WORDS, .words = words});
}

static dsv4_status compile_answer(compiling *job, dsv4_error *err)
{
    const dsv4_answer_format *format = &job->constraint->answer;
    const bool is_text = format->kind == DSV4_BY_REGEX || format->kind == DSV4_BY_CHOICE;
    json_t *parsed = NULL;
    dsv4_status status = DSV4_OK;
    if (format->kind == DSV4_BY_SCHEMA && dsv4_json_is_text(format->value))
        status = dsv4_json_parse(json_string_value(format->value),
                                 json_string_length(format->value), &parsed, &(bool){false}, err);
    const json_t *root = parsed                             ? parsed
                         : format->kind == DSV4_JSON_OBJECT ? job->any_object
                                                            : format->value;
    if (status == DSV4_OK)
        status = compile_part(job,
                              format->kind == DSV4_BY_REGEX ? compile_regex
                              : is_text                     ? compile_choice
                                                            : compile_schema,
                              root, format->is_lenient, err);
    json_decref(parsed);
    if (status == DSV4_BAD_INPUT)
        dsv4_error_prefix(err, "%s", format->name);
    DSV4_TRY(status);
    header(job)->answer = job->node;
    header(job)->answer_kind = is_text ? DSV4_ANSWER_TEXT : DSV4_ANSWER_JSON;
    return DSV4_OK;
}

/* ---- tools ---- */

static dsv4_list write_markup(dsv4_writer *w, const char *first, const char *second)
{
    char *text = dsv4_take_text(w->c, "%s%s", first, second);
    const size_t size = strlen(DSV4_TOKEN_DSML);
    for (char *token; (token = strstr(text, DSV4_TOKEN_DSML));) {
        *token = (char)DSV4_MARKUP_BYTE;
        memmove(token + 1, token + size, strlen(token + size) + 1);
    }
    return dsv4_write_text(w, dsv4_span_of_text(text));
}

static void compile_block(dsv4_compiler *c, void *context)
{
    compiling *job = context;
    const dsv4_tool_markup *m = job->constraint->markup;
    /* Here a quote belongs to the name before it, and a newline to the tag before it. */
    const char *const texts[DSV4_MARKUP_TEXTS][2] = {
        [DSV4_OPEN_BLOCK] = {m->calls_open, ""},
        [DSV4_OPEN_CALL] = {m->invoke_open, ""},
        [DSV4_AFTER_CALL_NAME] = {m->invoke_open_end + 1, ""},
        [DSV4_OPEN_PARAMETER] = {m->parameter_open, ""},
        [DSV4_OPEN_STRING] = {m->parameter_string + 1, ""},
        [DSV4_OPEN_JSON] = {m->parameter_json + 1, ""},
        [DSV4_CLOSE_PARAMETER] = {m->parameter_close, "\n"},
        [DSV4_CLOSE_CALL] = {m->invoke_close + 1, "\n"},
        [DSV4_CLOSE_EMPTY_CALL] = {m->invoke_close, "\n"},
        [DSV4_CLOSE_BLOCK] = {m->calls_close + 1, ""},
    };
    dsv4_writer w = {c, &job->grammar};
    for (size_t i = 0; i < DSV4_MARKUP_TEXTS; i++) {
        const dsv4_list text = write_markup(&w, texts[i][0], texts[i][1]);
        header(job)->markup[i] = text;
    }
    const size_t count = json_array_size(job->constraint->tools);
    job->node =
        dsv4_write_names(&w, dsv4_take_copy(c, job->tools, count * sizeof *job->tools), count);
    header(job)->tools = job->node;
}

static dsv4_status compile_tool(compiling *job, size_t index, dsv4_error *err)
{
    const json_t *tool = json_array_get(job->constraint->tools, index);
    const json_t *parameters = dsv4_json_member(tool, "parameters");
    const bool is_strict = json_is_true(json_object_get(tool, "strict"));
    if (!parameters && !is_strict)
        return DSV4_OK;
    job->has_key_automaton = false;
    dsv4_status status = compile_part(job, compile_schema,
                                      parameters ? parameters : job->empty_object, !is_strict, err);
    if (status == DSV4_OK && job->has_key_automaton)
        status = compile_part(job, compile_schema, parameters, !is_strict, err);
    if (status == DSV4_OK)
        job->tools[index].node = job->node;
    else if (status == DSV4_BAD_INPUT)
        dsv4_error_prefix(err, "the strict tool '%.80s'", job->tools[index].text.at);
    return status == DSV4_BAD_INPUT && !is_strict ? DSV4_OK : status;
}

/* A tool that is not strict takes any arguments if its schema is of no use or finds no room. */
static dsv4_status compile_tools(compiling *job, dsv4_error *err)
{
    const json_t *tools = job->constraint->tools;
    job->is_tool = true;
    DSV4_TRY(compile_part(job, compile_schema, json_true(), false, err));
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *name = json_object_get(json_array_get(tools, i), "name");
        job->tools[i] = (dsv4_draft_word){dsv4_span_of_json(name), job->node, (uint32_t)i};
        if (!dsv4_json_is_text(name) || job->tools[i].text.size == 0 ||
            !fits_in_tag(job->tools[i].text))
            return DSV4_REFUSE(err, "tools[%zu] needs a name, without quotes or control characters",
                               i);
    }
    DSV4_TRY(compile_part(job, compile_block, NULL, false, err));
    for (int strict = 1; strict >= 0; strict--)
        for (size_t i = 0; i < json_array_size(tools); i++)
            if (json_is_true(json_object_get(json_array_get(tools, i), "strict")) == strict)
                DSV4_TRY(compile_tool(job, i, err));

    const dsv4_node *names = dsv4_grammar_at(header(job), header(job)->tools);
    const dsv4_list list = names->alternatives->words;
    dsv4_word *words = (dsv4_word *)(void *)(job->grammar.data + list.at);
    for (size_t i = 0; i < list.count; i++)
        words[i].node = job->tools[words[i].rank].node;
    return DSV4_OK;
}

/* ---- all of it ---- */

static void write_begun(dsv4_compiler *c, void *context)
{
    compiling *job = context;
    const dsv4_list text =
        dsv4_write_text(&(dsv4_writer){c, &job->grammar}, job->constraint->begun);
    header(job)->begun = text;
}

static dsv4_status compile(compiling *job, dsv4_error *err)
{
    const dsv4_constraint *constraint = job->constraint;
    const size_t tools = json_array_size(constraint->tools);
    job->tools = calloc(tools + 1, sizeof *job->tools);
    if (!job->any_object || !job->empty_object || !job->tag_keys || !job->tools ||
        !dsv4_buffer_reserve(&job->grammar, sizeof(dsv4_grammar)))
        return DSV4_NO_MEMORY(err);
    job->grammar.size = sizeof(dsv4_grammar);
    memset(header(job), 0, sizeof(dsv4_grammar));
    const bool is_text =
        constraint->answer.kind == DSV4_BY_REGEX || constraint->answer.kind == DSV4_BY_CHOICE;
    if (is_text && constraint->tools)
        return DSV4_REFUSE(err, "%s: it cannot go with tools; only JSON can",
                           constraint->answer.name);
    if (constraint->must_call) {
        header(job)->answer_kind = DSV4_ANSWER_CALLS;
    } else if (constraint->answer.kind != DSV4_ANY_ANSWER) {
        DSV4_TRY(compile_answer(job, err));
        DSV4_TRY(compile_part(job, write_begun, NULL, false, err));
    }
    if (constraint->tools)
        DSV4_TRY(compile_tools(job, err));
    dsv4_grammar *grammar = header(job);
    if (constraint->has_open_block)
        grammar->begun = grammar->markup[DSV4_OPEN_BLOCK];
    grammar->makes_one_call = constraint->makes_one_call;
    grammar->size = (uint32_t)job->grammar.size;
    return DSV4_OK;
}

dsv4_status dsv4_constraint_compile(const dsv4_constraint *constraint, dsv4_grammar **out,
                                    dsv4_error *err)
{
    compiling job = {constraint, .work_left = DSV4_MAX_WORK,
                     .any_object = json_pack("{ss}", "type", "object"),
                     .empty_object = json_pack("{sb}", "additionalProperties", false),
                     .tag_keys = json_pack("{ss, s{ss}}", "type", "object", "propertyNames",
                                           "pattern", "^[^\"\\x00-\\x1f]*$")};
    dsv4_status status = compile(&job, err);
    *out = status == DSV4_OK ? dsv4_grammar_copy(job.grammar.data, job.grammar.size) : NULL;
    if (status == DSV4_OK && !*out)
        status = DSV4_NO_MEMORY(err);
    dsv4_buffer_free(&job.grammar);
    json_decref(job.any_object);
    json_decref(job.empty_object);
    json_decref(job.tag_keys);
    free(job.tools);
    return status;
}
