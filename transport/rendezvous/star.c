#include "transport/rendezvous/star.h"

#include "core/base/bell.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "transport/rendezvous/socket.h"

#include <string.h>
#include <unistd.h>

/* The others wait a little longer than rank 0, which can say who is missing. */
static const double VERDICT_SECONDS = 2;
/* A rank introduces itself as soon as it connects. */
static const double HELLO_SECONDS = 5;

typedef struct {
    int32_t rank, ranks;
} hello;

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
    if (verdict.status != GW_OK)
        return gwi_error_raise(&verdict);
    return blame(gwi_socket_read(hub, answer, answer_bytes, deadline), 0);
}

static gw_status name_missing(const gwi_star *star) {
    gwi_text missing = {0};
    for (int rank = 1; rank < star->ranks; rank++)
        if (star->connections[rank] < 0)
            gwi_text_list(&missing, "rank %d", rank);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "%s did not join the job on this host within %g s",
                    missing.data, star->timeout);
}

static gw_status check_hello(const gwi_star *star, hello greeting) {
    if (greeting.ranks != star->ranks)
        return GWI_FAIL(GW_ERROR_MISMATCH, "rank 0 expects %d ranks, but rank %d expects %d",
                        star->ranks, greeting.rank, greeting.ranks);
    if (greeting.rank == 0 || star->connections[greeting.rank] >= 0)
        return GWI_FAIL(GW_ERROR_MISMATCH, "two processes claim rank %d", greeting.rank);
    return GW_OK;
}

static gw_status admit_all(gwi_star *star, int listener) {
    const double deadline = gwi_now() + star->timeout;
    for (int joined = 1; joined < star->ranks;) {
        int connection;
        gw_status status = gwi_socket_accept(listener, deadline, &connection);
        if (status != GW_OK)
            return status == GW_ERROR_TIMEOUT ? name_missing(star) : status;
        hello greeting;
        if (gwi_socket_read(connection, &greeting, sizeof greeting, gwi_now() + HELLO_SECONDS) !=
                GW_OK ||
            greeting.rank < 0 || greeting.rank >= greeting.ranks) {
            gwi_socket_close(&connection);
            continue;
        }
        status = check_hello(star, greeting);
        if (status != GW_OK) {
            send_verdict(connection, status, NULL, 0, deadline);
            gwi_socket_close(&connection);
            return status;
        }
        star->connections[greeting.rank] = connection;
        joined++;
    }
    return GW_OK;
}

static gw_status join(gwi_star *star, uint64_t job) {
    const double deadline = gwi_now() + star->timeout;
    for (useconds_t pause = 200;; pause = GWI_MIN(2 * pause, 10000)) {
        GWI_TRY(gwi_socket_connect(job, &star->connections[0]));
        if (star->connections[0] >= 0)
            break;
        if (gwi_now() > deadline)
            return GWI_FAIL(GW_ERROR_TIMEOUT,
                            "rank 0 did not join the job on this host within %g s", star->timeout);
        usleep(pause);
    }
    const hello greeting = {star->rank, star->ranks};
    return ask(star, &greeting, sizeof greeting, NULL, 0);
}

gw_status gwi_star_open(gwi_star *star, uint64_t job, int rank, int ranks, double timeout) {
    *star = (gwi_star){rank, ranks, timeout, gwi_allocate((size_t)ranks, sizeof(int), "start-up")};
    if (!star->connections)
        return GW_ERROR_MEMORY;
    for (int i = 0; i < ranks; i++)
        star->connections[i] = -1;
    int listener = -1;
    if (rank == 0)
        GWI_TRY(gwi_socket_listen(job, &listener));
    /* A second rank 0 joins the first, which then reports it. */
    if (listener < 0)
        return join(star, job);
    const gw_status status = admit_all(star, listener);
    /* Closed before anyone goes on, so that the job's next context can use the name. */
    gwi_socket_close(&listener);
    return answer_all(star, status, NULL, 0);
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

void gwi_star_close(gwi_star *star) {
    for (int rank = 0; star->connections && rank < star->ranks; rank++)
        gwi_socket_close(&star->connections[rank]);
    free(star->connections);
    star->connections = NULL;
}
