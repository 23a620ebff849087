#include "transport/rendezvous/listener.h"

#include "core/base/deadline.h"
#include "core/base/memory.h"

enum { SPARE_CLIENTS = 128 };

typedef struct gwi_client {
    gwi_challenge challenge;
    gwi_hello hello;
    size_t received;
} client;

gw_status gwi_listener_open(gwi_listener *listener, gwi_sockets *sockets, const gwi_secret *secret,
                            int ranks) {
    *listener = (gwi_listener){
        .secret = secret, .sockets = sockets->count, .capacity = ranks + SPARE_CLIENTS};
    listener->sources = gwi_allocate((size_t)listener->sockets + (size_t)listener->capacity,
                                     sizeof *listener->sources, "start-up");
    for (int i = 0; i < sockets->count; i++) {
        if (listener->sources)
            listener->sources[i] = (struct pollfd){sockets->descriptors[i], POLLIN, 0};
        else
            gwi_socket_close(&sockets->descriptors[i]);
    }
    if (!listener->sources)
        return GW_ERROR_MEMORY;
    listener->clients =
        gwi_allocate((size_t)listener->capacity, sizeof *listener->clients, "start-up");
    return listener->clients ? GW_OK : GW_ERROR_MEMORY;
}

void gwi_listener_close(gwi_listener *listener) {
    for (int i = 0; listener->sources && i < listener->sockets + listener->count; i++)
        gwi_socket_close(&listener->sources[i].fd);
    free(listener->sources);
    free(listener->clients);
}

static struct pollfd *source_of(const gwi_listener *listener, int index) {
    return &listener->sources[listener->sockets + index];
}

/* Returns the client's connection. */
static int remove_client(gwi_listener *listener, int index) {
    struct pollfd *source = source_of(listener, index);
    const int connection = source->fd;
    const size_t behind = (size_t)(--listener->count - index);
    memmove(source, source + 1, behind * sizeof *source);
    memmove(&listener->clients[index], &listener->clients[index + 1], behind * sizeof(client));
    return connection;
}

static void drop_client(gwi_listener *listener, int index) {
    gwi_socket_close(&(int){remove_client(listener, index)});
}

static gw_status accept_client(gwi_listener *listener, int socket) {
    gwi_challenge challenge;
    GWI_TRY(gwi_challenge_draw(&challenge));
    int connection;
    const gw_status status = gwi_socket_try_accept(socket, &connection);
    if (status != GW_OK && listener->count == 0)
        return status;
    /* Descriptors that other clients hold must not run out for the ranks. */
    if (status != GW_OK || (connection >= 0 && listener->count == listener->capacity))
        drop_client(listener, 0);
    if (connection < 0)
        return GW_OK;
    listener->clients[listener->count] = (client){.challenge = challenge};
    *source_of(listener, listener->count++) = (struct pollfd){connection, POLLIN, 0};
    /* A new connection has room for this and for the welcome, so neither needs to wait. */
    (void)gwi_socket_write(connection, &challenge, sizeof challenge, 0);
    return GW_OK;
}

/* Returns whether the client has been accepted. One that never will be is dropped. */
static bool read_hello(gwi_listener *listener, int index) {
    client *caller = &listener->clients[index];
    const int connection = source_of(listener, index)->fd;
    const gw_status status =
        gwi_socket_read_on(connection, &caller->hello, sizeof caller->hello, 0, &caller->received);
    if (status == GW_ERROR_TIMEOUT)
        return false;
    const gwi_hello_kind kind =
        status == GW_OK ? gwi_hello_judge(&caller->hello, listener->secret, &caller->challenge)
                        : GWI_HELLO_GARBAGE;
    if (kind != GWI_HELLO_GARBAGE) {
        const gwi_proof answer =
            kind == GWI_HELLO_GENUINE
                ? gwi_welcome(&caller->hello, listener->secret, &caller->challenge)
                : (gwi_proof){0};
        (void)gwi_socket_write(connection, &answer, sizeof answer, 0);
    }
    listener->wrong_secrets += kind == GWI_HELLO_WRONG_SECRET;
    if (kind != GWI_HELLO_GENUINE)
        drop_client(listener, index);
    return kind == GWI_HELLO_GENUINE;
}

gw_status gwi_listener_admit(gwi_listener *listener, double deadline, gwi_hello *hello,
                             int *connection) {
    do {
        GWI_TRY(gwi_socket_poll(listener->sources, listener->sockets + listener->count, deadline));
        for (int index = listener->count - 1; index >= 0; index--) {
            if (source_of(listener, index)->revents && read_hello(listener, index)) {
                *hello = listener->clients[index].hello;
                *connection = remove_client(listener, index);
                return GW_OK;
            }
        }
        for (int i = 0; i < listener->sockets; i++)
            if (listener->sources[i].revents)
                GWI_TRY(accept_client(listener, listener->sources[i].fd));
    } while (gwi_now() < deadline);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "nobody came before the deadline");
}
