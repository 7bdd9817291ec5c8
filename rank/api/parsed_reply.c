#include "rank/api/parsed_reply.h"

#include "base/util.h"
#include "io/text/namespaces.h"

typedef enum { TOKEN_TEXT, TOKEN_MARKUP, TOKEN_CONTROL, TOKEN_REASONING_END } token_kind;

/* The offsets are in the transcript's reasoning and answer, taken as one text, until the token is
 * parsed. Then they are in the parser's text. */
typedef struct {
    size_t begin, end;
    token_kind kind;
    bool ends_mid_character;
} token_text;

dsv4_parsed_reply dsv4_parsed_reply_start(dsv4_transcript transcript, const dsv4_dialect *dialect,
                                          dsv4_reply_form form, bool makes_one_call)
{
    const char *const controls[DSV4_CONTROL_TOKENS] = {
        DSV4_TOKEN_BOS,  DSV4_TOKEN_EOS,       DSV4_TOKEN_THINK,    DSV4_TOKEN_THINK_END,
        DSV4_TOKEN_USER, DSV4_TOKEN_ASSISTANT, DSV4_TOKEN_REMINDER, dsv4_dialect_v41.system_token};
    dsv4_parsed_reply reply = {transcript, dialect, transcript.in_reasoning, makes_one_call,
                               .parser = {transcript.in_reasoning, form}};
    reply.markup = dialect ? dsv4_tokenizer_find(transcript.stream.tokenizer, DSV4_TOKEN_DSML) : -1;
    for (size_t i = 0; dialect && i < DSV4_CONTROL_TOKENS; i++)
        reply.controls[i] = dsv4_tokenizer_find(transcript.stream.tokenizer, controls[i]);
    return reply;
}

static size_t token_count(const dsv4_parsed_reply *reply)
{
    return reply->tokens.size / sizeof(token_text);
}

static token_text *token_at(const dsv4_parsed_reply *reply, size_t index)
{
    return (token_text *)(void *)reply->tokens.data + index;
}

/* An answer's lead-in comes only where there is no reasoning. */
static size_t text_size(const dsv4_transcript *transcript)
{
    return transcript->reasoning.size + transcript->answer.size;
}

/* The text from where the parser has got to, up to `end` or to a stop string before that. It lies
 * in one part, since the token between the two has been parsed or has not. */
static dsv4_span take_text(dsv4_parsed_reply *reply, size_t end)
{
    const dsv4_transcript *transcript = &reply->transcript;
    const size_t begin = reply->parsed_bytes, split = transcript->reasoning.size;
    end = dsv4_min(end, text_size(transcript));
    if (end <= begin)
        return (dsv4_span){0};
    reply->parsed_bytes = end;
    return (dsv4_span){begin < split ? transcript->reasoning.data + begin
                                     : transcript->answer.data + (begin - split),
                       end - begin};
}

static void parse_token(dsv4_parsed_reply *reply, token_text *token)
{
    dsv4_reply_parser *parser = &reply->parser;
    dsv4_reply_parser_add(parser, take_text(reply, token->begin));
    reply->reasoning_tokens += parser->in_reasoning;
    const dsv4_span text = take_text(reply, token->end);
    token->begin = parser->text.size;
    if (token->kind == TOKEN_REASONING_END)
        dsv4_reply_parser_end_reasoning(parser);
    else if (token->kind == TOKEN_CONTROL)
        dsv4_reply_parser_add_control(parser, text);
    else if (token->kind == TOKEN_MARKUP)
        dsv4_reply_parser_add_markup(parser, text);
    else
        dsv4_reply_parser_add(parser, text);
    token->end = parser->text.size + token->ends_mid_character;
}

/* Stops before text that may yet become a stop string. */
static void parse_tokens(dsv4_parsed_reply *reply, bool is_finished)
{
    const dsv4_transcript *transcript = &reply->transcript;
    const size_t safe = transcript->reasoning.size + transcript->settled;
    while (reply->parsed_tokens < token_count(reply) &&
           (is_finished || token_at(reply, reply->parsed_tokens)->end <= safe))
        parse_token(reply, token_at(reply, reply->parsed_tokens++));
}

static void assign_tokens(dsv4_parsed_reply *reply, bool is_finished)
{
    const dsv4_reply_run *runs = (const void *)reply->parser.runs.data;
    const size_t run_count = reply->parser.runs.size / sizeof *runs;
    while (reply->token_parts.size < reply->parsed_tokens && !reply->token_parts.failed) {
        const token_text *token = token_at(reply, reply->token_parts.size);
        while (reply->run + 1 < run_count && runs[reply->run].end <= token->begin)
            reply->run++;
        const bool overlaps = run_count > 0 && dsv4_max(runs[reply->run].begin, token->begin) <
                                                   dsv4_min(runs[reply->run].end, token->end);
        if (!overlaps && !is_finished && token->end > reply->parser.settled)
            return;
        const uint8_t part = (uint8_t)(overlaps ? runs[reply->run].part : DSV4_PART_NONE);
        dsv4_buffer_append(&reply->token_parts, &part, 1);
    }
}

static dsv4_status check_memory(const dsv4_parsed_reply *reply, dsv4_error *err)
{
    const bool failed = reply->tokens.failed || reply->token_parts.failed ||
                        dsv4_reply_parser_failed(&reply->parser);
    return failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

/* By its id, so that a reply can still spell one as text. */
static bool is_control(const dsv4_parsed_reply *reply, int32_t token)
{
    for (size_t i = 0; i < DSV4_CONTROL_TOKENS; i++)
        if (token == reply->controls[i])
            return true;
    return false;
}

dsv4_status dsv4_parsed_reply_add(dsv4_parsed_reply *reply, int32_t token, bool is_end_token,
                                  dsv4_error *err)
{
    dsv4_transcript *transcript = &reply->transcript;
    const bool was_reasoning = transcript->in_reasoning;
    const size_t broken = transcript->stream.held_size > 0 ? strlen("\ufffd") : 0;
    token_text text = {.begin = text_size(transcript)};
    DSV4_TRY(dsv4_transcript_add(transcript, token, is_end_token, err));
    if (!reply->dialect)
        return DSV4_OK;
    if (!is_end_token && is_control(reply, token)) {
        text.kind =
            was_reasoning && !transcript->in_reasoning ? TOKEN_REASONING_END : TOKEN_CONTROL;
    } else if (!is_end_token && token == reply->markup) {
        text.kind = TOKEN_MARKUP;
    }
    if (text.kind != TOKEN_TEXT)
        text.begin += broken; /* the character that it cut short is not its own text */
    text.end = dsv4_max(text.begin, text_size(transcript));
    text.ends_mid_character = !is_end_token && transcript->stream.held_size > 0;
    dsv4_buffer_append(&reply->tokens, &text, sizeof text);
    parse_tokens(reply, false);
    assign_tokens(reply, false);
    return check_memory(reply, err);
}

dsv4_status dsv4_parsed_reply_finish(dsv4_parsed_reply *reply, dsv4_finish finish, dsv4_error *err)
{
    reply->finish = finish;
    DSV4_TRY(dsv4_transcript_finish(&reply->transcript, err));
    if (!reply->dialect)
        return DSV4_OK;
    parse_tokens(reply, true);
    dsv4_reply_parser_add(&reply->parser, take_text(reply, SIZE_MAX));
    dsv4_reply_parser_finish(&reply->parser, finish != DSV4_FINISH_END_TOKEN);
    assign_tokens(reply, true);
    return check_memory(reply, err);
}

void dsv4_parsed_reply_free(dsv4_parsed_reply *reply)
{
    dsv4_transcript_free(&reply->transcript);
    dsv4_reply_parser_free(&reply->parser);
    dsv4_buffer_free(&reply->token_parts);
    dsv4_buffer_free(&reply->tokens);
    *reply = (dsv4_parsed_reply){0};
}

dsv4_span dsv4_parsed_reply_content(const dsv4_parsed_reply *reply)
{
    if (reply->dialect)
        return (dsv4_span){reply->parser.content.data, reply->parser.content.size};
    return (dsv4_span){reply->transcript.answer.data, reply->transcript.settled};
}

size_t dsv4_parsed_reply_call_count(const dsv4_parsed_reply *reply)
{
    return dsv4_min(dsv4_tool_calls_count(&reply->parser.calls),
                    reply->makes_one_call ? 1 : SIZE_MAX);
}

dsv4_reason dsv4_parsed_reply_reason(const dsv4_parsed_reply *reply)
{
    const size_t count = dsv4_parsed_reply_call_count(reply);
    size_t whole = 0;
    for (size_t i = 0; i < count; i++)
        whole += dsv4_tool_calls_at(&reply->parser.calls, i)->is_whole;
    const bool all_whole = count > 0 && whole == count;
    if (reply->finish == DSV4_FINISH_LENGTH) /* only the end token may be missing */
        return all_whole && reply->parser.ends_with_block ? DSV4_REASON_CALLS : DSV4_REASON_LENGTH;
    if (reply->finish == DSV4_FINISH_STOP_STRING && whole < count)
        return DSV4_REASON_LENGTH;
    return all_whole || (whole > 0 && reply->finish == DSV4_FINISH_END_TOKEN) ? DSV4_REASON_CALLS
                                                                              : DSV4_REASON_STOP;
}

dsv4_parsed_call dsv4_parsed_reply_call(const dsv4_parsed_reply *reply, size_t index)
{
    const dsv4_tool_call *call = dsv4_tool_calls_at(&reply->parser.calls, index);
    dsv4_tool_name name;
    if (!reply->dialect->markup->has_namespaces ||
        !dsv4_split_tool_name(call->name.data, call->name.size, &name))
        name = (dsv4_tool_name){.name = call->name.data, .name_size = call->name.size};
    return (dsv4_parsed_call){.index = index,
                              .space = {name.space, name.space_size},
                              .name = {name.name, name.name_size},
                              .arguments = {call->arguments.data, call->arguments.size}};
}
