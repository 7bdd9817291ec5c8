#include "rank/modes/batch/shard.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_SHARDS = 1000000 };

dsv4_status dsv4_shard_parse(const char *text, dsv4_shard *out, dsv4_error *err)
{
    *out = (dsv4_shard){0, 1};
    if (!text)
        return DSV4_OK;
    char *slash, *end = NULL;
    out->index = strtoul(text, &slash, 10);
    if (isdigit((unsigned char)*text) && *slash == '/' && isdigit((unsigned char)slash[1]))
        out->count = strtoul(slash + 1, &end, 10);
    if (!end || *end || out->index >= out->count || out->count > MOST_SHARDS)
        return DSV4_REFUSE(err, "--shard takes I/N with I from 0 to N-1, such as 0/4, not '%s'",
                           text);
    return DSV4_OK;
}
