/* Where ranks find rank 0: at a Unix socket named for the job, or at a TCP address. */
#pragma once

#include "core/base/text.h"
#include "transport/rendezvous/handshake.h"
#include "transport/rendezvous/tcp.h"

/* With only `job` set, it is on this host. */
typedef struct {
    uint64_t job;
    gwi_tcp_address tcp;
    struct addrinfo *found;
    gwi_secret secret;
} gwi_address;

/* Close it also after a failure. */
gw_status gwi_address_open_tcp(gwi_address *address, const char *text, const char *secret,
                               double deadline);
void gwi_address_close(gwi_address *address);

/* Such as "on this host" or "at head:29400". */
gwi_text gwi_address_text(const gwi_address *address);

/* Equal for two jobs whose ranks would be taken for each other's. */
uint64_t gwi_address_digest(const gwi_address *address);

/* Gives none and GW_OK, with the reason in errno, if the place is taken or is not on this host. */
gw_status gwi_address_listen(const gwi_address *address, gwi_sockets *listeners);

/*
 * Retries until rank 0 has taken `hello`, of which the version and the ranks are set. Fails with
 * GW_ERROR_TIMEOUT, and a message of only the last failure, if that has not happened in time: no
 * attempt starts after `last_try`, and none goes on after `deadline`.
 */
gw_status gwi_address_connect(const gwi_address *address, gwi_hello hello, double last_try,
                              double deadline, int *connection);
