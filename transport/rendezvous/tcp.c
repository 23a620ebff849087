#include "transport/rendezvous/tcp.h"

#include "core/base/deadline.h"
#include "core/base/memory.h"
#include "core/base/settings.h"
#include "transport/rendezvous/ip.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

#define DIGITS    "0123456789"
#define NAME_PART DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

/* An address that swallows packets must not keep a rank from trying the host's others. */
static const double CONNECT_SECONDS = 3;

static gw_status refuse(const char *text, const char *reason) {
    return GWI_FAIL(GW_ERROR_ARGUMENT, "the rendezvous (GRADWIRE_RENDEZVOUS) is \"%.300s\", but %s",
                    text, reason);
}

gw_status gwi_tcp_parse_address(const char *text, gwi_tcp_address *address) {
    const int brackets = text[0] == '[';
    const char *host = text + brackets;
    const size_t length = strspn(host, brackets ? NAME_PART ":%" : NAME_PART);
    const char *separator = brackets ? "]:" : ":";
    if (!length || strncmp(host + length, separator, strlen(separator)) != 0 ||
        strchr(host + length + strlen(separator), ':'))
        return refuse(text, "must be host:port, or [address]:port for IPv6");
    if (length >= sizeof address->host)
        return refuse(text, "a host's name has at most 255 bytes");
    const char *port = host + length + strlen(separator);
    const size_t digits = strspn(port, DIGITS);
    int64_t number;
    if (digits >= sizeof address->port || port[digits] ||
        !gwi_parse_integer(port, 1, UINT16_MAX, &number))
        return refuse(text, "its port must be from 1 to 65535");
    *address = (gwi_tcp_address){.text = text};
    memcpy(address->host, host, length);
    memcpy(address->port, port, digits);
    return GW_OK;
}

gw_status gwi_tcp_resolve(const gwi_tcp_address *address, double deadline,
                          struct addrinfo **found) {
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result;
    while ((result = getaddrinfo(address->host, address->port, &wanted, found)) == EAI_AGAIN &&
           gwi_now() < deadline)
        GWI_TRY(gwi_socket_poll(NULL, 0, gwi_now() + 0.2));
    if (result == 0)
        return GW_OK;
    return GWI_FAIL(result == EAI_NONAME ? GW_ERROR_ARGUMENT : GW_ERROR_SYSTEM,
                    "cannot look up the host of the rendezvous %s: %s", address->text,
                    gai_strerror(result));
}

/* Gives -1, and keeps errno. */
static int give_up(int descriptor) {
    const int reason = errno;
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
    return give_up(opened);
}

static int listen_at(const void *address, socklen_t size) {
    const int opened = open_socket(((const struct sockaddr *)address)->sa_family);
    if (opened >= 0 && bind(opened, (const struct sockaddr *)address, size) == 0 &&
        listen(opened, GW_MAX_RANKS) == 0)
        return opened;
    return give_up(opened);
}

/* Debian gives a host's own name a loopback address, where other hosts would never arrive. */
static bool is_own_name(const gwi_tcp_address *address, const struct addrinfo *found) {
    struct in_addr numeric;
    return found->ai_family == AF_INET && gwi_ip_is_loopback(gwi_ip_of(found->ai_addr)) &&
           !inet_aton(address->host, &numeric) && !strcasestr(address->host, "localhost");
}

/* Adds those of this host's addresses that its name also has or, if it has none, all of them. */
static gw_status listen_for_other_hosts(const struct addrinfo *found, gwi_sockets *listeners) {
    GWI_SCOPED_FREE gwi_local_ip *locals = NULL;
    int count;
    GWI_TRY(gwi_ip_list_local(&locals, &count));
    bool is_named = false;
    for (int i = 0; i < count; i++)
        is_named |= gwi_ip_is_among(locals[i].ip, found);
    for (int i = 0; i < count && listeners->count < GWI_MOST_SOCKETS; i++) {
        if (is_named && !gwi_ip_is_among(locals[i].ip, found))
            continue;
        const gwi_socket_address at =
            gwi_ip_with_port(locals[i].ip, gwi_ip_port_of(found->ai_addr));
        /* One that is taken may not be the one that the others call. If it is, they say so. */
        const int listener = listen_at(&at.address, at.size);
        if (listener >= 0)
            listeners->descriptors[listeners->count++] = listener;
    }
    return GW_OK;
}

gw_status gwi_tcp_listen(const gwi_tcp_address *address, const struct addrinfo *found,
                         gwi_sockets *listeners) {
    const struct addrinfo *own = found;
    while (own && !is_own_name(address, own))
        own = own->ai_next;
    int listener = -1;
    for (const struct addrinfo *each = own ? own : found; each; each = each->ai_next) {
        listener = listen_at(each->ai_addr, each->ai_addrlen);
        if (listener >= 0 || errno == EADDRINUSE)
            break;
    }
    *listeners = (gwi_sockets){listener >= 0, {listener}};
    const gw_status status =
        own && listener >= 0 ? listen_for_other_hosts(found, listeners) : GW_OK;
    if (status != GW_OK)
        gwi_socket_close(&listener);
    return status;
}

static gwi_ip end_of(int descriptor, bool is_ours) {
    struct sockaddr_storage end = {0};
    socklen_t size = sizeof end;
    (void)(is_ours ? getsockname : getpeername)(descriptor, (struct sockaddr *)&end, &size);
    return gwi_ip_of((struct sockaddr *)&end);
}

bool gwi_tcp_is_needless(int listener, int connection) {
    const gwi_ip called = end_of(connection, true), listening = end_of(listener, true);
    const bool is_remote =
        !gwi_ip_is_loopback(called) && !gwi_ip_equal(called, end_of(connection, false));
    return is_remote && !gwi_ip_is_loopback(listening) && !gwi_ip_equal(listening, called);
}

/* Calling a local port that nobody listens on yet can be given that very port as its own end. */
static bool is_talking_to_itself(int connection, const struct addrinfo *peer) {
    struct sockaddr_storage own;
    socklen_t size = sizeof own;
    return getsockname(connection, (struct sockaddr *)&own, &size) == 0 &&
           size == peer->ai_addrlen && memcmp(&own, peer->ai_addr, size) == 0;
}

/* Fails with GW_ERROR_PEER where another address, or another try, may help. */
static gw_status fail_to_connect(int reason) {
    const bool is_ours = reason == EMFILE || reason == ENFILE || reason == ENOMEM;
    errno = reason;
    const gw_status status = GWI_FAIL_ERRNO("cannot connect");
    return is_ours ? status : GW_ERROR_PEER;
}

int gwi_tcp_start_connect(const void *address, socklen_t size) {
    const int opened = open_socket(((const struct sockaddr *)address)->sa_family);
    if (opened >= 0 &&
        (connect(opened, (const struct sockaddr *)address, size) == 0 || errno == EINPROGRESS))
        return opened;
    return give_up(opened);
}

int gwi_tcp_connect_result(int connection) {
    int reason;
    return getsockopt(connection, SOL_SOCKET, SO_ERROR, &reason, &(socklen_t){sizeof reason}) == 0
               ? reason
               : errno;
}

static gw_status await_connect(int opened, const struct addrinfo *peer, double deadline) {
    struct pollfd source = {opened, POLLOUT, 0};
    GWI_TRY(gwi_socket_poll(&source, 1, GWI_MIN(deadline, gwi_now() + CONNECT_SECONDS)));
    int reason = source.revents ? gwi_tcp_connect_result(opened) : ETIMEDOUT;
    if (!reason && is_talking_to_itself(opened, peer))
        reason = ECONNREFUSED;
    return reason ? fail_to_connect(reason) : GW_OK;
}

gw_status gwi_tcp_connect(const struct addrinfo *found, double deadline, int *connection) {
    gw_status status = GW_ERROR_PEER;
    for (; found && status == GW_ERROR_PEER; found = found->ai_next) {
        *connection = gwi_tcp_start_connect(found->ai_addr, found->ai_addrlen);
        status =
            *connection < 0 ? fail_to_connect(errno) : await_connect(*connection, found, deadline);
        if (status != GW_OK)
            gwi_socket_close(connection);
    }
    return status;
}
