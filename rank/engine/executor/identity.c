#include "rank/engine/executor/identity.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "rank/model/layers/engram.h"

/* Reading a whole model on every rank would take longer than most jobs. */
enum { COMPARED_BYTES = 1 << 30, FINGERPRINTED_BYTES = 256 << 20 };

dsv4_status dsv4_agree_on_command(dsv4_comm *comm, const char *command, dsv4_error *err)
{
    char mine[64] = "", first[sizeof mine];
    snprintf(mine, sizeof mine, "%s of dsv4 %s", command, DSV4_VERSION);
    memcpy(first, mine, sizeof mine);
    DSV4_TRY(dsv4_comm_broadcast(comm, first, sizeof first, err));
    if (strcmp(mine, first) != 0)
        return DSV4_REFUSE(
            err, "this rank runs %s, but rank 0 runs %s; give all ranks the same command and build",
            mine, first);
    return DSV4_OK;
}

/* Whether this rank's digest equals rank 0's. */
static dsv4_status same_as_first(dsv4_comm *comm, const dsv4_digest *mine, bool *same,
                                 dsv4_error *err)
{
    dsv4_digest first = *mine;
    DSV4_TRY(dsv4_comm_broadcast(comm, &first, sizeof first, err));
    *same = memcmp(&first, mine, sizeof first) == 0;
    return DSV4_OK;
}

static dsv4_status true_everywhere(dsv4_comm *comm, bool *flag, dsv4_error *err)
{
    bool all[DSV4_MAX_RANKS];
    DSV4_TRY(dsv4_comm_gather_to_all(comm, flag, sizeof *flag, all, err));
    for (size_t rank = 0; rank < dsv4_comm_size(comm); rank++)
        *flag = *flag && all[rank];
    return DSV4_OK;
}

static dsv4_status require_same(dsv4_comm *comm, const dsv4_digest *mine, const char *what,
                                const char *where, dsv4_error *err)
{
    bool same;
    DSV4_TRY(same_as_first(comm, mine, &same, err));
    if (same)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "the ranks see different model files: %s%s here differs from rank 0's on "
                       "%s; give every rank the same copy of the model",
                       what, where, dsv4_comm_host(comm, 0));
}

/* Ends the hash either way. `status` is how the hashing went. */
static dsv4_status end_hash(dsv4_sha256 *hash, dsv4_status status, dsv4_digest *out,
                            dsv4_error *err)
{
    if (status == DSV4_OK)
        return dsv4_sha256_finish(hash, out, err);
    dsv4_sha256_abandon(hash);
    return status;
}

/* With a `spacing` of 0 only the header counts, and with 1 every byte. */
static dsv4_status compare_file(dsv4_comm *comm, const dsv4_tensors *tensors,
                                const dsv4_weight_file *file, uint64_t spacing, dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_status status = dsv4_hash_file_samples(file, spacing, &hash, err);
    if (status == DSV4_OK && spacing > 1)
        status = dsv4_hash_file_tensors(tensors, file, &hash, err);
    dsv4_digest digest;
    DSV4_TRY(end_hash(&hash, status, &digest, err));
    return require_same(comm, &digest, "", file->path, err);
}

/* A digest of how many files there are and, with stamps, of which files on disk they are. */
static dsv4_status digest_listing(const dsv4_tensors *tensors, bool with_stamps, dsv4_digest *out,
                                  dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    for (const dsv4_weight_file *file = tensors->files; file; file = file->next) {
        const struct stat *s = &file->stat;
        const int64_t stamp[] = {(int64_t)s->st_ino, s->st_mtim.tv_sec, s->st_mtim.tv_nsec,
                                 s->st_ctim.tv_sec, s->st_ctim.tv_nsec};
        dsv4_sha256_add(&hash, "file", 4);
        if (with_stamps)
            dsv4_sha256_add(&hash, stamp, sizeof stamp);
    }
    return dsv4_sha256_finish(&hash, out, err);
}

/* A GGUF file has its tokenizer in its header. */
static dsv4_status hash_tokenizer(const dsv4_checkpoint *checkpoint, dsv4_sha256 *hash,
                                  dsv4_error *err)
{
    dsv4_path path;
    DSV4_TRY(dsv4_path_join(checkpoint->path.text, "tokenizer.json", &path, err));
    if (access(path.text, F_OK) != 0)
        return DSV4_OK;
    dsv4_buffer text = {0};
    DSV4_TRY(dsv4_read_text(path.text, &text, err));
    dsv4_sha256_add(hash, text.data, text.size);
    dsv4_buffer_free(&text);
    return DSV4_OK;
}

/* Each rank with an Engram layer derives the token map from its own copy. */
static dsv4_status compare_tokenizer(dsv4_comm *comm, const dsv4_checkpoint *checkpoint,
                                     dsv4_error *err)
{
    if (!dsv4_engram_needs_tokenizer(checkpoint))
        return DSV4_OK;
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_digest digest;
    DSV4_TRY(end_hash(&hash, hash_tokenizer(checkpoint, &hash, err), &digest, err));
    return require_same(comm, &digest, "tokenizer.json in ", checkpoint->path.text, err);
}

dsv4_status dsv4_agree_on_model(dsv4_comm *comm, const dsv4_checkpoint *checkpoint, dsv4_error *err)
{
    if (dsv4_comm_size(comm) == 1)
        return DSV4_OK;
    const char *path = checkpoint->path.text;
    dsv4_digest listing;
    DSV4_TRY(require_same(comm, &checkpoint->config_digest, "the config in ", path, err));
    DSV4_TRY(digest_listing(&checkpoint->tensors, false, &listing, err));
    DSV4_TRY(require_same(comm, &listing, "the number of files in ", path, err));
    DSV4_TRY(compare_tokenizer(comm, checkpoint, err));

    /* On a shared file system they are the very same files, and no rank reads another's tensors. */
    bool shared;
    DSV4_TRY(digest_listing(&checkpoint->tensors, true, &listing, err));
    DSV4_TRY(same_as_first(comm, &listing, &shared, err));
    DSV4_TRY(true_everywhere(comm, &shared, err));
    const uint64_t spacing = shared ? 0 : dsv4_sample_spacing(&checkpoint->tensors, COMPARED_BYTES);
    for (const dsv4_weight_file *file = checkpoint->tensors.files; file; file = file->next)
        DSV4_TRY(compare_file(comm, &checkpoint->tensors, file, spacing, err));
    return DSV4_OK;
}

/* Of the config, the tokenizer, the headers and evenly spread samples. */
static dsv4_status digest_samples(const dsv4_checkpoint *checkpoint, dsv4_digest *out,
                                  dsv4_error *err)
{
    const uint64_t spacing = dsv4_sample_spacing(&checkpoint->tensors, FINGERPRINTED_BYTES);
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, &checkpoint->config_digest, sizeof checkpoint->config_digest);
    dsv4_status status = hash_tokenizer(checkpoint, &hash, err);
    for (const dsv4_weight_file *file = checkpoint->tensors.files; status == DSV4_OK && file;
         file = file->next)
        status = dsv4_hash_file_samples(file, spacing, &hash, err);
    return end_hash(&hash, status, out, err);
}

/* Adds a digest of each file's tensors, and notes its tag. */
static dsv4_status hash_tensors(dsv4_sha256 *whole, dsv4_file_tags *tags, dsv4_error *err)
{
    size_t count = 0;
    for (const dsv4_weight_file *file = tags->set->files; file; file = file->next, count++) {
        dsv4_sha256 hash = dsv4_sha256_start();
        dsv4_digest digest;
        DSV4_TRY(
            end_hash(&hash, dsv4_hash_file_tensors(tags->set, file, &hash, err), &digest, err));
        dsv4_sha256_add(whole, &digest, sizeof digest);
        char hex[65];
        dsv4_digest_hex(&digest, hex);
        if (count < DSV4_MOST_TAGGED_FILES)
            memcpy(tags->hex + count * DSV4_TAG_DIGITS, hex, DSV4_TAG_DIGITS);
    }
    return DSV4_OK;
}

dsv4_status dsv4_model_fingerprint(const dsv4_checkpoint *checkpoint, dsv4_fingerprint *out,
                                   dsv4_error *err)
{
    *out = (dsv4_fingerprint){.files.set = &checkpoint->tensors};
    dsv4_digest digest;
    DSV4_TRY(digest_samples(checkpoint, &digest, err));
    dsv4_digest_hex(&digest, out->v1_hex);
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, &digest, sizeof digest);
    DSV4_TRY(end_hash(&hash, hash_tensors(&hash, &out->files, err), &digest, err));
    dsv4_digest_hex(&digest, out->hex);
    return DSV4_OK;
}
