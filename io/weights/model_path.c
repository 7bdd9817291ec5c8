#include "io/weights/model_path.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/own_files.h"
#include "io/weights/gguf_split.h"
#include "io/weights/hub_cache.h"

static dsv4_status find_toy_model(dsv4_path *folder, dsv4_error *err)
{
    dsv4_error why;
    if (dsv4_find_own_file("toy-model", folder, &why) != DSV4_OK)
        return DSV4_REFUSE(err, "the built-in model %s, or name a model with -m", why.message);
    return DSV4_OK;
}

/* A path that is only mistyped should not bring advice to download it. */
static bool starts_at_local_folder(const char *given)
{
    dsv4_path first;
    snprintf(first.text, sizeof first.text, "%.*s/", (int)strcspn(given, "/"), given);
    return access(first.text, F_OK) == 0;
}

dsv4_status dsv4_locate_model(const char *given, dsv4_path *path, dsv4_error *err)
{
    if (access(given, F_OK) == 0) {
        snprintf(path->text, sizeof path->text, "%s", given);
        return DSV4_OK;
    }
    const int cause = errno;
    DSV4_TRY(dsv4_refuse_broken_link(given, err));
    if (cause == ENOENT && dsv4_is_hub_name(given)) {
        dsv4_error why;
        if (dsv4_hub_cache_find(given, path, &why) == DSV4_OK)
            return DSV4_OK;
        if (!starts_at_local_folder(given))
            return DSV4_REFUSE(err, "cannot open the model %s: there is no such path, and %s",
                               given, why.message);
    }
    return DSV4_REFUSE(err, "cannot open the model %s: %s", given, strerror(cause));
}

static bool is_slice(const char *path)
{
    return fnmatch("*.part+([0-9])?(of+([0-9]))", path, FNM_EXTMATCH) == 0;
}

/* A name is enough, so that a file that only ought to be GGUF gets GGUF's errors. */
static bool has_gguf_name(const char *path)
{
    return dsv4_name_matches("*.gguf", path) || is_slice(path);
}

static dsv4_status find_first_part(dsv4_path *path, dsv4_error *err)
{
    if (is_slice(path->text))
        return DSV4_REFUSE(err,
                           "%s is a raw slice of a file; join the slices in order with cat, into "
                           "one .gguf file",
                           path->text);
    dsv4_gguf_name_first_part(path->text);
    return DSV4_OK;
}

static bool holds(const char *folder, const char *name)
{
    dsv4_path path;
    dsv4_error ignored;
    return dsv4_path_join(folder, name, &path, &ignored) == DSV4_OK && access(path.text, F_OK) == 0;
}

static int is_listed(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && has_gguf_name(entry->d_name);
}

/* Appends the first file of each model in `folder` to `names`, after `prefix` and with commas
 * between, and counts them. Slices count only if there is nothing else, since they are often left
 * beside the joined file. */
static size_t list_gguf_models(const char *folder, const char *prefix, dsv4_buffer *names)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_listed, alphasort);
    const char *last = "";
    size_t models = 0;
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        dsv4_gguf_name_first_part(name);
        if (is_slice(name) || strcmp(name, last) == 0)
            continue;
        dsv4_buffer_print(names, "%s%s%s", names->size ? ", " : "", prefix, name);
        models++;
        last = name;
    }
    if (count > 0 && models == 0) {
        dsv4_buffer_print(names, "%s%s%s", names->size ? ", " : "", prefix, entries[0]->d_name);
        models = 1;
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return models;
}

/* Repositories of GGUF files keep each quantization in a folder of its own. */
static size_t list_gguf_models_below(const char *folder, dsv4_buffer *names)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    size_t models = 0;
    for (int i = 0; i < count; i++) {
        char prefix[NAME_MAX + 2];
        snprintf(prefix, sizeof prefix, "%s/", entries[i]->d_name);
        dsv4_path below;
        dsv4_error ignored;
        if (prefix[0] != '.' && dsv4_path_join(folder, prefix, &below, &ignored) == DSV4_OK)
            models += list_gguf_models(below.text, prefix, names);
        free(entries[i]);
    }
    free((void *)entries);
    return models;
}

/* Leaves `path` and `format` alone if the folder has no GGUF file. */
static dsv4_status find_gguf_in(const char *folder, dsv4_path *path, dsv4_model_format *format,
                                dsv4_error *err)
{
    dsv4_buffer names = {0};
    size_t models = list_gguf_models(folder, "", &names);
    if (models == 0 && !holds(folder, "config.json"))
        models = list_gguf_models_below(folder, &names);
    dsv4_status status = DSV4_OK;
    if (names.failed) {
        status = DSV4_NO_MEMORY(err);
    } else if (models > 1) {
        status = DSV4_REFUSE(err, "%s holds %zu GGUF models; give -m one of them: %s", folder,
                             models, names.data);
    } else if (models == 1) {
        *format = DSV4_FORMAT_GGUF;
        status = dsv4_path_join(folder, names.data, path, err);
    }
    dsv4_buffer_free(&names);
    return status;
}

dsv4_status dsv4_find_model(const char *given, dsv4_path *path, dsv4_model_format *format,
                            dsv4_error *err)
{
    *format = DSV4_FORMAT_SAFETENSORS;
    if (!given)
        return find_toy_model(path, err);
    dsv4_path found;
    DSV4_TRY(dsv4_locate_model(given, &found, err));
    struct stat info;
    if (stat(found.text, &info) != 0)
        return DSV4_REFUSE(err, "cannot open the model %s: %s", found.text, strerror(errno));

    *path = found;
    if (S_ISDIR(info.st_mode)) {
        if (!holds(found.text, "model.safetensors.index.json") &&
            !holds(found.text, "model.safetensors"))
            DSV4_TRY(find_gguf_in(found.text, path, format, err));
    } else if (has_gguf_name(found.text) ||
               (S_ISREG(info.st_mode) && dsv4_gguf_has_magic(found.text))) {
        *format = DSV4_FORMAT_GGUF;
    } else {
        snprintf(path->text, sizeof path->text, "%s", dirname(found.text));
    }
    return *format == DSV4_FORMAT_GGUF ? find_first_part(path, err) : DSV4_OK;
}
