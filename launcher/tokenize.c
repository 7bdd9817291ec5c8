/* dsv4 tokenize: prints the ids that dsv4-rank would feed the model for the same flags. */
#include <inttypes.h>

#include "base/util.h"
#include "io/text/prompt_flags.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "launcher/model_tokenizer.h"
#include "rank/api/anthropic/request.h"
#include "rank/api/responses/request.h"

static const dsv4_option API_OPTIONS[] = {
    {"--api", "chat|messages|responses", "whose body --messages has [chat]", DSV4_OPTION_CHOICE, 0},
    {0},
};

static dsv4_status of_messages(json_t *body, const dsv4_dialect *dialect, json_t **out,
                               dsv4_error *err)
{
    return dsv4_messages_translate(body, (dsv4_translation){dialect}, out, NULL, err);
}

static dsv4_status of_responses(json_t *body, const dsv4_dialect *dialect, json_t **out,
                                dsv4_error *err)
{
    json_t *notes;
    const dsv4_status status =
        dsv4_responses_translate(body, (dsv4_translation){dialect}, out, &notes, err);
    json_decref(notes);
    return status;
}

static dsv4_status print_ids(const char *given, const dsv4_prompt_flags *flags, dsv4_error *err)
{
    dsv4_path model = {0};
    dsv4_tokenizer *tokenizer = NULL;
    DSV4_TRY(dsv4_prompt_check(flags, DSV4_PROMPT_TO_SHOW, err));
    if (given || !flags->tokens_file)
        DSV4_TRY(
            dsv4_load_model_tokenizer(given, &model, flags->tokens_file ? NULL : &tokenizer, err));

    dsv4_prompt prompt;
    const dsv4_status status =
        dsv4_prompt_build(flags, DSV4_PROMPT_TO_SHOW, tokenizer, model.text, &prompt, err);
    dsv4_tokenizer_free(tokenizer);
    if (status != DSV4_OK)
        return status;
    for (size_t i = 0; i < prompt.tokens.count; i++)
        printf("%s%" PRId32, i > 0 ? " " : "", prompt.tokens.ids[i]);
    putchar('\n');
    dsv4_prompt_free(&prompt);
    return DSV4_OK;
}

dsv4_status dsv4_tokenize_command(int count, char *const *args, dsv4_error *err)
{
    dsv4_tokenizer_flags flags = {0};
    dsv4_prompt_flags prompt_flags = {0};
    int api = 0;
    const dsv4_option_group groups[] = {
        {"General", dsv4_tokenizer_options, &flags},
        {"Prompt", dsv4_text_options, &prompt_flags},
        {"Chat", dsv4_messages_options, &prompt_flags},
        {NULL, API_OPTIONS, &api},
        {NULL, dsv4_chat_options, &prompt_flags},
    };
    DSV4_TRY(dsv4_take_flags(groups, DSV4_COUNT(groups), count, args, err));
    prompt_flags.translate = api == 1 ? of_messages : api == 2 ? of_responses : NULL;
    if (prompt_flags.translate && !prompt_flags.messages_file && !flags.help)
        return DSV4_REFUSE(err, "--api says what --messages FILE holds; give that too");
    if (!flags.help)
        return print_ids(flags.model, &prompt_flags, err);
    puts("Usage: dsv4 tokenize [-m PATH] -p TEXT | -f FILE | --messages FILE | --tokens FILE\n\n"
         "Prints the prompt's token ids on one line. Text is a user's message, unless --raw.");
    dsv4_options_print(groups, DSV4_COUNT(groups), stdout);
    return DSV4_OK;
}
