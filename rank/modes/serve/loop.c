#include "rank/modes/serve/loop.h"

#include "base/log.h"

static const double NAP_SECONDS = 0.1;      /* between looks at signals and the other ranks */
static const double SAVE_AFTER_SECONDS = 1; /* of quiet; an agent's next turn often comes sooner */
/* Under load, saving holds everyone up, and gets only this share of the time. */
static const double SAVE_SHARE = 0.02, LEAST_SAVE_PAUSE_SECONDS = 5;
enum { LEAST_STRETCH = 32 }; /* tokens; fewer are not worth a place in the cache */

typedef struct {
    dsv4_driver driver;
    dsv4_queue *desk;
    dsv4_state_folder *folder;
    dsv4_ticket *tickets;
    dsv4_buffer news;
    double busy_at, next_save;
} loop;

static void note(loop *l, const dsv4_news *news)
{
    dsv4_buffer_append(&l->news, news, sizeof *news);
}

/* A client may send a reply back with its content trimmed or its calls spelt otherwise. Then the
 * state where the content or the calls begin still serves, as long as reasoning is kept. */
static bool ends_a_part(const dsv4_reply *reply, const dsv4_tokenizer *tokenizer)
{
    const int32_t think_end = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_THINK_END);
    const int32_t markup = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_DSML);
    const int32_t *last = reply->tokens + reply->count - 1, *first = last;
    if (*last != think_end && *last != markup)
        return false;
    while (first > reply->tokens && first[-1] != think_end && first[-1] != markup)
        first--;
    return last - first >= LEAST_STRETCH && (first == reply->tokens || first[-1] != markup);
}

static void note_token(void *context, dsv4_drawing *drawing)
{
    const dsv4_reply *reply = &drawing->sequence.reply;
    const dsv4_completion *completion = drawing->choice->completion;
    dsv4_ticket *ticket = completion->owner;
    drawing->sequence.keeps |=
        ticket->has_tools && ends_a_part(reply, completion->service->tokenizer);
    if (!ticket->streams && reply->count > 1)
        return;
    dsv4_news news = {ticket, DSV4_NEWS_OF_TOKEN, dsv4_ticket_index(ticket, drawing->choice),
                      reply->tokens[reply->count - 1], reply->finish == DSV4_FINISH_END_TOKEN};
    if (reply->logprobs)
        news.logprobs = dsv4_reply_logprobs(reply, reply->count - 1);
    note(context, &news);
}

static void note_choice(void *context, dsv4_choice *choice)
{
    dsv4_ticket *ticket = choice->completion->owner;
    ticket->unfinished--;
    note(context, &(dsv4_news){ticket, DSV4_NEWS_OF_CHOICE, dsv4_ticket_index(ticket, choice)});
}

static dsv4_status admit(loop *l, dsv4_ticket *ticket, dsv4_error *err)
{
    ticket->next = l->tickets;
    l->tickets = ticket;
    ticket->unfinished = ticket->choices;
    for (size_t i = 0; i < ticket->choices; i++) {
        const dsv4_choice *choice = dsv4_ticket_choice(ticket, i);
        if (choice == choice->completion->choices && !choice->drawing->sequence.scores)
            DSV4_TRY(dsv4_state_folder_restore(l->folder, &l->driver, choice->completion, err));
        choice->drawing->sequence.group = &ticket->group;
        DSV4_TRY(dsv4_driver_add(&l->driver, choice->drawing, err));
    }
    return DSV4_OK;
}

static dsv4_status cancel(loop *l, const dsv4_ticket *ticket, dsv4_error *err)
{
    for (size_t i = 0; i < ticket->choices; i++) {
        dsv4_drawing *drawing = dsv4_ticket_choice(ticket, i)->drawing;
        if (drawing)
            DSV4_TRY(dsv4_scheduler_cancel(l->driver.scheduler, &drawing->sequence, err));
    }
    return DSV4_OK;
}

/* Cancels the abandoned tickets, gives back the finished ones, and posts the news. */
static dsv4_status report(loop *l, dsv4_error *err)
{
    for (dsv4_ticket **link = &l->tickets, *ticket; (ticket = *link);) {
        if (atomic_load(&ticket->abandoned))
            DSV4_TRY(cancel(l, ticket, err));
        if (ticket->unfinished > 0) {
            link = &ticket->next;
            continue;
        }
        *link = ticket->next;
        note(l, &(dsv4_news){ticket, DSV4_NEWS_OF_TICKET});
    }
    dsv4_loop_status status = {DSV4_SERVING, dsv4_scheduler_count(l->driver.scheduler),
                               .saved = l->folder->saved, .restored = l->folder->restored};
    const dsv4_prefix_cache *prefixes = dsv4_scheduler_prefixes(l->driver.scheduler);
    for (size_t i = 0; i < prefixes->count; i++)
        status.prefixes += prefixes->at[i].length > 0;
    return dsv4_queue_post(l->desk, &l->news, &status, err);
}

static dsv4_status save_if_due(loop *l, bool *found, dsv4_error *err)
{
    const double now = dsv4_now();
    if (now < l->busy_at + SAVE_AFTER_SECONDS && now < l->next_save)
        return DSV4_OK;
    DSV4_TRY(dsv4_state_folder_save_one(l->folder, &l->driver, found, err));
    l->next_save = now + fmax(LEAST_SAVE_PAUSE_SECONDS, (dsv4_now() - now) / SAVE_SHARE);
    return DSV4_OK;
}

static dsv4_status work(loop *l, dsv4_error *err)
{
    dsv4_executor *executor = l->driver.executor;
    for (bool naps = false; !dsv4_comm_interrupted(executor->comm);) {
        for (dsv4_ticket *ticket = dsv4_queue_take(l->desk, naps ? NAP_SECONDS : 0), *next; ticket;
             ticket = next) {
            next = ticket->next;
            DSV4_TRY(admit(l, ticket, err));
        }
        bool found = false;
        const bool busy = l->tickets || !dsv4_pipeline_is_empty(&executor->pipeline);
        if (busy) {
            DSV4_TRY(dsv4_driver_advance(&l->driver, err));
            l->busy_at = dsv4_now();
        }
        DSV4_TRY(save_if_due(l, &found, err));
        naps = !busy && !found;
        DSV4_TRY(report(l, err));
        DSV4_TRY(dsv4_comm_check(executor->comm, err));
    }
    return dsv4_comm_check(executor->comm, err);
}

/* Cancelled sequences leave their state as finished ones do, unless they are short of an exact
 * tail. */
static dsv4_status wind_down(loop *l, dsv4_error *err)
{
    dsv4_queue_close(l->desk, "the server is stopping");
    for (const dsv4_ticket *ticket = l->tickets; ticket; ticket = ticket->next)
        DSV4_TRY(cancel(l, ticket, err));
    DSV4_TRY(dsv4_driver_drain(&l->driver, err));
    l->folder->next_save = 0;
    for (bool found = true; found;)
        DSV4_TRY(dsv4_state_folder_save_one(l->folder, &l->driver, &found, err));
    return dsv4_end_errands(l->driver.executor, err);
}

dsv4_status dsv4_serve_loop(dsv4_executor *executor, dsv4_speculation *speculation,
                            dsv4_queue *desk, dsv4_state_folder *folder, const char *welcome,
                            dsv4_error *err)
{
    loop l = {
        {executor, speculation, &l, note_choice, note_token, .keeps_turns = true}, desk, folder};
    DSV4_TRY(dsv4_state_folder_survey(folder, executor, err));
    DSV4_TRY(dsv4_driver_open(&l.driver, err));
    DSV4_TRY(report(&l, err));
    dsv4_log("%s", welcome);
    dsv4_status status = work(&l, err);
    if (status == DSV4_OK)
        status = wind_down(&l, err);
    dsv4_buffer_free(&l.news);
    return status;
}
