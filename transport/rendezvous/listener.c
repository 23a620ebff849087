#include "transport/rendezvous/listener.h"

#include "core/base/eventcount.h"
#include "core/base/memory.h"

#include <poll.h>

enum { ROOM_FOR_STRANGERS = 128 };

typedef struct gwi_visitor {
    gwi_challenge challenge;
    gwi_hello hello;
    size_t received;
} visitor;

gw_status gwi_listener_open(gwi_listener *door, gwi_listeners *listeners, const gwi_secret *secret,
                            int ranks) {
    *door = (gwi_listener){
        .secret = secret, .listeners = listeners->count, .capacity = ranks + ROOM_FOR_STRANGERS};
    door->sources = gwi_allocate((size_t)door->listeners + (size_t)door->capacity,
                                 sizeof *door->sources, "start-up");
    for (int i = 0; i < listeners->count; i++) {
        if (door->sources)
            door->sources[i] = (struct pollfd){listeners->descriptors[i], POLLIN, 0};
        else
            gwi_socket_close(&listeners->descriptors[i]);
    }
    if (!door->sources)
        return GW_ERROR_MEMORY;
    door->visitors = gwi_allocate((size_t)door->capacity, sizeof *door->visitors, "start-up");
    return door->visitors ? GW_OK : GW_ERROR_MEMORY;
}

void gwi_listener_close(gwi_listener *door) {
    for (int i = 0; door->sources && i < door->listeners + door->count; i++)
        gwi_socket_close(&door->sources[i].fd);
    free(door->sources);
    free(door->visitors);
}

static struct pollfd *source_of(const gwi_listener *door, int index) {
    return &door->sources[door->listeners + index];
}

/* Returns the visitor's connection. */
static int take_out(gwi_listener *door, int index) {
    struct pollfd *source = source_of(door, index);
    const int connection = source->fd;
    const size_t behind = (size_t)(--door->count - index);
    memmove(source, source + 1, behind * sizeof *source);
    memmove(&door->visitors[index], &door->visitors[index + 1], behind * sizeof(visitor));
    return connection;
}

static void turn_out(gwi_listener *door, int index) {
    gwi_socket_close(&(int){take_out(door, index)});
}

static gw_status let_in(gwi_listener *door, int listener) {
    gwi_challenge challenge;
    GWI_TRY(gwi_challenge_draw(&challenge));
    int connection;
    const gw_status status = gwi_socket_try_accept(listener, &connection);
    if (status != GW_OK && door->count == 0)
        return status;
    /* Descriptors that strangers hold must not run out for the ranks. */
    if (status != GW_OK || (connection >= 0 && door->count == door->capacity))
        turn_out(door, 0);
    if (connection < 0)
        return GW_OK;
    door->visitors[door->count] = (visitor){.challenge = challenge};
    *source_of(door, door->count++) = (struct pollfd){connection, POLLIN, 0};
    /* A new connection has room for this and for the welcome, so neither needs to wait. */
    (void)gwi_socket_write(connection, &challenge, sizeof challenge, 0);
    return GW_OK;
}

/* Returns whether the visitor has been welcomed. One who never will be is turned out. */
static bool hear(gwi_listener *door, int index) {
    visitor *guest = &door->visitors[index];
    const int connection = source_of(door, index)->fd;
    const gw_status status =
        gwi_socket_read_on(connection, &guest->hello, sizeof guest->hello, 0, &guest->received);
    if (status == GW_ERROR_TIMEOUT)
        return false;
    const gwi_hello_kind kind =
        status == GW_OK ? gwi_hello_judge(&guest->hello, door->secret, &guest->challenge)
                        : GWI_HELLO_GARBAGE;
    if (kind != GWI_HELLO_GARBAGE) {
        const gwi_proof answer = kind == GWI_HELLO_GENUINE
                                     ? gwi_welcome(&guest->hello, door->secret, &guest->challenge)
                                     : (gwi_proof){0};
        (void)gwi_socket_write(connection, &answer, sizeof answer, 0);
    }
    door->wrong_secrets += kind == GWI_HELLO_WRONG_SECRET;
    if (kind != GWI_HELLO_GENUINE)
        turn_out(door, index);
    return kind == GWI_HELLO_GENUINE;
}

gw_status gwi_listener_admit(gwi_listener *door, double deadline, gwi_hello *hello,
                             int *connection) {
    do {
        if (poll(door->sources, (nfds_t)door->listeners + (nfds_t)door->count,
                 gwi_milliseconds_until(deadline)) <= 0)
            continue;
        for (int index = door->count - 1; index >= 0; index--) {
            if (source_of(door, index)->revents && hear(door, index)) {
                *hello = door->visitors[index].hello;
                *connection = take_out(door, index);
                return GW_OK;
            }
        }
        for (int i = 0; i < door->listeners; i++)
            if (door->sources[i].revents)
                GWI_TRY(let_in(door, door->sources[i].fd));
    } while (gwi_now() < deadline);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "nobody came before the deadline");
}
