#include "rank/modes/serve/access.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "io/http/keys.h"

/* Any port will do, since a tunnel may have another. */
static bool names_this_host(const char *authority, const char *given)
{
    const bool is_v6 = authority[0] == '[';
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(authority + is_v6, is_v6 ? "]" : ":"),
             authority + is_v6);
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, name, &v4) == 1)
        return v4.s_addr == INADDR_ANY || ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, name, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6))
        return true;
    return strcasecmp(name, "localhost") == 0 || strcasecmp(name, given) == 0;
}

/* A browser sends Origin for a page of another site, and that site's Host if its name has been
 * pointed at loopback. */
static dsv4_verdict check_keyless(const dsv4_access *access, dsv4_http_call *call)
{
    const char *host = dsv4_http_header(call, "Host"), *origin = dsv4_http_header(call, "Origin");
    const char *after_scheme = origin ? strstr(origin, "://") : NULL;
    if (host && !names_this_host(host, access->host))
        return (dsv4_verdict){403, "foreign_host",
                              "a server without a key answers only as localhost; give it a key"};
    if (origin && !(host && after_scheme && strcasecmp(after_scheme + 3, host) == 0))
        return (dsv4_verdict){403, "foreign_origin",
                              "a server without a key answers no web page; give it a key"};
    if (!dsv4_http_is_own_user(call))
        return (dsv4_verdict){403, "foreign_user",
                              "a server without a key answers only the user who started it"};
    return (dsv4_verdict){0};
}

static const char *offered_key(const dsv4_http_call *call)
{
    static const char SCHEME[] = "Bearer ";
    const char *offered = dsv4_http_header(call, "Authorization");
    if (!offered || strncasecmp(offered, SCHEME, strlen(SCHEME)) != 0)
        return dsv4_http_header(call, "X-Api-Key");
    return offered + strlen(SCHEME) + strspn(offered + strlen(SCHEME), " ");
}

dsv4_verdict dsv4_access_check(const dsv4_access *access, dsv4_http_call *call, bool needs_key)
{
    if (access->keys->size == 0)
        return access->is_open ? (dsv4_verdict){0} : check_keyless(access, call);
    uint64_t id = 0;
    if (needs_key && !dsv4_keys_accept(access->keys, offered_key(call), &id))
        return (dsv4_verdict){401, "invalid_api_key", "the API key is missing or wrong"};
    return (dsv4_verdict){.caller = id, .cache_scope = access->shares_cache ? 0 : id};
}

uint64_t dsv4_access_default_scope(const dsv4_access *access)
{
    const dsv4_buffer *keys = access->keys;
    uint64_t id = 0;
    if (!access->shares_cache && keys->size > 0 && strlen(keys->data) + 1 == keys->size)
        dsv4_keys_accept(keys, keys->data, &id);
    return id;
}
