/* Tells a reply's reasoning, content and tool calls apart as its tokens come, and which tokens
 * spell which part. Whole answers and streams are both made from it, and so cannot differ. */
#ifndef DSV4_RANK_API_PARSED_REPLY_H
#define DSV4_RANK_API_PARSED_REPLY_H

#include "io/text/reply_parser.h"
#include "rank/api/transcript.h"
#include "rank/sample/reply.h"

enum { DSV4_CONTROL_TOKENS = 8 };

typedef struct {
    dsv4_transcript transcript;
    const dsv4_dialect *dialect; /* NULL for raw text, which is all content */
    bool has_reasoning, makes_one_call;
    dsv4_reply_parser parser;
    size_t reasoning_tokens;
    dsv4_finish finish;

    /* Of a chat: a byte for each of the first tokens, its dsv4_reply_part; for all of them once it
     * is finished. A token belongs to a part if any of its text does. */
    dsv4_buffer token_parts;

    /* The rest is private. */
    int32_t controls[DSV4_CONTROL_TOKENS], markup;
    dsv4_buffer tokens; /* where each one's text is */
    size_t parsed_tokens, parsed_bytes, run;
} dsv4_parsed_reply;

/* Takes over `transcript`, which has had no tokens yet. The caller frees the result. */
dsv4_parsed_reply dsv4_parsed_reply_start(dsv4_transcript transcript, const dsv4_dialect *dialect,
                                          dsv4_reply_form form, bool makes_one_call);
dsv4_status dsv4_parsed_reply_add(dsv4_parsed_reply *reply, int32_t token, bool is_end_token,
                                  dsv4_error *err);
dsv4_status dsv4_parsed_reply_finish(dsv4_parsed_reply *reply, dsv4_finish finish, dsv4_error *err);
void dsv4_parsed_reply_free(dsv4_parsed_reply *reply); /* a zeroed one is allowed */

/* What is certain so far. These only grow. */
dsv4_span dsv4_parsed_reply_content(const dsv4_parsed_reply *reply);
size_t dsv4_parsed_reply_call_count(const dsv4_parsed_reply *reply);

typedef struct {
    size_t index;
    dsv4_span space, name, arguments; /* the first may be empty, and the last unfinished */
} dsv4_parsed_call;

dsv4_parsed_call dsv4_parsed_reply_call(const dsv4_parsed_reply *reply, size_t index);

typedef enum { DSV4_REASON_STOP, DSV4_REASON_LENGTH, DSV4_REASON_CALLS } dsv4_reason;

/* Why a finished reply ended, as a client should see it. */
dsv4_reason dsv4_parsed_reply_reason(const dsv4_parsed_reply *reply);

#endif
