#include "rank/api/repeats.h"

#include <stdlib.h>
#include <string.h>

#include "base/sha256.h"

typedef struct {
    uint8_t prompt[16]; /* enough of its digest that no two are ever confused */
    size_t index;
    size_t samples; /* its own; once counted, those before it */
} request;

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

static int by_index(const void *left, const void *right)
{
    const request *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

static int by_prompt_and_index(const void *left, const void *right)
{
    const request *a = left, *b = right;
    const int order = memcmp(a->prompt, b->prompt, sizeof a->prompt);
    return order != 0 ? order : by_index(a, b);
}

void dsv4_repeats_count(dsv4_repeats *repeats)
{
    request *all = (request *)repeats->requests.data;
    const size_t count = repeats->requests.size / sizeof *all;
    if (count == 0)
        return;
    qsort(all, count, sizeof *all, by_prompt_and_index);
    size_t kept = 0;
    request before = all[0];
    for (size_t i = 1; i < count; i++) {
        const request now = all[i];
        if (memcmp(now.prompt, before.prompt, sizeof now.prompt) != 0) {
            before = now;
            continue;
        }
        all[kept++] = (request){.index = now.index, .samples = before.samples};
        before.samples += now.samples;
    }
    qsort(all, kept, sizeof *all, by_index);
    repeats->requests.size = kept * sizeof *all;
    if (kept == 0)
        dsv4_repeats_free(repeats);
}

size_t dsv4_repeats_before(const dsv4_repeats *repeats, size_t index)
{
    const size_t count = repeats->requests.size / sizeof(request);
    const request *found = count == 0 ? NULL
                                      : bsearch(&(request){.index = index}, repeats->requests.data,
                                                count, sizeof *found, by_index);
    return found ? found->samples : 0;
}

void dsv4_repeats_free(dsv4_repeats *repeats)
{
    dsv4_buffer_free(&repeats->requests);
}
