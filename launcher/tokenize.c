/* dsv4 tokenize: prints the ids that dsv4-rank would feed the model for the same flags. */
#include <inttypes.h>

#include "base/util.h"
#include "io/text/prompt_flags.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "launcher/model_tokenizer.h"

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
    const dsv4_option_group groups[] = {
        {"General", dsv4_tokenizer_options, &flags},
        {"Prompt", dsv4_text_options, &prompt_flags},
        {"Chat", dsv4_messages_options, &prompt_flags},
        {NULL, dsv4_chat_options, &prompt_flags},
    };
    DSV4_TRY(dsv4_take_flags(groups, DSV4_COUNT(groups), count, args, err));
    if (!flags.help)
        return print_ids(flags.model, &prompt_flags, err);
    puts("Usage: dsv4 tokenize [-m PATH] -p TEXT | -f FILE | --messages FILE | --tokens FILE\n\n"
         "Prints the prompt's token ids on one line. Text is a user's message, unless --raw.");
    dsv4_options_print(groups, DSV4_COUNT(groups), stdout);
    return DSV4_OK;
}
