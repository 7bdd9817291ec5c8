/* The fields of a request's body: one table for generate, batch and serve. */
#ifndef DSV4_RANK_API_OPENAI_FIELDS_H
#define DSV4_RANK_API_OPENAI_FIELDS_H

#include "rank/api/sampling_flags.h"

/* Refuses a field that would change the answer and is not honoured, or is misspelt. In all of these
 * `body` may be NULL. */
dsv4_status dsv4_check_fields(const json_t *body, bool is_chat, dsv4_error *err);

/* Refuses a field of a batch line that belongs in its body. */
dsv4_status dsv4_check_outer_fields(const json_t *line, dsv4_error *err);

/* Logs each field that is not known, once in a process. `place` follows the message. */
void dsv4_name_unknown_fields(const json_t *body, const char *place);

/* Fills the unset numbers and switches from the body, and borrows its tables. */
dsv4_status dsv4_take_sampling_fields(const json_t *body, dsv4_sampling_flags *flags,
                                      dsv4_error *err);

/* Unsets the flags that the body has fields for, so that those win. */
void dsv4_yield_to_request(const json_t *body, dsv4_sampling_flags *flags);

#endif
