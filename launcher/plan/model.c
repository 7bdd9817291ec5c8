#include "launcher/plan/model.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "io/weights/hub_cache.h"
#include "launcher/plan/expert_type.h"
#include "rank/engine/placement/fitting.h"
#include "rank/model/draft/drafter_files.h"

/* A config may have been renamed, but a checkpoint's other JSON files stand for their folder. */
static bool names_config(const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return dsv4_name_matches("*.json", name) && !dsv4_name_matches("*.index.json", name) &&
           !dsv4_name_matches("tokenizer*", name) &&
           !dsv4_name_matches("generation_config.json", name);
}

static bool has_shards(const char *folder)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return true; /* opening them will tell */
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(entries));)
        found = dsv4_name_matches("*.safetensors", entry->d_name);
    closedir(entries);
    return found;
}

static dsv4_status open_folder(const char *folder, dsv4_checkpoint *out, dsv4_error *err)
{
    dsv4_path config;
    DSV4_TRY(dsv4_path_join(folder, "config.json", &config, err));
    if (access(config.text, F_OK) == 0 && !has_shards(folder))
        return dsv4_checkpoint_open_config(config.text, out, err);
    const dsv4_status status = dsv4_checkpoint_open(folder, out, err);
    if (status != DSV4_BAD_INPUT)
        return status;

    /* A download that is under way is the likely cause. */
    const dsv4_error cause = *err;
    dsv4_checkpoint_close(out);
    if (dsv4_checkpoint_open_config(config.text, out, err) == DSV4_OK)
        return DSV4_REFUSE(err, "%s, or plan from the config alone with -m %s", cause.message,
                           config.text);
    return DSV4_REFUSE(err, "%s", cause.message);
}

static dsv4_status open_checkpoint(const char *given, dsv4_checkpoint *out, dsv4_error *err)
{
    dsv4_path path;
    if (given && names_config(given)) {
        DSV4_TRY(dsv4_locate_model(given, &path, err));
        return dsv4_checkpoint_open_config(path.text, out, err);
    }
    dsv4_model_format format;
    const dsv4_status status = dsv4_find_model(given, &path, &format, err);
    /* That error advises downloading all of the weights. */
    if (status == DSV4_BAD_INPUT && given && dsv4_is_hub_name(given) && access(given, F_OK) != 0)
        dsv4_error_append(err, "; for a plan, its config.json or --synthetic NAME is enough");
    DSV4_TRY(status);
    return format == DSV4_FORMAT_GGUF ? dsv4_checkpoint_open(given, out, err)
                                      : open_folder(path.text, out, err);
}

dsv4_status dsv4_plan_model_open(const char *path, const dsv4_synthetic *synthetic,
                                 dsv4_plan_model *out, dsv4_error *err)
{
    DSV4_TRY(dsv4_synthetic_check(synthetic, path, err));
    DSV4_TRY(synthetic->name ? dsv4_checkpoint_open_synthetic(synthetic, &out->checkpoint, err)
                             : open_checkpoint(path, &out->checkpoint, err));
    DSV4_TRY(dsv4_cuda_check_shape(&out->checkpoint.config.shape, err));
    if (out->checkpoint.config_only && !out->checkpoint.synthetic)
        DSV4_TRY(dsv4_settle_expert_type(&out->checkpoint, err));
    return dsv4_measure_model(&out->checkpoint, &out->sizes, err);
}

dsv4_status dsv4_plan_model_add_drafter(dsv4_plan_model *model, const char *path,
                                        dsv4_drafter_kind kind, dsv4_error *err)
{
    model->drafter_required = path || kind;
    dsv4_drafter_config found;
    dsv4_status status = dsv4_find_drafter(&model->checkpoint, path, &found, err);
    if (status == DSV4_OK && kind && found.kind != kind)
        return DSV4_REFUSE(err, "--spec-type asks for %s, but %s has %s", dsv4_drafter_names[kind],
                           path ? path : "the model",
                           found.kind ? dsv4_drafter_names[found.kind] : "no drafter");
    if (status == DSV4_OK && found.kind)
        status = dsv4_add_drafter(&model->checkpoint, &found, &model->sizes, err);
    if (status == DSV4_OK || model->drafter_required)
        return status;
    dsv4_log("warning: going on without the model's drafter: %s", err->message);
    return DSV4_OK;
}
