/* Turns a reply's tokens into reasoning and answer as they come, and finds stop strings. */
#ifndef DSV4_RANK_API_TRANSCRIPT_H
#define DSV4_RANK_API_TRANSCRIPT_H

#include "io/text/detokenizer.h"
#include "io/text/prompt.h"
#include "rank/api/stop_strings.h"

typedef struct {
    dsv4_buffer reasoning, answer;
    dsv4_stop_scan stop; /* of the answer, which ends before a stop string that is found */

    dsv4_detokenizer stream;
    bool in_reasoning;
    int32_t think_end;
    size_t lead_in;    /* bytes at the start of the answer, which `stop` does not count */
    size_t min_tokens; /* the text of earlier tokens joins the lead-in */
    size_t tokens;
    size_t settled; /* bytes of the answer that can be no part of a stop string */
} dsv4_transcript;

/* Without a tokenizer there is no text. `stop_strings` is borrowed, and may be NULL. */
dsv4_transcript dsv4_transcript_start(const dsv4_tokenizer *tokenizer, bool in_reasoning,
                                      const json_t *stop_strings);

/* Before the first token. Stop strings are not looked for in it. */
void dsv4_transcript_lead_in(dsv4_transcript *transcript, const dsv4_prompt *prompt);

/* An end token has no text. */
dsv4_status dsv4_transcript_add(dsv4_transcript *transcript, int32_t token, bool is_end_token,
                                dsv4_error *err);

dsv4_status dsv4_transcript_finish(dsv4_transcript *transcript, dsv4_error *err);
void dsv4_transcript_free(dsv4_transcript *transcript);

#endif
