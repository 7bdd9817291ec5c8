#include "rank/model/load/zero_tail.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/util.h"

/* A vocabulary may be padded with rows of zeros: up to this share of its rows, and this many. */
enum { CHANCE_BYTES = 64, PADDING_SHARE = 64, MOST_PADDING_ROWS = 1024 };

/* How many of its last bytes lie in its file's tail of zeros. */
static dsv4_status count_in_tail(const dsv4_tensor *tensor, uint64_t *out, dsv4_error *err)
{
    uint64_t tail;
    DSV4_TRY(dsv4_file_zero_tail(tensor->file, &tail, err));
    const uint64_t after = tensor->file->size - tensor->offset - tensor->bytes;
    *out = tail > after ? dsv4_min(tail - after, tensor->bytes) : 0;
    return DSV4_OK;
}

/* So many bytes may be zero by chance. */
static uint64_t chance_bytes(const dsv4_tensor *tensor)
{
    return dsv4_max(CHANCE_BYTES, dsv4_dtypes[tensor->type].block_bytes);
}

/* Padding starts with a row, and a download breaks off anywhere. */
static bool is_chance_or_padding(const dsv4_tensor *tensor, uint64_t zeros)
{
    const uint64_t rows = tensor->dimensions > 1 ? tensor->shape[tensor->dimensions - 2] : 1;
    const uint64_t row_bytes = dsv4_max(tensor->bytes / dsv4_max(rows, 1), 1);
    return zeros <= chance_bytes(tensor) ||
           (zeros % row_bytes <= chance_bytes(tensor) &&
            zeros / row_bytes <= dsv4_min(dsv4_ceil_div(rows, PADDING_SHARE), MOST_PADDING_ROWS));
}

/* Experts that were widened with zeros all end alike. `number` points into `name`. */
static dsv4_status ends_like_first_expert(const dsv4_checkpoint *checkpoint, const char *name,
                                          const char *number, const dsv4_tensor *tensor,
                                          uint64_t zeros, bool *alike, dsv4_error *err)
{
    char first_name[sizeof((dsv4_tensor_place *)0)->name];
    snprintf(first_name, sizeof first_name, "%.*s0%s", (int)(number - name), name,
             number + strcspn(number, "."));
    const dsv4_tensor_place place = dsv4_checkpoint_find(checkpoint, first_name);
    *alike = false;
    if (!place.tensor)
        return DSV4_OK;
    dsv4_tensor first = *place.tensor;
    first.bytes /= dsv4_max(place.slices, 1);
    uint64_t in_tail, its_zeros;
    DSV4_TRY(count_in_tail(&first, &in_tail, err));
    DSV4_TRY(dsv4_file_count_last_zeros(first.file, first.offset, first.bytes, &its_zeros, err));
    *alike = in_tail == 0 && its_zeros < first.bytes && its_zeros + chance_bytes(tensor) >= zeros;
    return DSV4_OK;
}

/* Biases may never have been trained, and one expert may have been switched off. */
static bool may_be_all_zero(const char *name, const dsv4_tensor *tensor, dsv4_zero_expert *seen)
{
    const char *experts = strstr(name, "experts.");
    if (!experts)
        return (tensor->dimensions == 1 && !strstr(name, "norm")) || strstr(name, ".ape");
    dsv4_zero_expert expert = {tensor->file};
    snprintf(expert.name, sizeof expert.name, "%.*s", (int)(strchr(experts, 'w') - name), name);
    const bool is_second = seen->file == expert.file && strcmp(seen->name, expert.name) != 0;
    *seen = expert;
    return !is_second;
}

dsv4_status dsv4_check_zero_tail(const dsv4_checkpoint *checkpoint, const char *name,
                                 const dsv4_tensor *tensor, dsv4_zero_expert *seen, dsv4_error *err)
{
    static const char ROUTED[] = ".experts.";
    uint64_t zeros = 0;
    if (checkpoint->checks_tails)
        DSV4_TRY(count_in_tail(tensor, &zeros, err));
    if (zeros == 0)
        return DSV4_OK;
    const bool is_whole = zeros == tensor->bytes;
    bool is_sound =
        is_whole ? may_be_all_zero(name, tensor, seen) : is_chance_or_padding(tensor, zeros);
    const char *routed = strstr(name, ROUTED);
    if (!is_sound && !is_whole && routed)
        DSV4_TRY(ends_like_first_expert(checkpoint, name, routed + strlen(ROUTED), tensor, zeros,
                                        &is_sound, err));
    if (is_sound)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "%s is damaged: its last %s are zeros, as after a broken download, and "
                       "reach into tensor %s; download it again",
                       tensor->file->path, DSV4_AMOUNT(tensor->file->zero_tail), tensor->name);
}
