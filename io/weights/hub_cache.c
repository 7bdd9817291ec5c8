#include "io/weights/hub_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define WORD "[[:alnum:]_]*([[:alnum:]_.-])"

bool dsv4_is_hub_name(const char *name)
{
    return strlen(name) < PATH_MAX / 2 && fnmatch(WORD "/" WORD "?(/*)", name, FNM_EXTMATCH) == 0;
}

/* The first variable that is set decides, as in huggingface_hub. */
static dsv4_status find_cache(dsv4_path *out, dsv4_error *err)
{
    static const struct {
        const char *variable, *below;
    } PLACES[] = {{"HF_HUB_CACHE", ""},
                  {"HUGGINGFACE_HUB_CACHE", ""},
                  {"HF_HOME", "/hub"},
                  {"XDG_CACHE_HOME", "/huggingface/hub"},
                  {"HOME", "/.cache/huggingface/hub"}};
    const char *home = getenv("HOME");
    for (size_t i = 0; i < DSV4_COUNT(PLACES); i++) {
        const char *folder = getenv(PLACES[i].variable);
        if (!folder || !*folder)
            continue;
        const bool at_home = home && strncmp(folder, "~/", 2) == 0;
        snprintf(out->text, sizeof out->text, "%s%s%s", at_home ? home : "", folder + at_home,
                 PLACES[i].below);
        return DSV4_OK;
    }
    return DSV4_REFUSE(err, "set HF_HOME to look in Hugging Face's cache");
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Counts the revisions in `snapshots`, and names one. */
static int list_revisions(const char *snapshots, char revision[NAME_MAX + 1])
{
    struct dirent **entries = NULL;
    const int count = scandir(snapshots, &entries, is_visible, NULL);
    for (int i = 0; i < count; i++) {
        snprintf(revision, NAME_MAX + 1, "%s", entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return count;
}

static bool read_revision(const char *reference, char revision[NAME_MAX + 1])
{
    FILE *file = fopen(reference, "re");
    if (!file)
        return false;
    const bool found = fscanf(file, "%64[0-9a-f]", revision) == 1;
    fclose(file);
    return found;
}

/* The main branch's snapshot, or else the only one. `out` need not exist. */
static dsv4_status find_snapshot(const char *repository, dsv4_path *out, dsv4_error *err)
{
    dsv4_path reference, snapshots;
    DSV4_TRY(dsv4_path_join(repository, "refs/main", &reference, err));
    DSV4_TRY(dsv4_path_join(repository, "snapshots", &snapshots, err));
    char revision[NAME_MAX + 1] = "main";
    if (!read_revision(reference.text, revision) && list_revisions(snapshots.text, revision) > 1)
        return DSV4_REFUSE(err,
                           "Hugging Face's cache has several revisions of it, but not the main "
                           "branch; name one of the folders in %s",
                           snapshots.text);
    return dsv4_path_join(snapshots.text, revision, out, err);
}

typedef struct {
    int organisation, length; /* of ORG, and of ORG/REPOSITORY */
    const char *inside;
} name_parts;

static name_parts split_name(const char *name)
{
    const int organisation = (int)strcspn(name, "/");
    const int length = organisation + 1 + (int)strcspn(name + organisation + 1, "/");
    return (name_parts){organisation, length, name + length + strspn(name + length, "/")};
}

static void append_command(const char *name, const char *purpose, dsv4_error *err)
{
    const name_parts parts = split_name(name);
    dsv4_error_append(err, "; %s, run: hf download %.*s", purpose, parts.length, name);
    if (*parts.inside)
        dsv4_error_append(err, " --include '%s*'", parts.inside);
}

void dsv4_hub_advise_download(const char *name, dsv4_error *err)
{
    append_command(name, "if files are missing", err);
}

dsv4_status dsv4_hub_cache_find(const char *name, dsv4_path *out, dsv4_error *err)
{
    const name_parts parts = split_name(name);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "models--%.*s--%.*s", parts.organisation, name,
             parts.length - parts.organisation - 1, name + parts.organisation + 1);

    dsv4_path cache, repository, snapshot;
    DSV4_TRY(find_cache(&cache, err));
    DSV4_TRY(dsv4_path_join(cache.text, folder, &repository, err));
    DSV4_TRY(find_snapshot(repository.text, &snapshot, err));
    *out = snapshot;
    if (*parts.inside)
        DSV4_TRY(dsv4_path_join(snapshot.text, parts.inside, out, err));
    if (access(out->text, F_OK) == 0)
        return DSV4_OK;
    if (errno != ENOENT)
        return DSV4_REFUSE(err, "its place in Hugging Face's cache, %s, cannot be read: %s",
                           out->text, strerror(errno));
    dsv4_error_set(err, "it is not in Hugging Face's cache, %s, either", cache.text);
    append_command(name, "to download it there", err);
    return DSV4_BAD_INPUT;
}
