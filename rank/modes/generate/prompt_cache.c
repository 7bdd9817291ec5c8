#include "rank/modes/generate/prompt_cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "io/store/durable.h"
#include "rank/engine/saved_state.h"

const dsv4_option dsv4_prompt_cache_options[] = {
    {"--prompt-cache", "FILE", "start from the state in this file, and save the prompt's there",
     DSV4_OPTION_TEXT, offsetof(dsv4_prompt_cache, path)},
    {"--prompt-cache-ro", NULL, "only read that file", DSV4_OPTION_SWITCH,
     offsetof(dsv4_prompt_cache, read_only)},
    {0},
};

static bool is_to_be_read(const dsv4_prompt_cache *cache)
{
    return cache->path && (cache->read_only || access(cache->path, F_OK) == 0);
}

dsv4_status dsv4_prompt_cache_check(dsv4_prompt_cache *cache, const dsv4_executor *executor,
                                    dsv4_error *err)
{
    if (!cache->path)
        return cache->read_only ? DSV4_REFUSE(err, "--prompt-cache-ro needs --prompt-cache FILE")
                                : DSV4_OK;
    cache->is_outdated = !cache->read_only;
    if (!cache->read_only)
        DSV4_TRY(dsv4_check_writable(cache->path, err));
    DSV4_TRY(dsv4_state_origin_of(executor, &cache->origin, err));
    if (!is_to_be_read(cache))
        return DSV4_OK;
    dsv4_state_header header;
    dsv4_state_file *file;
    DSV4_TRY(dsv4_state_file_open(cache->path, &cache->origin, &header, &file, err));
    free(header.tokens);
    return dsv4_state_file_close(file, false, err);
}

dsv4_status dsv4_prompt_cache_restore(dsv4_prompt_cache *cache, dsv4_engine *engine,
                                      const dsv4_tokens *prompt, dsv4_error *err)
{
    if (!is_to_be_read(cache))
        return DSV4_OK;
    dsv4_state_header header;
    dsv4_state_file *file;
    const dsv4_status opened =
        dsv4_state_file_open(cache->path, &cache->origin, &header, &file, err);
    if (opened != DSV4_OK && err->code == DSV4_OTHER_ARITHMETIC) {
        dsv4_log("note: %s, so the prompt is computed again", err->message);
        return DSV4_OK;
    }
    DSV4_TRY(opened);
    const dsv4_prefix stored = {header.tokens, header.length, header.least};
    const bool has_all =
        dsv4_prefix_hit(&stored, (dsv4_prefix_query){prompt->ids, prompt->count}) == prompt->count;
    /* The last token is always fed, for its logits. */
    header.length = cache->cached =
        dsv4_prefix_hit(&stored, (dsv4_prefix_query){prompt->ids, prompt->count - 1});
    /* Today's fingerprint notices more, but is not worth a longer file's tokens. */
    const bool upgrades = header.is_old && stored.length == prompt->count;
    cache->is_outdated &= !has_all || cache->cached + 1 < prompt->count || upgrades;

    header.stem = 0;
    dsv4_error fault = {0};
    const dsv4_status status =
        cache->cached > 0
            ? dsv4_engine_restore(engine, file, &header, 0, &(dsv4_prefix *){NULL}, &fault, err)
            : dsv4_state_file_close(file, false, err);
    free(header.tokens);
    DSV4_TRY(status);
    if (fault.message[0])
        return DSV4_REFUSE(err, "%s", fault.message);
    dsv4_log("%zu of the prompt's %zu tokens come from %s", cache->cached, prompt->count,
             cache->path);
    return DSV4_OK;
}

dsv4_status dsv4_prompt_cache_save(dsv4_prompt_cache *cache, dsv4_engine *engine,
                                   const dsv4_tokens *prompt, dsv4_error *err)
{
    const dsv4_prefix *prefix = dsv4_engine_prefixes(engine)->at;
    if (!cache->is_outdated || prefix->length != prompt->count)
        return DSV4_OK;
    cache->is_outdated = false;
    DSV4_TRY(dsv4_engine_drain(engine, err));
    return dsv4_engine_save(engine, prefix, cache->path, &cache->origin, &cache->fault, err);
}
