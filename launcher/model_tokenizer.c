#include "launcher/model_tokenizer.h"

#include "io/weights/model_path.h"

const dsv4_option dsv4_tokenizer_options[] = {
    {"-m, --model", "PATH",
     "a checkpoint's folder, a GGUF file or a tokenizer.json [the toy model]", DSV4_OPTION_TEXT,
     offsetof(dsv4_tokenizer_flags, model)},
    {"-h, --help", NULL, "print this help", DSV4_OPTION_SWITCH,
     offsetof(dsv4_tokenizer_flags, help)},
    {NULL},
};

/* A tokenizer may have been renamed, but a checkpoint's other JSON files stand for their folder. */
static bool names_tokenizer(const char *path)
{
    return path && dsv4_name_matches("*.json", path) && !dsv4_name_matches("*config.json", path) &&
           !dsv4_name_matches("*.index.json", path);
}

dsv4_status dsv4_load_model_tokenizer(const char *given, dsv4_path *model, dsv4_tokenizer **out,
                                      dsv4_error *err)
{
    dsv4_model_format format;
    DSV4_TRY(dsv4_find_model(given, model, &format, err));
    if (!out)
        return DSV4_OK;
    if (format == DSV4_FORMAT_GGUF)
        return dsv4_tokenizer_load_gguf(model->text, out, err);
    dsv4_path path;
    DSV4_TRY(names_tokenizer(given) ? dsv4_locate_model(given, &path, err)
                                    : dsv4_path_join(model->text, "tokenizer.json", &path, err));
    return dsv4_tokenizer_load(path.text, out, err);
}
