#include "io/text/dialect_choice.h"

#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "io/file.h"
#include "io/text/python_json.h"
#include "io/weights/gguf.h"

static const struct {
    const char *in_config, *in_gguf;
    const dsv4_dialect *dialect;
} ARCHITECTURES[] = {
    {"deepseek_v4", "deepseek4", &dsv4_dialect_v4},
    {"deepseek_v41", "deepseek41", &dsv4_dialect_v41},
};

static dsv4_status follow_gguf(const char *path, const dsv4_dialect **dialect, dsv4_error *err)
{
    dsv4_tensors files = {0};
    dsv4_gguf gguf;
    const dsv4_status status = dsv4_gguf_open(&files, path, &gguf, err);
    for (size_t i = 0; status == DSV4_OK && i < DSV4_COUNT(ARCHITECTURES); i++)
        if (dsv4_gguf_text_is(dsv4_gguf_find_text(&gguf, "general.architecture"),
                              ARCHITECTURES[i].in_gguf))
            *dialect = ARCHITECTURES[i].dialect;
    dsv4_gguf_close(&gguf);
    dsv4_tensors_free(&files);
    return status;
}

/* A lone tokenizer may lie beside any config.json, or none, so a bad one is passed over. */
static dsv4_status follow_config(const char *folder, const dsv4_dialect **dialect, dsv4_error *err)
{
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(folder, "config.json", &path, err));
    json_t *config;
    const dsv4_status status = dsv4_read_json(path.text, &config, err);
    for (size_t i = 0; i < DSV4_COUNT(ARCHITECTURES); i++)
        if (dsv4_json_equals(json_object_get(config, "model_type"), ARCHITECTURES[i].in_config))
            *dialect = ARCHITECTURES[i].dialect;
    json_decref(config);
    return status == DSV4_BAD_INPUT ? DSV4_OK : status;
}

/* V4's releases have like configurations, but ship with different encoder scripts. */
static dsv4_status follow_script(const char *folder, const dsv4_dialect **dialect, dsv4_error *err)
{
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(folder, "encoding/encoding_dsv4.py", &path, err));
    if (!(*dialect)->first_release || access(path.text, F_OK) != 0)
        return DSV4_OK;
    dsv4_buffer script = {0};
    DSV4_TRY(dsv4_read_text(path.text, &script, err));
    if (!strstr(script.data, "Beyond maximum"))
        *dialect = (*dialect)->first_release;
    dsv4_buffer_free(&script);
    return DSV4_OK;
}

dsv4_status dsv4_dialect_detect(const char *model, const dsv4_tokenizer *tokenizer,
                                const dsv4_dialect **out, dsv4_error *err)
{
    const bool has_system_token =
        tokenizer && dsv4_tokenizer_find(tokenizer, dsv4_dialect_v41.system_token) >= 0;
    *out = has_system_token ? &dsv4_dialect_v41 : &dsv4_dialect_v4;
    if (!model)
        return DSV4_OK;
    if (dsv4_gguf_has_magic(model))
        return follow_gguf(model, out, err);
    DSV4_TRY(follow_config(model, out, err));
    return follow_script(model, out, err);
}
