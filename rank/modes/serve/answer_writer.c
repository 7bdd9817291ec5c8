#include "rank/modes/serve/answer_writer.h"

#include "io/json_build.h"

enum { PIECE_BYTES = 256 << 10 };

void dsv4_print_event(json_t *event, dsv4_buffer *out)
{
    dsv4_buffer_append_text(out, "data: ");
    dsv4_print_trimmed(event, 0, 0, out);
    dsv4_buffer_append_text(out, "\n\n");
}

static json_t *cache_counts(const dsv4_ticket *ticket)
{
    const dsv4_token_counts counts = dsv4_ticket_tokens(ticket);
    const json_int_t hits = (json_int_t)counts.cached;
    return json_pack("{s{sI}, sI, sI}", "prompt_tokens_details", "cached_tokens", hits,
                     "prompt_cache_hit_tokens", hits, "prompt_cache_miss_tokens",
                     (json_int_t)counts.prompt - hits);
}

/* Takes over both. */
static void add_chunk(dsv4_answer_writer *w, json_t *choices, json_t *usage)
{
    json_t *chunk = dsv4_with_key(dsv4_response_frame(w->ticket->completions, w->id, true, choices),
                                  "created", json_integer(w->created));
    dsv4_print_event(w->ticket->streams_usage ? dsv4_with_key(chunk, "usage", usage) : chunk,
                     &w->piece);
}

static void end_stream(dsv4_answer_writer *w)
{
    const dsv4_ticket *ticket = w->ticket;
    if (ticket->streams_usage) {
        json_t *usage =
            dsv4_response_usage(ticket->completions, ticket->count, w->reasoning_tokens);
        add_chunk(w, json_array(), dsv4_with_keys(usage, cache_counts(ticket)));
    }
    dsv4_buffer_append_text(&w->piece, "data: [DONE]\n\n");
    w->is_finished = true;
}

static dsv4_status add_deltas(dsv4_answer_writer *w, const dsv4_news *news, dsv4_error *err)
{
    dsv4_deltas *deltas = &w->deltas[news->index];
    if (!deltas->choice)
        *deltas = (dsv4_deltas){dsv4_ticket_choice(w->ticket, news->index), news->index, w->id};
    json_t *elements = json_array();
    const dsv4_status status = news->kind == DSV4_NEWS_OF_TOKEN
                                   ? dsv4_deltas_add(deltas, news->token, news->is_end_token,
                                                     &news->logprobs, elements, err)
                                   : dsv4_deltas_finish(deltas, elements, err);
    if (news->kind == DSV4_NEWS_OF_CHOICE)
        w->reasoning_tokens += deltas->reply.reasoning_tokens;
    for (size_t i = 0; status == DSV4_OK && i < json_array_size(elements); i++)
        add_chunk(w, json_pack("[O]", json_array_get(elements, i)), json_null());
    json_decref(elements);
    return status;
}

static dsv4_status write_stream(dsv4_answer_writer *w, dsv4_error *err)
{
    if (!w->deltas && !(w->deltas = calloc(w->ticket->choices, sizeof *w->deltas)))
        return DSV4_NO_MEMORY(err);
    const dsv4_news *all = (const dsv4_news *)w->news.data;
    while (w->written_news < w->news.size / sizeof *all && w->piece.size < PIECE_BYTES) {
        const dsv4_news *news = &all[w->written_news++];
        if (news->kind == DSV4_NEWS_OF_TICKET)
            end_stream(w);
        else
            DSV4_TRY(add_deltas(w, news, err));
    }
    return DSV4_OK;
}

static dsv4_status write_whole(dsv4_answer_writer *w, dsv4_error *err)
{
    if (!w->whole.completions)
        w->whole = (dsv4_response_writer){w->ticket->completions, w->ticket->count, w->id,
                                          w->created, cache_counts(w->ticket)};
    if (!w->whole.more_usage)
        return DSV4_NO_MEMORY(err);
    DSV4_TRY(dsv4_response_write(&w->whole, &w->piece, err));
    w->is_finished = w->whole.is_finished;
    dsv4_buffer_append_text(&w->piece, w->is_finished ? "\n" : "");
    return DSV4_OK;
}

dsv4_status dsv4_answer_write(dsv4_answer_writer *writer, dsv4_error *err)
{
    DSV4_TRY((writer->ticket->streams ? write_stream : write_whole)(writer, err));
    return writer->piece.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_answer_writer_free(dsv4_answer_writer *writer)
{
    for (size_t i = 0; writer->deltas && i < writer->ticket->choices; i++)
        dsv4_deltas_free(&writer->deltas[i]);
    free(writer->deltas);
    json_decref(writer->whole.more_usage);
    dsv4_response_writer_free(&writer->whole);
    dsv4_buffer_free(&writer->news);
    dsv4_buffer_free(&writer->piece);
}
