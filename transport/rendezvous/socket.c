#include "transport/rendezvous/socket.h"

#include "core/base/deadline.h"
#include "core/base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

void gwi_socket_close(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

int *gwi_connections_allocate(int count) {
    int *descriptors = gwi_allocate((size_t)count, sizeof *descriptors, "start-up");
    return descriptors ? memset(descriptors, -1, (size_t)count * sizeof *descriptors) : NULL;
}

void gwi_connections_free(int *descriptors, int count) {
    for (int i = 0; descriptors && i < count; i++)
        gwi_socket_close(&descriptors[i]);
    free(descriptors);
}

static bool is_same_user(int connection) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

gw_status gwi_socket_open(uint64_t name, gwi_socket_use use, int *descriptor) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                                "gradwire/%u/%016" PRIx64, (unsigned)geteuid(), name);
    const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (opened < 0)
        return GWI_FAIL_ERRNO("cannot open a Unix socket");
    gw_status status = GW_OK;
    const struct sockaddr *named = (struct sockaddr *)&address;
    const bool connects = use == GWI_SOCKET_CONNECT;
    if ((connects ? connect(opened, named, size) : bind(opened, named, size)) ||
        (use == GWI_SOCKET_LISTEN && listen(opened, GW_MAX_RANKS))) {
        if (errno != EADDRINUSE && errno != ECONNREFUSED && errno != EAGAIN)
            status = GWI_FAIL_ERRNO("cannot use the Unix socket @%s", address.sun_path + 1);
        gwi_socket_close(&opened);
    } else if (connects && !is_same_user(opened)) {
        gwi_socket_close(&opened);
    }
    *descriptor = opened;
    return status;
}

gw_status gwi_socket_poll(struct pollfd *sources, int count, double deadline) {
    for (;;) {
        const double since = gwi_now();
        const double seconds = GWI_MIN(GWI_MAX(deadline - since, 0), GWI_WATCH_SECONDS);
        const struct timespec timeout = {.tv_nsec = (long)(1e9 * seconds)};
        const int ready = ppoll(sources, (nfds_t)count, &timeout, NULL);
        GWI_TRY(gwi_interrupt_check(since));
        if (ready > 0 || gwi_now() >= deadline)
            return GW_OK;
    }
}

static gw_status await(int descriptor, short event, double deadline) {
    if (gwi_now() >= deadline)
        return GWI_FAIL(GW_ERROR_TIMEOUT, "it did not answer before the deadline");
    return gwi_socket_poll(&(struct pollfd){descriptor, event, 0}, 1, deadline);
}

/* Follows a call that returned `result`, 0 or less: waits for another try, or fails. */
static gw_status await_retry(int descriptor, ssize_t result, short event, double deadline) {
    if (result == 0 || errno == EPIPE || errno == ECONNRESET)
        return GWI_FAIL(GW_ERROR_PEER, "it closed the connection");
    if (errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH)
        return GWI_FAIL(GW_ERROR_PEER, "it became unreachable");
    if (errno != EAGAIN && errno != EINTR)
        return GWI_FAIL_ERRNO("a socket failed");
    return await(descriptor, event, deadline);
}

gw_status gwi_socket_try_accept(int listener, int *connection) {
    struct sockaddr peer = {0};
    *connection = accept4(listener, &peer, &(socklen_t){sizeof peer}, SOCK_CLOEXEC | SOCK_NONBLOCK);
    /* Any other error is the trouble of the one caller, not the listener's. */
    if (*connection < 0 &&
        (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS))
        return GWI_FAIL_ERRNO("cannot accept another rank (check ulimit -n)");
    if (*connection >= 0 && peer.sa_family == AF_UNIX && !is_same_user(*connection))
        gwi_socket_close(connection);
    return GW_OK;
}

gw_status gwi_socket_accept(int listener, double deadline, int *connection) {
    for (;;) {
        GWI_TRY(gwi_socket_try_accept(listener, connection));
        if (*connection >= 0)
            return GW_OK;
        GWI_TRY(await(listener, POLLIN, deadline));
    }
}

gw_status gwi_socket_write(int connection, const void *data, size_t bytes, double deadline) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t result =
            send(connection, (const char *)data + done, bytes - done, MSG_NOSIGNAL);
        if (result > 0)
            done += (size_t)result;
        else
            GWI_TRY(await_retry(connection, result, POLLOUT, deadline));
    }
    return GW_OK;
}

gw_status gwi_socket_read_on(int connection, void *data, size_t bytes, double deadline,
                             size_t *done) {
    while (*done < bytes) {
        const ssize_t result = recv(connection, (char *)data + *done, bytes - *done, 0);
        if (result > 0)
            *done += (size_t)result;
        else
            GWI_TRY(await_retry(connection, result, POLLIN, deadline));
    }
    return GW_OK;
}

gw_status gwi_socket_read(int connection, void *data, size_t bytes, double deadline) {
    return gwi_socket_read_on(connection, data, bytes, deadline, &(size_t){0});
}

/* An SCM_RIGHTS message. A descriptor has to travel with at least one byte. */
typedef struct {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} rights_message;

static void prepare(rights_message *buffer) {
    *buffer = (rights_message){.data = {&buffer->byte, 1}};
    buffer->message = (struct msghdr){.msg_iov = &buffer->data,
                                      .msg_iovlen = 1,
                                      .msg_control = buffer->control,
                                      .msg_controllen = sizeof buffer->control};
}

gw_status gwi_socket_give(int connection, int descriptor, double deadline) {
    rights_message buffer;
    prepare(&buffer);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&buffer.message);
    *rights = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    for (ssize_t result; (result = sendmsg(connection, &buffer.message, MSG_NOSIGNAL)) <= 0;)
        GWI_TRY(await_retry(connection, result, POLLOUT, deadline));
    return GW_OK;
}

gw_status gwi_socket_take(int connection, double deadline, int *descriptor) {
    rights_message buffer;
    prepare(&buffer);
    for (ssize_t result; (result = recvmsg(connection, &buffer.message, MSG_CMSG_CLOEXEC)) <= 0;)
        GWI_TRY(await_retry(connection, result, POLLIN, deadline));
    struct cmsghdr *rights = CMSG_FIRSTHDR(&buffer.message);
    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int)))
        return GWI_FAIL(GW_ERROR_SYSTEM, "a descriptor did not arrive: raise ulimit -n");
    memcpy(descriptor, CMSG_DATA(rights), sizeof *descriptor);
    return GW_OK;
}
