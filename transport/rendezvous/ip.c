#include "transport/rendezvous/ip.h"

#include "core/base/memory.h"
#include "transport/rendezvous/socket.h"

#include <ifaddrs.h>
#include <stdio.h>

enum { IPV4_OFFSET = 12 };

gwi_ip gwi_ip_of(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    gwi_ip ip = {.s6_addr = {[10] = 0xff, 0xff}};
    memcpy(ip.s6_addr + IPV4_OFFSET, &((const struct sockaddr_in *)address)->sin_addr,
           sizeof(struct in_addr));
    return ip;
}

in_port_t gwi_ip_port_of(const struct sockaddr *address) {
    return address->sa_family == AF_INET6 ? ((const struct sockaddr_in6 *)address)->sin6_port
                                          : ((const struct sockaddr_in *)address)->sin_port;
}

gwi_socket_address gwi_ip_with_port(gwi_ip ip, in_port_t port) {
    const struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = ip};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = port};
    memcpy(&four.sin_addr, ip.s6_addr + IPV4_OFFSET, sizeof four.sin_addr);
    const bool is_four = IN6_IS_ADDR_V4MAPPED(&ip);
    gwi_socket_address made = {.size = is_four ? sizeof four : sizeof six};
    memcpy(&made.address, is_four ? (const void *)&four : &six, made.size);
    return made;
}

bool gwi_ip_equal(gwi_ip one, gwi_ip other) {
    return IN6_ARE_ADDR_EQUAL(&one, &other);
}

bool gwi_ip_is_among(gwi_ip ip, const struct addrinfo *list) {
    while (list && !gwi_ip_equal(gwi_ip_of(list->ai_addr), ip))
        list = list->ai_next;
    return list != NULL;
}

bool gwi_ip_is_loopback(gwi_ip ip) {
    return IN6_IS_ADDR_V4MAPPED(&ip) ? ip.s6_addr[IPV4_OFFSET] == IN_LOOPBACKNET
                                     : IN6_IS_ADDR_LOOPBACK(&ip);
}

/* fc00::/7; 10/8, 172.16/12, 192.168/16 and 100.64/10 */
bool gwi_ip_is_private(gwi_ip ip) {
    if (!IN6_IS_ADDR_V4MAPPED(&ip))
        return (ip.s6_addr[0] & 0xfe) == 0xfc;
    const int first = ip.s6_addr[IPV4_OFFSET], second = ip.s6_addr[IPV4_OFFSET + 1];
    return first == 10 || (first == 172 && (second & 0xf0) == 16) ||
           (first == 192 && second == 168) || (first == 100 && (second & 0xc0) == 64);
}

static bool can_be_reached(const struct ifaddrs *entry) {
    const int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) ||
        (entry->ifa_flags & (IFF_UP | IFF_RUNNING | IFF_LOOPBACK)) != (IFF_UP | IFF_RUNNING))
        return false;
    const gwi_ip ip = gwi_ip_of(entry->ifa_addr);
    return !IN6_IS_ADDR_LINKLOCAL(&ip);
}

gw_status gwi_ip_list_local(gwi_local_ip **all, int *count) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return GWI_FAIL_ERRNO("cannot list the network interfaces");
    size_t room = 1;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        room++;
    *all = gwi_allocate(room, sizeof **all, "start-up");
    *count = 0;
    for (const struct ifaddrs *entry = entries; entry && *all; entry = entry->ifa_next) {
        if (!can_be_reached(entry))
            continue;
        gwi_local_ip *local = &(*all)[(*count)++];
        local->ip = gwi_ip_of(entry->ifa_addr);
        /* A further address of eth0 may be labelled "eth0:1". */
        (void)snprintf(local->interface, sizeof local->interface, "%.*s",
                       (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
    }
    freeifaddrs(entries);
    return *all ? GW_OK : GW_ERROR_MEMORY;
}

/* Connecting a datagram socket only looks up the route, whatever the port. */
bool gwi_ip_source_for(gwi_ip ip, gwi_ip *source) {
    gwi_socket_address end = gwi_ip_with_port(ip, htons(1));
    struct sockaddr *address = (struct sockaddr *)&end.address;
    int opened = socket(address->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool found = opened >= 0 && connect(opened, address, end.size) == 0 &&
                       getsockname(opened, address, &end.size) == 0;
    gwi_socket_close(&opened);
    *source = gwi_ip_of(address);
    return found;
}
