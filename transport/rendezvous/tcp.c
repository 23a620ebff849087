#include "transport/rendezvous/tcp.h"

#include "core/base/bell.h"
#include "core/base/memory.h"
#include "transport/rendezvous/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <strings.h>
#include <unistd.h>

/* An address that swallows packets must not keep a rank from trying the host's others. */
static const double CONNECT_SECONDS = 3;

gw_status gwi_tcp_resolve(const gwi_address *address, double deadline, struct addrinfo **found) {
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result;
    while ((result = getaddrinfo(address->host, address->port, &wanted, found)) == EAI_AGAIN &&
           gwi_now() < deadline)
        usleep(200000);
    if (result == 0)
        return GW_OK;
    return GWI_FAIL(result == EAI_NONAME ? GW_ERROR_ARGUMENT : GW_ERROR_SYSTEM,
                    "cannot look up the host of the rendezvous %s: %s", address->text,
                    gai_strerror(result));
}

static int give_up(int descriptor, int reason) {
    gwi_socket_close(&descriptor);
    errno = reason;
    return -1;
}

static bool set(int descriptor, int level, int option, int value) {
    return setsockopt(descriptor, level, option, &value, sizeof value) == 0;
}

/* Reuse lets a restarted job listen while the last one's connections are still winding down. */
static int open_socket(int family) {
    const int opened = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (opened >= 0 && set(opened, IPPROTO_TCP, TCP_NODELAY, 1) &&
        set(opened, SOL_SOCKET, SO_REUSEADDR, 1) &&
        (family != AF_INET6 || set(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0)))
        return opened;
    return give_up(opened, errno);
}

static int listen_at(const void *address, socklen_t size) {
    const int opened = open_socket(((const struct sockaddr *)address)->sa_family);
    if (opened >= 0 && bind(opened, (const struct sockaddr *)address, size) == 0 &&
        listen(opened, GW_MAX_RANKS) == 0)
        return opened;
    return give_up(opened, errno);
}

static int listen_everywhere(in_port_t port) {
    const struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = port};
    const struct sockaddr_in old = {.sin_family = AF_INET, .sin_port = port};
    const int listener = listen_at(&both, sizeof both);
    return listener >= 0 || errno != EAFNOSUPPORT ? listener : listen_at(&old, sizeof old);
}

/* Debian gives a host's own name a loopback address, where other hosts would never arrive. */
static bool is_own_name(const gwi_address *address, const struct addrinfo *found) {
    struct in_addr numeric;
    return found->ai_family == AF_INET &&
           ntohl(((const struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET &&
           !inet_aton(address->host, &numeric) && strcasecmp(address->host, "localhost") != 0;
}

int gwi_tcp_listen(const gwi_address *address, const struct addrinfo *found) {
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        if (is_own_name(address, each))
            return listen_everywhere(((const struct sockaddr_in *)each->ai_addr)->sin_port);
    for (; found; found = found->ai_next) {
        const int listener = listen_at(found->ai_addr, found->ai_addrlen);
        if (listener >= 0 || errno == EADDRINUSE)
            return listener;
    }
    return -1;
}

/* Calling a local port that nobody listens on yet can be given that very port as its own end. */
static bool is_talking_to_itself(int connection, const struct addrinfo *peer) {
    struct sockaddr_storage own;
    socklen_t size = sizeof own;
    return getsockname(connection, (struct sockaddr *)&own, &size) == 0 &&
           size == peer->ai_addrlen && memcmp(&own, peer->ai_addr, size) == 0;
}

static int connect_to(const struct addrinfo *peer, double deadline) {
    const int opened = open_socket(peer->ai_family);
    if (opened < 0 || (connect(opened, peer->ai_addr, peer->ai_addrlen) && errno != EINPROGRESS))
        return give_up(opened, errno);
    const double until = GWI_MIN(deadline, gwi_now() + CONNECT_SECONDS);
    struct pollfd source = {opened, POLLOUT, 0};
    while (poll(&source, 1, gwi_milliseconds_until(until)) <= 0)
        if (gwi_now() >= until)
            return give_up(opened, ETIMEDOUT);
    int reason;
    if (getsockopt(opened, SOL_SOCKET, SO_ERROR, &reason, &(socklen_t){sizeof reason}) != 0)
        reason = errno;
    if (!reason && is_talking_to_itself(opened, peer))
        reason = ECONNREFUSED;
    return reason ? give_up(opened, reason) : opened;
}

int gwi_tcp_connect(const struct addrinfo *found, double deadline) {
    int connection = -1;
    for (; found && connection < 0; found = found->ai_next)
        connection = connect_to(found, deadline);
    return connection;
}
