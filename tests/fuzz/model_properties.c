#include "tests/fuzz/model_properties.h"

#include <math.h>

#include "io/text/detokenizer.h"
#include "io/text/encoder.h"
#include "rank/model/draft/drafter_files.h"
#include "rank/model/kv_cache/kv_cache.h"
#include "rank/model/layers/weights.h"

/* Of what no tensor's size vouches for. */
enum { MOST_TOPK = 1 << 16, MOST_PAGE_POSITIONS = 1 << 20 };

static void check_tensor(const dsv4_tensors *set, const dsv4_tensor *tensor)
{
    const dsv4_weight_file *file = tensor->file;
    REQUIRE(dsv4_tensors_find(set, tensor->name) == tensor);
    REQUIRE(dsv4_tensors_have_prefix(set, tensor->name));
    REQUIRE(tensor->offset >= file->header_bytes && tensor->offset <= file->size);
    REQUIRE(tensor->bytes <= file->size - tensor->offset);
    REQUIRE(tensor->type_name && tensor->dimensions <= DSV4_MAX_DIMENSIONS);
    if (tensor->type == DSV4_OTHER_DTYPE)
        return;
    double values = 1;
    for (size_t i = 0; i < tensor->dimensions; i++)
        values *= (double)tensor->shape[i];
    const dsv4_dtype_info *type = &dsv4_dtypes[tensor->type];
    REQUIRE(values * (double)type->block_bytes == (double)(tensor->bytes * type->block_values));
}

void fuzz_check_tensors(const dsv4_tensors *set)
{
    const dsv4_tensor *list = (const dsv4_tensor *)set->list.data;
    uint64_t claimed = 0, stored = 0;
    for (size_t i = 0; i < set->list.size / sizeof *list; i++) {
        check_tensor(set, &list[i]);
        claimed += list[i].bytes;
    }
    for (const dsv4_weight_file *file = set->files; file; file = file->next)
        stored += file->size;
    REQUIRE(claimed <= stored);
}

static void check_rope(const dsv4_rope_config *rope, size_t size)
{
    float frequencies[DSV4_MAX_HEAD_SIZE / 2];
    dsv4_rope_frequencies(rope, size, frequencies);
    for (size_t i = 0; i < size / 2; i++)
        REQUIRE(frequencies[i] >= 0 && frequencies[i] <= 1);
}

static void check_layers(const dsv4_config *config)
{
    REQUIRE(config->layer_count >= 1 && config->layer_count <= DSV4_MAX_LAYERS);
    const size_t page = dsv4_page_positions(config);
    REQUIRE(page <= MOST_PAGE_POSITIONS);
    const dsv4_layer_config *source = NULL;
    for (size_t l = 0; l < config->layer_count; l++) {
        const dsv4_layer_config *layer = &config->layers[l];
        source = layer->makes_compressed_kv ? layer : source;
        if (layer->ratio > 0)
            REQUIRE(source && source->ratio == layer->ratio && page % layer->ratio == 0);
        else
            REQUIRE(!layer->indexed && !layer->makes_compressed_kv && !layer->makes_topk);
        REQUIRE(!layer->indexed || (source && source->makes_topk));
        REQUIRE(layer->engram_rows == 0 || config->shape.engram_width > 0);
    }
}

void fuzz_check_config(const dsv4_config *config)
{
    const dsv4_shape *s = &config->shape;
    REQUIRE(s->vocabulary > 0 && s->hidden > 0 && s->window > 0 && config->context > 0);
    REQUIRE(s->rope_size % 2 == 0 && s->rope_size <= s->head_size);
    REQUIRE(s->head_size <= DSV4_MAX_HEAD_SIZE && s->index_size <= DSV4_MAX_HEAD_SIZE);
    REQUIRE(s->active_experts <= s->experts && s->experts <= DSV4_MAX_EXPERTS);
    REQUIRE(s->index_topk <= MOST_TOPK && s->candidate_blocks <= MOST_TOPK);
    REQUIRE(isfinite(s->norm_eps) && isfinite(s->mix_eps) && isfinite(s->route_scale));
    REQUIRE(config->end_token_count <= DSV4_MAX_END_TOKENS);
    check_layers(config);
    check_rope(&config->window_rope, s->rope_size);
    check_rope(&config->compressed_rope, s->rope_size);
}

static double total(const dsv4_weight_sizes *sizes)
{
    double bytes = 0;
    for (size_t use = 0; use < DSV4_USE_COUNT; use++)
        bytes += (double)sizes->bytes[use];
    return bytes;
}

bool fuzz_check_model(const dsv4_checkpoint *checkpoint)
{
    dsv4_error err;
    dsv4_model_sizes sizes;
    if (!ACCEPTED(dsv4_measure_model(checkpoint, &sizes, &err)))
        return false;
    double needed = total(&sizes.embedding) + total(&sizes.head), stored = 0;
    for (size_t l = 0; l < sizes.layer_count; l++)
        needed += total(&sizes.layers[l]);
    for (const dsv4_weight_file *file = checkpoint->tensors.files; file; file = file->next)
        stored += (double)file->size;
    REQUIRE(needed > 0 && needed <= (checkpoint->config_only ? 0x1p64 : stored));
    return true;
}

bool fuzz_check_drafter(dsv4_checkpoint *checkpoint, const char *path)
{
    dsv4_error err;
    dsv4_config *config = &checkpoint->config;
    dsv4_drafter_config found;
    if (!ACCEPTED(dsv4_find_drafter(checkpoint, path, &found, &err)) || !found.kind)
        return false;
    REQUIRE(found.blocks >= 1 && found.blocks <= DSV4_MAX_DRAFT_BLOCKS);
    REQUIRE(found.active_experts <= found.experts && found.experts <= DSV4_MAX_EXPERTS);
    REQUIRE(dsv4_most_drafts(&found) <= DSV4_MAX_DRAFTS);
    REQUIRE((size_t)found.noise_token < config->shape.vocabulary);
    for (size_t i = 0; i < found.tap_count; i++)
        REQUIRE(found.taps[i] < config->layer_count);
    config->drafter = found;
    dsv4_model_sizes sizes = {0};
    if (ACCEPTED(dsv4_measure_drafter(checkpoint, &sizes, &err)))
        REQUIRE(total(&sizes.drafter) > 0);
    return true;
}

static bool check_round_trip(const dsv4_tokenizer *tokenizer, fuzz_bytes text, bool as_markup)
{
    dsv4_error err;
    dsv4_tokens tokens;
    dsv4_encoder encoder = {.tokenizer = tokenizer};
    (as_markup ? dsv4_encoder_write_markup : dsv4_encoder_write_text)(&encoder, text.data,
                                                                      text.size);
    const bool accepted = ACCEPTED(dsv4_encoder_finish(&encoder, &tokens, &err));
    REQUIRE(accepted == fuzz_is_utf8(text.data, text.size));

    dsv4_buffer decoded = {0};
    dsv4_detokenizer stream = {.tokenizer = tokenizer};
    for (size_t i = 0; i < tokens.count; i++) {
        size_t size;
        const char *bytes = dsv4_tokenizer_bytes(tokenizer, tokens.ids[i], &size);
        char *spelling = strndup(bytes, size);
        REQUIRE(size > 0 && spelling);
        REQUIRE(as_markup || dsv4_tokenizer_find(tokenizer, spelling) != tokens.ids[i]);
        free(spelling);
        dsv4_detokenizer_push(&stream, tokens.ids[i], &decoded);
    }
    dsv4_detokenizer_finish(&stream, &decoded);
    REQUIRE(!accepted || fuzz_holds(&decoded, text));
    dsv4_buffer_free(&decoded);
    dsv4_tokens_free(&tokens);
    return accepted;
}

/* The text's bytes serve as ids, some of them unknown. */
static void check_any_ids(const dsv4_tokenizer *tokenizer, fuzz_bytes text)
{
    dsv4_buffer decoded = {0};
    dsv4_detokenizer stream = {.tokenizer = tokenizer};
    for (size_t i = 0; i < text.size; i++)
        dsv4_detokenizer_push(&stream, (uint8_t)text.data[i] * (int32_t)(i % 7) - 1, &decoded);
    dsv4_detokenizer_finish(&stream, &decoded);
    REQUIRE(fuzz_is_utf8(decoded.data, decoded.size));
    dsv4_buffer_free(&decoded);
}

bool fuzz_check_tokenizer(const dsv4_tokenizer *tokenizer, fuzz_bytes text)
{
    check_any_ids(tokenizer, text);
    return check_round_trip(tokenizer, text, false) && check_round_trip(tokenizer, text, true);
}
