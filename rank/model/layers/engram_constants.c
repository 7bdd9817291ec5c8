#include "rank/model/layers/engram_constants.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/text/token_classes.h"

static const char TOKEN_MAP[] = "deepseek41.engram.token_map",
                  MULTIPLIERS[] = "deepseek41.ple.layer_multipliers",
                  PRIMES[] = "deepseek41.ple.head_vocab_sizes",
                  OFFSETS[] = "deepseek41.ple.head_offsets";

static dsv4_status check_classes(const dsv4_config *config, const dsv4_token_classes *classes,
                                 const char *path, dsv4_error *err)
{
    if (classes->token_count < config->shape.vocabulary)
        return DSV4_REFUSE(err,
                           "%s has %zu tokens, but the Engram layers need all %zu of vocab_size; "
                           "use the model's own tokenizer",
                           path, classes->token_count, config->shape.vocabulary);
    if (classes->class_count != config->engram.classes)
        return DSV4_REFUSE(err,
                           "the tokens of %s fall into %zu classes, but "
                           "engram_compressed_vocab_size is %zu; use the model's own tokenizer",
                           path, classes->class_count, config->engram.classes);
    return DSV4_OK;
}

dsv4_status dsv4_engram_find_tokenizer(const dsv4_checkpoint *checkpoint, dsv4_path *out,
                                       dsv4_error *err)
{
    DSV4_TRY(dsv4_path_join(checkpoint->path.text, "tokenizer.json", out, err));
    if (access(out->text, F_OK) != 0)
        return DSV4_REFUSE_UNOPENED(
            out->text,
            "the Engram layers need it even for a prompt of token ids, so complete the download",
            err);
    return DSV4_OK;
}

static dsv4_status derive_token_map(const dsv4_checkpoint *checkpoint, int32_t *out,
                                    dsv4_error *err)
{
    dsv4_path path;
    DSV4_TRY(dsv4_engram_find_tokenizer(checkpoint, &path, err));
    dsv4_token_classes classes;
    DSV4_TRY(dsv4_token_classes_load(path.text, &classes, err));
    const dsv4_status status = check_classes(&checkpoint->config, &classes, path.text, err);
    if (status == DSV4_OK)
        memcpy(out, classes.of_token, checkpoint->config.shape.vocabulary * sizeof *out);
    free(classes.of_token);
    return status;
}

static dsv4_status refuse_list(const dsv4_gguf *gguf, const char *key, size_t count,
                               dsv4_error *err)
{
    return DSV4_REFUSE(err, "%s is damaged: %s must be a list of %zu integers, none negative",
                       gguf->file->path, key, count);
}

static dsv4_status read_token_map(const dsv4_gguf *gguf, size_t vocabulary, int32_t *out,
                                  dsv4_error *err)
{
    dsv4_gguf_value list = dsv4_gguf_find(gguf, TOKEN_MAP);
    if (list.count != vocabulary)
        return refuse_list(gguf, TOKEN_MAP, vocabulary, err);
    for (size_t id = 0; id < vocabulary; id++) {
        uint64_t number;
        if (!dsv4_gguf_next_unsigned(&list, &number))
            return refuse_list(gguf, TOKEN_MAP, vocabulary, err);
        if (number >= vocabulary)
            return DSV4_REFUSE(err, "%s is damaged: %s holds %" PRIu64 ", outside 0 to %zu",
                               gguf->file->path, TOKEN_MAP, number, vocabulary - 1);
        out[id] = (int32_t)number;
    }
    return DSV4_OK;
}

/* The key lists `count` items for each Engram layer. */
static dsv4_status read_layer_items(const dsv4_gguf *gguf, const dsv4_config *config, size_t layer,
                                    const char *key, size_t count, uint64_t *out, dsv4_error *err)
{
    size_t first = 0, total = 0;
    for (size_t l = 0; l < config->layer_count; l++) {
        first = l == layer ? total : first;
        total += config->layers[l].engram_rows ? count : 0;
    }
    dsv4_gguf_value list = dsv4_gguf_find(gguf, key);
    if (list.count != total)
        return refuse_list(gguf, key, total, err);
    for (size_t i = 0; i < first + count; i++)
        if (!dsv4_gguf_next_unsigned(&list, &out[i < first ? 0 : i - first]))
            return refuse_list(gguf, key, total, err);
    return DSV4_OK;
}

static dsv4_status read_hash(const dsv4_gguf *gguf, const dsv4_config *config, size_t layer,
                             uint64_t table_rows, dsv4_engram_hash *out, dsv4_error *err)
{
    const size_t ngram = config->engram.ngram, columns = dsv4_engram_columns(&config->engram);
    DSV4_TRY(read_layer_items(gguf, config, layer, MULTIPLIERS, ngram, out->multipliers, err));
    DSV4_TRY(read_layer_items(gguf, config, layer, PRIMES, columns, out->primes, err));
    DSV4_TRY(read_layer_items(gguf, config, layer, OFFSETS, columns, out->offsets, err));
    for (size_t column = 0; column < columns; column++) {
        const uint64_t size = out->primes[column], first = out->offsets[column];
        if (size == 0 || first > table_rows || size > table_rows - first)
            return DSV4_REFUSE(err,
                               "%s is damaged: by %s and %s, a head of layer %zu has %" PRIu64
                               " rows from row %" PRIu64 ", in a table of %" PRIu64,
                               gguf->file->path, PRIMES, OFFSETS, layer, size, first, table_rows);
    }
    return DSV4_OK;
}

/* A checkpoint keeps no keys, so its first file is opened again. */
typedef struct {
    dsv4_tensors files;
    dsv4_gguf gguf;
} header;

static void close_header(header *h)
{
    dsv4_gguf_close(&h->gguf);
    dsv4_tensors_free(&h->files);
}

dsv4_status dsv4_engram_load_token_map(const dsv4_checkpoint *checkpoint, int32_t *out,
                                       dsv4_error *err)
{
    if (checkpoint->synthetic) {
        for (size_t id = 0; id < checkpoint->config.shape.vocabulary; id++)
            out[id] = (int32_t)(id % checkpoint->config.engram.classes);
        return DSV4_OK;
    }
    if (checkpoint->format != DSV4_FORMAT_GGUF)
        return derive_token_map(checkpoint, out, err);
    header h = {0};
    dsv4_status status = dsv4_gguf_open(&h.files, checkpoint->path.text, &h.gguf, err);
    if (status == DSV4_OK)
        status = read_token_map(&h.gguf, checkpoint->config.shape.vocabulary, out, err);
    close_header(&h);
    return status;
}

dsv4_status dsv4_engram_load_hash(const dsv4_checkpoint *checkpoint, size_t layer,
                                  uint64_t table_rows, dsv4_engram_hash *out, dsv4_error *err)
{
    if (checkpoint->format != DSV4_FORMAT_GGUF) {
        const dsv4_status status = dsv4_engram_hash_derive(&checkpoint->config, layer, out, err);
        if (status != DSV4_OK)
            dsv4_error_prefix(err, "%s", checkpoint->path.text);
        return status;
    }
    header h = {0};
    dsv4_status status = dsv4_gguf_open(&h.files, checkpoint->path.text, &h.gguf, err);
    if (status == DSV4_OK)
        status = read_hash(&h.gguf, &checkpoint->config, layer, table_rows, out, err);
    close_header(&h);
    return status;
}
