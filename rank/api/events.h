/* What a request's replies say, as a stream of events that know no protocol. A whole answer is made
 * from the same parser, and so cannot differ from its stream. */
#ifndef DSV4_RANK_API_EVENTS_H
#define DSV4_RANK_API_EVENTS_H

#include "rank/api/parsed_reply.h"
#include "rank/api/request.h"

typedef struct {
    dsv4_reason reason;
    bool reasoning_truncated;
    const json_t *stop_string; /* of the request, that has ended it; or NULL */
} dsv4_ending;

/* In tokens. A prompt counts once, as its first choice found it. */
typedef struct {
    size_t prompt, cached, generated, reasoning;
} dsv4_usage;

/* A choice has a START, then any of the next four, then a FINISH. USAGE ends the request. */
typedef enum {
    DSV4_EVENT_START,
    DSV4_EVENT_REASONING,
    DSV4_EVENT_TEXT,
    DSV4_EVENT_CALL,      /* its start, with as much of the arguments as there is */
    DSV4_EVENT_ARGUMENTS, /* more of them */
    DSV4_EVENT_FINISH,
    DSV4_EVENT_USAGE,
} dsv4_event_kind;

/* All is borrowed while it is handled. */
typedef struct {
    dsv4_event_kind kind;
    const dsv4_choice *choice;
    dsv4_span text;                /* what is new, which may be nothing */
    const dsv4_logprobs *logprobs; /* of one token of the reasoning or the text, or NULL */
    dsv4_parsed_call call;
    dsv4_ending ending;
    dsv4_usage usage; /* at a start, only `cached` */
} dsv4_event;

/* Set the first three, and zero the rest. */
typedef struct {
    const dsv4_request *request;
    void (*handle)(void *context, const dsv4_event *event);
    void *context;
    struct dsv4_choice_stream *choices;
    size_t reasoning_tokens;
} dsv4_event_stream;

/* Takes the request's outputs in order. It reads nothing that the engine may still change. */
dsv4_status dsv4_events_add(dsv4_event_stream *stream, const dsv4_output *output, dsv4_error *err);
void dsv4_events_free(dsv4_event_stream *stream);

/* ---- all at once, of what is finished ---- */

/* Gives a new stream all the outputs of a request that shows no log-probabilities. */
dsv4_status dsv4_events_replay(dsv4_event_stream *stream, dsv4_error *err);

/* The caller frees `out` whether or not this succeeds. */
dsv4_status dsv4_choice_parse(const dsv4_choice *choice, dsv4_parsed_reply *out, dsv4_error *err);
dsv4_ending dsv4_choice_ending(const dsv4_choice *choice, const dsv4_parsed_reply *reply);
dsv4_usage dsv4_request_usage(const dsv4_request *request, size_t reasoning_tokens);

#endif
