/* All in which the releases' chat formats differ, and the strings that they were trained on. */
#ifndef DSV4_IO_TEXT_DIALECT_H
#define DSV4_IO_TEXT_DIALECT_H

#include <stdbool.h>

#include "io/text/effort.h"
#include "io/text/python_json.h"

/* Added tokens, the same in every dialect. The bars are U+FF5C and the low blocks U+2581. */
#define DSV4_TOKEN_BOS "<｜begin▁of▁sentence｜>"
#define DSV4_TOKEN_EOS "<｜end▁of▁sentence｜>"
#define DSV4_TOKEN_USER "<｜User｜>"
#define DSV4_TOKEN_ASSISTANT "<｜Assistant｜>"
#define DSV4_TOKEN_REMINDER "<｜latest_reminder｜>"
#define DSV4_TOKEN_THINK "<think>"
#define DSV4_TOKEN_THINK_END "</think>"
#define DSV4_TOKEN_DSML "｜DSML｜"

/* Side jobs that the models were trained to do in place of a reply. */
typedef enum {
    DSV4_TASK_NONE,
    DSV4_TASK_ACTION,
    DSV4_TASK_QUERY,
    DSV4_TASK_AUTHORITY,
    DSV4_TASK_DOMAIN,
    DSV4_TASK_TITLE,
    DSV4_TASK_READ_URL,
    DSV4_TASK_COUNT,
} dsv4_task;

extern const char *const dsv4_task_tokens[DSV4_TASK_COUNT];

typedef struct {
    const char *tools_head, *tools_tail, *format_head;
    const char *calls_open, *calls_close;
    const char *invoke_open, *invoke_open_end, *invoke_close;
    const char *parameter_open, *parameter_string, *parameter_json, *parameter_close;
    const char *result_open, *result_close;
    bool has_namespaces;
} dsv4_tool_markup;

/* An opening that states the effort as a number. */
typedef struct {
    const char *head, *tail;
    int numbers[DSV4_EFFORT_MAX + 1]; /* that the named efforts stand for */
} dsv4_effort_scale;

/* Where DeepSeek's API words a prompt otherwise than the release's encoder script. */
typedef struct {
    dsv4_number_style numbers;
    const char *any_json;    /* all that the response format json_object says */
    const char *more_tools;  /* heads those of a later system message; or NULL */
    bool sorts_calls;        /* by their ids */
    bool closes_empty_calls; /* without an empty line */
} dsv4_api_wording;

typedef struct dsv4_dialect {
    const char *name;                         /* as in --chat-format */
    const struct dsv4_dialect *first_release; /* what "revision": "first" means; or NULL */

    /* A thinking prompt opens with one of these two. */
    const char *openings[DSV4_EFFORT_MAX + 1]; /* NULL: it has no such effort */
    const dsv4_effort_scale *scale;

    const dsv4_tool_markup *markup;
    const dsv4_api_wording *api;
    const char *system_token; /* or NULL. With one, system messages may come at any place */

    /* The rest is about the encoder's input. */
    const char *image_token; /* or NULL */
    bool has_developer_role;
    bool has_parts_in_any_role;   /* or else only a tool's result may be a list */
    bool takes_any_arguments;     /* or else JSON other than an object is refused */
    bool results_continue_answer; /* so the reasoning that led to the calls is kept */
} dsv4_dialect;

extern const dsv4_dialect dsv4_dialect_v4_preview; /* the first release */
extern const dsv4_dialect dsv4_dialect_v4;         /* 0731 and later */
extern const dsv4_dialect dsv4_dialect_v41;

/* Refuses an effort that the dialect lacks. */
dsv4_status dsv4_dialect_check_effort(const dsv4_dialect *dialect, dsv4_effort effort,
                                      dsv4_error *err);

#endif
