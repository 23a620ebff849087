#include "transport/rendezvous/star.h"

#include "core/base/eventcount.h"
#include "core/base/hash.h"
#include "core/base/memory.h"
#include "transport/rendezvous/listener.h"
#include "transport/rendezvous/socket.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

/* The others wait a little longer than rank 0, which can say who is missing. */
static const double VERDICT_SECONDS = 2;
/* How long rank 0 waits for more ranks to tell, once it knows that the job cannot start. */
static const double LATECOMER_SECONDS = 5;
/* How long a rank 0 that cannot listen looks for another rank 0. */
static const double RIVAL_SECONDS = 2;

static gw_status blame(gw_status status, int rank) {
    return status == GW_OK
               ? GW_OK
               : GWI_FAIL(status, "rank %d dropped out of start-up: %s", rank, gwi_error_message());
}

/* Every answer of rank 0 starts with a verdict, so that its errors are everyone's. */
static void send_verdict(int connection, gw_status status, const void *data, size_t bytes,
                         double deadline) {
    gwi_error verdict = {0};
    if (status != GW_OK)
        gwi_error_save(&verdict, status);
    if (gwi_socket_write(connection, &verdict, sizeof verdict, deadline) == GW_OK &&
        status == GW_OK)
        (void)gwi_socket_write(connection, data, bytes, deadline);
    if (status != GW_OK)
        (void)gwi_error_raise(&verdict);
}

static gw_status answer_all(gwi_star *star, gw_status status, const void *data, size_t bytes) {
    const double deadline = gwi_now() + star->timeout;
    for (int rank = 1; rank < star->ranks; rank++)
        if (star->connections[rank] >= 0)
            send_verdict(star->connections[rank], status, data, bytes, deadline);
    return status;
}

static gw_status ask(gwi_star *star, const void *question, size_t question_bytes, void *answer,
                     size_t answer_bytes) {
    const double deadline = gwi_now() + star->timeout + VERDICT_SECONDS;
    const int hub = star->connections[0];
    gwi_error verdict;
    /* If rank 0 has gone, its verdict may still be there to read. */
    (void)gwi_socket_write(hub, question, question_bytes, deadline);
    GWI_TRY(blame(gwi_socket_read(hub, &verdict, sizeof verdict, deadline), 0));
    verdict.message[sizeof verdict.message - 1] = '\0';
    if (verdict.status != GW_OK)
        return gwi_error_raise(&verdict);
    return blame(gwi_socket_read(hub, answer, answer_bytes, deadline), 0);
}

static gw_status name_missing(const gwi_star *star, const gwi_venue *venue, int wrong_secrets) {
    gwi_text missing = {0}, hint = {0};
    for (int rank = 1; rank < star->ranks; rank++)
        if (star->connections[rank] < 0)
            gwi_text_list(&missing, "rank %d", rank);
    if (wrong_secrets)
        gwi_text_add(&hint, "; %d caller(s) had another secret", wrong_secrets);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "%s did not join the job %s within %g s%s", missing.data,
                    gwi_venue_text(venue).data, star->timeout, hint.data);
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
static gw_status turn_away(gwi_listener *door, gw_status status, int connection, int expected) {
    const double deadline = gwi_now() + LATECOMER_SECONDS;
    gwi_error cause;
    gwi_error_save(&cause, status);
    gwi_hello hello;
    do {
        send_verdict(connection, gwi_error_raise(&cause), NULL, 0, deadline);
        gwi_socket_close(&connection);
    } while (expected-- > 0 && gwi_listener_admit(door, deadline, &hello, &connection) == GW_OK);
    return gwi_error_raise(&cause);
}

/* A rank 0 that cannot tell which of its addresses the others know learns that from the first. */
static void close_needless_listeners(gwi_listener *door, int connection) {
    for (int i = 0; door->listeners > 1 && i < door->listeners; i++)
        if (door->sources[i].fd >= 0 && gwi_tcp_is_needless(door->sources[i].fd, connection))
            gwi_socket_close(&door->sources[i].fd);
}

static gw_status admit_all(gwi_star *star, const gwi_venue *venue, gwi_listener *door) {
    const double deadline = gwi_now() + star->timeout;
    for (int expected = star->ranks - 1; expected-- > 0;) {
        gwi_hello hello;
        int connection;
        gw_status status = gwi_listener_admit(door, deadline, &hello, &connection);
        if (status != GW_OK)
            return status == GW_ERROR_TIMEOUT ? name_missing(star, venue, door->wrong_secrets)
                                              : status;
        status = check_hello(star, &hello);
        if (status != GW_OK)
            return turn_away(door, status, connection, expected + (hello.rank == 0));
        star->connections[hello.rank] = connection;
        close_needless_listeners(door, connection);
    }
    return GW_OK;
}

static gw_status preside(gwi_star *star, const gwi_venue *venue, gwi_listeners *listeners) {
    gwi_listener door;
    gw_status status = gwi_listener_open(&door, listeners, &venue->secret, star->ranks);
    if (status == GW_OK)
        status = admit_all(star, venue, &door);
    /* Closed before anyone goes on, so that the job's next context can use the venue. */
    gwi_listener_close(&door);
    return answer_all(star, status, NULL, 0);
}

static gw_status enter(gwi_star *star, const gwi_venue *venue, double seconds) {
    const gwi_hello hello = {.version = PACKAGE_VERSION, .rank = star->rank, .ranks = star->ranks};
    return gwi_venue_enter(venue, hello, gwi_now() + seconds, &star->connections[0]);
}

static gw_status join(gwi_star *star, const gwi_venue *venue) {
    const gw_status status = enter(star, venue, star->timeout);
    if (status == GW_ERROR_TIMEOUT)
        return GWI_FAIL(status, "rank 0 did not join the job %s within %g s: %s",
                        gwi_venue_text(venue).data, star->timeout, gwi_error_message());
    return status == GW_OK ? ask(star, NULL, 0, NULL, 0) : status;
}

/* If another rank 0 is still waiting for its ranks, joining it makes that known to all of them. */
static gw_status challenge_rival(gwi_star *star, const gwi_venue *venue, gw_status status) {
    gwi_error obstacle;
    gwi_error_save(&obstacle, status);
    if (enter(star, venue, GWI_MIN(star->timeout, RIVAL_SECONDS)) == GW_OK)
        return ask(star, NULL, 0, NULL, 0);
    return gwi_error_raise(&obstacle);
}

static gw_status refuse_second_job(const gwi_venue *venue) {
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "two processes claim rank 0: another job %s is running with the same %s. Give "
                    "each job its own",
                    gwi_venue_text(venue).data,
                    venue->found ? "GRADWIRE_SECRET" : "MASTER_PORT or GRADWIRE_JOB");
}

static gw_status lead(gwi_star *star, const gwi_venue *venue) {
    /* Jobs of different sizes refuse each other's ranks anyway. */
    const uint64_t name = gwi_hash_number(gwi_venue_digest(venue), (uint64_t)star->ranks);
    GWI_TRY(gwi_job_name_take(name, &star->job_name));
    if (!star->job_name)
        return challenge_rival(star, venue, refuse_second_job(venue));
    gwi_listeners listeners;
    GWI_TRY(gwi_venue_listen(venue, &listeners));
    if (listeners.count)
        return preside(star, venue, &listeners);
    const int obstacle = errno;
    const gwi_text place = gwi_venue_text(venue);
    errno = obstacle;
    return challenge_rival(star, venue, GWI_FAIL_ERRNO("rank 0 cannot listen %s", place.data));
}

gw_status gwi_star_open(gwi_star *star, const gwi_venue *venue, int rank, int ranks,
                        double timeout) {
    *star = (gwi_star){.rank = rank,
                       .ranks = ranks,
                       .timeout = timeout,
                       .connections = gwi_allocate((size_t)ranks, sizeof(int), "start-up")};
    if (!star->connections)
        return GW_ERROR_MEMORY;
    for (int i = 0; i < ranks; i++)
        star->connections[i] = -1;
    return rank == 0 ? lead(star, venue) : join(star, venue);
}

gw_status gwi_star_gather(gwi_star *star, const void *mine, size_t bytes, void *all) {
    const size_t total = bytes * (size_t)star->ranks;
    if (star->rank != 0)
        return ask(star, mine, bytes, all, total);
    const double deadline = gwi_now() + star->timeout;
    gw_status status = GW_OK;
    memcpy(all, mine, bytes);
    for (int rank = 1; rank < star->ranks && status == GW_OK; rank++)
        status = blame(gwi_socket_read(star->connections[rank], (char *)all + (size_t)rank * bytes,
                                       bytes, deadline),
                       rank);
    return answer_all(star, status, all, total);
}

int gwi_star_descriptors(const gwi_star *star) {
    return !star->connections ? 0 : star->rank == 0 ? star->ranks - 1 : 1;
}

void gwi_star_close(gwi_star *star) {
    for (int rank = 0; star->connections && rank < star->ranks; rank++)
        gwi_socket_close(&star->connections[rank]);
    free(star->connections);
    gwi_job_name_release(star->job_name);
    *star = (gwi_star){0};
}
