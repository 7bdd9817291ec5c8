#include "rank/engine/saved_state.h"

dsv4_status dsv4_engine_save(dsv4_engine *engine, const dsv4_prefix *prefix, const char *path,
                             const dsv4_state_origin *origin, dsv4_error *fault, dsv4_error *err)
{
    const dsv4_state_header header = {prefix->tokens, prefix->length, prefix->least, prefix->stem};
    dsv4_state_file *file = dsv4_state_file_create(path, origin, &header);
    const dsv4_status status =
        engine->forward.save(engine->forward.context, prefix->slot, file, &header, err);
    fault->message[0] = '\0';
    dsv4_state_file_close(file, status == DSV4_OK, fault);
    return status;
}

static dsv4_status fill_prefix(dsv4_engine *engine, dsv4_state_file *file,
                               const dsv4_state_header *header, uint64_t scope, dsv4_prefix **out,
                               dsv4_error *err)
{
    const dsv4_prefix wanted = {header->tokens, header->length, header->least,
                                header->stem,   .saved = true,  .scope = scope};
    DSV4_TRY(dsv4_engine_drain(engine, err));
    *out = dsv4_scheduler_plan_prefix(&engine->scheduler, &wanted);
    DSV4_TRY(dsv4_engine_run_planned(engine, err));
    return *out ? engine->forward.restore(engine->forward.context, (*out)->slot, file, header, err)
                : DSV4_OK;
}

dsv4_status dsv4_engine_restore(dsv4_engine *engine, dsv4_state_file *file,
                                const dsv4_state_header *header, uint64_t scope, dsv4_prefix **out,
                                dsv4_error *fault, dsv4_error *err)
{
    *out = NULL;
    const dsv4_status status = fill_prefix(engine, file, header, scope, out, err);
    fault->message[0] = '\0';
    dsv4_state_file_close(file, status == DSV4_OK && *out, fault);
    if (*out && fault->message[0]) {
        dsv4_slots_release_prefix(&engine->scheduler.slots, *out);
        *out = NULL;
    }
    return status;
}
