/* One choice of a streamed answer, as the elements of `choices` in OpenAI's chunks. Joined, they
 * say what dsv4_response_body does. */
#ifndef DSV4_RANK_API_OPENAI_DELTAS_H
#define DSV4_RANK_API_OPENAI_DELTAS_H

#include "rank/api/openai/response.h"

/* Set `choice`, `index` and `id`, and zero the rest. */
typedef struct {
    const dsv4_choice *choice;
    size_t index;
    const char *id; /* the answer's; borrowed */
    dsv4_parsed_reply reply;
    bool has_begun;
    size_t sent_reasoning, sent_content, text_offset;
    size_t sent_calls, sent_arguments; /* the second: bytes of the last call's */
    size_t sent_logprobs;
    dsv4_buffer held_logprobs; /* dsv4_logprobs of a chat's tokens whose part is not yet known */
} dsv4_deltas;

/* These append to the array `out`. The first reads nothing of the choice that changes while it is
 * drawn; `logprobs` counts only if the request shows them. The second is for a finished choice. */
dsv4_status dsv4_deltas_add(dsv4_deltas *deltas, int32_t token, bool is_end_token,
                            const dsv4_logprobs *logprobs, json_t *out, dsv4_error *err);
dsv4_status dsv4_deltas_finish(dsv4_deltas *deltas, json_t *out, dsv4_error *err);

void dsv4_deltas_free(dsv4_deltas *deltas);

#endif
