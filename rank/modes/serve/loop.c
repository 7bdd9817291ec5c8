#include "rank/modes/serve/loop.h"

#include "base/log.h"

static const double NAP_SECONDS = 0.1;      /* between looks at signals and the other ranks */
static const double SAVE_AFTER_SECONDS = 1; /* of quiet; an agent's next turn often comes sooner */
/* Under load, saving holds everyone up, and gets only this share of the time. */
static const double SAVE_SHARE = 0.02, LEAST_SAVE_PAUSE_SECONDS = 5;

typedef struct {
    const dsv4_replicas *replicas;
    dsv4_queue *queue;
    dsv4_state_folder *folder;
    dsv4_request *requests;
    dsv4_buffer outputs;
    double busy_at, next_save;
} loop;

/* Of a whole answer's tokens only the first is wanted, for its time. */
static dsv4_status on_output(void *context, const dsv4_output *output, dsv4_error *err)
{
    (void)err;
    loop *l = context;
    const dsv4_request *request = output->request;
    if (output->kind == DSV4_OUTPUT_END) {
        dsv4_request **link = &l->requests;
        while (*link != request)
            link = &(*link)->next;
        *link = request->next;
    }
    if (output->kind != DSV4_OUTPUT_TOKEN || request->streams ||
        request->choices[output->choice].sequence->reply.count == 1)
        dsv4_buffer_append(&l->outputs, output, sizeof *output);
    return DSV4_OK;
}

static dsv4_status restore(void *context, dsv4_engine *engine, const dsv4_choice *choice,
                           dsv4_error *err)
{
    const loop *l = context;
    if (choice->sequence->ratings) /* no file has them */
        return DSV4_OK;
    return dsv4_state_folder_restore(l->folder, engine, &choice->prompt->tokens,
                                     choice->request->cache_scope, err);
}

static dsv4_status admit(loop *l, dsv4_request *request, dsv4_error *err)
{
    request->next = l->requests;
    l->requests = request;
    return dsv4_request_submit(request, l->replicas, restore, on_output, l, err);
}

/* All of them, or only the abandoned ones. */
static dsv4_status cancel(loop *l, bool all, dsv4_error *err)
{
    for (dsv4_request *request = l->requests, *next; request; request = next) {
        next = request->next;
        if (all || atomic_load(&request->abandoned))
            DSV4_TRY(dsv4_request_cancel(request, err));
    }
    return DSV4_OK;
}

static dsv4_status report(loop *l, dsv4_error *err)
{
    const dsv4_loop_status status = {DSV4_SERVING, dsv4_replicas_count(l->replicas),
                                     l->folder->saved, l->folder->restored};
    return dsv4_queue_post(l->queue, &l->outputs, &status, err);
}

static dsv4_status save_if_due(loop *l, bool *found, dsv4_error *err)
{
    const double now = dsv4_now();
    if (now < l->busy_at + SAVE_AFTER_SECONDS && now < l->next_save)
        return DSV4_OK;
    DSV4_TRY(dsv4_state_folder_save_one(l->folder, l->replicas, found, err));
    l->next_save = now + fmax(LEAST_SAVE_PAUSE_SECONDS, (dsv4_now() - now) / SAVE_SHARE);
    return DSV4_OK;
}

static dsv4_status work(loop *l, dsv4_error *err)
{
    for (bool naps = false;;) {
        DSV4_TRY(dsv4_replicas_poll(l->replicas, err));
        for (dsv4_request *request = dsv4_queue_take(l->queue, naps ? NAP_SECONDS : 0), *next;
             request; request = next) {
            next = request->next;
            DSV4_TRY(admit(l, request, err));
        }
        bool found = false;
        const bool busy = !dsv4_replicas_are_idle(l->replicas);
        if (busy) {
            DSV4_TRY(dsv4_replicas_step(l->replicas, err));
            l->busy_at = dsv4_now();
        }
        DSV4_TRY(save_if_due(l, &found, err));
        naps = !busy && !found;
        DSV4_TRY(cancel(l, false, err));
        DSV4_TRY(report(l, err));
    }
}

/* Cancelled sequences leave a prefix as finished ones do, unless they are short of an exact tail.
 */
static dsv4_status wind_down(loop *l, dsv4_error *err)
{
    dsv4_queue_close(l->queue, "the server is stopping");
    DSV4_TRY(cancel(l, true, err));
    DSV4_TRY(dsv4_replicas_drain(l->replicas, err));
    l->folder->next_save = 0;
    for (bool found = true; found;)
        DSV4_TRY(dsv4_state_folder_save_one(l->folder, l->replicas, &found, err));
    return DSV4_OK;
}

dsv4_status dsv4_serve_loop(const dsv4_replicas *replicas, dsv4_queue *queue,
                            dsv4_state_folder *folder, const char *welcome, dsv4_error *err)
{
    loop l = {replicas, queue, folder};
    DSV4_TRY(report(&l, err));
    dsv4_log("%s", welcome);
    dsv4_status status = work(&l, err);
    if (status == DSV4_STOPPED)
        status = wind_down(&l, err);
    dsv4_buffer_free(&l.outputs);
    return status;
}
