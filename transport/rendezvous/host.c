#include "transport/rendezvous/host.h"

#include "core/base/memory.h"
#include "transport/rendezvous/socket.h"

#include <unistd.h>

typedef struct {
    uint64_t socket;  /* a random name that the rank listens on */
    uint64_t process; /* equal for ranks that are threads of one process */
} local_address;

typedef struct {
    gwi_bootstrap *bootstrap;
    gwi_heap *heaps;
    local_address *addresses;
    int32_t *hosts;
    int listener, to_leader;
    int *connections; /* the leader's, by rank, or -1 */
    double deadline;
} host_state;

static uint64_t program_token;

static void draw_token(void) {
    (void)!getentropy(&program_token, sizeof program_token);
}

static gw_status start_listening(host_state *host, local_address *mine) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_token);
    mine->process = program_token + (uint64_t)getpid();
    host->hosts = gwi_allocate((size_t)host->bootstrap->ranks, sizeof *host->hosts, "start-up");
    if (!host->hosts)
        return GW_ERROR_MEMORY;
    GWI_TRY(gwi_heap_create(&host->heaps[host->bootstrap->rank]));
    if (host->bootstrap->ranks == 1)
        return GW_OK;
    if (getentropy(&mine->socket, sizeof mine->socket) != 0)
        return GWI_FAIL_ERRNO("cannot draw a random name");
    return gwi_socket_open(mine->socket, GWI_SOCKET_LISTEN, &host->listener);
}

static gw_status attach(host_state *host, int rank, int connection) {
    int descriptor;
    GWI_TRY(gwi_socket_take(connection, host->deadline, &descriptor));
    return gwi_heap_attach(&host->heaps[rank], descriptor,
                           host->addresses[rank].process ==
                               host->addresses[host->bootstrap->rank].process);
}

static gw_status find_leader(host_state *host, int32_t *leader) {
    const int32_t rank = host->bootstrap->rank;
    for (*leader = 0; *leader < rank; ++*leader) {
        GWI_TRY(
            gwi_socket_open(host->addresses[*leader].socket, GWI_SOCKET_CONNECT, &host->to_leader));
        if (host->to_leader < 0)
            continue;
        const double deadline = gwi_now() + host->bootstrap->timeout;
        GWI_TRY(gwi_socket_write(host->to_leader, &rank, sizeof rank, deadline));
        return gwi_socket_give(host->to_leader, host->heaps[rank].descriptor, deadline);
    }
    return GW_OK;
}

static bool is_neighbour(const host_state *host, int rank, int of) {
    return rank != of && host->hosts[rank] == host->hosts[of];
}

static gw_status collect_heap(host_state *host, int *connections) {
    int connection;
    int32_t rank = -1;
    GWI_TRY(gwi_socket_accept(host->listener, host->deadline, &connection));
    const gw_status status = gwi_socket_read(connection, &rank, sizeof rank, host->deadline);
    if (status != GW_OK || rank < 0 || rank >= host->bootstrap->ranks ||
        !is_neighbour(host, rank, host->bootstrap->rank) || connections[rank] >= 0) {
        gwi_socket_close(&connection);
        return status == GW_ERROR_ABORTED
                   ? status
                   : GWI_FAIL(GW_ERROR_PEER, "a local process did not introduce itself as a rank");
    }
    connections[rank] = connection;
    return attach(host, rank, connection);
}

static gw_status distribute_heaps(host_state *host) {
    const int ranks = host->bootstrap->ranks;
    int *connections = host->connections = gwi_connections_allocate(ranks);
    if (!connections)
        return GW_ERROR_MEMORY;
    for (int rank = 0; rank < ranks; rank++)
        if (is_neighbour(host, rank, host->bootstrap->rank))
            GWI_TRY(collect_heap(host, connections));
    /* Nobody gets its own back: closing that copy would drop the lock that shows it is alive. */
    for (int rank = 0; rank < ranks; rank++)
        for (int other = 0; connections[rank] >= 0 && other < ranks; other++)
            if (is_neighbour(host, other, rank))
                GWI_TRY(gwi_socket_give(connections[rank], host->heaps[other].descriptor,
                                        host->deadline));
    return GW_OK;
}

static gw_status exchange_heaps(host_state *host) {
    gwi_bootstrap *bootstrap = host->bootstrap;
    local_address mine = {0};
    GWI_TRY(gwi_bootstrap_gather(bootstrap, start_listening(host, &mine), &mine, sizeof mine,
                                 (void **)&host->addresses));
    int32_t leader;
    GWI_TRY(gwi_bootstrap_share(bootstrap, find_leader(host, &leader), &leader, sizeof leader));
    for (int rank = 0; rank < bootstrap->ranks; rank++)
        gwi_bootstrap_read(bootstrap, rank, &host->hosts[rank], sizeof leader);
    host->deadline = gwi_now() + bootstrap->timeout;
    if (leader == bootstrap->rank)
        return distribute_heaps(host);
    for (int rank = 0; rank < bootstrap->ranks; rank++)
        if (is_neighbour(host, rank, bootstrap->rank))
            GWI_TRY(attach(host, rank, host->to_leader));
    return GW_OK;
}

gw_status gwi_host_exchange_heaps(gwi_bootstrap *bootstrap, gwi_heap *heaps, int32_t **hosts) {
    host_state host = {.bootstrap = bootstrap, .heaps = heaps, .listener = -1, .to_leader = -1};
    const gw_status status = exchange_heaps(&host);
    gwi_socket_close(&host.listener);
    gwi_socket_close(&host.to_leader);
    gwi_connections_free(host.connections, bootstrap->ranks);
    free(host.addresses);
    *hosts = host.hosts;
    return status;
}
