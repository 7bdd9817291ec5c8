/* The work that one HTTP request asks for: a completion for each of its prompts. */
#ifndef DSV4_RANK_MODES_SERVE_TICKET_H
#define DSV4_RANK_MODES_SERVE_TICKET_H

#include <stdatomic.h>

#include "rank/api/completion.h"

typedef struct dsv4_ticket {
    dsv4_completion *completions; /* their `owner` is the ticket */
    size_t count, choices;        /* the second: of them all */
    bool streams, streams_usage, has_tools;
    bool overflows; /* it was refused for want of room in the context */
    atomic_bool abandoned;

    /* For whoever has it in a list. */
    struct dsv4_ticket *next;
    size_t unfinished;
    dsv4_sequence_group group;
} dsv4_ticket;

typedef struct {
    const dsv4_service *service;
    const char *model_name; /* for a request that gives none */
    const dsv4_texts *ignored_fields;
} dsv4_serve_config;

/* A refusal is the request's fault. `out` must stay where it is, and the caller frees it,
 * zero-initialised, whether or not this succeeds. */
dsv4_status dsv4_ticket_read(const dsv4_serve_config *rules, const char *body, size_t size,
                             bool is_chat, dsv4_ticket *out, dsv4_error *err);
void dsv4_ticket_free(dsv4_ticket *ticket);

typedef struct {
    size_t prompt, cached, generated;
} dsv4_token_counts;

/* Of a finished ticket. A prompt counts once, as its first choice found it. */
dsv4_token_counts dsv4_ticket_tokens(const dsv4_ticket *ticket);

/* Choices are numbered through. */
static inline dsv4_choice *dsv4_ticket_choice(const dsv4_ticket *ticket, size_t index)
{
    const size_t each = ticket->completions->choice_count;
    return &ticket->completions[index / each].choices[index % each];
}

static inline size_t dsv4_ticket_index(const dsv4_ticket *ticket, const dsv4_choice *choice)
{
    const dsv4_completion *c = choice->completion;
    return (size_t)(c - ticket->completions) * c->choice_count + (size_t)(choice - c->choices);
}

#endif
