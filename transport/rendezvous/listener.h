/*
 * Rank 0's side of the handshake. All callers are served at once, and the one that has waited
 * longest gives way when there is no room, so none can hold up another. A rank that is turned out
 * calls again.
 */
#ifndef GWI_LISTENER_H
#define GWI_LISTENER_H

#include "transport/rendezvous/handshake.h"
#include "transport/rendezvous/socket.h"

typedef struct {
    const gwi_secret *secret;
    struct pollfd *sources;       /* the listeners, then each visitor's connection */
    struct gwi_visitor *visitors; /* oldest first */
    int listeners, count, capacity;
    int wrong_secrets; /* how many have been turned away for that */
} gwi_listener;

/* Takes the listeners, also on failure, after which the door must still be closed. */
gw_status gwi_listener_open(gwi_listener *door, gwi_listeners *listeners, const gwi_secret *secret,
                            int ranks);
void gwi_listener_close(gwi_listener *door);

/* Waits for the next genuine hello, and welcomes it. */
gw_status gwi_listener_admit(gwi_listener *door, double deadline, gwi_hello *hello,
                             int *connection);

#endif
