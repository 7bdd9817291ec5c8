#include "rank/sample/constrain/grammar_cache.h"

#include <stdlib.h>

#include "io/text/python_json.h"

static dsv4_status key_of(const dsv4_constraint *c, dsv4_digest *out, dsv4_error *err)
{
    dsv4_buffer text = {0};
    dsv4_buffer_print(&text, "%d %d %d %d %d %s %s ", c->answer.kind, c->answer.is_lenient,
                      c->must_call, c->makes_one_call, c->has_open_block,
                      c->answer.name ? c->answer.name : "", c->tools ? c->markup->calls_open : "");
    dsv4_json_print(c->answer.value ? c->answer.value : json_null(), &text);
    dsv4_json_print(c->tools ? c->tools : json_null(), &text);
    if (c->begun.size > 0)
        dsv4_buffer_append(&text, c->begun.at, c->begun.size);
    const dsv4_status status =
        text.failed ? DSV4_NO_MEMORY(err) : dsv4_sha256_of(text.data, text.size, out, err);
    dsv4_buffer_free(&text);
    return status;
}

/* The next four need the lock. */

static void put_first(dsv4_grammar_cache *cache, size_t index, dsv4_cached_grammar entry)
{
    memmove(cache->entries + 1, cache->entries, index * sizeof entry);
    cache->entries[0] = entry;
}

static const dsv4_cached_grammar *find(dsv4_grammar_cache *cache, const dsv4_digest *key)
{
    for (size_t i = 0; i < cache->count; i++)
        if (memcmp(&cache->entries[i].key, key, sizeof *key) == 0) {
            put_first(cache, i, cache->entries[i]);
            return cache->entries;
        }
    return NULL;
}

static void drop_last(dsv4_grammar_cache *cache)
{
    const dsv4_cached_grammar *last = &cache->entries[--cache->count];
    cache->bytes -= last->grammar ? last->grammar->size : 0;
    dsv4_grammar_release(last->grammar);
    free(last->refusal);
}

static void add(dsv4_grammar_cache *cache, const dsv4_digest *key, dsv4_grammar *grammar,
                const dsv4_error *refusal)
{
    char *message = grammar ? NULL : strdup(refusal->message);
    if (!grammar && !message)
        return;
    cache->bytes += grammar ? grammar->size : 0;
    while (cache->count == DSV4_CACHED_GRAMMARS ||
           (cache->count > 0 && cache->bytes > DSV4_CACHED_GRAMMAR_BYTES))
        drop_last(cache);
    put_first(cache, cache->count++,
              (dsv4_cached_grammar){*key, dsv4_grammar_retain(grammar), message});
}

dsv4_status dsv4_grammar_cache_get(dsv4_grammar_cache *cache, const dsv4_constraint *constraint,
                                   dsv4_grammar **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_digest key;
    DSV4_TRY(key_of(constraint, &key, err));
    pthread_mutex_lock(&cache->lock);
    const dsv4_cached_grammar *found = find(cache, &key);
    dsv4_status status = found && found->refusal ? DSV4_REFUSE(err, "%s", found->refusal) : DSV4_OK;
    *out = found ? dsv4_grammar_retain(found->grammar) : NULL;
    cache->compilations += !found;
    pthread_mutex_unlock(&cache->lock);
    if (found)
        return status;

    status = dsv4_constraint_compile(constraint, out, err);
    pthread_mutex_lock(&cache->lock);
    if (status != DSV4_FAILED && !find(cache, &key))
        add(cache, &key, *out, err);
    pthread_mutex_unlock(&cache->lock);
    return status;
}

void dsv4_grammar_cache_free(dsv4_grammar_cache *cache)
{
    while (cache->count > 0)
        drop_last(cache);
}
