/* The fields in which a request asks for the form of its answer: OpenAI's, vLLM's and llama.cpp's.
 */
#ifndef DSV4_RANK_API_OPENAI_FORMAT_H
#define DSV4_RANK_API_OPENAI_FORMAT_H

#include "rank/sample/constrain/constraint.h"

/* Sets *format, which borrows from the body, if that says anything on it. `body` may be NULL. */
dsv4_status dsv4_take_answer_format(const json_t *body, dsv4_answer_format *format,
                                    dsv4_error *err);

#endif
