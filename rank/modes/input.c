#include "rank/modes/input.h"

#include <unistd.h>

#include "base/log.h"
#include "rank/api/admission.h"

/* With --tokens it would only turn the reply into text, and the file cannot be mended by hand. */
static dsv4_status load_embedded_tokenizer(const char *path, bool needed, dsv4_tokenizer **out,
                                           dsv4_error *err)
{
    const dsv4_status status = dsv4_tokenizer_load_gguf(path, out, err);
    if (status != DSV4_BAD_INPUT)
        return status;
    if (needed) {
        dsv4_error_append(err, "; give token ids with --tokens");
        return status;
    }
    dsv4_log("note: going on without a tokenizer: %s", err->message);
    return DSV4_OK;
}

dsv4_status dsv4_input_tokenizer(const dsv4_checkpoint *checkpoint, bool needed,
                                 dsv4_tokenizer **out, dsv4_error *err)
{
    if (checkpoint->format == DSV4_FORMAT_GGUF)
        return load_embedded_tokenizer(checkpoint->path.text, needed, out, err);
    if (checkpoint->synthetic)
        return needed
                   ? DSV4_REFUSE(err,
                                 "a synthetic model has no tokenizer; it serves bench and check, "
                                 "and generate and score with --tokens")
                   : DSV4_OK;
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(checkpoint->path.text, "tokenizer.json", &path, err));
    if (access(path.text, F_OK) == 0)
        return dsv4_tokenizer_load(path.text, out, err);
    if (!needed)
        return DSV4_OK;
    return DSV4_REFUSE_UNOPENED(path.text, "add it, or give token ids with --tokens", err);
}

dsv4_status dsv4_input_read(const dsv4_executor *executor, const dsv4_prompt_flags *flags,
                            dsv4_prompt_use use, dsv4_input *out, dsv4_error *err)
{
    const dsv4_checkpoint *checkpoint = &executor->checkpoint;
    if (!flags->tokens_file || use != DSV4_PROMPT_TO_SCORE)
        DSV4_TRY(dsv4_input_tokenizer(checkpoint, !flags->tokens_file, &out->tokenizer, err));
    DSV4_TRY(
        dsv4_prompt_build(flags, use, out->tokenizer, checkpoint->path.text, &out->prompt, err));
    return dsv4_check_prompt(&out->prompt.tokens, &checkpoint->config, executor->context, err);
}

void dsv4_input_free(dsv4_input *input)
{
    dsv4_prompt_free(&input->prompt);
    dsv4_tokenizer_free(input->tokenizer);
    input->tokenizer = NULL;
}
