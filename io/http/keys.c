#include "io/http/keys.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sha256.h"
#include "io/file.h"

static const char BLANKS[] = " \t\r\n";

/* False if it could not stand in a header. */
static bool add_key(const char *text, size_t size, dsv4_buffer *out)
{
    for (; size > 0 && strchr(BLANKS, *text); size--)
        text++;
    while (size > 0 && strchr(BLANKS, text[size - 1]))
        size--;
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)text[i] <= ' ' || (unsigned char)text[i] > '~')
            return false;
    if (size > 0) {
        dsv4_buffer_append(out, text, size);
        dsv4_buffer_append(out, "", 1);
    }
    return true;
}

static dsv4_status add_lines(const char *path, const dsv4_buffer *text, dsv4_buffer *out,
                             dsv4_error *err)
{
    for (size_t at = 0, number = 1, size; at < text->size; at += size, number++) {
        const char *line = text->data + at;
        size = strcspn(line, "\r\n");
        size += line[size] == '\r' && line[size + 1] == '\n' ? 2 : 1;
        if (line[strspn(line, " \t")] != '#' && !add_key(line, size, out))
            return DSV4_REFUSE(err, "line %zu of %s is no key: a key is ASCII, without spaces",
                               number, path);
    }
    return out->size > 0 ? DSV4_OK : DSV4_REFUSE(err, "%s has no key; put one on each line", path);
}

dsv4_status dsv4_keys_read(const char *path, dsv4_buffer *out, dsv4_error *err)
{
    const char *variable = getenv(DSV4_KEY_VARIABLE);
    if (!path && variable && (!add_key(variable, strlen(variable), out) || out->size == 0))
        return DSV4_REFUSE(err,
                           DSV4_KEY_VARIABLE " is set, but is empty or not ASCII without spaces");
    if (path) {
        dsv4_buffer text = {0};
        DSV4_TRY(dsv4_read_text(path, &text, err));
        const dsv4_status status = add_lines(path, &text, out, err);
        dsv4_buffer_free(&text);
        DSV4_TRY(status);
        struct stat info;
        if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & S_IROTH))
            dsv4_log("warning: everyone may read the keys in %s; chmod 600 it", path);
    }
    return out->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

/* Digests have one length, so the keys' own do not show either. */
bool dsv4_keys_accept(const dsv4_buffer *keys, const char *offered, uint64_t *id)
{
    dsv4_digest given, known = {{0}};
    dsv4_error ignored;
    if (!offered || dsv4_sha256_of(offered, strlen(offered), &given, &ignored) != DSV4_OK)
        return false;
    bool accepted = false;
    for (size_t at = 0, size; at < keys->size; at += size + 1) {
        size = strlen(keys->data + at);
        accepted |= dsv4_sha256_of(keys->data + at, size, &known, &ignored) == DSV4_OK &&
                    CRYPTO_memcmp(&given, &known, sizeof known) == 0;
    }
    /* A digest of the digest, so that no cache_salt stands for a key. */
    accepted &= dsv4_sha256_of(&given, sizeof given, &known, &ignored) == DSV4_OK;
    memcpy(id, known.bytes, sizeof *id);
    return accepted;
}
