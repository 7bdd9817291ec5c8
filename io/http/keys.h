/* API keys. No message ever holds one. */
#ifndef DSV4_IO_HTTP_KEYS_H
#define DSV4_IO_HTTP_KEYS_H

#include <stdint.h>

#include "base/buffer.h"

#define DSV4_KEY_VARIABLE "DSV4_API_KEY"

/* The lines of a file, but for blank ones and comments, or if `path` is NULL the variable's value.
 * Each is followed by a NUL. The caller frees `out`, zero-initialised, after a failure too. */
dsv4_status dsv4_keys_read(const char *path, dsv4_buffer *out, dsv4_error *err);

/* Takes a time that does not depend on how much of a key is right. `offered` may be NULL.
 * *id tells the key from others, and is the same in every job. */
bool dsv4_keys_accept(const dsv4_buffer *keys, const char *offered, uint64_t *id);

#endif
