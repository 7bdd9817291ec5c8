#include "rank/model/load/mxfp8_layout.h"

#include <stdlib.h>

#include "base/util.h"

enum { BLOCK_BYTES = 33, SAMPLE_BYTES = 8 * BLOCK_BYTES, SAMPLES = 32 };

/* Neighbouring scales differ by far less, but half of all pairs of codes differ in sign. */
enum { LARGE_STEP = 48 };

dsv4_status dsv4_check_mxfp8_layout(const dsv4_tensor *tensor, dsv4_error *err)
{
    const uint64_t places = tensor->type == DSV4_MXFP8 ? tensor->bytes / SAMPLE_BYTES : 0;
    const uint64_t samples = dsv4_min(places, SAMPLES);
    size_t pairs = 0, large_steps = 0;
    for (uint64_t i = 0; i < samples; i++) {
        uint8_t bytes[SAMPLE_BYTES];
        DSV4_TRY(dsv4_file_read(tensor->file, tensor->offset + places / samples * i * SAMPLE_BYTES,
                                sizeof bytes, bytes, err));
        for (size_t at = BLOCK_BYTES; at < sizeof bytes; at += BLOCK_BYTES) {
            const int before = bytes[at - BLOCK_BYTES], scale = bytes[at];
            const bool counts = before > 0 && scale > 0; /* a block of zeros may have none */
            pairs += counts;
            large_steps += counts && abs(scale - before) > LARGE_STEP;
        }
    }
    if (4 * large_steps <= pairs)
        return DSV4_OK;
    return DSV4_REFUSE(err,
                       "tensor %s in %s has type 43, but not as MXFP8 with a scale before each 32 "
                       "values; it is damaged, or in another program's layout",
                       tensor->name, tensor->file->path);
}
