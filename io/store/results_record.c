#include "io/store/results_record.h"

#include <string.h>

#include "base/util.h"

/* A record is a request's head, its custom id and its prompt, then for each choice a head, the
 * tokens and the log-probabilities, and last any of the prompt's. Each part is padded to 8 bytes,
 * so that it is read in place. Version 1 lacks the prompt's, and records of rows. */
enum { ALIGNMENT = 8 };

typedef struct {
    uint64_t index, custom_id_size, prompt_count, choice_count;
    int32_t status, has_custom_id;
} request_head;

/* Followed by the rows. Its mark is no request's index. */
typedef struct {
    uint64_t mark, track;
} rows_head;
static const uint64_t ROWS_MARK = UINT64_MAX;

typedef struct {
    uint64_t seed, finish_reason, count;
} choice_head;

static const char FINISH_REASONS[][DSV4_FINISH_REASON_BYTES] = {"stop", "length", "tool_calls"};

static void put(dsv4_buffer *out, const void *items, size_t count, size_t item_bytes)
{
    static const char PADDING[ALIGNMENT];
    dsv4_buffer_append(out, items, count * item_bytes);
    dsv4_buffer_append(out, PADDING, dsv4_round_up(out->size, ALIGNMENT) - out->size);
}

static dsv4_status put_choice(const dsv4_choice_record *choice, dsv4_buffer *out, dsv4_error *err)
{
    choice_head head = {.seed = choice->seed, .count = choice->count};
    while (strcmp(choice->finish_reason, FINISH_REASONS[head.finish_reason]) != 0)
        if (++head.finish_reason == DSV4_COUNT(FINISH_REASONS))
            return DSV4_FAIL(err, "'%s' is not a finish reason", choice->finish_reason);
    put(out, &head, 1, sizeof head);
    put(out, choice->tokens, choice->count, sizeof *choice->tokens);
    put(out, choice->logprobs, choice->count, sizeof *choice->logprobs);
    return DSV4_OK;
}

dsv4_status dsv4_record_encode(const dsv4_request_record *record, dsv4_buffer *out, dsv4_error *err)
{
    const request_head head = {
        .index = record->index,
        .custom_id_size = record->custom_id ? record->custom_id_size : 0,
        .prompt_count = record->prompt_count,
        .choice_count = record->choice_count,
        .status = record->status,
        .has_custom_id = record->custom_id != NULL,
    };
    out->size = 0;
    out->failed = false;
    put(out, &head, 1, sizeof head);
    put(out, record->custom_id, head.custom_id_size, 1);
    put(out, record->prompt, record->prompt_count, sizeof *record->prompt);
    for (size_t i = 0; i < record->choice_count; i++)
        DSV4_TRY(put_choice(&record->choices[i], out, err));
    if (record->prompt_logprobs)
        put(out, record->prompt_logprobs, record->prompt_count, sizeof *record->prompt_logprobs);
    return out->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

dsv4_status dsv4_rows_encode(const dsv4_track_rows_record *rows, dsv4_buffer *out, dsv4_error *err)
{
    out->size = 0;
    out->failed = false;
    put(out, &(rows_head){ROWS_MARK, rows->track}, 1, sizeof(rows_head));
    dsv4_buffer_append(out, rows->bytes, rows->size);
    return out->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

bool dsv4_rows_decode(const void *bytes, size_t size, dsv4_track_rows_record *out)
{
    const rows_head *head = bytes;
    if (size < sizeof *head || head->mark != ROWS_MARK)
        return false;
    *out = (dsv4_track_rows_record){head->track, head + 1, size - sizeof *head};
    return true;
}

typedef struct {
    const char *at;
    size_t left; /* a multiple of the alignment */
} reader;

/* NULL if the record ends first. */
static const void *take(reader *from, uint64_t count, size_t item_bytes)
{
    if (count > from->left / item_bytes)
        return NULL;
    const char *items = from->at;
    const size_t size = dsv4_round_up(count * item_bytes, ALIGNMENT);
    *from = (reader){items + size, from->left - size};
    return items;
}

static bool take_choice(reader *from, dsv4_buffer *choices)
{
    const choice_head *head = take(from, 1, sizeof *head);
    if (!head || head->finish_reason >= DSV4_COUNT(FINISH_REASONS))
        return false;
    dsv4_choice_record choice = {head->seed, FINISH_REASONS[head->finish_reason],
                                 .count = head->count};
    choice.tokens = take(from, head->count, sizeof *choice.tokens);
    choice.logprobs = take(from, head->count, sizeof *choice.logprobs);
    dsv4_buffer_append(choices, &choice, sizeof choice);
    return choice.tokens && choice.logprobs;
}

static bool take_request(reader *from, dsv4_buffer *choices, dsv4_request_record *out)
{
    const request_head *head = take(from, 1, sizeof *head);
    if (!head)
        return false;
    const char *custom_id = take(from, head->custom_id_size, 1);
    const int32_t *prompt = take(from, head->prompt_count, sizeof *prompt);
    for (uint64_t i = 0; i < head->choice_count; i++)
        if (!take_choice(from, choices))
            return false;
    *out = (dsv4_request_record){
        .index = head->index,
        .custom_id = head->has_custom_id ? custom_id : NULL,
        .custom_id_size = head->has_custom_id ? head->custom_id_size : 0,
        .status = head->status,
        .prompt = prompt,
        .prompt_count = head->prompt_count,
        .choices = (const void *)choices->data,
        .choice_count = head->choice_count,
    };
    if (from->left > 0)
        out->prompt_logprobs = take(from, head->prompt_count, sizeof(double));
    return custom_id && prompt && from->left == 0;
}

dsv4_status dsv4_record_decode(const void *bytes, size_t size, dsv4_buffer *choices,
                               dsv4_request_record *out, dsv4_error *err)
{
    reader from = {bytes, size};
    choices->size = 0;
    choices->failed = false;
    if (size % ALIGNMENT != 0 || !take_request(&from, choices, out))
        return DSV4_REFUSE(err, "it has a malformed record; delete it or choose another name");
    return choices->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}
