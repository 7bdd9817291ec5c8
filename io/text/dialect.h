/* The fixed strings of the chat format, exactly as each release was trained on them. */
#ifndef DSV4_IO_TEXT_DIALECT_H
#define DSV4_IO_TEXT_DIALECT_H

#include "io/text/conversation.h"

/* Added tokens, the same in every dialect. The bars are U+FF5C and the low blocks U+2581. */
#define DSV4_TOKEN_BOS "<｜begin▁of▁sentence｜>"
#define DSV4_TOKEN_EOS "<｜end▁of▁sentence｜>"
#define DSV4_TOKEN_USER "<｜User｜>"
#define DSV4_TOKEN_ASSISTANT "<｜Assistant｜>"
#define DSV4_TOKEN_REMINDER "<｜latest_reminder｜>"
#define DSV4_TOKEN_THINK "<think>"
#define DSV4_TOKEN_THINK_END "</think>"
#define DSV4_TOKEN_DSML "｜DSML｜"

extern const char *const dsv4_task_tokens[DSV4_TASK_COUNT];

typedef struct {
    const char *tools_head, *tools_tail, *format_head;
    const char *calls_open, *calls_close;
    const char *invoke_open, *invoke_open_end, *invoke_close;
    const char *parameter_open, *parameter_string, *parameter_json, *parameter_close;
    const char *result_open, *result_close;
} dsv4_tool_markup;

typedef struct {
    const char *name;                          /* as in --chat-format */
    const char *openings[DSV4_EFFORT_MAX + 1]; /* when thinking; NULL: it has no such effort */
    const dsv4_tool_markup *markup;
} dsv4_dialect;

extern const dsv4_dialect dsv4_dialect_v4_preview; /* the first release */
extern const dsv4_dialect dsv4_dialect_v4;         /* 0731 and later */

/* Tells the releases apart by the encoder script that ships with the weights, since their
 * configurations do not. Without a folder (NULL) or a script, it is v4. */
dsv4_status dsv4_dialect_detect(const char *model_folder, const dsv4_dialect **out,
                                dsv4_error *err);

#endif
