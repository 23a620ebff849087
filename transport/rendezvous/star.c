#include "transport/rendezvous/star.h"

#include "core/base/call_name.h"
#include "core/base/deadline.h"
#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/base/notice.h"
#include "transport/rendezvous/listener.h"
#include "transport/rendezvous/socket.h"

#include <errno.h>
#include <string.h>

/* The others wait a little longer than rank 0, which can say who is missing. */
static const double REPLY_SECONDS = 2;
/* How long rank 0 waits for more ranks to tell, once it knows that the job cannot start. */
static const double LATECOMER_SECONDS = 5;
/* How long a rank 0 that cannot listen looks for another rank 0. */
static const double OTHER_ROOT_SECONDS = 2;

/* Names the rank at the other end of a call that failed, or this one if it was interrupted. */
static gw_status blame(const gwi_star *star, gw_status status, int peer) {
    if (status == GW_OK)
        return GW_OK;
    return GWI_FAIL(status, "rank %d dropped out of start-up: %s",
                    status == GW_ERROR_ABORTED ? star->rank : peer, gwi_error_message());
}

/* Fails only for an interrupt. If the peer has gone, the next read says so, or gives its reason. */
static gw_status send_bytes(int connection, const void *data, size_t bytes, double deadline) {
    const gw_status status = gwi_socket_write(connection, data, bytes, deadline);
    return status == GW_ERROR_ABORTED ? status : GW_OK;
}

/* Every reply of rank 0 starts with an outcome, so that its errors are everyone's. */
static gw_status send_reply(int connection, gw_status status, const void *data, size_t bytes,
                            double deadline) {
    gwi_error outcome = {0};
    if (status != GW_OK)
        gwi_error_save(&outcome, status);
    GWI_TRY(send_bytes(connection, &outcome, sizeof outcome, deadline));
    return status == GW_OK ? send_bytes(connection, data, bytes, deadline)
                           : gwi_error_raise(&outcome);
}

static gw_status answer_all(gwi_star *star, gw_status status, const void *data, size_t bytes) {
    const double deadline = gwi_now() + star->timeout;
    for (int rank = 1; rank < star->ranks; rank++)
        if (star->connections[rank] >= 0)
            status = send_reply(star->connections[rank], status, data, bytes, deadline);
    return status;
}

static gw_status ask(gwi_star *star, const void *question, size_t question_bytes, void *answer,
                     size_t answer_bytes) {
    const double deadline = gwi_now() + star->timeout + REPLY_SECONDS;
    const int root = star->connections[0];
    gwi_error outcome;
    GWI_TRY(send_bytes(root, question, question_bytes, deadline));
    GWI_TRY(blame(star, gwi_socket_read(root, &outcome, sizeof outcome, deadline), 0));
    outcome.message[sizeof outcome.message - 1] = '\0';
    if (outcome.status != GW_OK)
        return gwi_error_raise(&outcome);
    return blame(star, gwi_socket_read(root, answer, answer_bytes, deadline), 0);
}

static gwi_text list_missing(const gwi_star *star) {
    gwi_text missing = {0};
    for (int rank = 1; rank < star->ranks; rank++)
        if (star->connections[rank] < 0)
            gwi_text_list(&missing, "rank %d", rank);
    return missing;
}

static void print_notice(const gwi_star *star, const gwi_address *address, const char *missing) {
    const char *call = gwi_call_name();
    gwi_notice_print(
        star->rank, star->notice, call ? call : "start-up",
        gwi_text_of("%.200s to join the job %s", missing, gwi_address_text(address).data).data,
        star->timeout);
}

static gw_status name_missing(const gwi_star *star, const gwi_address *address, int wrong_secrets) {
    const gwi_text missing = list_missing(star);
    gwi_text hint = {0};
    if (wrong_secrets)
        gwi_text_add(&hint, "; %d caller(s) had another secret", wrong_secrets);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "%s did not join the job %s within %g s%s", missing.data,
                    gwi_address_text(address).data, star->timeout, hint.data);
}

static gw_status check_hello(const gwi_star *star, const gwi_hello *hello) {
    GWI_TRY(gwi_version_check(PACKAGE_VERSION, hello->rank, hello->version));
    if (hello->ranks != star->ranks)
        return GWI_FAIL(GW_ERROR_MISMATCH, "rank 0 expects %d ranks, but rank %d expects %d",
                        star->ranks, hello->rank, hello->ranks);
    if (hello->rank == 0 || star->connections[hello->rank] >= 0)
        return GWI_FAIL(GW_ERROR_MISMATCH, "two processes claim rank %d", hello->rank);
    return GW_OK;
}

/* Gives the current failure to `connection`, and to the `expected` ranks that are yet to call. */
static gw_status reject_all(gwi_listener *listener, gw_status status, int connection,
                            int expected) {
    const double deadline = gwi_now() + LATECOMER_SECONDS;
    gwi_error cause;
    gwi_error_save(&cause, status);
    gwi_hello hello;
    do {
        (void)send_reply(connection, gwi_error_raise(&cause), NULL, 0, deadline);
        gwi_socket_close(&connection);
    } while (expected-- > 0 &&
             gwi_listener_admit(listener, deadline, &hello, &connection) == GW_OK);
    return gwi_error_raise(&cause);
}

/* A rank 0 that cannot tell which of its addresses the others know learns that from the first. */
static void close_needless_sockets(gwi_listener *listener, int connection) {
    for (int i = 0; listener->sockets > 1 && i < listener->sockets; i++)
        if (listener->sources[i].fd >= 0 &&
            gwi_tcp_is_needless(listener->sources[i].fd, connection))
            gwi_socket_close(&listener->sources[i].fd);
}

static gw_status admit_all(gwi_star *star, const gwi_address *address, gwi_listener *listener) {
    const double start = gwi_now(), deadline = start + star->timeout;
    double until = GWI_MIN(start + star->notice, deadline);
    for (int expected = star->ranks - 1; expected-- > 0;) {
        gwi_hello hello;
        int connection;
        gw_status status = gwi_listener_admit(listener, until, &hello, &connection);
        if (status == GW_ERROR_TIMEOUT && until < deadline) {
            print_notice(star, address, list_missing(star).data);
            until = deadline;
            status = gwi_listener_admit(listener, until, &hello, &connection);
        }
        if (status == GW_ERROR_TIMEOUT)
            return name_missing(star, address, listener->wrong_secrets);
        GWI_TRY(status == GW_ERROR_ABORTED ? blame(star, status, 0) : status);
        status = check_hello(star, &hello);
        if (status != GW_OK)
            return reject_all(listener, status, connection, expected + (hello.rank == 0));
        star->connections[hello.rank] = connection;
        close_needless_sockets(listener, connection);
    }
    return GW_OK;
}

static gw_status serve(gwi_star *star, const gwi_address *address, gwi_sockets *sockets) {
    gwi_listener listener;
    gw_status status = gwi_listener_open(&listener, sockets, &address->secret, star->ranks);
    if (status == GW_OK)
        status = admit_all(star, address, &listener);
    /* Closed before anyone goes on, so that the job's next context can use the address. */
    gwi_listener_close(&listener);
    return answer_all(star, status, NULL, 0);
}

static gw_status connect_to_root(gwi_star *star, const gwi_address *address, double tries,
                                 double seconds) {
    const gwi_hello hello = {.version = PACKAGE_VERSION, .rank = star->rank, .ranks = star->ranks};
    return gwi_address_connect(address, hello, gwi_now() + tries, gwi_now() + seconds,
                               &star->connections[0]);
}

static gw_status join(gwi_star *star, const gwi_address *address) {
    /* Ranks know nothing of each other yet, so rank 1 speaks for all that miss rank 0. */
    const double deadline = gwi_now() + star->timeout,
                 tries = star->rank == 1 ? GWI_MIN(star->notice, star->timeout) : star->timeout;
    gw_status status = connect_to_root(star, address, tries, star->timeout);
    if (status == GW_ERROR_TIMEOUT && gwi_now() < deadline && tries < star->timeout) {
        print_notice(star, address, "rank 0");
        const double left = deadline - gwi_now();
        status = connect_to_root(star, address, left, left);
    }
    if (status == GW_ERROR_TIMEOUT)
        return GWI_FAIL(status, "rank 0 did not join the job %s within %g s: %s",
                        gwi_address_text(address).data, star->timeout, gwi_error_message());
    return status == GW_OK ? ask(star, NULL, 0, NULL, 0) : status;
}

/* If another rank 0 is still waiting for its ranks, joining it makes that known to all of them. */
static gw_status join_other_root(gwi_star *star, const gwi_address *address, gw_status status) {
    gwi_error obstacle;
    gwi_error_save(&obstacle, status);
    const double seconds = GWI_MIN(star->timeout, OTHER_ROOT_SECONDS);
    if (connect_to_root(star, address, seconds, seconds) == GW_OK)
        return ask(star, NULL, 0, NULL, 0);
    return gwi_error_raise(&obstacle);
}

static gw_status refuse_second_job(const gwi_address *address) {
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "two processes claim rank 0: another job %s is running with the same %s. Give "
                    "each job its own",
                    gwi_address_text(address).data,
                    address->found ? "GRADWIRE_SECRET" : "MASTER_PORT or GRADWIRE_JOB");
}

static gw_status open_as_root(gwi_star *star, const gwi_address *address) {
    /* Jobs of different sizes refuse each other's ranks anyway. */
    const uint64_t name = gwi_hash_number(gwi_address_digest(address), (uint64_t)star->ranks);
    GWI_TRY(gwi_job_name_take(name, &star->job_name));
    if (!star->job_name)
        return join_other_root(star, address, refuse_second_job(address));
    gwi_sockets sockets;
    GWI_TRY(gwi_address_listen(address, &sockets));
    if (sockets.count)
        return serve(star, address, &sockets);
    const int obstacle = errno;
    const gwi_text place = gwi_address_text(address);
    errno = obstacle;
    return join_other_root(star, address, GWI_FAIL_ERRNO("rank 0 cannot listen %s", place.data));
}

gw_status gwi_star_open(gwi_star *star, const gwi_address *address, int rank, int ranks,
                        double timeout) {
    *star = (gwi_star){rank, ranks, timeout, .connections = gwi_connections_allocate(ranks)};
    if (!star->connections)
        return GW_ERROR_MEMORY;
    GWI_TRY(gwi_notice_seconds(&star->notice));
    return rank == 0 ? open_as_root(star, address) : join(star, address);
}

gw_status gwi_star_gather(gwi_star *star, const void *mine, size_t bytes, void *all) {
    const size_t total = bytes * (size_t)star->ranks;
    if (star->rank != 0)
        return ask(star, mine, bytes, all, total);
    const double deadline = gwi_now() + star->timeout;
    gw_status status = GW_OK;
    memcpy(all, mine, bytes);
    for (int rank = 1; rank < star->ranks && status == GW_OK; rank++)
        status = blame(star,
                       gwi_socket_read(star->connections[rank], (char *)all + (size_t)rank * bytes,
                                       bytes, deadline),
                       rank);
    return answer_all(star, status, all, total);
}

int gwi_star_descriptors(const gwi_star *star) {
    return !star->connections ? 0 : star->rank == 0 ? star->ranks - 1 : 1;
}

void gwi_star_close(gwi_star *star) {
    gwi_connections_free(star->connections, star->ranks);
    gwi_job_name_release(star->job_name);
    *star = (gwi_star){0};
}
