/* The keys of a GGUF file. Where they are silent or known to mislead, the tensors are believed. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "rank/model/load/config_formats.h"
#include "rank/model/load/config_reader.h"

#define KEY(name) (r->v41 ? DSV4_GGUF_V41 "." name : DSV4_GGUF_V4 "." name)

enum { SQRT_SOFTPLUS_GATING = 4, USUAL_END_TOKEN = 1 };

typedef dsv4_config_reader reader;
#define REFUSE DSV4_CONFIG_REFUSE

/* The reader's source. */
typedef struct {
    const dsv4_gguf *gguf;
    const dsv4_tensors *tensors;
} header;

static const header *header_of(const reader *r)
{
    return r->source;
}

static dsv4_gguf_value value_of(const reader *r, const char *key)
{
    return dsv4_gguf_find(header_of(r)->gguf, key);
}

static bool has(const reader *r, const char *key)
{
    return value_of(r, key).count > 0;
}

static dsv4_config_number number(const reader *r, const char *key)
{
    dsv4_gguf_value value = value_of(r, key);
    dsv4_config_number found = {"", value.count > 0, NAN};
    snprintf(found.key, sizeof found.key, "%s", key);
    if (value.count == 1)
        dsv4_gguf_next_number(&value, &found.value);
    return found;
}

static dsv4_config_number find(const reader *r, dsv4_config_key key)
{
    char full[sizeof((dsv4_config_number *)0)->key];
    snprintf(full, sizeof full, "%s%s", KEY(""), key.gguf);
    return number(r, full);
}

static size_t whole(reader *r, const char *key, size_t least, size_t most)
{
    return dsv4_config_whole(r, number(r, key), least, most);
}

static size_t next_whole(reader *r, dsv4_gguf_value *list, const char *key, size_t least,
                         size_t most)
{
    dsv4_config_number item = {"", true, NAN};
    snprintf(item.key, sizeof item.key, "each of %s", key);
    dsv4_gguf_next_number(list, &item.value);
    return dsv4_config_whole(r, item, least, most);
}

static double real(reader *r, const char *key, double least, double fallback)
{
    return dsv4_config_real(r, number(r, key), least, fallback);
}

static void require_if_present(reader *r, const char *key, size_t only_value)
{
    if (has(r, key) && number(r, key).value != (double)only_value)
        REFUSE(r, "%s must be %zu, as in every release", key, only_value);
}

static bool layer_has(const reader *r, size_t layer, const char *name_start)
{
    char prefix[48];
    snprintf(prefix, sizeof prefix, "blk.%zu.%s", layer, name_start);
    return dsv4_tensors_have_prefix(header_of(r)->tensors, prefix);
}

static bool is_drafter_alone(const reader *r)
{
    bool drafts = dsv4_tensors_have_prefix(header_of(r)->tensors, "mtp.");
    for (size_t l = 1; l < DSV4_MAX_LAYERS; l++)
        drafts |= layer_has(r, l, "nextn.");
    return drafts && !layer_has(r, 0, "");
}

/* Forks use V4.1's architecture name too, but keep Engram in other keys and tensors. */
static bool has_fork_layout(const reader *r)
{
    for (size_t l = 0; l < DSV4_MAX_LAYERS; l++)
        if (layer_has(r, l, "engram_embd"))
            return true;
    return !has(r, KEY("ple.layers")) &&
           (has(r, KEY("engram.encoding")) || has(r, KEY("engram.multipliers")));
}

static void check_architecture(reader *r)
{
    const dsv4_gguf_text name = dsv4_gguf_find_text(header_of(r)->gguf, "general.architecture");
    r->v41 = dsv4_gguf_text_is(name, DSV4_GGUF_V41);
    if (dsv4_gguf_text_is(name, "dflash"))
        REFUSE(r, "it is a DSpark drafter (architecture dflash); -m takes the main model");
    else if (is_drafter_alone(r))
        REFUSE(r, "it is an MTP drafter; -m takes the main model");
    else if (r->v41 && has_fork_layout(r))
        REFUSE(r,
               "it is V4.1 in the layout of a fork, such as antirez's or ik_llama.cpp; dsv4 reads "
               "that of mainline llama.cpp, which has %s and per_layer_token_embd.weight",
               KEY("ple.layers"));
    else if (!r->v41 && !dsv4_gguf_text_is(name, DSV4_GGUF_V4))
        REFUSE(r, "unknown architecture: general.architecture is '%.*s'; dsv4 runs %s and %s",
               DSV4_GGUF_SHOWN(name), DSV4_GGUF_V4, DSV4_GGUF_V41);

    require_if_present(r, KEY("expert_gating_func"), SQRT_SOFTPLUS_GATING);
    require_if_present(r, KEY("expert_shared_count"), 1);
    require_if_present(r, KEY("expert_weights_norm"), true);
    require_if_present(r, KEY("attention.head_count_kv"), 1);
    require_if_present(r, KEY("hyper_connection.count"), DSV4_STREAMS);
}

/* vocab_size is often absent. */
static size_t read_vocabulary_size(reader *r)
{
    const dsv4_tensor *embedding = dsv4_tensors_find(header_of(r)->tensors, "token_embd.weight");
    if (!embedding)
        REFUSE(r, "tensor token_embd.weight is missing");
    else if (embedding->shape[0] < 1 || embedding->shape[0] > DSV4_LARGEST_SIZE)
        REFUSE(r, "tensor token_embd.weight must have from 1 to %d rows", DSV4_LARGEST_SIZE);
    else
        return embedding->shape[0];
    return 1;
}

static void read_shape(reader *r, dsv4_config *config)
{
    dsv4_shape *shape = &config->shape;
    shape->vocabulary = read_vocabulary_size(r);
    dsv4_config_read_sizes(r, config);
    require_if_present(r, KEY("attention.value_length"), shape->head_size);
    shape->rope_size = whole(r, KEY("rope.dimension_count"), 1, DSV4_MAX_HEAD_SIZE);
}

/* V4's block_count may or may not include the draft layers that nextn_predict_layers announces, and
 * their tensors may or may not be there. V4.1's never includes them, so a layer that is not there
 * is missing. */
static void count_layers(reader *r, dsv4_config *config)
{
    const char *key = KEY("nextn_predict_layers");
    const size_t announced = !r->v41 && has(r, key) ? whole(r, key, 0, DSV4_MAX_LAYERS) : 0;
    config->layer_count = whole(r, KEY("block_count"), 1, DSV4_MAX_LAYERS);
    while (config->draft_layers < announced && config->layer_count > 1) {
        const size_t last = config->layer_count - 1;
        if (layer_has(r, last, "") && !layer_has(r, last, "nextn."))
            break;
        config->layer_count--;
        config->draft_layers++;
    }
}

/* Lists by layer may go on into the draft layers. */
static void read_v4_layers(reader *r, dsv4_config *config)
{
    const char *key = KEY("attention.compress_ratios");
    dsv4_gguf_value ratios = value_of(r, key);
    const size_t hash_layers = whole(r, KEY("hash_layer_count"), 0, DSV4_MAX_LAYERS);
    for (size_t l = 0; l < config->layer_count; l++) {
        double ratio;
        if (!dsv4_gguf_next_number(&ratios, &ratio))
            REFUSE(r, "%s has no entry for layer %zu", key, l);
        else if (ratio != 0 && ratio != 4 && ratio != 128)
            REFUSE(r, "%s has %g for layer %zu; V4 knows 0, 4 and 128", key, ratio, l);
        else
            config->layers[l] = dsv4_private_layer((size_t)ratio, ratio == 4, l < hash_layers);
    }
}

/* GGUF has no empty lists, so such a key is absent. */
static void read_layer_list(reader *r, const char *key, dsv4_layer_list *out)
{
    dsv4_gguf_value list = value_of(r, key);
    if (list.count > DSV4_MAX_LAYERS)
        REFUSE(r, "%s must be a list of at most %d layers", key, DSV4_MAX_LAYERS);
    out->key = key;
    out->count = dsv4_min(list.count, DSV4_MAX_LAYERS);
    for (size_t i = 0; i < out->count; i++)
        out->layers[i] = next_whole(r, &list, key, 0, DSV4_MAX_LAYERS - 1);
}

static void read_engram(reader *r, dsv4_v41_pattern *pattern, dsv4_config *config)
{
    read_layer_list(r, KEY("ple.layers"), &pattern->engram);
    if (pattern->engram.count == 0)
        return;
    dsv4_config_read_engram(r, config);
    const char *key = KEY("ple.head_vocab_sizes");
    const size_t columns = dsv4_engram_columns(&config->engram);
    dsv4_gguf_value primes = value_of(r, key);
    if (primes.count != pattern->engram.count * columns)
        REFUSE(r, "%s must have %zu numbers, %zu for each Engram layer", key,
               pattern->engram.count * columns, columns);
    for (size_t i = 0; r->status == DSV4_OK && i < pattern->engram.count * columns; i++)
        pattern->engram_rows[i / columns] +=
            next_whole(r, &primes, key, 1, DSV4_MOST_ENGRAM_ROWS / columns);
}

static void read_v41_layers(reader *r, dsv4_config *config)
{
    dsv4_v41_pattern pattern = {.ratios_key = KEY("attention.compress_ratios")};
    dsv4_gguf_value ratios = value_of(r, pattern.ratios_key);
    if (ratios.count < config->layer_count)
        REFUSE(r, "%s has no entry for layer %zu", pattern.ratios_key, ratios.count);
    for (size_t l = 0; l < config->layer_count; l++)
        pattern.ratios[l] = next_whole(r, &ratios, pattern.ratios_key, 0, DSV4_LARGEST_SIZE);
    require_if_present(r, KEY("hash_layer_count"), 0);
    read_layer_list(r, KEY("attention.kv_source_layers"), &pattern.entry_sources);
    read_layer_list(r, KEY("attention.indexer.source_layers"), &pattern.topk_sources);
    pattern.candidate_source.key = KEY("attention.indexer.candidate_source_layer");
    dsv4_config_read_candidates(r, number(r, pattern.candidate_source.key),
                                &pattern.candidate_source, &config->shape);
    read_engram(r, &pattern, config);
    if (r->status == DSV4_OK)
        r->status = dsv4_config_apply_v41(&pattern, config, r->err);
}

/* One number, or one for each layer. The kernels take one clamp for the whole model. */
static double read_clamp(reader *r, const char *key, size_t layers)
{
    dsv4_gguf_value clamps = value_of(r, key);
    if (clamps.count <= 1)
        return real(r, key, 0, NAN);
    double first = 0;
    for (size_t l = 0; l < layers; l++) {
        double clamp;
        if (!dsv4_gguf_next_number(&clamps, &clamp) || !(clamp >= 0 && clamp <= 1e30))
            REFUSE(r, "%s needs a number from 0 to 1e30 for layer %zu", key, l);
        else if (l == 0)
            first = clamp;
        else if (clamp != first)
            REFUSE(r, "%s is %g for layer 0 but %g for layer %zu; dsv4 needs one clamp for all",
                   key, first, clamp, l);
    }
    return first;
}

static float read_swiglu_limit(reader *r, size_t layers)
{
    const char *routed = KEY("swiglu_clamp_exp"), *shared = KEY("swiglu_clamp_shexp");
    const double limit = read_clamp(r, routed, layers);
    if (has(r, shared) && read_clamp(r, shared, layers) != limit)
        REFUSE(r, "%s differs from %s; dsv4 needs one clamp for all experts", shared, routed);
    return limit > 0 ? (float)limit : INFINITY;
}

/* The scaling applies to the compressed layers alone. */
static void read_ropes(reader *r, dsv4_config *config)
{
    dsv4_rope_config *rope = &config->compressed_rope;
    config->window_rope = (dsv4_rope_config){real(r, KEY("rope.freq_base"), 1, NAN), 1};
    *rope = (dsv4_rope_config){real(r, KEY("attention.compress_rope_freq_base"), 1, NAN), 1};

    const dsv4_gguf_text type = dsv4_gguf_find_text(header_of(r)->gguf, KEY("rope.scaling.type"));
    if (type.size ? dsv4_gguf_text_is(type, "none") : !has(r, KEY("rope.scaling.factor")))
        return;
    if (type.size && !dsv4_gguf_text_is(type, "yarn"))
        REFUSE(r, "%s is '%.*s', but dsv4 has only yarn", KEY("rope.scaling.type"),
               DSV4_GGUF_SHOWN(type));
    rope->yarn_factor = real(r, KEY("rope.scaling.factor"), 1, NAN);
    rope->original_positions = real(r, KEY("rope.scaling.original_context_length"), 1, NAN);
    rope->beta_fast = real(r, KEY("rope.scaling.yarn_beta_fast"), 1e-6, 32);
    rope->beta_slow = real(r, KEY("rope.scaling.yarn_beta_slow"), 1e-6, 1);
}

static void read_end_token(reader *r, dsv4_config *config)
{
    const char *key = "tokenizer.ggml.eos_token_id";
    config->end_tokens[config->end_token_count++] =
        has(r, key) ? (int32_t)whole(r, key, 0, config->shape.vocabulary - 1) : USUAL_END_TOKEN;
}

dsv4_status dsv4_config_from_gguf(const dsv4_gguf *gguf, const dsv4_tensors *tensors,
                                  dsv4_config *out, dsv4_error *err)
{
    memset(out, 0, sizeof *out);
    reader *r = &(reader){find, &(header){gguf, tensors}, err};
    check_architecture(r);
    read_shape(r, out);
    count_layers(r, out);
    (r->v41 ? read_v41_layers : read_v4_layers)(r, out);
    read_ropes(r, out);
    read_end_token(r, out);
    out->shape.swiglu_limit = read_swiglu_limit(r, out->layer_count);
    return r->status == DSV4_OK ? dsv4_config_check(out, err) : r->status;
}
