#include "base/sha256.h"

#include <openssl/evp.h>
#include <stdio.h>

dsv4_sha256 dsv4_sha256_start(void)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    return (dsv4_sha256){context, !context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL)};
}

void dsv4_sha256_add(dsv4_sha256 *hash, const void *bytes, size_t size)
{
    hash->failed = hash->failed || !EVP_DigestUpdate(hash->context, bytes, size);
}

dsv4_status dsv4_sha256_finish(dsv4_sha256 *hash, dsv4_digest *out, dsv4_error *err)
{
    const bool done = !hash->failed && EVP_DigestFinal_ex(hash->context, out->bytes, NULL);
    dsv4_sha256_abandon(hash);
    return done ? DSV4_OK : DSV4_FAIL(err, "OpenSSL could not compute a SHA-256 digest");
}

void dsv4_sha256_abandon(dsv4_sha256 *hash)
{
    EVP_MD_CTX_free(hash->context);
    *hash = (dsv4_sha256){NULL, true};
}

dsv4_status dsv4_sha256_of(const void *bytes, size_t size, dsv4_digest *out, dsv4_error *err)
{
    dsv4_sha256 hash = dsv4_sha256_start();
    dsv4_sha256_add(&hash, bytes, size);
    return dsv4_sha256_finish(&hash, out, err);
}

void dsv4_digest_hex(const dsv4_digest *digest, char hex[65])
{
    for (size_t i = 0; i < sizeof digest->bytes; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest->bytes[i]);
}
