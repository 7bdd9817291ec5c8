#include "rank/api/repeats.h"

#include <stdlib.h>
#include <string.h>

#include "base/sha256.h"

typedef struct {
    uint8_t prompt[16]; /* enough of its digest that no two are ever confused */
    size_t index, samples;
} request;

typedef struct {
    size_t index, earlier_samples;
} repeat;

dsv4_status dsv4_repeats_add(dsv4_repeats *repeats, size_t index, const dsv4_tokens *prompt,
                             size_t samples, dsv4_error *err)
{
    dsv4_digest digest;
    DSV4_TRY(dsv4_sha256_of(prompt->ids, prompt->count * sizeof *prompt->ids, &digest, err));
    request added = {.index = index, .samples = samples};
    memcpy(added.prompt, digest.bytes, sizeof added.prompt);
    dsv4_buffer_append(&repeats->requests, &added, sizeof added);
    return repeats->requests.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static int by_prompt_and_index(const void *left, const void *right)
{
    const request *a = left, *b = right;
    const int order = memcmp(a->prompt, b->prompt, sizeof a->prompt);
    return order != 0 ? order : (a->index > b->index) - (a->index < b->index);
}

static int by_index(const void *left, const void *right)
{
    const repeat *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

dsv4_status dsv4_repeats_count(dsv4_repeats *repeats, dsv4_error *err)
{
    request *all = (request *)repeats->requests.data;
    const size_t count = repeats->requests.size / sizeof *all;
    if (count == 0)
        return DSV4_OK;
    qsort(all, count, sizeof *all, by_prompt_and_index);
    dsv4_buffer *found = &repeats->found;
    for (size_t earlier = 0, i = 1; i < count; i++) {
        const bool is_repeat = memcmp(all[i].prompt, all[i - 1].prompt, sizeof all->prompt) == 0;
        earlier = is_repeat ? earlier + all[i - 1].samples : 0;
        if (is_repeat)
            dsv4_buffer_append(found, &(repeat){all[i].index, earlier}, sizeof(repeat));
    }
    dsv4_buffer_free(&repeats->requests);
    if (found->size > 0)
        qsort(found->data, found->size / sizeof(repeat), sizeof(repeat), by_index);
    return found->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

size_t dsv4_repeats_before(const dsv4_repeats *repeats, size_t index)
{
    const size_t count = repeats->found.size / sizeof(repeat);
    const repeat *found =
        count == 0 ? NULL
                   : bsearch(&(repeat){index}, repeats->found.data, count, sizeof *found, by_index);
    return found ? found->earlier_samples : 0;
}

void dsv4_repeats_free(dsv4_repeats *repeats)
{
    dsv4_buffer_free(&repeats->requests);
    dsv4_buffer_free(&repeats->found);
}
