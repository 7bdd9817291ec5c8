#include "io/weights/model_path.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/own_files.h"
#include "io/weights/gguf_folder.h"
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

static dsv4_status find_first_part(dsv4_path *path, dsv4_error *err)
{
    if (dsv4_is_raw_slice(path->text))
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
        dsv4_path gguf = {{0}};
        if (!holds(found.text, "model.safetensors.index.json") &&
            !holds(found.text, "model.safetensors"))
            DSV4_TRY(
                dsv4_find_gguf_model(found.text, !holds(found.text, "config.json"), &gguf, err));
        if (gguf.text[0]) {
            *path = gguf;
            *format = DSV4_FORMAT_GGUF;
        }
    } else if (dsv4_has_gguf_name(found.text) ||
               (S_ISREG(info.st_mode) && dsv4_gguf_has_magic(found.text))) {
        *format = DSV4_FORMAT_GGUF;
    } else {
        snprintf(path->text, sizeof path->text, "%s", dirname(found.text));
    }
    return *format == DSV4_FORMAT_GGUF ? find_first_part(path, err) : DSV4_OK;
}
