#include "rank/engine/scheduler/ratings.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

dsv4_ratings *dsv4_ratings_make(int32_t first_token, size_t length, size_t alternatives)
{
    const size_t columns = 1 + alternatives;
    dsv4_ratings *ratings = malloc(sizeof *ratings + length * columns * sizeof *ratings->rows);
    if (!ratings)
        return NULL;
    *ratings = (dsv4_ratings){1, length, columns, .count = 1};
    dsv4_logprobs_pack(&(dsv4_logprobs){{first_token, .logprob = NAN}}, columns, ratings->rows);
    return ratings;
}

dsv4_ratings *dsv4_ratings_retain(dsv4_ratings *ratings)
{
    if (ratings)
        atomic_fetch_add(&ratings->references, 1);
    return ratings;
}

void dsv4_ratings_release(dsv4_ratings *ratings)
{
    if (ratings && atomic_fetch_sub(&ratings->references, 1) == 1)
        free(ratings);
}

void dsv4_ratings_add(dsv4_ratings *ratings, const dsv4_logprob *row)
{
    memcpy(ratings->rows + ratings->count++ * ratings->columns, row,
           ratings->columns * sizeof *row);
}

dsv4_logprobs dsv4_ratings_at(const dsv4_ratings *ratings, size_t position, size_t alternatives)
{
    return dsv4_logprobs_unpack(ratings->rows + position * ratings->columns,
                                dsv4_min(ratings->columns, 1 + alternatives));
}
