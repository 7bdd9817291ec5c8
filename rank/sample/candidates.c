#include "rank/sample/candidates.h"

#include "base/maths.h"
#include "base/util.h"

enum { BLOCK = DSV4_FIELD_BLOCK, LANES = 4 };
typedef float float_lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t mask_lanes __attribute__((vector_size(LANES * sizeof(float))));

void dsv4_field_init(dsv4_field *field, size_t vocabulary, dsv4_arena *arena)
{
    const size_t blocks = vocabulary / BLOCK + 1;
    *field = (dsv4_field){
        .unlisted = dsv4_arena_take(arena, blocks * BLOCK, sizeof(float)),
        .ceilings = dsv4_arena_take(arena, blocks, sizeof(float)),
        .vocabulary = vocabulary,
        .storage = dsv4_arena_take(arena, vocabulary + 1, sizeof(dsv4_candidate)),
    };
}

/* Returns the block's ceiling. Lanes of `valid` are cleared by a NaN or +inf. */
static inline float copy_block(const float *from, float *to, mask_lanes *valid)
{
    float highest[LANES] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (size_t i = 0; i < BLOCK; i += LANES) {
        float_lanes values;
        memcpy(&values, from + i, sizeof values);
        memcpy(to + i, &values, sizeof values);
        *valid &= values < INFINITY;
        for (size_t lane = 0; lane < LANES; lane++)
            highest[lane] = highest[lane] > values[lane] ? highest[lane] : values[lane];
    }
    float ceiling = highest[0];
    for (size_t lane = 1; lane < LANES; lane++)
        ceiling = ceiling > highest[lane] ? ceiling : highest[lane];
    return ceiling;
}

bool dsv4_field_load(dsv4_field *field, const float *logits)
{
    const size_t whole = field->vocabulary / BLOCK;
    float padded[BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        padded[i] = whole * BLOCK + i < field->vocabulary ? logits[whole * BLOCK + i] : -INFINITY;

    mask_lanes valid = {-1, -1, -1, -1};
    for (size_t b = 0; b <= whole; b++)
        field->ceilings[b] = copy_block(b < whole ? logits + b * BLOCK : padded,
                                        field->unlisted + b * BLOCK, &valid);
    field->list = (dsv4_candidates){field->storage, 0};
    field->blocks = whole + 1;
    field->divisor = 1;
    return valid[0] && valid[1] && valid[2] && valid[3];
}

dsv4_candidate *dsv4_field_single_out(dsv4_field *field, int32_t token)
{
    if (field->blocks == 0 || (size_t)token >= field->vocabulary ||
        field->unlisted[token] == -INFINITY)
        return NULL;
    dsv4_candidate *listed = &field->list.at[field->list.count++];
    *listed = (dsv4_candidate){field->unlisted[token] / field->divisor, token};
    field->unlisted[token] = -INFINITY;
    return listed;
}

/* Lists the unlisted candidates whose logit is at least `least`. The others stay as they are. */
static void list_from(dsv4_field *field, double least)
{
    const double divisor = field->divisor;
    dsv4_candidates list = field->list;
    least = fmax(least, -0x1p1023);
    for (size_t b = 0; b < field->blocks; b++) {
        if (field->ceilings[b] / divisor < least)
            continue;
        for (size_t t = b * BLOCK; t < (b + 1) * BLOCK; t++) {
            const double logit = divisor == 1 ? field->unlisted[t] : field->unlisted[t] / divisor;
            list.at[list.count] = (dsv4_candidate){logit, (int32_t)t};
            list.count += logit >= least;
        }
    }
    field->list = list;
}

dsv4_candidates dsv4_field_list_all(dsv4_field *field)
{
    list_from(field, -INFINITY);
    field->blocks = 0;
    return field->list;
}

dsv4_candidate dsv4_field_leader(const dsv4_field *field)
{
    dsv4_candidate best = {-INFINITY, -1};
    for (size_t i = 0; i < field->list.count; i++)
        if (dsv4_precedes(field->list.at[i], best))
            best = field->list.at[i];
    for (size_t b = 0; b < field->blocks; b++) {
        if (field->ceilings[b] / field->divisor < best.logit)
            continue;
        for (size_t t = b * BLOCK; t < (b + 1) * BLOCK; t++) {
            const dsv4_candidate next = {field->unlisted[t] / field->divisor, (int32_t)t};
            if (dsv4_precedes(next, best))
                best = next;
        }
    }
    return best;
}

/* A logit that `count` unlisted candidates reach: each block has one at its ceiling, but for the
 * blocks whose best has been listed or banned. The free end of the list serves as scratch. */
static double floor_of_first(const dsv4_field *field, size_t count)
{
    if (count >= field->blocks || field->list.count + field->blocks > field->vocabulary)
        return -INFINITY;
    dsv4_candidates heap = {field->list.at + field->list.count, field->blocks};
    for (size_t b = 0; b < field->blocks; b++)
        heap.at[b] = (dsv4_candidate){field->ceilings[b], (int32_t)b};
    for (heap = dsv4_heap_make(heap); heap.count > 0;) {
        const dsv4_candidate block = dsv4_heap_take(&heap);
        bool reached = false;
        for (size_t i = 0; i < BLOCK; i++)
            reached |= field->unlisted[(size_t)block.token * BLOCK + i] == block.logit;
        if (reached && --count == 0)
            return block.logit / field->divisor;
    }
    return -INFINITY;
}

void dsv4_field_keep_first(dsv4_field *field, size_t count)
{
    if (count == 1) {
        field->list.at[0] = dsv4_field_leader(field);
        field->list.count = 1;
    } else {
        list_from(field, floor_of_first(field, count));
        if (count < field->list.count)
            field->list = dsv4_first_reversed(field->list, count);
    }
    field->blocks = 0;
}

void dsv4_field_keep_from(dsv4_field *field, double least, size_t min_keep)
{
    const size_t listed = field->list.count;
    list_from(field, least);
    dsv4_candidates list = field->list;
    size_t kept = 0;
    for (size_t i = 0; i < list.count; i++)
        kept += list.at[i].logit >= least;
    if (kept < dsv4_max(min_keep, 1)) {
        field->list.count = listed;
        dsv4_field_keep_first(field, dsv4_max(min_keep, 1));
        return;
    }
    kept = 0;
    for (size_t i = 0; i < list.count; i++) {
        const dsv4_candidate next = list.at[i];
        list.at[kept] = next;
        kept += next.logit >= least;
    }
    field->list.count = kept;
    field->blocks = 0;
}

void dsv4_field_divide(dsv4_field *field, double temperature)
{
    /* Within these limits no float divided by it leaves the bounds of a logit. */
    temperature = fmin(fmax(temperature, 1e-30), 1e30);
    if (field->divisor != 1)
        dsv4_field_list_all(field);
    field->divisor = temperature;
    for (size_t i = 0; i < field->list.count; i++)
        field->list.at[i].logit = dsv4_bounded_logit(field->list.at[i].logit / temperature);
}

dsv4_softmax dsv4_field_softmax(dsv4_field *field)
{
    dsv4_softmax softmax = {dsv4_field_leader(field).logit, 0};
    const dsv4_candidates list = dsv4_field_list_all(field);
    for (size_t i = 0; i < list.count; i++)
        softmax.total += dsv4_exp(list.at[i].logit - softmax.top);
    return softmax;
}
