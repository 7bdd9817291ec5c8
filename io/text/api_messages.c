#include "io/text/api_messages.h"

#include <stdlib.h>
#include <string.h>

#include "io/text/json_fields.h"

static bool is_blank(const dsv4_message *message)
{
    return !dsv4_message_has_content(message) && !message->tools && !message->response_format &&
           message->task == DSV4_TASK_NONE && !message->stays_if_empty;
}

/* V4 has one system message, at the start. Of a user's messages in a row, the empty ones go. */
static size_t arrange_for_v4(const dsv4_message *messages, size_t count, dsv4_message *out)
{
    size_t kept = 0;
    for (const dsv4_message *message = messages; message < messages + count; message++)
        if (message->role == DSV4_ROLE_SYSTEM && !is_blank(message))
            out[kept++] = *message;
    for (const dsv4_message *message = messages; message < messages + count; message++) {
        const bool joins =
            message->role == DSV4_ROLE_USER && kept > 0 && out[kept - 1].role == DSV4_ROLE_USER;
        if (message->role == DSV4_ROLE_SYSTEM || (joins && is_blank(message)))
            continue;
        if (joins && is_blank(&out[kept - 1]))
            kept--;
        out[kept++] = *message;
    }
    return kept;
}

/* V4.1's system messages stay where they are. Of reminders in a row, the first counts. */
static size_t arrange_for_v41(const dsv4_message *messages, size_t count, dsv4_message *out)
{
    size_t kept = 0;
    for (const dsv4_message *message = messages; message < messages + count; message++) {
        const bool repeats = message->role == DSV4_ROLE_REMINDER && kept > 0 &&
                             out[kept - 1].role == DSV4_ROLE_REMINDER;
        if (!repeats && (message->role != DSV4_ROLE_SYSTEM || !is_blank(message)))
            out[kept++] = *message;
    }
    return kept;
}

size_t dsv4_arrange_api_messages(const dsv4_conversation *conversation, dsv4_message *out)
{
    return conversation->dialect->system_token
               ? arrange_for_v41(conversation->messages, conversation->count, out)
               : arrange_for_v4(conversation->messages, conversation->count, out);
}

typedef struct {
    json_t *call;
    size_t place;
} placed_call;

static int compare_calls(const void *first, const void *second)
{
    const placed_call *a = first, *b = second;
    const int order = strcmp(dsv4_json_shown(json_object_get(a->call, "id")),
                             dsv4_json_shown(json_object_get(b->call, "id")));
    return order != 0 ? order : (a->place > b->place) - (a->place < b->place);
}

bool dsv4_sort_calls(json_t *calls)
{
    const size_t count = json_array_size(calls);
    placed_call *sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = (placed_call){json_incref(json_array_get(calls, i)), i};
    qsort(sorted, count, sizeof *sorted, compare_calls);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(calls, i, sorted[i].call);
    free(sorted);
    return true;
}
