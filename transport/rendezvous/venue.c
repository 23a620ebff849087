#include "transport/rendezvous/venue.h"

#include "core/base/eventcount.h"
#include "core/base/hash.h"
#include "core/base/memory.h"

#include <errno.h>
#include <unistd.h>

gw_status gwi_venue_open_tcp(gwi_venue *venue, const char *address, const char *secret,
                             double deadline) {
    GWI_TRY(gwi_address_parse(address, &venue->address));
    GWI_TRY(gwi_secret_derive(secret, &venue->secret));
    return gwi_tcp_resolve(&venue->address, deadline, &venue->found);
}

void gwi_venue_close(gwi_venue *venue) {
    if (venue->found)
        freeaddrinfo(venue->found);
    explicit_bzero(venue, sizeof *venue);
}

gwi_text gwi_venue_text(const gwi_venue *venue) {
    gwi_text text = {0};
    if (venue->found)
        gwi_text_add(&text, "at %s", venue->address.text);
    else
        gwi_text_add(&text, "on this host");
    return text;
}

uint64_t gwi_venue_digest(const gwi_venue *venue) {
    if (!venue->found)
        return venue->job;
    const char *port = venue->address.port;
    const gwi_proof proof = gwi_secret_prove(&venue->secret, port, strlen(port));
    return gwi_hash(gwi_hash(0, &proof, sizeof proof), venue->address.host,
                    strlen(venue->address.host));
}

gw_status gwi_venue_listen(const gwi_venue *venue, gwi_listeners *listeners) {
    if (!venue->found) {
        GWI_TRY(gwi_socket_listen(venue->job, listeners->descriptors));
        listeners->count = listeners->descriptors[0] >= 0;
        errno = EADDRINUSE;
        return GW_OK;
    }
    GWI_TRY(gwi_tcp_listen(&venue->address, venue->found, listeners));
    if (listeners->count || errno == EADDRINUSE || errno == EADDRNOTAVAIL)
        return GW_OK;
    return GWI_FAIL_ERRNO("rank 0 cannot listen at %s", venue->address.text);
}

/* Fails with GW_ERROR_PEER where calling again may help. */
static gw_status call(const gwi_venue *venue, double deadline, int *connection) {
    if (!venue->found) {
        GWI_TRY(gwi_socket_connect(venue->job, connection));
        return *connection >= 0 ? GW_OK : GWI_FAIL(GW_ERROR_PEER, "nobody listens");
    }
    *connection = gwi_tcp_connect(venue->found, deadline);
    if (*connection >= 0)
        return GW_OK;
    const bool is_ours = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    const gw_status status = GWI_FAIL_ERRNO("cannot connect");
    return is_ours ? status : GW_ERROR_PEER;
}

static gw_status shake_hands(const gwi_venue *venue, gwi_hello *hello, int connection,
                             double deadline) {
    gwi_challenge challenge;
    GWI_TRY(gwi_socket_read(connection, &challenge, sizeof challenge, deadline));
    if (!gwi_challenge_is_valid(&challenge))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "what listens %s is not rank 0 of a Gradwire job",
                        gwi_venue_text(venue).data);
    GWI_TRY(gwi_challenge_draw(&hello->challenge));
    gwi_hello_sign(hello, &venue->secret, &challenge);
    GWI_TRY(gwi_socket_write(connection, hello, sizeof *hello, deadline));
    gwi_proof welcome;
    GWI_TRY(gwi_socket_read(connection, &welcome, sizeof welcome, deadline));
    const gwi_proof expected = gwi_welcome(hello, &venue->secret, &challenge);
    if (!gwi_secret_verify(&venue->secret, &welcome, &expected))
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "rank %d has another secret (GRADWIRE_SECRET) than the rank 0 %s",
                        hello->rank, gwi_venue_text(venue).data);
    return GW_OK;
}

gw_status gwi_venue_enter(const gwi_venue *venue, gwi_hello hello, double deadline,
                          int *connection) {
    const useconds_t longest_pause = venue->found ? 100000 : 10000;
    for (useconds_t pause = 200;; pause = GWI_MIN(2 * pause, longest_pause)) {
        gw_status status = call(venue, deadline, connection);
        if (status == GW_OK)
            status = shake_hands(venue, &hello, *connection, deadline);
        if (status != GW_OK)
            gwi_socket_close(connection);
        if (status != GW_ERROR_PEER)
            return status;
        if (gwi_now() > deadline)
            return GW_ERROR_TIMEOUT;
        usleep(pause);
    }
}
