/* Reads the tokenizer that a GGUF file carries in its keys. */
#include <stdlib.h>

#include "io/text/tokenizer.h"
#include "io/weights/gguf.h"

#define KEY(name) "tokenizer.ggml." name

enum { CONTROL_TOKEN = 3, USER_DEFINED_TOKEN = 4, UNUSED_TOKEN = 5 };

/* The file names its splitting rules and does not spell them. Two names stand for DeepSeek's. */
static dsv4_status check_settings(const dsv4_gguf *gguf, dsv4_error *err)
{
    const dsv4_gguf_text model = dsv4_gguf_find_text(gguf, KEY("model"));
    const dsv4_gguf_text pre = dsv4_gguf_find_text(gguf, KEY("pre"));
    if (dsv4_gguf_find(gguf, KEY("tokens")).count == 0)
        return DSV4_REFUSE(err, "it has no tokenizer");
    if (!dsv4_gguf_text_is(model, "gpt2"))
        return DSV4_REFUSE(err, KEY("model") " is '%.*s', but DeepSeek's is gpt2",
                           DSV4_GGUF_SHOWN(model));
    if (!dsv4_gguf_text_is(pre, "joyai-llm") && !dsv4_gguf_text_is(pre, "deepseek-v3"))
        return DSV4_REFUSE(err, KEY("pre") " is '%.*s', but DeepSeek's is joyai-llm or deepseek-v3",
                           DSV4_GGUF_SHOWN(pre));
    return DSV4_OK;
}

static dsv4_status read_tokens(const dsv4_gguf *gguf, dsv4_vocabulary *out, dsv4_error *err)
{
    dsv4_gguf_value tokens = dsv4_gguf_find(gguf, KEY("tokens"));
    dsv4_gguf_value types = dsv4_gguf_find(gguf, KEY("token_type"));
    if (tokens.count > DSV4_MAX_VOCABULARY)
        return DSV4_REFUSE(err, "more than %d tokens", DSV4_MAX_VOCABULARY);
    if (types.count != tokens.count)
        return DSV4_REFUSE(err, KEY("token_type") " has %zu entries for %zu tokens", types.count,
                           tokens.count);
    out->token_count = tokens.count;
    out->tokens = calloc(out->token_count + 1, sizeof *out->tokens);
    if (!out->tokens)
        return DSV4_NO_MEMORY(err);
    for (size_t id = 0; id < out->token_count; id++) {
        dsv4_gguf_text text;
        double type;
        if (!dsv4_gguf_next_text(&tokens, &text) || !dsv4_gguf_next_number(&types, &type))
            return DSV4_REFUSE(err, KEY("tokens") " must be strings, and their types numbers");
        out->tokens[id].spelling = (dsv4_spelling){text.data, type == UNUSED_TOKEN ? 0 : text.size};
        out->tokens[id].added = type == CONTROL_TOKEN || type == USER_DEFINED_TOKEN;
    }
    return DSV4_OK;
}

static dsv4_status read_merges(const dsv4_gguf *gguf, dsv4_vocabulary *out, dsv4_error *err)
{
    dsv4_gguf_value merges = dsv4_gguf_find(gguf, KEY("merges"));
    if (!merges.at)
        return DSV4_REFUSE(err, KEY("merges") " is missing");
    if (merges.count > DSV4_MAX_VOCABULARY)
        return DSV4_REFUSE(err, "more than %d merges", DSV4_MAX_VOCABULARY);
    out->merge_count = merges.count;
    out->merges = calloc(out->merge_count + 1, sizeof *out->merges);
    if (!out->merges)
        return DSV4_NO_MEMORY(err);
    for (size_t rank = 0; rank < out->merge_count; rank++) {
        dsv4_gguf_text text;
        if (!dsv4_gguf_next_text(&merges, &text) ||
            !dsv4_vocabulary_split_merge((dsv4_spelling){text.data, text.size}, &out->merges[rank]))
            return DSV4_REFUSE(err, KEY("merges") "[%zu] is not a pair of tokens", rank);
    }
    return DSV4_OK;
}

static dsv4_status build(const dsv4_gguf *gguf, dsv4_tokenizer **out, dsv4_error *err)
{
    dsv4_vocabulary vocabulary = {0};
    dsv4_status status = check_settings(gguf, err);
    if (status == DSV4_OK)
        status = read_tokens(gguf, &vocabulary, err);
    if (status == DSV4_OK)
        status = read_merges(gguf, &vocabulary, err);
    if (status == DSV4_OK)
        status = dsv4_tokenizer_build(&vocabulary, out, err);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", gguf->file->path);
    free(vocabulary.tokens);
    free(vocabulary.merges);
    return status;
}

dsv4_status dsv4_tokenizer_load_gguf(const char *path, dsv4_tokenizer **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_tensors files = {0};
    dsv4_gguf gguf;
    dsv4_status status = dsv4_gguf_open(&files, path, &gguf, err);
    if (status == DSV4_OK)
        status = build(&gguf, out, err);
    dsv4_gguf_close(&gguf);
    dsv4_tensors_free(&files);
    return status;
}
