/*
 * Abstract Unix sockets, for start-up. They leave no file behind, no other machine can reach them,
 * and a process of another user is turned away. A `deadline` is a time on gwi_now()'s clock.
 */
#pragma once

#include "core/base/error.h"

#include <poll.h>
#include <stddef.h>

enum { GWI_MOST_SOCKETS = 256 };

typedef struct {
    int count, descriptors[GWI_MOST_SOCKETS];
} gwi_sockets;

typedef enum { GWI_SOCKET_BIND, GWI_SOCKET_LISTEN, GWI_SOCKET_CONNECT } gwi_socket_use;

/* Gives -1 and GW_OK if the name is taken, or if nobody of this user listens on it. */
gw_status gwi_socket_open(uint64_t name, gwi_socket_use use, int *descriptor);

/* Gives -1 and GW_OK unless somebody is waiting. This and what follows also serve TCP. */
gw_status gwi_socket_try_accept(int listener, int *connection);

/* These fail with GW_ERROR_TIMEOUT, or with GW_ERROR_PEER if the other end has closed. */
gw_status gwi_socket_accept(int listener, double deadline, int *connection);
gw_status gwi_socket_write(int connection, const void *data, size_t bytes, double deadline);
gw_status gwi_socket_read(int connection, void *data, size_t bytes, double deadline);
/* Reads on from `done`, which it advances also when it fails. */
gw_status gwi_socket_read_on(int connection, void *data, size_t bytes, double deadline,
                             size_t *done);
gw_status gwi_socket_give(int connection, int descriptor, double deadline);
gw_status gwi_socket_take(int connection, double deadline, int *descriptor);

/*
 * poll() until an event or the deadline; with no sources, a sleep. All of start-up waits here, so
 * an interrupt fails any of the calls above with GW_ERROR_ABORTED. This one fails for nothing else.
 */
gw_status gwi_socket_poll(struct pollfd *sources, int count, double deadline);

/* Closes it unless it is -1, and sets it to -1. */
void gwi_socket_close(int *descriptor);
/* An array of -1s, or null. Freeing one accepts null, and closes what it holds. */
int *gwi_connections_allocate(int count);
void gwi_connections_free(int *descriptors, int count);
