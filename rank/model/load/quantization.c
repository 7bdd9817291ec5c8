#include "rank/model/load/quantization.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "io/text/python_json.h"
#include "rank/model/load/config_formats.h"

static const char REMEDY[] = "dsv4 reads DeepSeek's own FP8 and FP4, NVIDIA's NVFP4, unquantized "
                             "weights, and GGUF; use one of those";

static const json_t *at_top_or_in_text(const json_t *config, const char *key)
{
    const json_t *value = dsv4_json_member(config, key);
    return value ? value : dsv4_json_member(dsv4_text_config(config), key);
}

const json_t *dsv4_quantization_config(const json_t *config)
{
    return at_top_or_in_text(config, "quantization_config");
}

/* V4.1 moved the key. */
static const json_t *expert_dtype(const json_t *config)
{
    const json_t *value = dsv4_json_member(dsv4_quantization_config(config), "expert_dtype");
    return value ? value : at_top_or_in_text(config, "expert_dtype");
}

const char *dsv4_declared_expert_dtype(const json_t *config)
{
    return json_string_value(expert_dtype(config));
}

bool dsv4_declares_nvfp4(const json_t *config)
{
    const char *name =
        json_string_value(dsv4_json_member(dsv4_quantization_config(config), "moe_quant_algo"));
    return name && strcasecmp(name, "nvfp4") == 0;
}

/* Lists "KEY is VALUE" for each key of `section` that speaks of another quantization. */
static void list_foreign_keys(const json_t *section, dsv4_buffer *out)
{
    static const struct {
        const char *key, *ours; /* a pattern */
    } KEYS[] = {
        {"quant_method", "fp8"},
        {"format", "e4m3"},
        {"fmt", "e4m3"},
        {"quant_algo", "@(fp8|mixed_precision)"},
        {"moe_quant_algo", "@(fp8|nvfp4)"},
        {"moe_quant_format", NULL},
        {"bits", NULL},
        {"mode", NULL},
    };
    for (size_t i = 0; i < DSV4_COUNT(KEYS); i++) {
        const json_t *value = dsv4_json_member(section, KEYS[i].key);
        const char *text = json_string_value(value);
        if (!value ||
            (text && KEYS[i].ours && fnmatch(KEYS[i].ours, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0))
            continue;
        dsv4_buffer_print(out, "%s%s is ", out->size > 0 ? ", " : "", KEYS[i].key);
        if (text)
            dsv4_buffer_print(out, "%.64s", text);
        else
            dsv4_json_print(value, out);
    }
}

dsv4_status dsv4_check_quantization(const json_t *config, dsv4_error *err)
{
    /* The others are MLX's and that of early compressed-tensors. */
    static const char *const SECTIONS[] = {"quantization_config", "quantization",
                                           "compression_config"};
    dsv4_buffer keys = {0};
    for (size_t i = 0; keys.size == 0 && i < DSV4_COUNT(SECTIONS); i++)
        list_foreign_keys(at_top_or_in_text(config, SECTIONS[i]), &keys);
    const dsv4_status status =
        keys.failed     ? DSV4_NO_MEMORY(err)
        : keys.size > 0 ? DSV4_REFUSE(err, "%.400s, a quantization that is not supported; %s",
                                      keys.data, REMEDY)
                        : DSV4_OK;
    dsv4_buffer_free(&keys);
    DSV4_TRY(status);

    const json_t *experts = expert_dtype(config);
    if (!experts || !dsv4_quantization_config(config) || dsv4_json_equals(experts, "fp4") ||
        dsv4_json_equals(experts, "fp8"))
        return DSV4_OK;
    return DSV4_REFUSE(err, "expert_dtype is %.64s; dsv4 reads fp4 and fp8",
                       json_is_string(experts) ? json_string_value(experts) : "not a string");
}

static bool is_nvfp4_scale(const dsv4_tensors *tensors, const dsv4_tensor *scale)
{
    char factor[256];
    snprintf(factor, sizeof factor, "%s_2", scale->name);
    return dsv4_tensors_find(tensors, factor);
}

void dsv4_explain_by_quantization(const dsv4_tensors *tensors, dsv4_error *err)
{
    /* The more telling endings come first. */
    static const struct {
        const char *ending, *format;
    } SIGNS[] = {
        {".weight_global_scale", "compressed-tensors' NVFP4"},
        {".qweight", "GPTQ or AWQ"},
        {".weight_packed", "compressed-tensors, such as NVFP4 or INT4"},
        {".absmax", "bitsandbytes"},
        {".trellis", "EXL3"},
        {".scales", "MLX"},
        {".weight_scale", "compressed-tensors, ModelOpt or Quark"},
    };
    const dsv4_tensor *all = (const dsv4_tensor *)tensors->list.data;
    for (size_t sign = 0; sign < DSV4_COUNT(SIGNS); sign++)
        for (size_t i = 0; i < dsv4_tensor_count(tensors); i++) {
            const char *ending = strrchr(all[i].name, '.');
            if (!ending || strcmp(ending, SIGNS[sign].ending) != 0 ||
                is_nvfp4_scale(tensors, &all[i]))
                continue;
            dsv4_error_set(err,
                           "tensor %s in %s is of a quantization that is not supported (%s); %s",
                           all[i].name, all[i].file->path, SIGNS[sign].format, REMEDY);
            return;
        }
}
