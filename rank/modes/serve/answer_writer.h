/* The bytes of one request's answer, a piece at a time. One thread at a time uses it. */
#ifndef DSV4_RANK_MODES_SERVE_ANSWER_WRITER_H
#define DSV4_RANK_MODES_SERVE_ANSWER_WRITER_H

#include "rank/api/openai/deltas.h"
#include "rank/api/openai/response_writer.h"
#include "rank/modes/serve/queue.h"

/* Set the first three, which are borrowed, and zero the rest. */
typedef struct {
    const dsv4_ticket *ticket;
    const char *id;
    time_t created;

    dsv4_buffer news; /* of a stream; the caller replaces it once all of it is written */
    size_t written_news;
    dsv4_buffer piece; /* the caller empties it */
    bool is_finished;

    dsv4_response_writer whole;
    dsv4_deltas *deltas; /* by choice */
    size_t reasoning_tokens;
} dsv4_answer_writer;

/* Adds to the piece until it is large enough to send. A stream goes as far as its news, and any
 * other answer needs a finished ticket. */
dsv4_status dsv4_answer_write(dsv4_answer_writer *writer, dsv4_error *err);

void dsv4_answer_writer_free(dsv4_answer_writer *writer);

/* Appends a server-sent event, and takes over `event`. */
void dsv4_print_event(json_t *event, dsv4_buffer *out);

#endif
