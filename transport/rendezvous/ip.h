/* IP addresses, this host's interfaces, and which of them leads where. Nothing here sends. */
#pragma once

#include "core/base/error.h"

#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdbool.h>

/* An IPv4 address is kept in its mapped form, ::ffff:192.0.2.1. */
typedef struct in6_addr gwi_ip;

typedef struct {
    struct sockaddr_storage address;
    socklen_t size;
} gwi_socket_address;

/* `address` is IPv4 or IPv6. Ports are in the network's byte order. */
gwi_ip gwi_ip_of(const struct sockaddr *address);
in_port_t gwi_ip_port_of(const struct sockaddr *address);
gwi_socket_address gwi_ip_with_port(gwi_ip ip, in_port_t port);

bool gwi_ip_equal(gwi_ip one, gwi_ip other);
bool gwi_ip_is_among(gwi_ip ip, const struct addrinfo *list);
bool gwi_ip_is_loopback(gwi_ip ip);
/* Whether it lies in a range that the internet does not route. */
bool gwi_ip_is_private(gwi_ip ip);

typedef struct {
    gwi_ip ip;
    char interface[IF_NAMESIZE];
} gwi_local_ip;

/* The addresses at which another host could reach this one, in memory for free(). */
gw_status gwi_ip_list_local(gwi_local_ip **all, int *count);

/* The address that this host would send from to reach `ip`. Returns false if it has no route. */
bool gwi_ip_source_for(gwi_ip ip, gwi_ip *source);
