#include "rank/api/events.h"

#include <stdlib.h>
#include <string.h>

/* How much of a choice has become events. */
typedef struct dsv4_choice_stream {
    const dsv4_choice *choice; /* NULL before its start */
    dsv4_parsed_reply reply;
    size_t reasoning, text, calls, arguments, tokens; /* arguments: bytes of the last call's */
    dsv4_buffer held; /* dsv4_logprobs of the later tokens, whose part is not yet known */
} choice_stream;

static dsv4_parsed_reply start_parser(const dsv4_choice *choice)
{
    const dsv4_request *request = choice->request;
    const dsv4_prompt *prompt = choice->prompt;
    const dsv4_reply_form form = {prompt->tools, prompt->tools ? prompt->markup->calls_open : NULL,
                                  prompt->lead_in.size > 0,
                                  request->has_format || prompt->must_call};
    return dsv4_parsed_reply_start(dsv4_choice_transcript(choice),
                                   request->is_raw_text ? NULL : request->config->chat->dialect,
                                   form, prompt->makes_one_call);
}

dsv4_status dsv4_choice_parse(const dsv4_choice *choice, dsv4_parsed_reply *out, dsv4_error *err)
{
    const dsv4_reply_record *record = &choice->record;
    *out = start_parser(choice);
    for (size_t i = 0; i < record->count; i++) {
        const bool ends = i + 1 == record->count && choice->finish == DSV4_FINISH_END_TOKEN;
        DSV4_TRY(dsv4_parsed_reply_add(out, record->tokens[i], ends, err));
    }
    return dsv4_parsed_reply_finish(out, choice->finish, err);
}

dsv4_ending dsv4_choice_ending(const dsv4_choice *choice, const dsv4_parsed_reply *reply)
{
    const bool ran_out = choice->finish == DSV4_FINISH_LENGTH && choice->record.count > 0 &&
                         reply->parser.in_reasoning;
    return (dsv4_ending){dsv4_parsed_reply_reason(reply), choice->reasoning_was_cut || ran_out,
                         reply->transcript.stop.found};
}

dsv4_usage dsv4_request_usage(const dsv4_request *request, size_t reasoning_tokens)
{
    dsv4_usage usage = {.reasoning = reasoning_tokens};
    for (size_t i = 0; i < request->prompt_count; i++) {
        usage.prompt += request->prompts[i].tokens.count;
        usage.cached +=
            request->choice_count > 0 ? request->choices[i * request->samples].cached : 0;
    }
    for (size_t i = 0; i < request->choice_count; i++)
        usage.generated += request->choices[i].record.count;
    return usage;
}

/* ---- the stream ---- */

static void emit(const dsv4_event_stream *stream, const choice_stream *c, dsv4_event event)
{
    event.choice = c->choice;
    stream->handle(stream->context, &event);
}

static dsv4_span take_new(dsv4_span all, size_t *taken)
{
    const size_t first = *taken;
    *taken = all.size;
    return (dsv4_span){all.size > first ? all.at + first : NULL, all.size - first};
}

/* An event for each held token that is now known to be in the part. The first has the new text. */
static void emit_part(const dsv4_event_stream *stream, const choice_stream *c, dsv4_reply_part part,
                      dsv4_span text)
{
    const dsv4_event_kind kind =
        part == DSV4_PART_REASONING ? DSV4_EVENT_REASONING : DSV4_EVENT_TEXT;
    const dsv4_logprobs *held = (const void *)c->held.data;
    for (size_t i = c->tokens; held && i < c->reply.token_parts.size; i++)
        if ((dsv4_reply_part)c->reply.token_parts.data[i] == part) {
            emit(stream, c, (dsv4_event){kind, .text = text, .logprobs = &held[i - c->tokens]});
            text.size = 0;
        }
    if (text.size > 0)
        emit(stream, c, (dsv4_event){kind, .text = text});
}

static void emit_calls(const dsv4_event_stream *stream, choice_stream *c)
{
    if (c->calls > 0) {
        dsv4_parsed_call call = dsv4_parsed_reply_call(&c->reply, c->calls - 1);
        call.arguments = take_new(call.arguments, &c->arguments);
        if (call.arguments.size > 0)
            emit(stream, c, (dsv4_event){DSV4_EVENT_ARGUMENTS, .call = call});
    }
    while (c->calls < dsv4_parsed_reply_call_count(&c->reply)) {
        const dsv4_parsed_call call = dsv4_parsed_reply_call(&c->reply, c->calls++);
        c->arguments = call.arguments.size;
        emit(stream, c, (dsv4_event){DSV4_EVENT_CALL, .call = call});
    }
}

static void emit_new(const dsv4_event_stream *stream, choice_stream *c)
{
    const dsv4_buffer *reasoning = &c->reply.parser.reasoning;
    emit_part(stream, c, DSV4_PART_REASONING,
              take_new((dsv4_span){reasoning->data, reasoning->size}, &c->reasoning));
    emit_part(stream, c, DSV4_PART_CONTENT,
              take_new(dsv4_parsed_reply_content(&c->reply), &c->text));
    emit_calls(stream, c);
    const size_t passed = (c->reply.token_parts.size - c->tokens) * sizeof(dsv4_logprobs);
    c->tokens = c->reply.token_parts.size;
    if (c->held.data)
        memmove(c->held.data, c->held.data + passed, c->held.size -= passed);
}

static dsv4_status add_token(const dsv4_event_stream *stream, choice_stream *c,
                             const dsv4_output *output, dsv4_error *err)
{
    const dsv4_request *request = stream->request;
    const dsv4_logprobs *logprobs = request->shows_logprobs ? &output->logprobs : NULL;
    DSV4_TRY(dsv4_parsed_reply_add(&c->reply, output->token, output->is_end_token, err));
    /* Without a tokenizer there is no text, but a benchmark still wants to see each token come. */
    if (request->is_raw_text && (logprobs || !request->config->tokenizer)) {
        const dsv4_span text = take_new(dsv4_parsed_reply_content(&c->reply), &c->text);
        emit(stream, c, (dsv4_event){DSV4_EVENT_TEXT, .text = text, .logprobs = logprobs});
        return DSV4_OK;
    }
    if (logprobs)
        dsv4_buffer_append(&c->held, logprobs, sizeof *logprobs);
    if (c->held.failed)
        return DSV4_NO_MEMORY(err);
    emit_new(stream, c);
    return DSV4_OK;
}

static dsv4_status finish(dsv4_event_stream *stream, choice_stream *c, dsv4_error *err)
{
    DSV4_TRY(dsv4_parsed_reply_finish(&c->reply, c->choice->finish, err));
    emit_new(stream, c);
    if (c->text + c->calls == 0) /* only calls can stand for the text */
        emit(stream, c, (dsv4_event){DSV4_EVENT_TEXT});
    emit(stream, c,
         (dsv4_event){DSV4_EVENT_FINISH, .ending = dsv4_choice_ending(c->choice, &c->reply)});
    stream->reasoning_tokens += c->reply.reasoning_tokens;
    return DSV4_OK;
}

dsv4_status dsv4_events_add(dsv4_event_stream *stream, const dsv4_output *output, dsv4_error *err)
{
    const dsv4_request *request = stream->request;
    if (output->kind == DSV4_OUTPUT_END) {
        const dsv4_usage usage = dsv4_request_usage(request, stream->reasoning_tokens);
        stream->handle(stream->context, &(dsv4_event){DSV4_EVENT_USAGE, .usage = usage});
        return DSV4_OK;
    }
    if (!stream->choices &&
        !(stream->choices = calloc(request->choice_count, sizeof(choice_stream))))
        return DSV4_NO_MEMORY(err);
    choice_stream *c = &stream->choices[output->choice];
    if (!c->choice) { /* by its first token, an echoed prompt has been rated */
        c->choice = &request->choices[output->choice];
        c->reply = start_parser(c->choice);
        emit(stream, c, (dsv4_event){DSV4_EVENT_START, .usage.cached = output->cached});
    }
    return output->kind == DSV4_OUTPUT_TOKEN ? add_token(stream, c, output, err)
                                             : finish(stream, c, err);
}

dsv4_status dsv4_events_replay(dsv4_event_stream *stream, dsv4_error *err)
{
    const dsv4_request *request = stream->request;
    for (const dsv4_choice *c = request->choices; c < request->choices + request->choice_count;
         c++) {
        dsv4_output output = {.kind = DSV4_OUTPUT_TOKEN, .choice = c->index, .cached = c->cached};
        for (size_t i = 0; i < c->record.count; i++) {
            output.token = c->record.tokens[i];
            output.is_end_token = i + 1 == c->record.count && c->finish == DSV4_FINISH_END_TOKEN;
            DSV4_TRY(dsv4_events_add(stream, &output, err));
        }
        output.kind = DSV4_OUTPUT_CHOICE;
        DSV4_TRY(dsv4_events_add(stream, &output, err));
    }
    return dsv4_events_add(stream, &(dsv4_output){.kind = DSV4_OUTPUT_END}, err);
}

void dsv4_events_free(dsv4_event_stream *stream)
{
    for (size_t i = 0; stream->choices && i < stream->request->choice_count; i++) {
        dsv4_parsed_reply_free(&stream->choices[i].reply);
        dsv4_buffer_free(&stream->choices[i].held);
    }
    free(stream->choices);
}
