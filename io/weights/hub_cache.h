/* Models that Hugging Face's tools have downloaded. The cache is only read; nothing is fetched. */
#ifndef DSV4_IO_WEIGHTS_HUB_CACHE_H
#define DSV4_IO_WEIGHTS_HUB_CACHE_H

#include "io/file.h"

/* Whether `name` has the form ORG/REPOSITORY or ORG/REPOSITORY/PATH. */
bool dsv4_is_hub_name(const char *name);

/* What such a name means in the cache. It exists if this succeeds. Otherwise the message says what
 * is not there, and mostly gives the command that downloads it. */
dsv4_status dsv4_hub_cache_find(const char *name, dsv4_path *out, dsv4_error *err);

/* Adds that command to the message about a model that is in the cache, but perhaps only in part. */
void dsv4_hub_advise_download(const char *name, dsv4_error *err);

#endif
