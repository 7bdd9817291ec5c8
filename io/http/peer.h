/* Who is at the other end of a TCP connection within this host. */
#ifndef DSV4_IO_HTTP_PEER_H
#define DSV4_IO_HTTP_PEER_H

#include <stdbool.h>
#include <sys/types.h>

/* The user whose process holds that end. False if none does, or it is on another host. */
bool dsv4_peer_user(int socket, uid_t *user);

#endif
