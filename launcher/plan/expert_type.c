#include "launcher/plan/expert_type.h"

#include <libgen.h>

#include "base/log.h"
#include "io/weights/safetensors.h"
#include "rank/engine/placement/split.h"
#include "rank/model/draft/drafter_files.h"

/* Files also hold what is never loaded, such as a vision tower. */
static const double MOST_UNUSED_SHARE = 0.05;

/* 0 if it cannot be told. */
static uint64_t stored_bytes_beside(const dsv4_path *config)
{
    dsv4_path for_name = *config, for_folder = *config;
    return dsv4_name_matches("config.json", basename(for_name.text))
               ? dsv4_safetensors_folder_bytes(dirname(for_folder.text))
               : 0;
}

static double sum_of(const dsv4_weight_sizes *sizes)
{
    double bytes = 0;
    for (size_t use = 0; use < DSV4_USE_COUNT; use++)
        bytes += (double)sizes->bytes[use];
    return bytes;
}

static dsv4_status measure(dsv4_checkpoint *checkpoint, double *bytes, dsv4_error *err)
{
    dsv4_model_sizes sizes;
    DSV4_TRY(dsv4_measure_model(checkpoint, &sizes, err));
    dsv4_error unheard; /* a drafter's faults are told when it is added */
    dsv4_drafter_config *drafter = &checkpoint->config.drafter;
    if (dsv4_find_drafter(checkpoint, NULL, drafter, &unheard) == DSV4_OK && drafter->kind)
        dsv4_measure_drafter(checkpoint, &sizes, &unheard);
    *drafter = (dsv4_drafter_config){0};
    const dsv4_weight_sizes all = dsv4_stage_sizes(&sizes, 0, sizes.layer_count);
    *bytes = sum_of(&all);
    return DSV4_OK;
}

dsv4_status dsv4_settle_expert_type(dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    const char *path = checkpoint->path.text;
    dsv4_storage *storage = &checkpoint->storage;
    const double stored = (double)stored_bytes_beside(&checkpoint->path);
    if (stored == 0 && storage->experts_are_assumed)
        return DSV4_REFUSE(err,
                           "%s does not say whether the routed experts are FP4 or FP8; add "
                           "\"expert_dtype\": \"fp4\" or \"fp8\", or plan from a folder that also "
                           "has model.safetensors.index.json",
                           path);
    const double needed = stored * (1 - MOST_UNUSED_SHARE);
    double implied;
    DSV4_TRY(measure(checkpoint, &implied, err));
    if (implied < needed && storage->experts == DSV4_E2M1) {
        dsv4_storage_use_fp8_experts(storage);
        DSV4_TRY(measure(checkpoint, &implied, err));
        if (implied >= needed)
            dsv4_log("note: the weights beside %s take %s, too much for FP4, so the routed experts "
                     "count as FP8",
                     path, DSV4_AMOUNT(stored));
    }
    if (implied >= needed)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "%s implies at most %s of weights, but those beside it take %s; plan from "
                       "the folder, once it has all the shards",
                       path, DSV4_AMOUNT(implied), DSV4_AMOUNT(stored));
}
