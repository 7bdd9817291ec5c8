#include "rank/modes/serve/state_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/log_once.h"
#include "io/store/durable.h"

/* A file's name is all that says whose it is: state-DIGEST.h5, or state-DIGEST-SCOPE.h5. */
#define STEM "state-????????????????????????"
#define SCOPED STEM "-????????????????.h5"

/* Tokens that a file must save computing. While others are running, they all stop for it. */
enum { LEAST_GAIN = 8, LEAST_GAIN_UNDER_LOAD = 256 };
enum { REST_SECONDS = 60, ABANDONED_SECONDS = 3600 };

/* This job's uses come after any file's time. */
static const uint64_t THIS_JOB = (uint64_t)1 << 40;

typedef struct {
    dsv4_prefix prefix; /* it owns the tokens */
    char name[NAME_MAX + 1];
    uint64_t bytes; /* 0 for a file that a user has put there, which is never deleted */
} entry;

static entry *entries_of(const dsv4_state_folder *folder, size_t *count)
{
    *count = folder->entries.size / sizeof(entry);
    return (entry *)folder->entries.data;
}

static void drop(dsv4_state_folder *folder, entry *e)
{
    free(e->prefix.tokens);
    folder->entries.size -= sizeof *e;
    memmove(e, folder->entries.data + folder->entries.size, sizeof *e);
}

static uint64_t scope_of(const dsv4_state_folder *folder, const char *name)
{
    return fnmatch(SCOPED, name, 0) == 0 ? strtoull(name + sizeof STEM, NULL, 16)
                                         : folder->default_scope;
}

static bool is_ours(const char *name)
{
    return fnmatch(STEM ".h5", name, 0) == 0 || fnmatch(SCOPED, name, 0) == 0;
}

/* `used` is 0 for the file's own time. */
static dsv4_status enter(dsv4_state_folder *folder, const char *name, uint64_t used,
                         dsv4_error *err)
{
    dsv4_path path;
    dsv4_state_header header;
    dsv4_state_file *file;
    dsv4_error why;
    DSV4_TRY(dsv4_path_join(folder->path, name, &path, err));
    if (dsv4_state_file_open(path.text, &folder->origin, &header, &file, &why) != DSV4_OK) {
        if (why.code == DSV4_OTHER_ARITHMETIC)
            dsv4_log("note: %s, so its tokens will be computed again when needed", why.message);
        else
            dsv4_log("warning: not used: %s", why.message);
        return DSV4_OK;
    }
    dsv4_state_file_close(file, false, &why);
    struct stat info = {0};
    stat(path.text, &info);
    entry e = {{header.tokens, header.length, header.least, header.stem,
                .used = used ? used : (uint64_t)info.st_mtime, .saved = true,
                .scope = scope_of(folder, name)},
               .bytes = is_ours(name) ? (uint64_t)info.st_size : 0};
    snprintf(e.name, sizeof e.name, "%s", name);
    dsv4_buffer_append(&folder->entries, &e, sizeof e);
    if (!folder->entries.failed)
        return DSV4_OK;
    free(header.tokens);
    return DSV4_NO_MEMORY(err);
}

static dsv4_status trim(dsv4_state_folder *folder, dsv4_error *err)
{
    for (;;) {
        size_t count;
        entry *all = entries_of(folder, &count), *stalest = NULL;
        uint64_t bytes = 0;
        for (size_t i = 0; i < count; i++) {
            bytes += all[i].bytes;
            if (all[i].bytes > 0 && (!stalest || all[i].prefix.used < stalest->prefix.used))
                stalest = &all[i];
        }
        if (!stalest || bytes <= folder->most_bytes)
            return DSV4_OK;
        dsv4_path path;
        DSV4_TRY(dsv4_path_join(folder->path, stalest->name, &path, err));
        unlink(path.text);
        drop(folder, stalest);
    }
}

dsv4_status dsv4_state_folder_prepare(dsv4_state_folder *folder, dsv4_error *err)
{
    if (!folder->path)
        return DSV4_OK;
    DSV4_TRY(dsv4_make_folder(folder->path, 0700, err));
    dsv4_path probe;
    DSV4_TRY(dsv4_path_join(folder->path, "state.h5", &probe, err));
    return dsv4_check_writable(probe.text, err);
}

/* A fresh one may be another server's. */
static void remove_if_abandoned(DIR *listing, const char *name)
{
    struct stat info;
    if (fnmatch(STEM "*.h5.*.partial", name, 0) == 0 &&
        fstatat(dirfd(listing), name, &info, 0) == 0 &&
        info.st_mtime + ABANDONED_SECONDS < time(NULL))
        unlinkat(dirfd(listing), name, 0);
}

dsv4_status dsv4_state_folder_survey(dsv4_state_folder *folder, dsv4_error *err)
{
    if (!folder->path)
        return DSV4_OK;
    DIR *listing = opendir(folder->path);
    if (!listing)
        return DSV4_REFUSE(err, "cannot read the folder %s: %s", folder->path, strerror(errno));
    dsv4_status status = DSV4_OK;
    for (const struct dirent *file; status == DSV4_OK && (file = readdir(listing));) {
        remove_if_abandoned(listing, file->d_name);
        if (fnmatch("*.h5", file->d_name, FNM_PERIOD) == 0)
            status = enter(folder, file->d_name, 0, err);
    }
    closedir(listing);
    dsv4_log("%s has %zu saved states", folder->path, folder->entries.size / sizeof(entry));
    return status;
}

void dsv4_state_folder_free(dsv4_state_folder *folder)
{
    size_t count;
    entry *all = entries_of(folder, &count);
    for (size_t i = 0; i < count; i++)
        free(all[i].prefix.tokens);
    dsv4_buffer_free(&folder->entries);
}

/* ---- restoring ---- */

static entry *find_best(const dsv4_state_folder *folder, dsv4_engine *engine,
                        dsv4_prefix_query prompt)
{
    const dsv4_prefix_cache *held = dsv4_engine_prefixes(engine);
    size_t count, most = 0;
    for (size_t i = 0; i < held->count; i++)
        most = dsv4_max(most, dsv4_prefix_hit(&held->at[i], prompt));
    const bool is_loaded = dsv4_engine_count(engine).running > 0;
    most += is_loaded ? LEAST_GAIN_UNDER_LOAD - 1 : LEAST_GAIN - 1;
    entry *all = entries_of(folder, &count), *best = NULL;
    for (size_t i = 0; i < count; i++) {
        const size_t hit = dsv4_prefix_hit(&all[i].prefix, prompt);
        if (hit > most && all[i].prefix.length <= engine->scheduler.config.limits.positions) {
            most = hit;
            best = &all[i];
        }
    }
    return best;
}

static dsv4_status restore(dsv4_state_folder *folder, dsv4_engine *engine, entry *e,
                           dsv4_error *fault, dsv4_error *err)
{
    dsv4_path path;
    dsv4_state_header header;
    dsv4_state_file *file;
    DSV4_TRY(dsv4_path_join(folder->path, e->name, &path, err));
    if (dsv4_state_file_open(path.text, &folder->origin, &header, &file, fault) != DSV4_OK)
        return DSV4_OK;
    dsv4_prefix *prefix = NULL;
    dsv4_status status = DSV4_OK;
    if (header.length == e->prefix.length) {
        status = dsv4_engine_restore(engine, file, &header, e->prefix.scope, &prefix, fault, err);
    } else {
        dsv4_state_file_close(file, false, fault);
        dsv4_error_set(fault, "%s has changed since the server started", path.text);
    }
    free(header.tokens);
    if (prefix) {
        e->prefix.used = THIS_JOB + prefix->used;
        utimensat(AT_FDCWD, path.text, NULL, 0);
        folder->restored++;
    }
    return status;
}

dsv4_status dsv4_state_folder_restore(dsv4_state_folder *folder, dsv4_engine *engine,
                                      const dsv4_tokens *tokens, uint64_t scope, dsv4_error *err)
{
    const dsv4_prefix_query prompt = {tokens->ids, tokens->count - 1, scope};
    for (entry *best; folder->entries.size > 0 && (best = find_best(folder, engine, prompt));) {
        dsv4_error fault = {0};
        DSV4_TRY(restore(folder, engine, best, &fault, err));
        if (!fault.message[0])
            break;
        dsv4_log("warning: not used: %s", fault.message);
        drop(folder, best);
    }
    return DSV4_OK;
}

/* ---- saving ---- */

static dsv4_status name_of(const dsv4_state_folder *folder, const dsv4_prefix *prefix,
                           char name[sizeof SCOPED], dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, folder->origin.model, sizeof folder->origin.model);
    dsv4_sha256_add(&hash, folder->origin.arithmetic, strlen(folder->origin.arithmetic) + 1);
    dsv4_sha256_add(&hash, prefix->tokens, prefix->length * sizeof *prefix->tokens);
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_finish(&hash, &digest, err));
    char hex[65];
    dsv4_digest_hex(&digest, hex);
    if (prefix->scope == 0)
        snprintf(name, sizeof SCOPED, "state-%.24s.h5", hex);
    else
        snprintf(name, sizeof SCOPED, "state-%.24s-%016" PRIx64 ".h5", hex, prefix->scope);
    return DSV4_OK;
}

static dsv4_status save(dsv4_state_folder *folder, dsv4_engine *engine, dsv4_prefix *prefix,
                        dsv4_error *err)
{
    char name[sizeof SCOPED];
    DSV4_TRY(name_of(folder, prefix, name, err));
    size_t count;
    entry *all = entries_of(folder, &count), *namesake = NULL;
    dsv4_prefix unrated = *prefix; /* a file keeps no ratings */
    unrated.ratings = NULL;
    for (size_t i = 0; i < count; i++) {
        if (dsv4_prefix_covers(&all[i].prefix, &unrated))
            return DSV4_OK;
        namesake = strcmp(all[i].name, name) == 0 ? &all[i] : namesake;
    }
    dsv4_path path;
    dsv4_error fault;
    DSV4_TRY(dsv4_path_join(folder->path, name, &path, err));
    DSV4_TRY(dsv4_engine_save(engine, prefix, path.text, &folder->origin, &fault, err));
    if (fault.message[0]) {
        dsv4_log("warning: %s", fault.message);
        prefix->saved = false;
        folder->next_save = dsv4_now() + REST_SECONDS;
        return DSV4_OK;
    }
    if (namesake)
        drop(folder, namesake);
    folder->saved++;
    struct stat info;
    if (stat(path.text, &info) == 0 && (uint64_t)info.st_size > folder->most_bytes) {
        static dsv4_mentions named;
        if (dsv4_is_first_mention(&named, "--cache-dir-size"))
            dsv4_log("warning: the state of %zu tokens is larger than --cache-dir-size",
                     prefix->length);
        unlink(path.text);
        return DSV4_OK;
    }
    for (size_t i = 0; i < folder->entries.size / sizeof *all; i++)
        if (dsv4_prefix_leads_to(&all[i].prefix, prefix))
            all[i].prefix.used = 0;
    DSV4_TRY(enter(folder, name, THIS_JOB + prefix->used, err));
    return trim(folder, err);
}

static dsv4_prefix *newest_unsaved(dsv4_engine *engine)
{
    const dsv4_prefix_cache *held = dsv4_engine_prefixes(engine);
    dsv4_prefix *newest = NULL;
    for (dsv4_prefix *each = held->at; each < held->at + held->count; each++)
        if (each->length >= LEAST_GAIN && !each->saved && !each->is_spare && !each->ratings &&
            each->used > (newest ? newest->used : 0))
            newest = each;
    return newest;
}

dsv4_status dsv4_state_folder_save_one(dsv4_state_folder *folder, const dsv4_replicas *replicas,
                                       bool *found, dsv4_error *err)
{
    dsv4_engine *engine = NULL;
    *found = false;
    for (size_t i = 0; folder->path && !*found && i < replicas->count; i++) {
        engine = &replicas->engines[folder->turn++ % replicas->count];
        *found = dsv4_now() >= folder->next_save && newest_unsaved(engine);
    }
    if (!*found)
        return DSV4_OK;
    DSV4_TRY(dsv4_engine_drain(engine, err));
    dsv4_prefix *newest = newest_unsaved(engine);
    if (!newest)
        return DSV4_OK;
    newest->saved = true;
    return save(folder, engine, newest, err);
}
