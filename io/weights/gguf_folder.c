#include "io/weights/gguf_folder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "io/weights/gguf_split.h"

/* In order of preference as a drafter. */
typedef enum { DSPARK, MTP, MODEL, OTHER } file_kind;

bool dsv4_is_raw_slice(const char *path)
{
    return fnmatch("*.part+([0-9])?(of+([0-9]))", path, FNM_EXTMATCH) == 0;
}

bool dsv4_has_gguf_name(const char *path)
{
    return dsv4_name_matches("*.gguf", path) || dsv4_is_raw_slice(path);
}

static file_kind kind_by_header(const dsv4_gguf *gguf, dsv4_tensors *set)
{
    const dsv4_gguf_text architecture = dsv4_gguf_find_text(gguf, "general.architecture");
    if (dsv4_gguf_text_is(architecture, "dflash"))
        return DSPARK;
    if (dsv4_gguf_text_is(architecture, "clip") ||
        dsv4_gguf_text_is(dsv4_gguf_find_text(gguf, "general.type"), "imatrix"))
        return OTHER;
    dsv4_error ignored;
    if (dsv4_gguf_add_model(gguf, set, &ignored) != DSV4_OK ||
        dsv4_tensors_seal(set, &ignored) != DSV4_OK || dsv4_tensors_have_prefix(set, "blk.0."))
        return MODEL;
    return dsv4_tensors_have_prefix(set, "blk.") || dsv4_tensors_have_prefix(set, "mtp.") ? MTP
                                                                                          : OTHER;
}

/* A damaged file counts as a model, unless it has one of llama.cpp's prefixes. */
static file_kind kind_of(const char *folder, const char *name, dsv4_path *path)
{
    dsv4_error ignored;
    if (dsv4_path_join(folder, name, path, &ignored) != DSV4_OK ||
        dsv4_name_matches("mmproj*", name))
        return OTHER;
    if (dsv4_name_matches("dspark-*", name))
        return DSPARK;
    if (dsv4_name_matches("mtp-*", name))
        return MTP;
    dsv4_tensors set = {0};
    dsv4_gguf gguf;
    const bool opens = dsv4_gguf_open(&set, path->text, &gguf, &ignored) == DSV4_OK;
    const file_kind kind = opens ? kind_by_header(&gguf, &set) : MODEL;
    dsv4_gguf_close(&gguf);
    dsv4_tensors_free(&set);
    return kind;
}

static int is_listed(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && dsv4_has_gguf_name(entry->d_name);
}

typedef struct {
    dsv4_buffer names; /* of each model's first file, with commas between */
    size_t models;
    dsv4_path slice, other, drafter;
    file_kind drafter_kind;
    off_t drafter_bytes;
} listing;

static void list_file(const char *folder, const char *prefix, const char *name, listing *l)
{
    dsv4_path path;
    const file_kind kind = kind_of(folder, name, &path);
    struct stat info;
    if (kind == MODEL && dsv4_is_raw_slice(name)) {
        l->slice = l->slice.text[0] ? l->slice : path;
    } else if (kind == MODEL) {
        dsv4_buffer_print(&l->names, "%s%s%s", l->models++ ? ", " : "", prefix, name);
    } else {
        l->other = path;
    }
    if (kind < MODEL && stat(path.text, &info) == 0 &&
        (!l->drafter.text[0] || kind < l->drafter_kind ||
         (kind == l->drafter_kind && info.st_size < l->drafter_bytes))) {
        l->drafter = path;
        l->drafter_kind = kind;
        l->drafter_bytes = info.st_size;
    }
}

static void list_folder(const char *folder, const char *prefix, listing *l)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_listed, alphasort);
    for (int i = 0; i < count; i++) {
        dsv4_gguf_name_first_part(entries[i]->d_name);
        if (i == 0 || strcmp(entries[i]->d_name, entries[i - 1]->d_name) != 0)
            list_file(folder, prefix, entries[i]->d_name, l);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
}

static void list_folders_below(const char *folder, listing *l)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char prefix[NAME_MAX + 2];
        snprintf(prefix, sizeof prefix, "%s/", entries[i]->d_name);
        dsv4_path below;
        if (prefix[0] != '.' &&
            dsv4_path_join(folder, entries[i]->d_name, &below, &(dsv4_error){0}) == DSV4_OK)
            list_folder(below.text, prefix, l);
        free(entries[i]);
    }
    free((void *)entries);
}

dsv4_status dsv4_find_gguf_model(const char *folder, bool descends, dsv4_path *out, dsv4_error *err)
{
    listing l = {0};
    list_folder(folder, "", &l);
    if (descends && l.models == 0 && !l.slice.text[0])
        list_folders_below(folder, &l);
    /* Slices are often left beside the joined file. With no model, opening what there is says why.
     */
    *out = l.slice.text[0] ? l.slice : l.other;
    dsv4_status status = DSV4_OK;
    if (l.names.failed)
        status = DSV4_NO_MEMORY(err);
    else if (l.models > 1)
        status = DSV4_REFUSE(err, "%s holds %zu GGUF models; give -m one of them: %s", folder,
                             l.models, l.names.data);
    else if (l.models == 1)
        status = dsv4_path_join(folder, l.names.data, out, err);
    dsv4_buffer_free(&l.names);
    return status;
}

void dsv4_find_gguf_drafter(const char *folder, dsv4_path *out)
{
    listing l = {0};
    list_folder(folder, "", &l);
    *out = l.drafter;
    dsv4_buffer_free(&l.names);
}
