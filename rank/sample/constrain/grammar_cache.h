/* The grammars of the latest constraints. Any thread may use it, and none waits while another
 * compiles. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_GRAMMAR_CACHE_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_GRAMMAR_CACHE_H

#include <pthread.h>

#include "base/sha256.h"
#include "rank/sample/constrain/constraint.h"

enum { DSV4_CACHED_GRAMMARS = 256, DSV4_CACHED_GRAMMAR_BYTES = 64 << 20 };

typedef struct {
    dsv4_digest key;
    dsv4_grammar *grammar; /* or NULL, */
    char *refusal;         /* for this reason */
} dsv4_cached_grammar;

/* Set `lock` to PTHREAD_MUTEX_INITIALIZER, and zero the rest. */
typedef struct {
    pthread_mutex_t lock;
    dsv4_cached_grammar entries[DSV4_CACHED_GRAMMARS]; /* the most recently used first */
    size_t count, bytes, compilations;
} dsv4_grammar_cache;

/* As dsv4_constraint_compile. */
dsv4_status dsv4_grammar_cache_get(dsv4_grammar_cache *cache, const dsv4_constraint *constraint,
                                   dsv4_grammar **out, dsv4_error *err);
void dsv4_grammar_cache_free(dsv4_grammar_cache *cache);

#endif
