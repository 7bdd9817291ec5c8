/* From the prompt flags, which dsv4-rank and `dsv4 tokenize` share, to token ids. */
#ifndef DSV4_IO_TEXT_PROMPT_FLAGS_H
#define DSV4_IO_TEXT_PROMPT_FLAGS_H

#include "base/options.h"
#include "io/text/prompt.h"

/* Zero-initialised, it holds the defaults. */
typedef struct {
    const char *text, *file, *messages_file, *tokens_file; /* at most one */
    bool raw;
    const char *system_text, *system_file;
    int chat_format; /* auto|v4-preview|v4|v41 */
    int reasoning;   /* auto|on|off */
    const char *reasoning_effort;
    /* Optional: makes a chat completion's body, which the caller releases, of another API's. */
    dsv4_status (*translate)(json_t *body, const dsv4_dialect *dialect, json_t **out,
                             dsv4_error *err);
} dsv4_prompt_flags;

/* Tables whose target is a dsv4_prompt_flags. */
extern const dsv4_option dsv4_text_options[];     /* -p, -f, --tokens, --raw */
extern const dsv4_option dsv4_messages_options[]; /* --messages */
extern const dsv4_option dsv4_chat_options[];     /* the rest */

typedef enum {
    DSV4_PROMPT_TO_ANSWER, /* text is a user's message, unless --raw */
    DSV4_PROMPT_TO_SHOW,   /* likewise, but no model will run, so an image may become its token */
    DSV4_PROMPT_TO_SCORE,  /* text gets no chat markup */
} dsv4_prompt_use;

/* Refuses flags that conflict or have no meaning together. It reads no file, so a program can call
 * it before it loads anything; dsv4_prompt_build calls it too. */
dsv4_status dsv4_prompt_check(const dsv4_prompt_flags *flags, dsv4_prompt_use use, dsv4_error *err);

/* `tokenizer` may be NULL for --tokens. `model`, a folder or GGUF file, serves --chat-format auto,
 * and may be NULL. Empty text without chat markup gives no tokens, and ids from --tokens are not
 * checked against a vocabulary. The caller frees `out`; on failure it is left empty. */
dsv4_status dsv4_prompt_build(const dsv4_prompt_flags *flags, dsv4_prompt_use use,
                              const dsv4_tokenizer *tokenizer, const char *model, dsv4_prompt *out,
                              dsv4_error *err);

/* For many requests, to which the flags of dsv4_chat_options are only defaults. The caller releases
 * out->system whether or not this succeeds. */
dsv4_status dsv4_chat_defaults_read(const dsv4_prompt_flags *flags, const dsv4_tokenizer *tokenizer,
                                    const char *model, dsv4_chat_defaults *out, dsv4_error *err);

#endif
