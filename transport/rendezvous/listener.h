/*
 * Rank 0's side of the handshake. One poll() serves all clients, and the oldest is dropped when
 * there is no room, so none can hold up another. A rank that is dropped connects again.
 */
#pragma once

#include "transport/rendezvous/handshake.h"
#include "transport/rendezvous/socket.h"

typedef struct {
    const gwi_secret *secret;
    struct pollfd *sources;     /* the listening sockets, then each client's connection */
    struct gwi_client *clients; /* oldest first */
    int sockets, count, capacity;
    int wrong_secrets; /* how many clients were rejected for that */
} gwi_listener;

/* Takes over the listening sockets. Close the listener also after a failure. */
gw_status gwi_listener_open(gwi_listener *listener, gwi_sockets *sockets, const gwi_secret *secret,
                            int ranks);
void gwi_listener_close(gwi_listener *listener);

/* Waits for the next genuine hello, and welcomes it. */
gw_status gwi_listener_admit(gwi_listener *listener, double deadline, gwi_hello *hello,
                             int *connection);
