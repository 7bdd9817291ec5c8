/* TCP has no SO_PEERCRED, so the peer's socket is looked up in the kernel's table. */
#include "io/http/peer.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* The table is not read at one instant, so a row can be missed while others come and go. */
enum { TRIES = 3 };

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} endpoint;

typedef struct {
    char text[48];
} spelling;

/* As the table has it: 32-bit words in the host's order, and the port. */
static spelling spell(const endpoint *end, bool as_v6)
{
    uint32_t words[4] = {0, 0, htonl(0xffff), end->v4.sin_addr.s_addr};
    if (end->any.sa_family == AF_INET6)
        memcpy(words, &end->v6.sin6_addr, sizeof words);
    const unsigned port =
        ntohs(end->any.sa_family == AF_INET6 ? end->v6.sin6_port : end->v4.sin_port);
    spelling out;
    if (as_v6)
        snprintf(out.text, sizeof out.text, "%08X%08X%08X%08X:%04X", words[0], words[1], words[2],
                 words[3], port);
    else
        snprintf(out.text, sizeof out.text, "%08X:%04X", words[3], port);
    return out;
}

static bool look_up(const endpoint *peer, const endpoint *own, bool as_v6, uid_t *user)
{
    FILE *table = fopen(as_v6 ? "/proc/net/tcp6" : "/proc/net/tcp", "re");
    if (!table)
        return false;
    char wanted[128], row[256], owner[16], inode[24];
    snprintf(wanted, sizeof wanted, ": %s %s ", spell(peer, as_v6).text, spell(own, as_v6).text);
    bool found = false;
    while (!found && fgets(row, sizeof row, table)) {
        const char *at = strstr(row, wanted);
        /* A socket that has been closed has no inode, and seems to be root's. */
        found = at &&
                sscanf(at + strlen(wanted), "%*s %*s %*s %*s %15s %*s %23s", owner, inode) == 2 &&
                strcmp(inode, "0") != 0;
    }
    fclose(table);
    if (found)
        *user = (uid_t)strtoul(owner, NULL, 10);
    return found;
}

bool dsv4_peer_user(int socket, uid_t *user)
{
    endpoint peer = {.v6 = {0}}, own = {.v6 = {0}};
    if (getpeername(socket, &peer.any, &(socklen_t){sizeof peer}) != 0 ||
        getsockname(socket, &own.any, &(socklen_t){sizeof own}) != 0)
        return false;
    /* Java, for one, reaches IPv4 addresses from IPv6 sockets. */
    for (int i = 0; i < TRIES; i++)
        if ((peer.any.sa_family == AF_INET && look_up(&peer, &own, false, user)) ||
            look_up(&peer, &own, true, user))
            return true;
    return false;
}
