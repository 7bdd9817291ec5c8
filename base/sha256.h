/* SHA-256, by OpenSSL. */
#ifndef DSV4_BASE_SHA256_H
#define DSV4_BASE_SHA256_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    uint8_t bytes[32];
} dsv4_digest;

/* A failure on the way is remembered, and reported by dsv4_sha256_finish. */
typedef struct {
    struct evp_md_ctx_st *context;
    bool failed;
} dsv4_sha256;

dsv4_sha256 dsv4_sha256_start(void);
void dsv4_sha256_add(dsv4_sha256 *hash, const void *bytes, size_t size);

/* One of these two must end every hash. Abandoning a finished hash does nothing. */
dsv4_status dsv4_sha256_finish(dsv4_sha256 *hash, dsv4_digest *out, dsv4_error *err);
void dsv4_sha256_abandon(dsv4_sha256 *hash);

/* Of one run of bytes. */
dsv4_status dsv4_sha256_of(const void *bytes, size_t size, dsv4_digest *out, dsv4_error *err);

void dsv4_digest_hex(const dsv4_digest *digest, char hex[65]);

#endif
