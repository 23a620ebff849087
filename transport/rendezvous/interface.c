/*
 * Rank 0 lists its addresses, best first, and the other hosts vote for those that they can reach.
 * Every rank then takes the interface whose route leads to the winner.
 *
 * The bootstrap's address is known to work. If there is none, as with MPI's exchange, routes prove
 * nothing: two hosts can have networks that look alike and are not joined. So a host connects to
 * each address, on a port that rank 0 has bound without listening. A refusal shows that the packet
 * reached rank 0's host, and no port has been opened.
 */
#include "transport/rendezvous/host.h"

#include "core/base/deadline.h"
#include "core/base/memory.h"
#include "core/base/settings.h"
#include "transport/rendezvous/ip.h"
#include "transport/rendezvous/tcp.h"

#include <errno.h>
#include <stdio.h>

/* The first allows for one lost packet. The second is left to the rest once one has answered. */
static const double PROBE_SECONDS = 2, STRAGGLER_SECONDS = 0.1;

typedef uint32_t address_set; /* a bit for each that was listed */
enum { MOST_CANDIDATES = 32 };

typedef struct {
    gwi_ip ips[MOST_CANDIDATES];
    int32_t count;
    in_port_t closed_port; /* or 0 */
    uint16_t unused;
} candidate_list;

typedef struct {
    gwi_local_ip *locals;
    int local_count;
    struct addrinfo *rendezvous; /* or null */
    candidate_list candidates;
    int held; /* rank 0's socket on the closed port, or -1 */
} search;

static void end_search(search *self) {
    gwi_socket_close(&self->held);
    if (self->rendezvous)
        freeaddrinfo(self->rendezvous);
    free(self->locals);
}

/* The rendezvous, or else the host of torch's store. A name that does not resolve is no hint. */
static struct addrinfo *look_up_rendezvous(const gwi_bootstrap *bootstrap) {
    gwi_tcp_address address;
    const char *host = gwi_setting("MASTER_ADDR");
    if (bootstrap->address && gwi_tcp_parse_address(bootstrap->address, &address) == GW_OK)
        host = address.host;
    struct addrinfo *found = NULL;
    if (host && getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return NULL;
    return found;
}

static const gwi_local_ip *find_local(const search *self, gwi_ip ip) {
    for (int i = 0; i < self->local_count; i++)
        if (gwi_ip_equal(self->locals[i].ip, ip))
            return &self->locals[i];
    return NULL;
}

/* ---- Rank 0 --------------------------------------------------------------------------------- */

/* The bootstrap's address comes first, then a private network, then a fast one. */
static int64_t priority_of(const search *self, const gwi_local_ip *local) {
    const gwi_text folder = gwi_text_of("/sys/class/net/%s", local->interface);
    const int64_t megabits = gwi_read_integer(folder.data, "speed", NULL, 0);
    return (int64_t)gwi_ip_is_among(local->ip, self->rendezvous) << 33 |
           (int64_t)gwi_ip_is_private(local->ip) << 32 |
           (megabits > 0 && megabits <= INT32_MAX ? megabits : 0);
}

static void list_candidates(search *self, const char *chosen) {
    bool is_narrowed = false;
    for (int i = 0; chosen && i < self->local_count; i++)
        is_narrowed |= gwi_list_has(chosen, self->locals[i].interface);
    gwi_ip ips[MOST_CANDIDATES + 1] = {0};
    int64_t priorities[MOST_CANDIDATES + 1];
    int count = 0;
    for (int i = 0; i < self->local_count; i++) {
        if (is_narrowed && !gwi_list_has(chosen, self->locals[i].interface))
            continue;
        const int64_t priority = priority_of(self, &self->locals[i]);
        int place = count;
        for (; place > 0 && priorities[place - 1] < priority; place--) {
            ips[place] = ips[place - 1];
            priorities[place] = priorities[place - 1];
        }
        ips[place] = self->locals[i].ip;
        priorities[place] = priority;
        count = GWI_MIN(count + 1, MOST_CANDIDATES);
    }
    memcpy(self->candidates.ips, ips, sizeof self->candidates.ips);
    self->candidates.count = count;
}

/* Gives the socket that holds it, or -1. One of IPv6 holds the port for both kinds of address. */
static int hold_closed_port(in_port_t *port) {
    struct sockaddr_storage any = {.ss_family = AF_INET6};
    int held = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (held >= 0)
        (void)setsockopt(held, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    else
        held = socket(any.ss_family = AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (held >= 0 && bind(held, (struct sockaddr *)&any, sizeof any) == 0 &&
        getsockname(held, (struct sockaddr *)&any, &(socklen_t){sizeof any}) == 0)
        *port = gwi_ip_port_of((struct sockaddr *)&any);
    return held;
}

/* ---- The other hosts ------------------------------------------------------------------------ */

static address_set probe(const candidate_list *listed, address_set wanted, double seconds,
                         gw_status *status) {
    struct pollfd calls[MOST_CANDIDATES];
    int pending = 0;
    for (int i = 0; i < listed->count; i++) {
        const gwi_socket_address peer = gwi_ip_with_port(listed->ips[i], listed->closed_port);
        const int call = wanted >> i & 1 ? gwi_tcp_start_connect(&peer.address, peer.size) : -1;
        calls[i] = (struct pollfd){call, POLLOUT, 0};
        pending += call >= 0;
    }
    address_set reached = 0;
    for (double until = gwi_now() + seconds; pending && *status == GW_OK && gwi_now() < until;) {
        *status = gwi_socket_poll(calls, listed->count, until);
        for (int i = 0; i < listed->count; i++) {
            if (calls[i].fd < 0 || !calls[i].revents)
                continue;
            reached |= (address_set)(gwi_tcp_connect_result(calls[i].fd) == ECONNREFUSED) << i;
            gwi_socket_close(&calls[i].fd);
            pending--;
        }
        if (reached)
            until = GWI_MIN(until, gwi_now() + STRAGGLER_SECONDS);
    }
    for (int i = 0; i < listed->count; i++)
        gwi_socket_close(&calls[i].fd);
    return reached;
}

/* The local address that leads to `ip`, or null. */
static const gwi_local_ip *route_to(const search *self, gwi_ip ip) {
    gwi_ip source;
    return gwi_ip_source_for(ip, &source) ? find_local(self, source) : NULL;
}

static address_set vote(const search *self, double timeout, gw_status *status) {
    address_set routed = 0, known = 0;
    for (int i = 0; i < self->candidates.count; i++) {
        const gwi_ip ip = self->candidates.ips[i];
        /* Every host may have the same address on a network of its own, such as Docker's. */
        if (find_local(self, ip) || !route_to(self, ip))
            continue;
        routed |= (address_set)1 << i;
        known |= (address_set)gwi_ip_is_among(ip, self->rendezvous) << i;
    }
    if (known || __builtin_popcount(routed) < 2 || !self->candidates.closed_port)
        return known ? known : routed;
    /* A firewall may drop every probe, and still let UCX through. */
    const address_set reached =
        probe(&self->candidates, routed, GWI_MIN(PROBE_SECONDS, timeout / 2), status);
    return reached ? reached : routed;
}

/* ---- Every rank ----------------------------------------------------------------------------- */

static int count_votes(const gwi_bootstrap *bootstrap) {
    int votes[MOST_CANDIDATES] = {0}, winner = 0;
    for (int rank = 0; rank < bootstrap->ranks; rank++) {
        address_set set;
        gwi_bootstrap_read(bootstrap, rank, &set, sizeof set);
        for (int i = 0; i < MOST_CANDIDATES; i++)
            votes[i] += (int)(set >> i & 1);
    }
    for (int i = 1; i < MOST_CANDIDATES; i++)
        winner = votes[i] > votes[winner] ? i : winner;
    return winner;
}

gw_status gwi_interface_find(gwi_bootstrap *bootstrap, const int32_t *hosts, const char *chosen,
                             char interface[IF_NAMESIZE]) {
    const int rank = bootstrap->rank;
    GWI_SCOPED(end_search) search self = {.held = -1};
    gw_status status = gwi_ip_list_local(&self.locals, &self.local_count);
    if (rank == 0) {
        self.rendezvous = chosen ? NULL : look_up_rendezvous(bootstrap);
        list_candidates(&self, chosen);
        self.held = hold_closed_port(&self.candidates.closed_port);
    }
    GWI_TRY(gwi_bootstrap_share(bootstrap, status, &self.candidates, sizeof self.candidates));
    gwi_bootstrap_read(bootstrap, 0, &self.candidates, sizeof self.candidates);
    self.candidates.count = GWI_MIN(GWI_MAX(self.candidates.count, 0), MOST_CANDIDATES);

    address_set mine = 0;
    if (rank != 0 && hosts[rank] == rank && !chosen) {
        self.rendezvous = look_up_rendezvous(bootstrap);
        mine = vote(&self, bootstrap->timeout, &status);
    }
    GWI_TRY(gwi_bootstrap_share(bootstrap, status, &mine, sizeof mine));
    const gwi_ip winner = self.candidates.ips[count_votes(bootstrap)];
    const gwi_local_ip *route = NULL;
    if (!chosen)
        route = find_local(&self, winner) ? find_local(&self, winner) : route_to(&self, winner);
    /* RDMA may still reach the others. If it does not, the first call says that there is no way. */
    (void)snprintf(interface, IF_NAMESIZE, "%s", route ? route->interface : "lo");
    return GW_OK;
}
