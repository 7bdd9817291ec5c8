/* Between the prefix cache and files of saved state. A fault of the file is no failure of the job:
 * it goes to `fault`, whose message is otherwise left empty. */
#ifndef DSV4_RANK_ENGINE_SAVED_STATE_H
#define DSV4_RANK_ENGINE_SAVED_STATE_H

#include "rank/engine/engine.h"

static inline dsv4_prefix_cache *dsv4_engine_prefixes(dsv4_engine *engine)
{
    return &engine->scheduler.slots.prefixes;
}

/* No step may be in flight. */
dsv4_status dsv4_engine_save(dsv4_engine *engine, const dsv4_prefix *prefix, const char *path,
                             const dsv4_state_origin *origin, dsv4_error *fault, dsv4_error *err);

/* Closes `file`. header->length may have been lowered, as far as header->least. *out is NULL after
 * a fault, or if there is no room. */
dsv4_status dsv4_engine_restore(dsv4_engine *engine, dsv4_state_file *file,
                                const dsv4_state_header *header, uint64_t scope, dsv4_prefix **out,
                                dsv4_error *fault, dsv4_error *err);

#endif
