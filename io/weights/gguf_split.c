#include "io/weights/gguf_split.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/file.h"

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* The "00002-of-00005.gguf" that a part's name ends in, or NULL. */
static char *find_numbers(char *path)
{
    if (fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".gguf", path, 0) != 0)
        return NULL;
    return path + strlen(path) - strlen("00002-of-00005.gguf");
}

static void set_number(char *numbers, size_t number)
{
    for (size_t digit = 5; digit-- > 0; number /= 10)
        numbers[digit] = (char)('0' + number % 10);
}

void dsv4_gguf_name_first_part(char *path)
{
    char *numbers = find_numbers(path);
    if (numbers)
        set_number(numbers, 1);
}

/* What a file says of itself. */
typedef struct {
    size_t index, parts, all_tensors;
} label;

static dsv4_status read_label(const dsv4_gguf *gguf, label *out, dsv4_error *err)
{
    *out = (label){0};
    DSV4_TRY(dsv4_gguf_find_count(gguf, "split.no", &out->index, err));
    DSV4_TRY(dsv4_gguf_find_count(gguf, "split.count", &out->parts, err));
    out->parts = dsv4_max(out->parts, 1); /* a merged file may say 0 */
    return dsv4_gguf_find_count(gguf, "split.tensors.count", &out->all_tensors, err);
}

static dsv4_status add_part(const dsv4_gguf *part, label wanted, dsv4_tensors *set, dsv4_error *err)
{
    label found;
    DSV4_TRY(read_label(part, &found, err));
    if (memcmp(&found, &wanted, sizeof found) != 0)
        return DSV4_REFUSE(err,
                           "%s should be part %zu of %zu of a model with %zu tensors, but is part "
                           "%zu of %zu of one with %zu; download all parts from one source",
                           part->file->path, wanted.index + 1, wanted.parts, wanted.all_tensors,
                           found.index + 1, found.parts, found.all_tensors);
    return dsv4_gguf_add_tensors(part, set, err);
}

dsv4_status dsv4_gguf_add_model(const dsv4_gguf *first, dsv4_tensors *set, dsv4_error *err)
{
    label next;
    DSV4_TRY(read_label(first, &next, err));
    if (next.parts == 1)
        return dsv4_gguf_add_tensors(first, set, err);

    dsv4_path path;
    snprintf(path.text, sizeof path.text, "%s", first->file->path);
    char *numbers = find_numbers(path.text);
    if (!numbers || next.index != 0 ||
        strtoul(numbers + strlen("00001-of-"), NULL, 10) != next.parts)
        return DSV4_REFUSE(err,
                           "%s is part %zu of %zu of a split model, so its name must end in "
                           "-%05zu-of-%05zu.gguf, with the other parts beside it",
                           path.text, next.index + 1, next.parts, next.index + 1, next.parts);

    DSV4_TRY(dsv4_gguf_add_tensors(first, set, err));
    size_t tensors = first->tensor_count;
    while (++next.index < next.parts) {
        set_number(numbers, next.index + 1);
        dsv4_gguf part;
        dsv4_status status = dsv4_gguf_open(set, path.text, &part, err);
        if (status == DSV4_OK)
            status = add_part(&part, next, set, err);
        tensors += part.tensor_count;
        dsv4_gguf_close(&part);
        DSV4_TRY(status);
    }
    if (tensors != next.all_tensors)
        return DSV4_REFUSE(err,
                           "the parts of %s hold %zu tensors, not %zu; download all parts from "
                           "one source",
                           first->file->path, tensors, next.all_tensors);
    return DSV4_OK;
}
