#include "io/text/prompt_flags.h"

#include <string.h>

#include "base/util.h"
#include "io/file.h"
#include "io/text/dialect_choice.h"
#include "io/text/encoder.h"
#include "io/text/python_json.h"
#include "io/text/unicode.h"

enum { FORMAT_AUTO, FORMAT_V4_PREVIEW, FORMAT_V4, FORMAT_V41 };
enum { REASONING_AUTO, REASONING_ON, REASONING_OFF };

#define FIELD(name) offsetof(dsv4_prompt_flags, name)

const dsv4_option dsv4_text_options[] = {
    {"-p, --prompt", "TEXT", "the prompt", DSV4_OPTION_TEXT, FIELD(text)},
    {"-f, --file", "FILE", "read the prompt from FILE; - is standard input", DSV4_OPTION_TEXT,
     FIELD(file)},
    {"--tokens", "FILE", "token ids, separated by white space or commas", DSV4_OPTION_TEXT,
     FIELD(tokens_file)},
    {"--raw", NULL, "take the text byte for byte, and add no markup", DSV4_OPTION_SWITCH,
     FIELD(raw)},
    {NULL},
};

const dsv4_option dsv4_messages_options[] = {
    {"--messages", "FILE", "a JSON conversation, such as an OpenAI request", DSV4_OPTION_TEXT,
     FIELD(messages_file)},
    {NULL},
};

const dsv4_option dsv4_chat_options[] = {
    {"-sys, --system-prompt", "TEXT", "the system message", DSV4_OPTION_TEXT, FIELD(system_text)},
    {"-sysf, --system-prompt-file", "FILE", "read the system message from FILE", DSV4_OPTION_TEXT,
     FIELD(system_file)},
    {"--chat-format", "auto|v4-preview|v4|v41", "v4 is 0731 and later; auto: the model's own",
     DSV4_OPTION_CHOICE, FIELD(chat_format)},
    {"-rea, --reasoning", "auto|on|off", "think first; auto: as the request says, else on",
     DSV4_OPTION_CHOICE, FIELD(reasoning)},
    {"--reasoning-effort", "LEVEL", "low, high, max, or 1 to 100 for V4.1; none turns thinking off",
     DSV4_OPTION_TEXT, FIELD(reasoning_effort)},
    {NULL},
};

typedef struct {
    const char *name;
    bool given;
} flag_use;

/* The name of the flag that was given, after `skip` others that were; or NULL. */
static const char *given_flag(const flag_use *flags, size_t count, size_t skip)
{
    for (size_t i = 0; i < count; i++)
        if (flags[i].given && skip-- == 0)
            return flags[i].name;
    return NULL;
}

static bool is_stdin(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static bool is_chat(const dsv4_prompt_flags *flags, dsv4_prompt_use use)
{
    return flags->messages_file ||
           (use != DSV4_PROMPT_TO_SCORE && !flags->raw && !flags->tokens_file);
}

static dsv4_status check_source(const dsv4_prompt_flags *flags, dsv4_prompt_use use,
                                dsv4_error *err)
{
    const flag_use sources[] = {{"-p", flags->text != NULL},
                                {"-f", flags->file != NULL},
                                {"--messages", flags->messages_file != NULL},
                                {"--tokens", flags->tokens_file != NULL}};
    const char *source = given_flag(sources, DSV4_COUNT(sources), 0);
    const char *second = given_flag(sources, DSV4_COUNT(sources), 1);
    if (!source)
        return DSV4_REFUSE(err, "no prompt; give -p TEXT, -f FILE%s or --tokens FILE",
                           use != DSV4_PROMPT_TO_SCORE ? ", --messages FILE" : "");
    if (second)
        return DSV4_REFUSE(err, "%s and %s both give the prompt; use one", source, second);
    if (flags->raw && !flags->text && !flags->file)
        return DSV4_REFUSE(err, "--raw applies to -p and -f, not to %s", source);
    return DSV4_OK;
}

static dsv4_status check_chat_flags(const dsv4_prompt_flags *flags, dsv4_error *err)
{
    if (flags->system_text && flags->system_file)
        return DSV4_REFUSE(err, "-sys and -sysf both give the system message; use one");
    if (!flags->reasoning_effort)
        return DSV4_OK;

    dsv4_effort effort;
    DSV4_TRY(dsv4_effort_parse(flags->reasoning_effort, &effort, err));
    const bool thinking = effort.level != DSV4_EFFORT_NONE;
    if (flags->reasoning == (thinking ? REASONING_OFF : REASONING_ON))
        return DSV4_REFUSE(err, "--reasoning-effort %s contradicts --reasoning %s",
                           flags->reasoning_effort, thinking ? "off" : "on");
    return DSV4_OK;
}

dsv4_status dsv4_prompt_check(const dsv4_prompt_flags *flags, dsv4_prompt_use use, dsv4_error *err)
{
    DSV4_TRY(check_source(flags, use, err));
    const flag_use chat_flags[] = {{"-sys", flags->system_text != NULL},
                                   {"-sysf", flags->system_file != NULL},
                                   {"--chat-format", flags->chat_format != FORMAT_AUTO},
                                   {"--reasoning", flags->reasoning != REASONING_AUTO},
                                   {"--reasoning-effort", flags->reasoning_effort != NULL}};
    const char *chat_flag = given_flag(chat_flags, DSV4_COUNT(chat_flags), 0);
    if (chat_flag && !is_chat(flags, use))
        return DSV4_REFUSE(err, "%s shapes a chat prompt, and has no meaning %s", chat_flag,
                           flags->tokens_file ? "with --tokens"
                           : flags->raw       ? "with --raw"
                                              : "for text to score");
    if (is_stdin(flags->system_file) && (is_stdin(flags->file) || is_stdin(flags->messages_file)))
        return DSV4_REFUSE(err, "standard input cannot give both the prompt and -sysf");
    return check_chat_flags(flags, err);
}

/* Passes `status` on, and says where a failure lies. */
static dsv4_status located(dsv4_status status, const char *place, dsv4_error *err)
{
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", is_stdin(place) ? "standard input" : place);
    return status;
}

/* Undoes what editors do to typed text: CRLF line ends, and a newline after the last line. */
static dsv4_status tidy_lines(dsv4_buffer *text, dsv4_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == '\0')
            return DSV4_REFUSE(err,
                               "offset %zu holds a NUL byte, so the file is binary or UTF-16; "
                               "save it as UTF-8",
                               i);
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    }
    text->size = kept > 0 && text->data[kept - 1] == '\n' ? kept - 1 : kept;
    text->data[text->size] = '\0';
    return DSV4_OK;
}

/* Takes the `text` of `flag` if there is one, or else the file's. The caller frees `out` always. */
static dsv4_status take_text(const char *flag, const char *text, const char *path, bool exact,
                             dsv4_buffer *out, dsv4_error *err)
{
    if (text)
        dsv4_buffer_append_text(out, text);
    else
        DSV4_TRY(dsv4_read_text(path, out, err));
    if (out->failed)
        return DSV4_NO_MEMORY(err);
    DSV4_TRY(located(dsv4_utf8_check(out->data, out->size, err), text ? flag : path, err));
    return text || exact ? DSV4_OK : located(tidy_lines(out, err), path, err);
}

/* The caller releases *out. */
static dsv4_status take_content(const char *flag, const char *text, const char *path, json_t **out,
                                dsv4_error *err)
{
    dsv4_buffer content = {0};
    dsv4_status status = take_text(flag, text, path, false, &content, err);
    *out = status == DSV4_OK ? json_stringn_nocheck(content.data, content.size) : NULL;
    if (status == DSV4_OK && !*out)
        status = DSV4_NO_MEMORY(err);
    dsv4_buffer_free(&content);
    return status;
}

static dsv4_status build_from_ids(const char *path, dsv4_tokens *out, dsv4_error *err)
{
    dsv4_buffer text = {0};
    DSV4_TRY(dsv4_read_text(path, &text, err));
    dsv4_status status = dsv4_tokens_parse(text.data, text.size, out, err);
    dsv4_buffer_free(&text);
    if (status == DSV4_OK && out->count == 0)
        status = DSV4_REFUSE(err, "there are no token ids in it");
    return located(status, path, err);
}

static dsv4_status build_from_text(const dsv4_prompt_flags *flags, const dsv4_tokenizer *tokenizer,
                                   dsv4_tokens *out, dsv4_error *err)
{
    dsv4_buffer text = {0};
    dsv4_status status = take_text("-p", flags->text, flags->file, flags->raw, &text, err);
    if (status == DSV4_OK) {
        dsv4_encoder encoder = {.tokenizer = tokenizer};
        dsv4_encoder_write_markup(&encoder, text.data, text.size);
        status = dsv4_encoder_finish(&encoder, out, err);
    }
    dsv4_buffer_free(&text);
    return status;
}

static dsv4_status read_question(const dsv4_prompt_flags *flags, const dsv4_dialect *dialect,
                                 dsv4_conversation *out, dsv4_error *err)
{
    json_t *content;
    DSV4_TRY(take_content("-p", flags->text, flags->file, &content, err));
    if (flags->file && json_string_length(content) == 0) {
        json_decref(content);
        return located(DSV4_REFUSE(err, "there is no text in it"), flags->file, err);
    }
    json_t *messages = json_pack("[{ssso}]", "role", "user", "content", content);
    if (!messages)
        return DSV4_NO_MEMORY(err);
    const dsv4_status status = dsv4_conversation_read(messages, dialect, false, out, err);
    json_decref(messages);
    return status;
}

static dsv4_status read_messages_file(const dsv4_prompt_flags *flags, const dsv4_dialect *dialect,
                                      dsv4_prompt_use use, dsv4_conversation *out, json_t **request,
                                      dsv4_error *err)
{
    const char *path = flags->messages_file;
    dsv4_buffer text = {0};
    DSV4_TRY(dsv4_read_text(path, &text, err));
    json_t *source = NULL;
    bool malformed;
    dsv4_status status = dsv4_utf8_check(text.data, text.size, err);
    if (status == DSV4_OK)
        status = dsv4_json_parse(text.data, text.size, &source, &malformed, err);
    if (status == DSV4_OK && flags->translate) {
        json_t *given = source;
        status = flags->translate(given, dialect, &source, err);
        json_decref(given);
    }
    if (status == DSV4_OK)
        status = dsv4_conversation_read(source, dialect, use == DSV4_PROMPT_TO_SHOW, out, err);
    if (status == DSV4_OK && json_is_object(source))
        *request = json_incref(source);
    json_decref(source);
    dsv4_buffer_free(&text);
    return located(status, path, err);
}

static dsv4_status apply_system_flags(const dsv4_prompt_flags *flags,
                                      dsv4_conversation *conversation, dsv4_error *err)
{
    if (!flags->system_text && !flags->system_file)
        return DSV4_OK;
    json_t *content;
    DSV4_TRY(take_content("-sys", flags->system_text, flags->system_file, &content, err));
    const dsv4_status status = dsv4_conversation_set_system(conversation, content, err);
    json_decref(content);
    return status;
}

static dsv4_status apply_reasoning_flags(const dsv4_prompt_flags *flags,
                                         dsv4_conversation *conversation, dsv4_error *err)
{
    if (flags->reasoning != REASONING_AUTO)
        conversation->thinking = flags->reasoning == REASONING_ON;
    if (!flags->reasoning_effort)
        return DSV4_OK;
    dsv4_effort effort;
    DSV4_TRY(dsv4_effort_parse(flags->reasoning_effort, &effort, err));
    if (effort.level != DSV4_EFFORT_NONE && !conversation->thinking)
        return DSV4_REFUSE(err,
                           "--reasoning-effort %s needs thinking, which the conversation "
                           "turns off; add --reasoning on",
                           flags->reasoning_effort);
    conversation->thinking = effort.level != DSV4_EFFORT_NONE;
    conversation->effort = conversation->thinking ? effort : (dsv4_effort){DSV4_EFFORT_DEFAULT};
    return DSV4_OK;
}

static dsv4_status choose_dialect(int format, const dsv4_tokenizer *tokenizer, const char *model,
                                  const dsv4_dialect **out, dsv4_error *err)
{
    static const dsv4_dialect *const DIALECTS[] = {[FORMAT_V4_PREVIEW] = &dsv4_dialect_v4_preview,
                                                   [FORMAT_V4] = &dsv4_dialect_v4,
                                                   [FORMAT_V41] = &dsv4_dialect_v41};
    if (format == FORMAT_AUTO)
        return dsv4_dialect_detect(model, tokenizer, out, err);
    *out = DIALECTS[format];
    return DSV4_OK;
}

static dsv4_status build_from_chat(const dsv4_prompt_flags *flags, dsv4_prompt_use use,
                                   const dsv4_tokenizer *tokenizer, const char *model,
                                   dsv4_prompt *out, dsv4_error *err)
{
    const dsv4_dialect *dialect;
    DSV4_TRY(choose_dialect(flags->chat_format, tokenizer, model, &dialect, err));
    dsv4_conversation conversation = {0};
    DSV4_TRY(flags->messages_file
                 ? read_messages_file(flags, dialect, use, &conversation, &out->request, err)
                 : read_question(flags, dialect, &conversation, err));
    if (flags->chat_format != FORMAT_AUTO)
        conversation.dialect = dialect; /* the flag beats "revision" */
    dsv4_status status = apply_system_flags(flags, &conversation, err);
    if (status == DSV4_OK)
        status = apply_reasoning_flags(flags, &conversation, err);
    if (status == DSV4_OK)
        status = dsv4_prompt_of_conversation(&conversation, tokenizer, out, err);
    dsv4_conversation_free(&conversation);
    return status;
}

dsv4_status dsv4_prompt_build(const dsv4_prompt_flags *flags, dsv4_prompt_use use,
                              const dsv4_tokenizer *tokenizer, const char *model, dsv4_prompt *out,
                              dsv4_error *err)
{
    *out = (dsv4_prompt){0};
    DSV4_TRY(dsv4_prompt_check(flags, use, err));
    if (!tokenizer && !flags->tokens_file)
        return DSV4_REFUSE(err, "the model has no tokenizer.json; add one, or use --tokens");

    dsv4_status status;
    if (flags->tokens_file)
        status = build_from_ids(flags->tokens_file, &out->tokens, err);
    else if (is_chat(flags, use))
        status = build_from_chat(flags, use, tokenizer, model, out, err);
    else
        status = build_from_text(flags, tokenizer, &out->tokens, err);
    return dsv4_prompt_conclude(status, tokenizer, out);
}

dsv4_status dsv4_chat_defaults_read(const dsv4_prompt_flags *flags, const dsv4_tokenizer *tokenizer,
                                    const char *model, dsv4_chat_defaults *out, dsv4_error *err)
{
    *out = (dsv4_chat_defaults){0};
    dsv4_conversation plain = {.thinking = true};
    DSV4_TRY(check_chat_flags(flags, err));
    DSV4_TRY(apply_reasoning_flags(flags, &plain, err));
    out->thinking = plain.thinking;
    out->effort = plain.effort;
    if (flags->system_text || flags->system_file)
        DSV4_TRY(take_content("-sys", flags->system_text, flags->system_file, &out->system, err));
    DSV4_TRY(choose_dialect(flags->chat_format, tokenizer, model, &out->dialect, err));
    /* Names are checked with each request, which may pick a release or an effort of its own. */
    if (out->effort.level != DSV4_EFFORT_NUMBER)
        return DSV4_OK;
    return dsv4_dialect_check_effort(out->dialect, out->effort, err);
}
