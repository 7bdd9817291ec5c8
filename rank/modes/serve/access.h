/* Who may call a server, and whose cached prompts a caller can use. */
#ifndef DSV4_RANK_MODES_SERVE_ACCESS_H
#define DSV4_RANK_MODES_SERVE_ACCESS_H

#include "base/buffer.h"
#include "io/http/server.h"

/* All is borrowed. */
typedef struct {
    const dsv4_buffer *keys; /* if it is empty, only the server's own user is answered */
    bool is_open;            /* or, with this, anyone */
    bool shares_cache;       /* between keys */
    const char *host;        /* as --host gave it */
} dsv4_access;

typedef struct {
    int status; /* 0 if the call may go on; otherwise the next two say why not */
    const char *code, *message;
    uint64_t caller, cache_scope; /* the first tells keys apart, even where they share a cache */
} dsv4_verdict;

dsv4_verdict dsv4_access_check(const dsv4_access *access, dsv4_http_call *call, bool needs_key);

/* The scope of saved states that name none: that of the only key, if there is just one. */
uint64_t dsv4_access_default_scope(const dsv4_access *access);

#endif
