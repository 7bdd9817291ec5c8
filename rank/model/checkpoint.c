#include "rank/model/checkpoint.h"

#include <string.h>
#include <unistd.h>

#include "io/model_path.h"
#include "io/safetensors.h"

static int add_to_hash(const char *text, size_t size, void *hash)
{
    dsv4_sha256_add(hash, text, size);
    return 0;
}

static dsv4_status read_config(dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    dsv4_path path;
    json_t *json;
    DSV4_TRY(dsv4_path_join(checkpoint->folder.text, "config.json", &path, err));
    if (access(path.text, F_OK) != 0)
        return DSV4_REFUSE(err, "%s is missing; -m takes the folder of a checkpoint", path.text);
    DSV4_TRY(dsv4_read_json(path.text, &json, err));

    dsv4_status status = dsv4_config_from_json(json, &checkpoint->config, err);
    if (status == DSV4_OK) {
        dsv4_sha256 hash = dsv4_sha256_start();
        json_dump_callback(json, add_to_hash, &hash, JSON_SORT_KEYS);
        status = dsv4_sha256_finish(&hash, &checkpoint->config_digest, err);
    } else {
        dsv4_error_prefix(err, "%s", path.text);
    }
    json_decref(json);
    return status;
}

dsv4_status dsv4_checkpoint_open(const char *path, dsv4_checkpoint *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    DSV4_TRY(dsv4_find_model(path, &out->folder, err));
    DSV4_TRY(read_config(out, err));
    DSV4_TRY(dsv4_safetensors_add_folder(&out->tensors, out->folder.text, err));
    return dsv4_tensors_seal(&out->tensors, err);
}

void dsv4_checkpoint_close(dsv4_checkpoint *checkpoint)
{
    dsv4_tensors_free(&checkpoint->tensors);
}

/* transformers' save_pretrained puts "model." before most names, and changes these endings. */
static const struct {
    const char *released, *saved;
} SAVED_ENDINGS[] = {
    {"", ""},
    {"embed.weight", "embed_tokens.weight"},
    {"head.weight", "lm_head.weight"},
    {"hc_head_fn", "hc_head.hc_fn"},
    {"hc_head_base", "hc_head.hc_base"},
    {"hc_head_scale", "hc_head.hc_scale"},
    {"attn.kv_norm.weight", "attn.norm.weight"},
    {".scale", ".weight_scale_inv"},
};

const dsv4_tensor *dsv4_checkpoint_find(const dsv4_checkpoint *checkpoint, const char *name)
{
    static const char PREFIX[] = "model.";
    const size_t length = strlen(name);
    for (size_t i = 0; i < DSV4_COUNT(SAVED_ENDINGS); i++) {
        const size_t ending = strlen(SAVED_ENDINGS[i].released);
        if (ending > length || strcmp(name + length - ending, SAVED_ENDINGS[i].released) != 0)
            continue;
        char saved[256];
        snprintf(saved, sizeof saved, "%s%.*s%s", PREFIX, (int)(length - ending), name,
                 SAVED_ENDINGS[i].saved);
        const dsv4_tensor *tensor = dsv4_tensors_find(&checkpoint->tensors, saved + strlen(PREFIX));
        if (tensor || (tensor = dsv4_tensors_find(&checkpoint->tensors, saved)))
            return tensor;
    }
    return NULL;
}
