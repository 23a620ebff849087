/* Where ranks find rank 0: at a Unix socket named for the job, or at a TCP address. */
#ifndef GWI_VENUE_H
#define GWI_VENUE_H

#include "core/base/text.h"
#include "transport/rendezvous/handshake.h"
#include "transport/rendezvous/tcp.h"

/* With only `job` set, it is on this host. */
typedef struct {
    uint64_t job;
    gwi_address address;
    struct addrinfo *found;
    gwi_secret secret;
} gwi_venue;

/* Close it also after a failure. */
gw_status gwi_venue_open_tcp(gwi_venue *venue, const char *address, const char *secret,
                             double deadline);
void gwi_venue_close(gwi_venue *venue);

/* Such as "on this host" or "at head:29400". */
gwi_text gwi_venue_text(const gwi_venue *venue);

/* Equal for two jobs whose ranks would be taken for each other's. */
uint64_t gwi_venue_digest(const gwi_venue *venue);

/* Gives none and GW_OK, with the reason in errno, if the place is taken or is not on this host. */
gw_status gwi_venue_listen(const gwi_venue *venue, gwi_listeners *listeners);

/*
 * Calls until rank 0 has taken `hello`, of which the version and the ranks are set. Fails with
 * GW_ERROR_TIMEOUT, and a message of only the last obstacle, if that has not happened in time.
 */
gw_status gwi_venue_enter(const gwi_venue *venue, gwi_hello hello, double deadline,
                          int *connection);

#endif
