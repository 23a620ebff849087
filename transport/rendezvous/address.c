#include "transport/rendezvous/address.h"

#include "core/base/deadline.h"
#include "core/base/hash.h"
#include "core/base/memory.h"

#include <errno.h>

gw_status gwi_address_open_tcp(gwi_address *address, const char *text, const char *secret,
                               double deadline) {
    GWI_TRY(gwi_tcp_parse_address(text, &address->tcp));
    GWI_TRY(gwi_secret_derive(secret, &address->secret));
    return gwi_tcp_resolve(&address->tcp, deadline, &address->found);
}

void gwi_address_close(gwi_address *address) {
    if (address->found)
        freeaddrinfo(address->found);
    explicit_bzero(address, sizeof *address);
}

gwi_text gwi_address_text(const gwi_address *address) {
    return address->found ? gwi_text_of("at %s", address->tcp.text) : gwi_text_of("on this host");
}

uint64_t gwi_address_digest(const gwi_address *address) {
    if (!address->found)
        return address->job;
    const char *port = address->tcp.port;
    const gwi_proof proof = gwi_secret_prove(&address->secret, port, strlen(port));
    return gwi_hash(gwi_hash(0, &proof, sizeof proof), address->tcp.host,
                    strlen(address->tcp.host));
}

gw_status gwi_address_listen(const gwi_address *address, gwi_sockets *listeners) {
    if (!address->found) {
        GWI_TRY(gwi_socket_open(address->job, GWI_SOCKET_LISTEN, listeners->descriptors));
        listeners->count = listeners->descriptors[0] >= 0;
        errno = EADDRINUSE;
        return GW_OK;
    }
    GWI_TRY(gwi_tcp_listen(&address->tcp, address->found, listeners));
    if (listeners->count || errno == EADDRINUSE || errno == EADDRNOTAVAIL)
        return GW_OK;
    return GWI_FAIL_ERRNO("rank 0 cannot listen at %s", address->tcp.text);
}

/* Fails with GW_ERROR_PEER where calling again may help. */
static gw_status call(const gwi_address *address, double deadline, int *connection) {
    if (address->found)
        return gwi_tcp_connect(address->found, deadline, connection);
    GWI_TRY(gwi_socket_open(address->job, GWI_SOCKET_CONNECT, connection));
    return *connection >= 0 ? GW_OK : GWI_FAIL(GW_ERROR_PEER, "nobody listens");
}

static gw_status shake_hands(const gwi_address *address, gwi_hello *hello, int connection,
                             double deadline) {
    gwi_challenge challenge;
    GWI_TRY(gwi_socket_read(connection, &challenge, sizeof challenge, deadline));
    if (!gwi_challenge_is_valid(&challenge))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "what listens %s is not rank 0 of a Gradwire job",
                        gwi_address_text(address).data);
    GWI_TRY(gwi_challenge_draw(&hello->challenge));
    gwi_hello_sign(hello, &address->secret, &challenge);
    GWI_TRY(gwi_socket_write(connection, hello, sizeof *hello, deadline));
    gwi_proof welcome;
    GWI_TRY(gwi_socket_read(connection, &welcome, sizeof welcome, deadline));
    const gwi_proof expected = gwi_welcome(hello, &address->secret, &challenge);
    if (!gwi_secret_verify(&address->secret, &welcome, &expected))
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "rank %d has another secret (GRADWIRE_SECRET) than the rank 0 %s",
                        hello->rank, gwi_address_text(address).data);
    return GW_OK;
}

gw_status gwi_address_connect(const gwi_address *address, gwi_hello hello, double last_try,
                              double deadline, int *connection) {
    const int longest_pause = address->found ? 100000 : 10000; /* microseconds */
    for (int pause = 200;; pause = GWI_MIN(2 * pause, longest_pause)) {
        gw_status status = call(address, deadline, connection);
        if (status == GW_OK)
            status = shake_hands(address, &hello, *connection, deadline);
        if (status != GW_OK)
            gwi_socket_close(connection);
        if (status != GW_ERROR_PEER)
            return status;
        if (gwi_now() > last_try)
            return GW_ERROR_TIMEOUT;
        GWI_TRY(gwi_socket_poll(NULL, 0, gwi_now() + 1e-6 * pause));
    }
}
