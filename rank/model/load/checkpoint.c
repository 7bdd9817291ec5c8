#include "rank/model/load/checkpoint.h"

#include <string.h>
#include <unistd.h>

#include "io/weights/gguf_folder.h"
#include "io/weights/gguf_split.h"
#include "io/weights/hub_cache.h"
#include "io/weights/safetensors.h"

enum { NAME_BYTES = sizeof((dsv4_tensor_place *)0)->name };

static int add_to_hash(const char *text, size_t size, void *hash)
{
    dsv4_sha256_add(hash, text, size);
    return 0;
}

/* Releases `json`. */
static dsv4_status take_config(dsv4_checkpoint *checkpoint, const char *path, json_t *json,
                               dsv4_error *err)
{
    dsv4_status status = dsv4_config_from_json(json, &checkpoint->config, err);
    if (status == DSV4_OK && checkpoint->config_only)
        status = dsv4_storage_from_json(json, &checkpoint->config.shape, &checkpoint->storage, err);
    if (status == DSV4_OK) {
        dsv4_sha256 hash = dsv4_sha256_start();
        json_dump_callback(json, add_to_hash, &hash, JSON_SORT_KEYS);
        status = dsv4_sha256_finish(&hash, &checkpoint->config_digest, err);
    } else {
        dsv4_error_prefix(err, "%s", path);
    }
    json_decref(json);
    return status;
}

static dsv4_status read_config(dsv4_checkpoint *checkpoint, const char *path, dsv4_error *err)
{
    json_t *json;
    DSV4_TRY(dsv4_read_json(path, &json, err));
    return take_config(checkpoint, path, json, err);
}

static dsv4_status open_safetensors(dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(checkpoint->path.text, "config.json", &path, err));
    if (access(path.text, F_OK) != 0)
        return DSV4_REFUSE_UNOPENED(path.text, "-m takes the folder of a checkpoint or a GGUF file",
                                    err);
    DSV4_TRY(read_config(checkpoint, path.text, err));
    DSV4_TRY(dsv4_safetensors_add_folder(&checkpoint->tensors, checkpoint->path.text, err));
    return dsv4_tensors_seal(&checkpoint->tensors, err);
}

static dsv4_status digest_model_keys(dsv4_checkpoint *checkpoint, const dsv4_gguf *gguf,
                                     dsv4_error *err)
{
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s.", dsv4_gguf_architecture(&checkpoint->config));
    dsv4_sha256 hash = dsv4_sha256_start();
    for (const dsv4_gguf_key *key = gguf->keys; key < gguf->keys + gguf->key_count; key++) {
        if (key->name.size < strlen(prefix) || memcmp(key->name.data, prefix, strlen(prefix)) != 0)
            continue;
        dsv4_sha256_add(&hash, key->name.data, key->name.size);
        dsv4_sha256_add(&hash, key->value.at, (size_t)(key->value.end - key->value.at));
    }
    return dsv4_sha256_finish(&hash, &checkpoint->config_digest, err);
}

static dsv4_status read_gguf(dsv4_checkpoint *checkpoint, const dsv4_gguf *first, dsv4_error *err)
{
    DSV4_TRY(dsv4_gguf_add_model(first, &checkpoint->tensors, err));
    dsv4_status status = dsv4_tensors_seal(&checkpoint->tensors, err);
    if (status == DSV4_OK)
        status = dsv4_config_from_gguf(first, &checkpoint->tensors, &checkpoint->config, err);
    if (status == DSV4_OK)
        return digest_model_keys(checkpoint, first, err);
    dsv4_error_prefix(err, "%s", checkpoint->path.text);
    return status;
}

static dsv4_status open_gguf(dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    dsv4_gguf first;
    dsv4_status status = dsv4_gguf_open(&checkpoint->tensors, checkpoint->path.text, &first, err);
    if (status == DSV4_OK)
        status = read_gguf(checkpoint, &first, err);
    dsv4_gguf_close(&first);
    return status;
}

/* A repository of several quantizations has a folder for each, and its drafters above them. */
static void find_drafter(const char *folder, dsv4_path *out)
{
    dsv4_path parent;
    dsv4_find_gguf_drafter(folder, out);
    if (!out->text[0] && dsv4_path_join(folder, "..", &parent, &(dsv4_error){0}) == DSV4_OK)
        dsv4_find_gguf_drafter(parent.text, out);
}

dsv4_status dsv4_checkpoint_open(const char *path, dsv4_checkpoint *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    DSV4_TRY(dsv4_find_model(path, &out->path, &out->format, err));
    const dsv4_status status =
        out->format == DSV4_FORMAT_GGUF ? open_gguf(out, err) : open_safetensors(out, err);
    dsv4_path given;
    if (status == DSV4_OK && out->format == DSV4_FORMAT_GGUF &&
        dsv4_locate_model(path, &given, err) == DSV4_OK)
        find_drafter(given.text, &out->drafter_file);
    if (status == DSV4_BAD_INPUT && path && access(path, F_OK) != 0)
        dsv4_hub_advise_download(path, err);
    return status;
}

dsv4_status dsv4_checkpoint_open_config(const char *path, dsv4_checkpoint *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    out->config_only = true;
    snprintf(out->path.text, sizeof out->path.text, "%s", path);
    return read_config(out, path, err);
}

dsv4_status dsv4_checkpoint_open_synthetic(const dsv4_synthetic *choice, dsv4_checkpoint *out,
                                           dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    out->config_only = out->synthetic = true;
    json_t *json;
    DSV4_TRY(dsv4_synthetic_config(choice, &json, err));
    char *name = out->path.text;
    name += sprintf(name, "synthetic %s", choice->name);
    if (choice->layers)
        name += sprintf(name, ", %d layer%s", (int)choice->layers, choice->layers > 1 ? "s" : "");
    if (choice->experts)
        sprintf(name, ", %d experts", (int)choice->experts);
    return take_config(out, out->path.text, json, err);
}

dsv4_status dsv4_checkpoint_check_unchanged(const dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    DSV4_TRY(dsv4_tensors_check_unchanged(&checkpoint->tensors, err));
    return dsv4_tensors_check_unchanged(&checkpoint->drafter_tensors, err);
}

void dsv4_checkpoint_close(dsv4_checkpoint *checkpoint)
{
    dsv4_tensors_free(&checkpoint->tensors);
    dsv4_tensors_free(&checkpoint->drafter_tensors);
}

typedef struct {
    const char *asked, *stored;
} ending;

/* False if `name` has another ending. */
static bool respell(const char *name, ending change, const char *prefix, char out[NAME_BYTES])
{
    const size_t length = strlen(name), old = strlen(change.asked);
    if (old > length || strcmp(name + length - old, change.asked) != 0)
        return false;
    snprintf(out, NAME_BYTES, "%s%.*s%s", prefix, (int)(length - old), name, change.stored);
    return true;
}

static const ending V41_ENDINGS[] = {
    {"markov_w1.weight", "embed.weight"},
    {"markov_w2.weight", "head.weight"},
};

static const char *name_in_release(const dsv4_config *config, const char *name,
                                   char respelt[NAME_BYTES])
{
    for (size_t i = 0; dsv4_is_v41(config) && i < DSV4_COUNT(V41_ENDINGS); i++)
        if (respell(name, V41_ENDINGS[i], "", respelt))
            return respelt;
    return name;
}

/* transformers' save_pretrained puts "model." before most names, and changes these endings. */
static const ending SAVED_ENDINGS[] = {
    {"", ""},
    {"embed.weight", "embed_tokens.weight"},
    {"head.weight", "lm_head.weight"},
    {"hc_head_fn", "hc_head.hc_fn"},
    {"hc_head_base", "hc_head.hc_base"},
    {"hc_head_scale", "hc_head.hc_scale"},
    {"attn.kv_norm.weight", "attn.norm.weight"},
    {".scale", ".weight_scale_inv"},
};

static const dsv4_tensor *find_in_safetensors(const dsv4_checkpoint *checkpoint, const char *name)
{
    static const char PREFIX[] = "model.";
    for (size_t i = 0; i < DSV4_COUNT(SAVED_ENDINGS); i++) {
        char saved[NAME_BYTES];
        if (!respell(name, SAVED_ENDINGS[i], PREFIX, saved))
            continue;
        const dsv4_tensor *tensor = dsv4_tensors_find(&checkpoint->tensors, saved + strlen(PREFIX));
        if (tensor || (tensor = dsv4_tensors_find(&checkpoint->tensors, saved)))
            return tensor;
    }
    return NULL;
}

dsv4_tensor_place dsv4_checkpoint_find(const dsv4_checkpoint *checkpoint, const char *name)
{
    dsv4_tensor_place place = {0};
    const dsv4_config *config = &checkpoint->config;
    dsv4_gguf_name gguf;
    char respelt[NAME_BYTES];
    const bool apart = checkpoint->drafter_names.prefix && strncmp(name, "mtp.", 4) == 0;
    if (!apart && checkpoint->config_only) {
        place.assumed = true;
    } else if (!apart && checkpoint->format == DSV4_FORMAT_SAFETENSORS) {
        name = name_in_release(config, name, respelt);
        place.tensor = find_in_safetensors(checkpoint, name);
    } else if (dsv4_gguf_name_for(name, checkpoint->drafter_names, &gguf)) {
        name = gguf.spellings[0];
        for (size_t i = 0; !place.tensor && i < DSV4_COUNT(gguf.spellings) && gguf.spellings[i][0];
             i++)
            place.tensor = dsv4_tensors_find(
                apart ? &checkpoint->drafter_tensors : &checkpoint->tensors, gguf.spellings[i]);
        if (gguf.stacked)
            place.slices = apart ? config->drafter.experts : config->shape.experts;
        place.slice = gguf.expert;
    }
    place.path = apart ? checkpoint->drafter_tensors.files->path : checkpoint->path.text;
    if (!place.tensor)
        snprintf(place.name, sizeof place.name, "%s", name);
    return place;
}
