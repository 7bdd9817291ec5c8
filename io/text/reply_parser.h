/* Tells a reply's reasoning, content and tool calls apart as its text comes. It recovers a call
 * from slips in the markup where the name and the arguments are clear. Its results only grow, and
 * do not depend on how the text is cut up. Time is linear in the text. */
#ifndef DSV4_IO_TEXT_REPLY_PARSER_H
#define DSV4_IO_TEXT_REPLY_PARSER_H

#include "io/text/block_reader.h"

typedef enum { DSV4_PART_NONE, DSV4_PART_REASONING, DSV4_PART_CONTENT } dsv4_reply_part;

/* A stretch of the text that went to the reasoning or the content. */
typedef struct {
    size_t begin, end;
    dsv4_reply_part part;
} dsv4_reply_run;

typedef enum {
    DSV4_IN_TEXT,
    DSV4_IN_CALL, /* between its tags */
    DSV4_IN_VALUE,
    DSV4_IN_QUOTED_CALL, /* a value holds a call, so no later tag can be trusted */
} dsv4_reply_place;

/* What a constraint has made sure of. Zero-initialised, there was none. All is borrowed. */
typedef struct {
    /* The functions on offer, or NULL. With them a block that the token opens is well formed. A
     * call outside one has not been checked, and is kept only if its tool is not strict. */
    const json_t *tools;
    const char *calls_open;
    bool has_open_block; /* the text starts with that opener */
    bool is_literal;     /* there is no such call, and the content is all that it seems */
} dsv4_reply_form;

/* Set the first two, and zero the rest. */
typedef struct {
    bool in_reasoning;
    dsv4_reply_form form;
    dsv4_buffer reasoning, content;
    dsv4_tool_calls calls;
    dsv4_buffer runs;     /* dsv4_reply_run, in order */
    bool ends_with_block; /* only white space follows the block's closer */

    dsv4_buffer text; /* all that has come */
    size_t settled;   /* so much of it has gone to its part, or has been dropped */

    /* The rest is the parser's own. settled <= certain <= read. */
    size_t certain; /* up to here the text is no markup, whatever follows */
    size_t read;
    dsv4_reply_place place;
    bool in_block, follows_tag;
    bool is_in_checked_block, has_left_reasoning; /* by a call, and </think> has not come */
    size_t markup_end;                            /* of the last token, or 0 */
    dsv4_block_reader block;
    struct {
        bool is_doubted; /* its closer may be a part of a value, or a parameter's misspelt one */
        bool may_be_over, is_over;
    } call;
    struct {
        size_t key, key_size;  /* in the text */
        bool has_token;        /* its opener had */
        bool has_plain_closer; /* which is held back, as the real one may yet come */
    } value;
} dsv4_reply_parser;

/* `text` is whole UTF-8 characters, and may hold NUL. */
void dsv4_reply_parser_add(dsv4_reply_parser *parser, dsv4_span text);

/* For the DSML token itself. */
void dsv4_reply_parser_add_markup(dsv4_reply_parser *parser, dsv4_span text);

/* For a token such as <think>, which is text in the reasoning or a value, and dropped elsewhere. */
void dsv4_reply_parser_add_control(dsv4_reply_parser *parser, dsv4_span text);

/* For the </think> that the prompt's <think> awaits. A call may have ended the reasoning before. */
void dsv4_reply_parser_end_reasoning(dsv4_reply_parser *parser);

/* If the reply `is_cut` off, and not ended by the model, an open call stays unfinished. */
void dsv4_reply_parser_finish(dsv4_reply_parser *parser, bool is_cut);

/* Whether memory has run out. The results are then not to be used. */
bool dsv4_reply_parser_failed(const dsv4_reply_parser *parser);

void dsv4_reply_parser_free(dsv4_reply_parser *parser);

#endif
