/* TCP connections for start-up. Once open, they are used like those of socket.h. */
#pragma once

#include "transport/rendezvous/socket.h"

#include <netdb.h>
#include <stdbool.h>

/* "name:port", "192.0.2.1:port" or "[2001:db8::1]:port". */
typedef struct {
    const char *text; /* as it was given */
    char host[256], port[6];
} gwi_tcp_address;

gw_status gwi_tcp_parse_address(const char *text, gwi_tcp_address *address);

/* Gives a list for freeaddrinfo(). A name server that fails is asked again until the deadline. */
gw_status gwi_tcp_resolve(const gwi_tcp_address *address, double deadline, struct addrinfo **found);

/* Gives none if no address in `found` serves, and then leaves the reason in errno. */
gw_status gwi_tcp_listen(const gwi_tcp_address *address, const struct addrinfo *found,
                         gwi_sockets *listeners);
/* Whether a rank that came on `connection` shows that other hosts do not need `listener`. */
bool gwi_tcp_is_needless(int listener, int connection);

/* A non-blocking connect(), or -1. Once the socket is writable, its result is 0 or an errno. */
int gwi_tcp_start_connect(const void *address, socklen_t size);
int gwi_tcp_connect_result(int connection);
/* Tries each address in `found`. Fails with GW_ERROR_PEER where trying again may help. */
gw_status gwi_tcp_connect(const struct addrinfo *found, double deadline, int *connection);
