#include "io/text/reply_parser.h"

#include <ctype.h>

#include "base/util.h"
#include "io/text/dialect.h"

enum { NEWLINES_BEFORE_BLOCK = 2 };

static dsv4_span span_of(const dsv4_reply_parser *p, size_t begin, size_t end)
{
    return (dsv4_span){p->text.data + begin, end - begin};
}

static void add_run(dsv4_reply_parser *p, dsv4_reply_run run)
{
    dsv4_reply_run *last =
        p->runs.size > 0 ? (dsv4_reply_run *)(void *)(p->runs.data + p->runs.size) - 1 : NULL;
    if (last && last->end == run.begin && last->part == run.part)
        last->end = run.end;
    else
        dsv4_buffer_append(&p->runs, &run, sizeof run);
}

/* Gives the text that is certain to its part. */
static void release(dsv4_reply_parser *p)
{
    if (p->certain == p->settled)
        return;
    const dsv4_span text = span_of(p, p->settled, p->certain);
    if (p->place == DSV4_IN_VALUE) {
        dsv4_tool_calls_extend_value(&p->calls, text);
    } else {
        dsv4_buffer_append(p->in_reasoning ? &p->reasoning : &p->content, text.at, text.size);
        add_run(p, (dsv4_reply_run){p->settled, p->certain,
                                    p->in_reasoning ? DSV4_PART_REASONING : DSV4_PART_CONTENT});
    }
    p->settled = p->certain;
}

/* Releases what is certain, and drops the rest of what has been read. */
static void drop_held(dsv4_reply_parser *p)
{
    release(p);
    p->settled = p->certain = p->read;
}

static bool opens(const dsv4_tag *tag, dsv4_tag_kind kind)
{
    return tag->kind == kind && !tag->is_closer;
}

static bool begins_call(const dsv4_tag *tag)
{
    return opens(tag, DSV4_TAG_INVOKE) && tag->name.size > 0;
}

static bool begins_value(const dsv4_tag *tag)
{
    return opens(tag, DSV4_TAG_PARAMETER) && (tag->name.at || tag->type != DSV4_VALUE_UNSTATED);
}

/* ---- a call ---- */

static bool may_recover(const dsv4_reply_parser *p, const dsv4_tag *tag)
{
    const json_t *tools = p->form.tools;
    for (size_t i = 0; i < json_array_size(tools) && !p->form.is_literal; i++) {
        const json_t *tool = json_array_get(tools, i), *name = json_object_get(tool, "name");
        if (dsv4_spans_equal(tag->name,
                             (dsv4_span){json_string_value(name), json_string_length(name)}))
            return !json_is_true(json_object_get(tool, "strict"));
    }
    return !tools && !p->form.is_literal;
}

static void begin_call(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    dsv4_tool_calls_end(&p->calls);
    if (may_recover(p, tag))
        dsv4_tool_calls_begin(&p->calls, tag->name);
    p->has_left_reasoning |= p->in_reasoning;
    if (tag->is_unclear)
        dsv4_tool_calls_abandon(&p->calls);
    p->place = DSV4_IN_CALL;
    p->in_reasoning = p->call.is_doubted = p->call.is_over = false;
    p->call.may_be_over = tag->closes_itself;
}

static void end_call(dsv4_reply_parser *p)
{
    dsv4_tool_calls_end(&p->calls);
    p->place = DSV4_IN_TEXT;
}

static void end_value(dsv4_reply_parser *p)
{
    drop_held(p);
    dsv4_tool_calls_end_value(&p->calls);
    p->place = DSV4_IN_CALL;
}

/* Without an open call the value is read and dropped. */
static void begin_value(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    if (p->call.is_over)
        dsv4_tool_calls_end(&p->calls);
    if (!tag->name.at || tag->is_unclear)
        dsv4_tool_calls_abandon(&p->calls);
    dsv4_tool_calls_begin_value(&p->calls, tag->name, tag->type);
    p->place = DSV4_IN_VALUE;
    p->call.is_doubted = p->value.has_plain_closer = false;
    p->value.has_token = tag->has_token;
    p->value.key = tag->name.at ? (size_t)(tag->name.at - p->text.data) : 0;
    p->value.key_size = tag->name.size;
    if (tag->closes_itself)
        end_value(p);
}

static dsv4_span trim(dsv4_span text)
{
    while (text.size > 0 && isspace((unsigned char)text.at[0]))
        text = (dsv4_span){text.at + 1, text.size - 1};
    while (text.size > 0 && isspace((unsigned char)text.at[text.size - 1]))
        text.size--;
    return text;
}

typedef enum { STRAY_PUNCTUATION, STRAY_PROSE, STRAY_MARKUP } stray_kind;

static stray_kind kind_of_stray(dsv4_span text)
{
    bool has_word = false, has_markup = false;
    for (size_t i = 0; i < text.size; i++) {
        const unsigned char byte = (unsigned char)text.at[i];
        has_word |= isalnum(byte) || byte >= 0x80;
        has_markup |= byte == '<' || byte == '>' || byte == '=' || byte == '{';
    }
    return !has_word ? STRAY_PUNCTUATION : has_markup ? STRAY_MARKUP : STRAY_PROSE;
}

/* Judges the text between a call's tags, up to `end`, by the tag that follows, if any. It may be
 * arguments in JSON, noise, the model's next words, or a value that has lost its place. */
static void settle_stray_text(dsv4_reply_parser *p, size_t end, const dsv4_tag *next)
{
    const dsv4_span text = trim(span_of(p, p->settled, end));
    if (text.size == 0 || !p->calls.is_open ||
        (!p->call.is_over && dsv4_tool_calls_take_object(&p->calls, text)))
        return;
    const stray_kind kind = kind_of_stray(text);
    const bool is_closed = next && (next->is_closer || next->kind == DSV4_TAG_UNKNOWN);
    if (kind == STRAY_PUNCTUATION && !(is_closed && next->kind == DSV4_TAG_PARAMETER))
        return;
    const bool is_sole = dsv4_tool_calls_await_arguments(&p->calls) && !p->call.may_be_over;
    if (is_closed || (!p->call.is_over && (kind == STRAY_MARKUP || is_sole))) {
        dsv4_tool_calls_abandon(&p->calls);
    } else if (!next || next->kind != DSV4_TAG_PARAMETER) {
        p->certain = (size_t)(text.at - p->text.data) + text.size;
        p->ends_with_block = false;
    }
}

static bool repeats_opener(const dsv4_reply_parser *p, const dsv4_tag *tag)
{
    if (!dsv4_tool_calls_await_arguments(&p->calls) || p->call.may_be_over)
        return false;
    const dsv4_buffer *name =
        &dsv4_tool_calls_at(&p->calls, dsv4_tool_calls_count(&p->calls) - 1)->name;
    return dsv4_spans_equal(tag->name, (dsv4_span){name->data, name->size});
}

static void read_tag_in_call(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    const bool ends_call =
        tag->kind == DSV4_TAG_INVOKE || (tag->kind == DSV4_TAG_BLOCK && tag->is_closer);
    drop_held(p);
    if (opens(tag, DSV4_TAG_PARAMETER))
        begin_value(p, tag);
    else if (begins_call(tag) && !repeats_opener(p, tag))
        begin_call(p, tag);
    else if (begins_call(tag) || !ends_call)
        return;
    else if (p->call.is_doubted)
        p->call.is_over = true;
    else
        end_call(p);
}

/* ---- a value ---- */

/* A closer without the token is a value's own XML, unless the value turns out to end there. */
static void read_plain_tag_in_value(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    const dsv4_span key = span_of(p, p->value.key, p->value.key + p->value.key_size);
    const bool is_own = tag->kind == DSV4_TAG_PARAMETER || dsv4_spans_equal(tag->word, key) ||
                        memmem(tag->word.at, tag->word.size, "parameter", strlen("parameter"));
    if (is_own)
        p->certain = p->read - tag->size;
    p->value.has_plain_closer = tag->is_closer && (is_own || tag->kind != DSV4_TAG_UNKNOWN);
    if (!p->value.has_plain_closer)
        p->certain = p->read;
}

/* Any tag ends a value, so that none swallows markup. */
static void read_tag_in_value(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    const size_t start = p->read - tag->size;
    const bool is_markup = tag->has_token ||
                           (!p->value.has_token && tag->kind != DSV4_TAG_UNKNOWN) ||
                           (p->value.has_plain_closer && tag->type != DSV4_VALUE_UNSTATED);
    const bool is_in_line = p->certain == start;
    if (!is_markup) {
        read_plain_tag_in_value(p, tag);
    } else if (tag->is_bare) {
        drop_held(p);
        dsv4_tool_calls_abandon(&p->calls);
    } else if (opens(tag, DSV4_TAG_BLOCK) || (begins_call(tag) && is_in_line)) {
        drop_held(p);
        dsv4_tool_calls_abandon(&p->calls);
        p->place = DSV4_IN_QUOTED_CALL;
    } else if (begins_value(tag) || begins_call(tag)) {
        end_value(p);
        read_tag_in_call(p, tag);
    } else if (tag->kind == DSV4_TAG_PARAMETER) {
        p->certain = start;
        end_value(p);
    } else {
        end_value(p);
        p->call.is_doubted = tag->kind != DSV4_TAG_UNKNOWN;
        p->call.is_over = p->call.is_doubted && !is_in_line;
    }
}

static void read_byte_in_value(dsv4_reply_parser *p, unsigned char byte)
{
    const bool holds = p->certain + 1 < p->read;
    if (byte == '\n' && !p->value.has_plain_closer) {
        p->certain = p->read - 1; /* it may set the next tag on its line */
    } else if (!holds || !isspace(byte)) {
        p->certain = p->read;
        p->value.has_plain_closer = false;
    }
}

/* ---- reasoning and content ---- */

static void read_tag_in_text(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    /* Reasoning may speak of the markup, so its tags are held until text or a call follows. So is
     * a block's opener that lacks the token. */
    if (p->in_reasoning ? !begins_call(tag) || !may_recover(p, tag) : tag->is_plain && !p->in_block)
        return;
    if (!p->follows_tag && (tag->is_closer || tag->is_bare))
        p->certain = p->read - tag->size;
    drop_held(p);
    if (begins_call(tag))
        begin_call(p, tag);
    else if (p->in_block && begins_value(tag))
        begin_value(p, tag);
}

static void read_byte_in_text(dsv4_reply_parser *p, unsigned char byte)
{
    if (p->follows_tag)
        return;
    if (byte == '\n') {
        p->certain = dsv4_max(p->certain, p->read - dsv4_min(p->read, NEWLINES_BEFORE_BLOCK));
        return;
    }
    p->certain = p->read;
    p->ends_with_block = false;
    p->in_block &= !p->in_reasoning;
}

/* ---- the reply ---- */

static void read_tag(dsv4_reply_parser *p, const dsv4_tag *tag)
{
    const dsv4_reply_place place = p->place;
    if (place == DSV4_IN_CALL)
        settle_stray_text(p, p->read, tag);
    p->read += tag->size;
    if (place == DSV4_IN_TEXT)
        read_tag_in_text(p, tag);
    else if (place == DSV4_IN_CALL)
        read_tag_in_call(p, tag);
    else
        read_tag_in_value(p, tag);
    p->follows_tag = true;
    p->ends_with_block = tag->is_closer && tag->kind == DSV4_TAG_BLOCK;
    if (p->ends_with_block)
        p->in_block = false;
    else if (!tag->is_closer && !tag->is_bare && !tag->is_plain && tag->kind != DSV4_TAG_PARAMETER)
        p->in_block = true;
}

static void read_byte(dsv4_reply_parser *p)
{
    const unsigned char byte = (unsigned char)p->text.data[p->read++];
    const bool is_debris = p->place == DSV4_IN_TEXT && (p->in_block || p->ends_with_block) &&
                           (byte == '<' || byte == '>' || byte == '/');
    p->follows_tag &= isspace(byte) || is_debris;
    if (p->place == DSV4_IN_TEXT)
        read_byte_in_text(p, byte);
    else if (p->place == DSV4_IN_VALUE)
        read_byte_in_value(p, byte);
}

static bool find_tag(const dsv4_reply_parser *p, dsv4_tag *tag)
{
    const dsv4_span rest = span_of(p, p->read, p->text.size);
    if (p->place != DSV4_IN_TEXT || (p->in_block && p->follows_tag)) {
        const bool awaits_tag =
            p->place != DSV4_IN_VALUE && p->follows_tag && !isspace((unsigned char)*rest.at);
        return dsv4_tag_read(
            rest, awaits_tag ? DSV4_PLAIN_TAGS_ANYWHERE : DSV4_PLAIN_TAGS_AT_BRACKETS, tag);
    }
    const bool starts_line = p->read > 0 && rest.at[-1] == '\n';
    return dsv4_tag_read(rest, starts_line ? DSV4_PLAIN_TAGS_AT_BRACKETS : DSV4_PLAIN_TAGS_NOWHERE,
                         tag) &&
           (!tag->is_plain || opens(tag, DSV4_TAG_BLOCK));
}

/* Only what may come before the token of a block's opener is held. */
static void read_literally(dsv4_reply_parser *p)
{
    const dsv4_span rest = trim(span_of(p, p->settled, p->text.size));
    const bool may_open = p->form.tools && p->content.size == 0 &&
                          (rest.size == 0 || (rest.size == 1 && *rest.at == '<'));
    p->read = p->text.size;
    p->certain = may_open ? p->settled : p->read;
}

/* Stops before what may be the start of a tag, unless no more text will come. */
static void advance(dsv4_reply_parser *p, bool is_final)
{
    if (p->is_in_checked_block || p->form.has_open_block) {
        dsv4_block_reader_add(&p->block, span_of(p, 0, p->text.size), p->read, &p->calls);
        p->settled = p->certain = p->read = p->text.size;
        p->ends_with_block = p->block.place == DSV4_BLOCK_END;
    } else if (p->form.is_literal && !p->in_reasoning && p->read < p->text.size) {
        read_literally(p);
    }
    while (p->read < p->text.size && p->place != DSV4_IN_QUOTED_CALL) {
        dsv4_tag tag;
        const bool found = find_tag(p, &tag);
        if (tag.may_grow && !is_final)
            break;
        if (found)
            read_tag(p, &tag);
        else
            read_byte(p);
    }
    if (p->place == DSV4_IN_QUOTED_CALL)
        p->settled = p->certain = p->read = p->text.size;
    release(p);
}

void dsv4_reply_parser_add(dsv4_reply_parser *parser, dsv4_span text)
{
    dsv4_buffer_append(&parser->text, text.at, text.size);
    advance(parser, false);
}

/* In reasoning it must follow a block's whole opener. The constraint holds the same. */
static bool opens_checked_block(const dsv4_reply_parser *p)
{
    if (!p->form.tools || (!p->in_reasoning && !p->has_left_reasoning))
        return p->form.tools;
    const char *rest = strstr(p->form.calls_open, DSV4_TOKEN_DSML) + strlen(DSV4_TOKEN_DSML);
    return p->markup_end > 0 && p->text.size == p->markup_end + strlen(rest) + 1 &&
           memcmp(p->text.data + p->markup_end, rest, strlen(rest)) == 0 &&
           p->text.data[p->text.size - 1] == '<';
}

void dsv4_reply_parser_add_markup(dsv4_reply_parser *parser, dsv4_span text)
{
    if (parser->text.failed)
        return;
    if (parser->is_in_checked_block || parser->form.has_open_block) {
        dsv4_block_reader_add_markup(&parser->block, span_of(parser, 0, parser->text.size),
                                     &parser->calls);
    } else if (opens_checked_block(parser)) {
        parser->read = parser->text.size;
        drop_held(parser);
        dsv4_tool_calls_abandon(&parser->calls);
        parser->is_in_checked_block = true;
        parser->in_reasoning = false;
        parser->place = DSV4_IN_TEXT;
    }
    dsv4_reply_parser_add(parser, text);
    parser->markup_end = parser->text.size;
}

void dsv4_reply_parser_add_control(dsv4_reply_parser *parser, dsv4_span text)
{
    parser->markup_end = 0;
    if (parser->in_reasoning || parser->place == DSV4_IN_VALUE || parser->form.is_literal)
        dsv4_reply_parser_add(parser, text);
}

void dsv4_reply_parser_end_reasoning(dsv4_reply_parser *parser)
{
    parser->has_left_reasoning = false;
    if (parser->in_reasoning) {
        parser->certain = parser->read = parser->text.size;
        release(parser);
        parser->in_reasoning = parser->in_block = parser->follows_tag = false;
    } else if (parser->place == DSV4_IN_VALUE) {
        dsv4_tool_calls_abandon(&parser->calls); /* a thinking budget has broken into it */
    }
}

/* Whether a cut has left the start of a tag unread. A lone < counts where a block would begin. */
static bool ends_in_tag(const dsv4_reply_parser *p)
{
    if (p->read == p->text.size)
        return false;
    dsv4_tag tag;
    find_tag(p, &tag);
    const dsv4_span rest = span_of(p, p->read, p->text.size);
    const bool has_bar = memmem(rest.at, rest.size, "｜", strlen("｜")) != NULL;
    const bool starts_line = p->certain < p->read || p->content.size == 0;
    return tag.has_token || (*rest.at == '<' && (has_bar || (starts_line && tag.word.size == 0)));
}

void dsv4_reply_parser_finish(dsv4_reply_parser *parser, bool is_cut)
{
    if (!is_cut)
        advance(parser, true);
    if (parser->in_reasoning) {
        parser->certain = parser->text.size;
    } else if (parser->place == DSV4_IN_TEXT) {
        const bool is_blank = parser->follows_tag && parser->read == parser->text.size;
        if (!is_blank && !ends_in_tag(parser) && !(parser->form.is_literal && is_cut))
            parser->certain = parser->text.size;
    } else if (parser->place == DSV4_IN_VALUE) {
        /* A value without any closer may not be all of it. */
        if (!is_cut && parser->value.has_plain_closer) {
            end_value(parser);
            end_call(parser);
        }
    } else if (!is_cut || parser->call.is_over) {
        settle_stray_text(parser, parser->read, NULL);
        end_call(parser);
    }
    parser->ends_with_block &= parser->read == parser->text.size;
    parser->read = parser->text.size;
    drop_held(parser);
}

bool dsv4_reply_parser_failed(const dsv4_reply_parser *parser)
{
    return parser->text.failed || parser->reasoning.failed || parser->content.failed ||
           parser->runs.failed || parser->calls.failed;
}

void dsv4_reply_parser_free(dsv4_reply_parser *parser)
{
    dsv4_buffer_free(&parser->reasoning);
    dsv4_buffer_free(&parser->content);
    dsv4_buffer_free(&parser->runs);
    dsv4_buffer_free(&parser->text);
    dsv4_tool_calls_free(&parser->calls);
}
