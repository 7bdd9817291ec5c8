#include "rank/model/load/storage.h"

#include <string.h>

#include "base/util.h"
#include "rank/model/load/quantization.h"

enum { FP4_BLOCK = 32 };

/* null counts as absent. */
static const char *text_of(const json_t *object, const char *key, const char *fallback)
{
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return fallback;
    return json_is_string(value) ? json_string_value(value) : "not a string";
}

dsv4_status dsv4_storage_from_json(const json_t *json, const dsv4_shape *shape, dsv4_storage *out,
                                   dsv4_error *err)
{
    const char *floats = text_of(json, "dtype", text_of(json, "torch_dtype", "bfloat16"));
    const dsv4_dtype plain = strcmp(floats, "float32") == 0   ? DSV4_F32
                             : strcmp(floats, "float16") == 0 ? DSV4_F16
                                                              : DSV4_BF16;
    *out = (dsv4_storage){.plain = plain, .dense = plain, .experts = plain};
    const json_t *quantization = dsv4_quantization_config(json);
    if (!quantization)
        return DSV4_OK;

    out->dense = DSV4_E4M3;
    out->dense_scales =
        strcmp(text_of(quantization, "scale_fmt", ""), "ue8m0") == 0 ? DSV4_E8M0 : DSV4_F32;

    const char *experts = dsv4_declared_expert_dtype(json);
    out->has_nvfp4 = dsv4_declares_nvfp4(json);
    out->experts_are_assumed = !experts && !out->has_nvfp4;
    if (experts && strcmp(experts, "fp8") == 0) {
        dsv4_storage_use_fp8_experts(out);
        return DSV4_OK;
    }
    if (shape->hidden % FP4_BLOCK != 0 || shape->expert_size % FP4_BLOCK != 0)
        return DSV4_REFUSE(
            err, "fp4 experts need a hidden_size and moe_intermediate_size in multiples of %d",
            FP4_BLOCK);
    out->experts = DSV4_E2M1;
    out->expert_scales = DSV4_E8M0;
    return DSV4_OK;
}

void dsv4_storage_use_fp8_experts(dsv4_storage *storage)
{
    storage->experts = DSV4_E4M3;
    storage->expert_scales = DSV4_F32; /* as in the Base models */
}

static bool has_any(const char *name, const char *const *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(name, parts[i]))
            return true;
    return false;
}

dsv4_dtype dsv4_stored_type(const dsv4_storage *storage, const char *name)
{
    static const char *const FLOAT32[] = {"hc_", ".attn_sink", ".ape", ".gate.bias"};
    static const char *const QUANTIZED[] = {
        ".wq_",     ".attn.wkv.",  ".wo_",         ".shared_experts.", ".e_proj.",
        ".h_proj.", ".main_proj.", ".engram.wkv.", ".engram.embed."};
    const bool scale = strstr(name, ".scale");
    if (strstr(name, ".experts.") && storage->has_nvfp4 && strncmp(name, "mtp.", 4) != 0)
        return strstr(name, "_scale_2") ? DSV4_F32
               : strstr(name, "_scale") ? DSV4_E4M3
                                        : DSV4_NVFP4;
    if (strstr(name, ".experts."))
        return scale ? storage->expert_scales : storage->experts;
    if (has_any(name, QUANTIZED, DSV4_COUNT(QUANTIZED)))
        return scale ? storage->dense_scales : storage->dense;
    if (strstr(name, ".tid2eid"))
        return DSV4_I64;
    return has_any(name, FLOAT32, DSV4_COUNT(FLOAT32)) ? DSV4_F32 : storage->plain;
}
