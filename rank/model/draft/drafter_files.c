#include "rank/model/draft/drafter_files.h"

#include <math.h>
#include <stdio.h>

#include "io/file.h"
#include "io/weights/gguf_split.h"

static const dsv4_tensor *find_in_block(const dsv4_checkpoint *checkpoint, size_t block,
                                        const char *name)
{
    char full_name[96];
    snprintf(full_name, sizeof full_name, "mtp.%zu.%s", block, name);
    return dsv4_checkpoint_find(checkpoint, full_name).tensor;
}

static size_t count_blocks(const dsv4_checkpoint *checkpoint)
{
    size_t count = 0;
    while (count <= DSV4_MAX_DRAFT_BLOCKS && find_in_block(checkpoint, count, "attn.wkv.weight"))
        count++;
    return count;
}

static bool is_index(double value, size_t limit)
{
    return value == floor(value) && value >= 0 && value < (double)limit;
}

/* As a file has them. NAN stands for what is missing. */
typedef struct {
    double block, noise_token, taps[DSV4_MAX_TAPS + 1];
    size_t tap_count;
    size_t blocks;
    double markov_rank, experts, active_experts;
} dspark_keys;

static void add_what_tensors_tell(const dsv4_checkpoint *checkpoint, dspark_keys *keys)
{
    keys->blocks = count_blocks(checkpoint);
    const dsv4_tensor *markov =
        keys->blocks ? find_in_block(checkpoint, keys->blocks - 1, "markov_head.markov_w1.weight")
                     : NULL;
    keys->markov_rank = markov && markov->dimensions == 2 ? (double)markov->shape[1] : NAN;
}

static dsv4_status describe_dspark(const dsv4_checkpoint *checkpoint, dspark_keys keys,
                                   dsv4_drafter_config *out, dsv4_error *err)
{
    const dsv4_config *config = &checkpoint->config;
    if (keys.blocks == 0 || keys.blocks > DSV4_MAX_DRAFT_BLOCKS)
        return DSV4_REFUSE(err, "a DSpark drafter must have from 1 to %d stages",
                           DSV4_MAX_DRAFT_BLOCKS);
    if (!is_index(keys.block - 1, DSV4_MAX_DRAFTS))
        return DSV4_REFUSE(err, "DSpark's block size must be from 1 to %d", DSV4_MAX_DRAFTS);
    if (!is_index(keys.noise_token, config->shape.vocabulary))
        return DSV4_REFUSE(err, "DSpark's noise token is missing or outside the vocabulary");
    if (keys.tap_count == 0 || keys.tap_count > DSV4_MAX_TAPS)
        return DSV4_REFUSE(err, "DSpark must have from 1 to %d target layers", DSV4_MAX_TAPS);
    if (!is_index(keys.markov_rank - 1, config->shape.hidden))
        return DSV4_REFUSE(err, "DSpark's %s is missing, or wider than the model",
                           checkpoint->config_only ? "Markov rank" : "Markov embedding");
    if (!is_index(keys.experts - 1, DSV4_MAX_EXPERTS))
        return DSV4_REFUSE(err, "DSpark must have from 1 to %d routed experts", DSV4_MAX_EXPERTS);
    if (!is_index(keys.active_experts - 1, (size_t)keys.experts))
        return DSV4_REFUSE(err, "a token must use from 1 to %g of DSpark's experts", keys.experts);

    *out = (dsv4_drafter_config){.kind = DSV4_DSPARK,
                                 .blocks = keys.blocks,
                                 .block = (size_t)keys.block,
                                 .markov_rank = (size_t)keys.markov_rank,
                                 .noise_token = (int32_t)keys.noise_token,
                                 .experts = (size_t)keys.experts,
                                 .active_experts = (size_t)keys.active_experts};
    for (size_t i = 0; i < keys.tap_count; i++) {
        if (!is_index(keys.taps[i], config->layer_count))
            return DSV4_REFUSE(err, "DSpark's target layers are not among the model's %zu",
                               config->layer_count);
        if (i > 0 && keys.taps[i] <= keys.taps[i - 1])
            return DSV4_REFUSE(err, "DSpark's target layers must ascend");
        out->taps[out->tap_count++] = (size_t)keys.taps[i];
    }
    return DSV4_OK;
}

static dsv4_drafter_config describe_mtp(const dsv4_shape *shape)
{
    return (dsv4_drafter_config){DSV4_MTP, 1, .experts = shape->experts,
                                 .active_experts = shape->active_experts};
}

static double json_number_or_nan(const json_t *value)
{
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static double json_key(const json_t *object, const char *key, double fallback)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value) ? json_number_or_nan(value) : fallback;
}

/* V4 gives num_nextn_predict_layers as 1 whatever it has, but its compress_ratios goes on through
 * the drafter's blocks. */
static size_t count_announced_blocks(const json_t *text, const dsv4_config *config)
{
    if (dsv4_is_v41(config)) {
        const double stages = json_key(text, "num_nextn_predict_layers", 0);
        return is_index(stages, DSV4_MAX_LAYERS) ? (size_t)stages : DSV4_MAX_LAYERS;
    }
    const size_t ratios = json_array_size(json_object_get(text, "compress_ratios"));
    return ratios - dsv4_min(ratios, config->layer_count);
}

static dspark_keys read_json_keys(const json_t *text, const dsv4_config *config)
{
    dspark_keys keys = {
        .block = json_key(text, "dspark_block_size", NAN),
        .noise_token = json_key(text, "dspark_noise_token_id", NAN),
        .blocks = count_announced_blocks(text, config),
        .markov_rank = json_key(text, "dspark_markov_rank", NAN),
        .experts = json_key(text, "dspark_n_routed_experts", (double)config->shape.experts),
        .active_experts =
            json_key(text, "dspark_num_experts_per_tok", (double)config->shape.active_experts),
    };
    const json_t *taps = json_object_get(text, "dspark_target_layer_ids");
    for (; keys.tap_count < dsv4_min(json_array_size(taps), DSV4_COUNT(keys.taps));
         keys.tap_count++)
        keys.taps[keys.tap_count] = json_number_or_nan(json_array_get(taps, keys.tap_count));
    return keys;
}

static dsv4_status find_own(const dsv4_checkpoint *checkpoint, dsv4_drafter_config *out,
                            dsv4_error *err)
{
    if (checkpoint->format != DSV4_FORMAT_SAFETENSORS || checkpoint->synthetic ||
        (!checkpoint->config_only && count_blocks(checkpoint) == 0))
        return DSV4_OK;
    dsv4_path path = checkpoint->path;
    json_t *json;
    if (!checkpoint->config_only)
        DSV4_TRY(dsv4_path_join(checkpoint->path.text, "config.json", &path, err));
    DSV4_TRY(dsv4_read_json(path.text, &json, err));
    dspark_keys keys = read_json_keys(dsv4_text_config(json), &checkpoint->config);
    json_decref(json);
    if (!checkpoint->config_only)
        add_what_tensors_tell(checkpoint, &keys);
    if (keys.blocks == 0)
        return DSV4_OK;
    if (dsv4_is_v41(&checkpoint->config) || (!isnan(keys.block) && keys.block != 0))
        return describe_dspark(checkpoint, keys, out, err);
    *out = describe_mtp(&checkpoint->config.shape);
    return DSV4_OK;
}

static double gguf_key(const dsv4_gguf *gguf, const char *key, double fallback)
{
    dsv4_gguf_value value = dsv4_gguf_find(gguf, key);
    double number;
    return value.count == 0 ? fallback : dsv4_gguf_next_number(&value, &number) ? number : NAN;
}

static dspark_keys read_gguf_keys(const dsv4_gguf *gguf, const dsv4_config *config)
{
    dspark_keys keys = {
        .block = gguf_key(gguf, "dflash.block_size", NAN),
        .noise_token = gguf_key(gguf, "tokenizer.ggml.mask_token_id", NAN),
        .experts = gguf_key(gguf, "dflash.expert_count", (double)config->shape.experts),
        .active_experts =
            gguf_key(gguf, "dflash.expert_used_count", (double)config->shape.active_experts),
    };
    /* The file always names the layers that the tapped streams enter. */
    dsv4_gguf_value taps = dsv4_gguf_find(gguf, "dflash.target_layers");
    while (keys.tap_count < DSV4_COUNT(keys.taps) &&
           dsv4_gguf_next_number(&taps, &keys.taps[keys.tap_count]))
        keys.taps[keys.tap_count++] -= config->traits.taps_inputs ? 0 : 1;
    return keys;
}

static dsv4_status check_version(const dsv4_gguf *gguf, bool dspark, const dsv4_config *config,
                                 dsv4_error *err)
{
    const bool for_v41 = dspark && gguf_key(gguf, "dflash.hyper_connection.single_pass", 0) != 0;
    if (for_v41 == dsv4_is_v41(config))
        return DSV4_OK;
    if (!dspark)
        return DSV4_REFUSE(err, "it is not a DSpark drafter (architecture dflash), the only kind "
                                "that V4.1 has");
    return DSV4_REFUSE(err, "it is a drafter for %s, but the model is %s", for_v41 ? "V4.1" : "V4",
                       for_v41 ? "V4" : "V4.1");
}

static dsv4_status read_gguf(dsv4_checkpoint *checkpoint, const dsv4_gguf *gguf,
                             dsv4_drafter_config *out, dsv4_error *err)
{
    dsv4_tensors *tensors = &checkpoint->drafter_tensors;
    DSV4_TRY(dsv4_gguf_add_model(gguf, tensors, err));
    DSV4_TRY(dsv4_tensors_seal(tensors, err));
    const bool dspark =
        dsv4_gguf_text_is(dsv4_gguf_find_text(gguf, "general.architecture"), "dflash");
    DSV4_TRY(check_version(gguf, dspark, &checkpoint->config, err));
    /* llama.cpp numbers an MTP block on from the trunk's layers; antirez keeps DeepSeek's prefix.
     */
    const bool renamed = !dsv4_tensors_have_prefix(tensors, "mtp.");
    checkpoint->drafter_names = (dsv4_gguf_blocks){
        renamed ? "blk." : "mtp.", renamed && !dspark ? checkpoint->config.layer_count : 0};
    if (!dspark) {
        *out = describe_mtp(&checkpoint->config.shape);
        if (find_in_block(checkpoint, 0, "enorm.weight"))
            return DSV4_OK;
        return DSV4_REFUSE(
            err, "it is neither a DSpark drafter nor an MTP drafter for a model of %zu layers",
            checkpoint->config.layer_count);
    }

    dspark_keys keys = read_gguf_keys(gguf, &checkpoint->config);
    add_what_tensors_tell(checkpoint, &keys);
    return describe_dspark(checkpoint, keys, out, err);
}

static dsv4_status find_in_file(dsv4_checkpoint *checkpoint, const char *path,
                                dsv4_drafter_config *out, dsv4_error *err)
{
    dsv4_gguf gguf;
    dsv4_status status = dsv4_gguf_open(&checkpoint->drafter_tensors, path, &gguf, err);
    if (status == DSV4_OK && (status = read_gguf(checkpoint, &gguf, out, err)) != DSV4_OK)
        dsv4_error_prefix(err, "%s", path);
    dsv4_gguf_close(&gguf);
    return status;
}

dsv4_status dsv4_find_drafter(dsv4_checkpoint *checkpoint, const char *path,
                              dsv4_drafter_config *out, dsv4_error *err)
{
    *out = (dsv4_drafter_config){0};
    if (!path && checkpoint->drafter_file.text[0])
        path = checkpoint->drafter_file.text;
    DSV4_TRY(path ? find_in_file(checkpoint, path, out, err) : find_own(checkpoint, out, err));
    if (checkpoint->config.layer_count + out->blocks > DSV4_MAX_LAYERS)
        return DSV4_REFUSE(err, "the model and its drafter have more than %d layers",
                           DSV4_MAX_LAYERS);
    return DSV4_OK;
}
