/* dsv4 parse: prints the choice that a server would make of a model's raw text, and checks that
 * against a schema. */
#include "base/log.h"
#include "base/util.h"
#include "io/text/prompt_flags.h"
#include "launcher/commands.h"
#include "launcher/conformity.h"
#include "launcher/flags.h"
#include "launcher/model_tokenizer.h"
#include "rank/api/openai/answer.h"
#include "rank/api/openai/message_json.h"
#include "rank/api/schema_flags.h"

#define FIELD(name) offsetof(dsv4_prompt_flags, name)

static const dsv4_option OPTIONS[] = {
    {"-f, --file", "FILE", "the model's text, byte for byte; - is standard input", DSV4_OPTION_TEXT,
     FIELD(file)},
    {"--tokens", "FILE", "its token ids instead", DSV4_OPTION_TEXT, FIELD(tokens_file)},
    {"-rea, --reasoning", "auto|on|off", "whether the prompt ended in <think>; auto is on",
     DSV4_OPTION_CHOICE, FIELD(reasoning)},
    {"--chat-format", "auto|v4-preview|v4|v41", "v4 is 0731 and later; auto: the model's own",
     DSV4_OPTION_CHOICE, FIELD(chat_format)},
    {NULL},
};

/* An editor's newline after the end token is no loss. */
static void warn_of_rest(const dsv4_tokens *tokens, size_t used, const dsv4_tokenizer *tokenizer)
{
    for (size_t i = used; i < tokens->count; i++) {
        size_t size;
        const char *bytes = dsv4_tokenizer_bytes(tokenizer, tokens->ids[i], &size);
        for (size_t j = 0; j < size; j++)
            if (bytes[j] != '\n' && bytes[j] != '\r') {
                dsv4_log("warning: the text after the end token is no part of the reply");
                return;
            }
    }
}

static dsv4_status parse(const dsv4_tokens *tokens, const dsv4_tokenizer *tokenizer,
                         dsv4_parsed_reply *reply, dsv4_error *err)
{
    const int32_t end_token = dsv4_tokenizer_find(tokenizer, DSV4_TOKEN_EOS);
    bool has_ended = false;
    size_t used = 0;
    for (size_t size; used < tokens->count && !has_ended; used++) {
        const int32_t token = tokens->ids[used];
        dsv4_tokenizer_bytes(tokenizer, token, &size);
        if (size == 0)
            return DSV4_REFUSE(err, "the tokenizer lacks the id %d, at position %zu", token, used);
        has_ended = token == end_token;
        DSV4_TRY(dsv4_parsed_reply_add(reply, token, has_ended, err));
    }
    warn_of_rest(tokens, used, tokenizer);
    has_ended |= reply->parser.form.is_literal; /* it has been found whole */
    return dsv4_parsed_reply_finish(reply, has_ended ? DSV4_FINISH_END_TOKEN : DSV4_FINISH_LENGTH,
                                    err);
}

static dsv4_status print_choice(const dsv4_parsed_reply *reply, dsv4_error *err)
{
    json_t *choice =
        json_pack("{si, so, ss}", "index", 0, "message", dsv4_message_json(reply, "parsed", 0),
                  "finish_reason", dsv4_openai_reason(dsv4_parsed_reply_reason(reply)));
    dsv4_buffer line = {0};
    if (choice)
        dsv4_json_print_line(choice, &line);
    const bool is_made = choice && !line.failed;
    if (is_made)
        fputs(line.data, stdout);
    dsv4_buffer_free(&line);
    json_decref(choice);
    return is_made ? DSV4_OK : DSV4_NO_MEMORY(err);
}

/* Unless -rea says, the text is the answer alone if it can be, or has no </think>. */
static dsv4_status check(const dsv4_prompt_flags *flags, dsv4_grammar *grammar,
                         dsv4_written_reply *reply, dsv4_error *err)
{
    const int32_t think_end = dsv4_tokenizer_find(reply->tokenizer, DSV4_TOKEN_THINK_END);
    bool may_reason = false;
    for (size_t i = 0; i < reply->tokens->count && !flags->reasoning; i++)
        may_reason |= reply->tokens->ids[i] == think_end;
    reply->in_reasoning &= flags->reasoning != 0;
    dsv4_status status = dsv4_check_conformity(grammar, *reply, err);
    if (status != DSV4_OK && may_reason) {
        reply->in_reasoning = true;
        status = dsv4_check_conformity(grammar, *reply, err);
    }
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", flags->file ? flags->file : flags->tokens_file);
    return status;
}

static dsv4_status parse_file(const dsv4_prompt_flags *flags, dsv4_grammar *grammar,
                              const dsv4_tokenizer *tokenizer, const char *model, dsv4_error *err)
{
    dsv4_chat_defaults chat;
    DSV4_TRY(dsv4_chat_defaults_read(flags, tokenizer, model, &chat, err));
    const dsv4_prompt_flags source = {
        .file = flags->file, .tokens_file = flags->tokens_file, .raw = flags->file != NULL};
    dsv4_prompt text;
    DSV4_TRY(dsv4_prompt_build(&source, DSV4_PROMPT_TO_SHOW, tokenizer, model, &text, err));
    dsv4_written_reply written = {tokenizer, &text.tokens, source.raw, chat.thinking};
    dsv4_status status = grammar ? check(flags, grammar, &written, err) : DSV4_OK;
    dsv4_parsed_reply reply = dsv4_parsed_reply_start(
        dsv4_transcript_start(tokenizer, written.in_reasoning, NULL), chat.dialect,
        (dsv4_reply_form){.is_literal = grammar != NULL}, false);
    if (status == DSV4_OK)
        status = parse(&text.tokens, tokenizer, &reply, err);
    if (status == DSV4_OK)
        status = print_choice(&reply, err);
    dsv4_parsed_reply_free(&reply);
    dsv4_prompt_free(&text);
    return status;
}

/* *out is NULL if there is no schema. */
static dsv4_status compile(dsv4_schema_flags *flags, dsv4_grammar **out, dsv4_error *err)
{
    dsv4_constraint constraint = {0};
    dsv4_status status = dsv4_schema_flags_read(flags, &constraint.answer, err);
    if (status == DSV4_OK && dsv4_constrains(&constraint))
        status = dsv4_constraint_compile(&constraint, out, err);
    json_decref(flags->schema);
    return status;
}

dsv4_status dsv4_parse_command(int count, char *const *args, dsv4_error *err)
{
    dsv4_tokenizer_flags general = {0};
    dsv4_prompt_flags flags = {0};
    dsv4_schema_flags schema = {0};
    const dsv4_option_group groups[] = {
        {"General", dsv4_tokenizer_options, &general},
        {"Reply", OPTIONS, &flags},
        {NULL, dsv4_schema_options, &schema},
    };
    DSV4_TRY(dsv4_take_flags(groups, DSV4_COUNT(groups), count, args, err));
    if (general.help) {
        puts("Usage: dsv4 parse [-m PATH] [-rea on|off] [-jf SCHEMA] -f FILE | --tokens FILE\n\n"
             "Prints the OpenAI choice for a model's raw text: its reasoning, content and tool "
             "calls.\nText without the end token counts as cut off by the length.\n"
             "With a schema, the status is 1 for a reply that it does not allow, and 2 if the "
             "schema is refused.");
        dsv4_options_print(groups, DSV4_COUNT(groups), stdout);
        return DSV4_OK;
    }
    if (!flags.file == !flags.tokens_file)
        return DSV4_REFUSE(err, "give the reply with either -f FILE or --tokens FILE");
    dsv4_path model;
    dsv4_tokenizer *tokenizer;
    DSV4_TRY(dsv4_load_model_tokenizer(general.model, &model, &tokenizer, err));
    dsv4_grammar *grammar = NULL;
    dsv4_status status = compile(&schema, &grammar, err);
    if (status == DSV4_OK)
        status = parse_file(&flags, grammar, tokenizer, model.text, err);
    dsv4_grammar_release(grammar);
    dsv4_tokenizer_free(tokenizer);
    return status;
}
