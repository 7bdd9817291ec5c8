/* config.json. DeepSeek and transformers spell the layer pattern and the rotary settings
 * differently; both are read. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "io/text/python_json.h"
#include "rank/model/load/config_formats.h"
#include "rank/model/load/config_reader.h"
#include "rank/model/load/quantization.h"

enum { LARGEST_RATIO = 1024 };

typedef dsv4_config_reader reader;
#define REFUSE DSV4_CONFIG_REFUSE

static dsv4_config_number number_of(const json_t *value, const char *key)
{
    dsv4_config_number number = {"", value != NULL,
                                 json_is_number(value) ? json_number_value(value) : NAN};
    snprintf(number.key, sizeof number.key, "%s", key);
    return number;
}

static dsv4_config_number find(const reader *r, dsv4_config_key key)
{
    return number_of(dsv4_json_member(r->source, key.json), key.json);
}

static size_t whole(reader *r, const json_t *value, const char *key, size_t least, size_t most)
{
    return dsv4_config_whole(r, number_of(value, key), least, most);
}

static size_t size(reader *r, const json_t *object, const char *key, size_t most)
{
    return whole(r, dsv4_json_member(object, key), key, 1, most);
}

static double real(reader *r, const json_t *object, const char *key, double least, double fallback)
{
    return dsv4_config_real(r, number_of(dsv4_json_member(object, key), key), least, fallback);
}

static void check_architecture(reader *r, const json_t *json)
{
    static const char KNOWN[] = "dsv4 runs deepseek_v4 and deepseek_v41";
    const json_t *type = dsv4_json_member(json, "model_type");
    r->v41 = dsv4_json_equals(type, "deepseek_v41");
    if (!json_is_string(type))
        REFUSE(r, "unknown architecture: model_type is missing; %s", KNOWN);
    else if (!r->v41 && !dsv4_json_equals(type, "deepseek_v4"))
        REFUSE(r, "unknown architecture: model_type is '%s'; %s", json_string_value(type), KNOWN);
    else if (r->v41 && dsv4_text_config(json) == json)
        REFUSE(r, "text_config is missing, which holds the sizes of a deepseek_v41 model");
}

static void check_constants(reader *r, const json_t *json)
{
    static const struct {
        const char *key, *only_value;
    } FIXED[] = {
        {"scoring_func", "\"sqrtsoftplus\""},
        {"hidden_act", "\"silu\""},
        {"n_shared_experts", "1"},
        {"num_key_value_heads", "1"},
        {"hc_mult", "4"},
        {"norm_topk_prob", "true"},
        {"tie_word_embeddings", "false"},
        {"attention_bias", "false"},
        {"mlp_bias", "false"},
    };
    for (size_t i = 0; i < DSV4_COUNT(FIXED); i++) {
        const json_t *value = dsv4_json_member(json, FIXED[i].key);
        json_t *wanted = json_loads(FIXED[i].only_value, JSON_DECODE_ANY, NULL);
        if (value && !json_equal(value, wanted))
            REFUSE(r, "%s must be %s, as in every release", FIXED[i].key, FIXED[i].only_value);
        json_decref(wanted);
    }
}

static void read_shape(reader *r, const json_t *json, dsv4_config *config)
{
    dsv4_shape *shape = &config->shape;
    shape->vocabulary = size(r, json, "vocab_size", DSV4_LARGEST_SIZE);
    dsv4_config_read_sizes(r, config);
    shape->rope_size = !dsv4_json_member(json, "qk_rope_head_dim") &&
                               dsv4_json_member(json, "partial_rotary_factor")
                           ? (size_t)((double)shape->head_size *
                                      fmin(real(r, json, "partial_rotary_factor", 0, 0), 2))
                           : size(r, json, "qk_rope_head_dim", DSV4_MAX_HEAD_SIZE);
    const float limit = (float)real(r, json, "swiglu_limit", 0, 10);
    shape->swiglu_limit = limit > 0 ? limit : INFINITY;
}

static void read_compression(reader *r, const json_t *json, size_t l, dsv4_layer_config *layer)
{
    static const char *const SPARSE = "compressed_sparse_attention";
    static const char *const HEAVY = "heavily_compressed_attention";
    const json_t *type = json_array_get(dsv4_json_member(json, "layer_types"), l);
    const json_t *ratio = json_array_get(dsv4_json_member(json, "compress_ratios"), l);
    if (dsv4_json_equals(type, SPARSE) || dsv4_json_equals(type, HEAVY)) {
        const json_t *rate =
            dsv4_json_member(dsv4_json_member(json, "compress_rates"), json_string_value(type));
        layer->indexed = dsv4_json_equals(type, SPARSE);
        layer->ratio = layer->indexed ? 4 : 128;
        if (rate)
            layer->ratio = whole(r, rate, "each of compress_rates", 1, LARGEST_RATIO);
    } else if (type) {
        if (!dsv4_json_equals(type, "sliding_attention"))
            REFUSE(r, "layer_types has an unknown type for layer %zu", l);
    } else if (json_array_size(dsv4_json_member(json, "layer_types")) > 0) {
        /* A page spans a multiple of all ratios, and those of both spellings could make it vast. */
        REFUSE(r, "layer_types has no entry for layer %zu", l);
    } else if (ratio) {
        layer->ratio = whole(r, ratio, "each of compress_ratios", 0, LARGEST_RATIO);
        layer->indexed = layer->ratio == 4;
        if (layer->ratio != 0 && layer->ratio != 4 && layer->ratio != 128)
            REFUSE(r, "compress_ratios has %zu for layer %zu; V4 knows 0, 4 and 128", layer->ratio,
                   l);
    } else {
        REFUSE(r, "compress_ratios has no entry for layer %zu", l);
    }
}

static void read_v4_layers(reader *r, const json_t *json, dsv4_config *config)
{
    for (size_t l = 0; l < config->layer_count; l++) {
        dsv4_layer_config found = {0};
        read_compression(r, json, l, &found);
        config->layers[l] = dsv4_private_layer(found.ratio, found.indexed, false);
        const json_t *routing = json_array_get(dsv4_json_member(json, "mlp_layer_types"), l);
        config->layers[l].hash_routed =
            routing ? dsv4_json_equals(routing, "hash_moe")
                    : l < whole(r, dsv4_json_member(json, "num_hash_layers"), "num_hash_layers", 0,
                                DSV4_MAX_LAYERS);
    }
}

static void read_layer_list(reader *r, const json_t *json, const char *key, dsv4_layer_list *out)
{
    const json_t *list = dsv4_json_member(json, key);
    if (list && (!json_is_array(list) || json_array_size(list) > DSV4_MAX_LAYERS))
        REFUSE(r, "%s must be a list of at most %d layers", key, DSV4_MAX_LAYERS);
    char each[64];
    snprintf(each, sizeof each, "each of %s", key);
    out->key = key;
    out->count = dsv4_min(json_array_size(list), DSV4_MAX_LAYERS);
    for (size_t i = 0; i < out->count; i++)
        out->layers[i] = whole(r, json_array_get(list, i), each, 0, DSV4_MAX_LAYERS - 1);
}

static void read_engram(reader *r, const json_t *json, dsv4_v41_pattern *pattern,
                        dsv4_config *config)
{
    read_layer_list(r, json, "engram_layer_ids", &pattern->engram);
    const json_t *rows = dsv4_json_member(json, "engram_num_embeddings");
    if (json_array_size(rows) != pattern->engram.count)
        REFUSE(r, "engram_num_embeddings must have one number for each of engram_layer_ids");
    if (pattern->engram.count == 0)
        return;
    for (size_t i = 0; i < pattern->engram.count; i++)
        pattern->engram_rows[i] = whole(r, json_array_get(rows, i), "each of engram_num_embeddings",
                                        1, DSV4_MOST_ENGRAM_ROWS);

    dsv4_config_read_engram(r, config);
    config->engram.least_prime = size(r, json, "engram_vocab_size", 1 << 30);
    config->engram.classes =
        size(r, json, "engram_compressed_vocab_size", config->shape.vocabulary);
}

static void read_v41_layers(reader *r, const json_t *json, dsv4_config *config)
{
    dsv4_v41_pattern pattern = {.ratios_key = "compress_ratios"};
    for (size_t l = 0; l < config->layer_count; l++) {
        const json_t *ratio = json_array_get(dsv4_json_member(json, pattern.ratios_key), l);
        if (!ratio)
            REFUSE(r, "compress_ratios has no entry for layer %zu", l);
        pattern.ratios[l] = whole(r, ratio, "each of compress_ratios", 0, LARGEST_RATIO);
    }
    const json_t *hashed = dsv4_json_member(json, "num_hash_layers");
    if (hashed && !(json_is_number(hashed) && json_number_value(hashed) == 0))
        REFUSE(r, "num_hash_layers must be 0: V4.1 routes no layer by its token");
    read_layer_list(r, json, "kv_source_layer_ids", &pattern.entry_sources);
    read_layer_list(r, json, "index_source_layer_ids", &pattern.topk_sources);
    const char *key = pattern.candidate_source.key = "candidate_source_layer_id";
    dsv4_config_read_candidates(r, number_of(dsv4_json_member(json, key), key),
                                &pattern.candidate_source, &config->shape);
    read_engram(r, json, &pattern, config);
    if (r->status == DSV4_OK)
        r->status = dsv4_config_apply_v41(&pattern, config, r->err);
}

static dsv4_rope_config read_rope(reader *r, const json_t *settings, double theta)
{
    dsv4_rope_config rope = {.theta = theta, .yarn_factor = 1};
    if (settings && !json_is_object(settings))
        REFUSE(r, "rope_scaling and rope_parameters must be objects");
    const json_t *type =
        dsv4_json_member(settings, dsv4_json_member(settings, "rope_type") ? "rope_type" : "type");
    if (type ? dsv4_json_equals(type, "default") : !dsv4_json_member(settings, "factor"))
        return rope;
    if (type && !dsv4_json_equals(type, "yarn"))
        REFUSE(r, "the only rotary scaling that dsv4 has is yarn");
    if (real(r, settings, "attention_factor", 0, 1) != 1)
        REFUSE(r, "attention_factor must be 1: V4's rotary scaling leaves magnitudes alone");
    rope.yarn_factor = real(r, settings, "factor", 1, NAN);
    rope.original_positions = real(r, settings, "original_max_position_embeddings", 1, NAN);
    rope.beta_fast = real(r, settings, "beta_fast", 1e-6, 32);
    rope.beta_slow = real(r, settings, "beta_slow", 1e-6, 1);
    return rope;
}

static void read_ropes(reader *r, const json_t *json, dsv4_config *config)
{
    const json_t *parameters = dsv4_json_member(json, "rope_parameters");
    const json_t *window = dsv4_json_member(parameters, "main"),
                 *compressed = dsv4_json_member(parameters, "compress");
    if (window && compressed) {
        config->window_rope = read_rope(r, window, real(r, window, "rope_theta", 1, NAN));
        config->compressed_rope =
            read_rope(r, compressed, real(r, compressed, "rope_theta", 1, NAN));
    } else {
        config->window_rope = read_rope(r, NULL, real(r, json, "rope_theta", 1, NAN));
        config->compressed_rope =
            read_rope(r, parameters ? parameters : dsv4_json_member(json, "rope_scaling"),
                      real(r, json, "compress_rope_theta", 1, NAN));
    }
}

static void read_end_tokens(reader *r, const json_t *json, dsv4_config *config)
{
    const json_t *ends = dsv4_json_member(json, "eos_token_id");
    if (!ends) {
        config->end_tokens[config->end_token_count++] = 1; /* as in every release */
        return;
    }
    const size_t count = json_is_array(ends) ? json_array_size(ends) : 1;
    if (count > DSV4_MAX_END_TOKENS)
        REFUSE(r, "eos_token_id lists more than %d tokens", DSV4_MAX_END_TOKENS);
    config->end_token_count = dsv4_min(count, DSV4_MAX_END_TOKENS);
    for (size_t i = 0; i < config->end_token_count; i++)
        config->end_tokens[i] =
            (int32_t)whole(r, json_is_array(ends) ? json_array_get(ends, i) : ends, "eos_token_id",
                           0, config->shape.vocabulary - 1);
}

static size_t read_block_side(reader *r, const json_t *json, size_t side)
{
    const json_t *sides = dsv4_json_member(dsv4_quantization_config(json), "weight_block_size");
    const size_t usual = r->v41 ? 32 : 128;
    return sides ? whole(r, json_array_get(sides, side), "weight_block_size", 32, 4096) : usual;
}

dsv4_status dsv4_config_from_json(const json_t *json, dsv4_config *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    const json_t *text = dsv4_text_config(json);
    reader r = {find, text, err};
    check_architecture(&r, json);
    if (r.status == DSV4_OK)
        r.status = dsv4_check_quantization(json, err);
    check_constants(&r, text);
    read_shape(&r, text, out);
    out->layer_count = size(&r, text, "num_hidden_layers", DSV4_MAX_LAYERS);
    (r.v41 ? read_v41_layers : read_v4_layers)(&r, text, out);
    read_ropes(&r, text, out);
    read_end_tokens(&r, dsv4_json_member(json, "eos_token_id") ? json : text, out);
    out->fp8_block_rows = read_block_side(&r, json, 0);
    out->fp8_block_cols = read_block_side(&r, json, 1);
    return r.status == DSV4_OK ? dsv4_config_check(out, err) : r.status;
}
