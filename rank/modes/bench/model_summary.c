#include "rank/modes/bench/model_summary.h"

#include <stdio.h>
#include <string.h>

/* Block scales are no parameters, whether they lie within a tensor or in one of their own. */
static uint64_t parameters_in(const dsv4_tensor *tensor)
{
    const char *suffix = strrchr(tensor->name, '.');
    uint64_t values = !suffix || strcmp(suffix, ".scale") != 0;
    for (size_t d = 0; d < tensor->dimensions; d++)
        values *= tensor->shape[d];
    return values;
}

static uint64_t count_files(const dsv4_checkpoint *checkpoint, uint64_t *by_type)
{
    const dsv4_buffer *list = &checkpoint->tensors.list;
    const dsv4_tensor *tensors = (const dsv4_tensor *)list->data;
    uint64_t bytes = 0;
    for (size_t i = 0; i < list->size / sizeof *tensors; i++) {
        bytes += tensors[i].bytes;
        by_type[tensors[i].type] += parameters_in(&tensors[i]);
    }
    return bytes;
}

/* Its matrices, that is. Engram's rows are made as they are wanted, and take no room. */
static uint64_t count_synthetic(const dsv4_executor *executor, uint64_t *by_type)
{
    const dsv4_config *config = &executor->checkpoint.config;
    dsv4_census census[DSV4_MAX_LAYERS + 1];
    dsv4_take_census(&executor->checkpoint, census);
    by_type[executor->checkpoint.storage.plain] = config->shape.vocabulary * config->shape.hidden;
    for (size_t l = 0; l <= config->layer_count; l++)
        for (size_t type = 0; type < DSV4_DTYPE_COUNT; type++)
            by_type[type] += (uint64_t)(census[l].dense[type] + census[l].routed[type]);
    const dsv4_weight_sizes all = dsv4_stage_sizes(&executor->whole_sizes, 0, config->layer_count);
    return dsv4_resident_bytes(&all, DSV4_UPLOAD_TO_GPU);
}

dsv4_model_summary dsv4_summarise_model(const dsv4_executor *executor)
{
    const dsv4_checkpoint *checkpoint = &executor->checkpoint;
    uint64_t by_type[DSV4_DTYPE_COUNT] = {0};
    dsv4_model_summary model = {executor->flags->model ? executor->flags->model
                                                       : checkpoint->path.text};
    model.bytes = checkpoint->synthetic ? count_synthetic(executor, by_type)
                                        : count_files(checkpoint, by_type);
    size_t commonest = 0;
    for (size_t type = 0; type < DSV4_DTYPE_COUNT; type++) {
        model.parameters += by_type[type];
        commonest = by_type[type] > by_type[commonest] ? type : commonest;
    }
    snprintf(model.type, sizeof model.type, "%s %s", dsv4_gguf_architecture(&checkpoint->config),
             dsv4_dtypes[commonest].name);
    return model;
}
