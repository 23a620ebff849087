/* On hosts with several interfaces, a job listens only on the one that reaches its other ranks. */
#include "tests/support/suite.h"
#include "tests/support/trial.h"
#include "transport/ucx/devices.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static int own_host(const test_rank *self) {
    return self->host_of[self->rank];
}

static bool is_first_on_host(const test_rank *self) {
    int first = 0;
    while (self->host_of[first] != own_host(self))
        first++;
    return first == self->rank;
}

/*
 * Neither leads anywhere, though both are private, which eth0 is not. Every host has the same
 * address on docker0. Those on lab0 look like one network, which has the default route.
 */
static void add_dead_ends(test_rank *self) {
    if (is_first_on_host(self))
        EXPECT(network_configure("link add name docker0 up type veth peer name docker1\n"
                                 "link add name lab0 up type veth peer name lab1\n"
                                 "link set dev docker1 up\n"
                                 "link set dev lab1 up\n"
                                 "address add 172.17.0.1/16 dev docker0\n"
                                 "address add 10.0.0.%d/24 dev lab0\n"
                                 "route add default via 10.0.0.254\n",
                                 own_host(self) + 1));
    rank_meet(self);
}

/* A private network that does join the hosts. */
static void add_second_network(test_rank *self) {
    if (is_first_on_host(self))
        EXPECT(network_add_interface(own_host(self), "eth1") &&
               network_configure("address add 192.168.7.%d/24 dev eth1\n", own_host(self) + 1));
    rank_meet(self);
}

typedef struct {
    char text[1024];
} address_list;

static void add_listeners(address_list *list, const char *path, int family) {
    FILE *sockets = fopen(path, "re");
    EXPECT(sockets);
    for (char line[256], hex[33], state[3]; fgets(line, sizeof line, sockets);) {
        if (sscanf(line, "%*s %32[0-9A-F]:%*s %*s %2s", hex, state) != 2 ||
            strcmp(state, "0A") != 0)
            continue;
        uint32_t words[4] = {0};
        for (size_t i = 0; i < strlen(hex) / 8; i++) {
            char digits[9] = "";
            words[i] = (uint32_t)strtoul(memcpy(digits, hex + 8 * i, 8), NULL, 16);
        }
        char address[INET6_ADDRSTRLEN], item[sizeof address + 2];
        (void)snprintf(item, sizeof item, "<%s>",
                       inet_ntop(family, words, address, sizeof address));
        if (!strstr(list->text, item))
            strncat(list->text, item, sizeof list->text - strlen(list->text) - 1);
    }
    (void)fclose(sockets);
}

/* Each address at which anything listens on this host, once, such as "<127.0.0.1><::>". */
static address_list listeners(void) {
    address_list list = {""};
    add_listeners(&list, "/proc/net/tcp", AF_INET);
    add_listeners(&list, "/proc/net/tcp6", AF_INET6);
    return list;
}

/* The address is `prefix` and then the host's number plus one. */
static void expect_job_only_at(test_rank *self, const char *prefix) {
    char wanted[64];
    (void)snprintf(wanted, sizeof wanted, "<%s%d>", prefix, own_host(self) + 1);
    rank_join(self);
    trial_run(self->context, self->world,
              (trial_plan){ALL_REDUCE, GW_INT32, GW_SUM, .count = 9000});
    const address_list found = listeners();
    EXPECT_THAT(strcmp(found.text, wanted) == 0, "it listens at %s, not %s", found.text, wanted);
    rank_meet(self);
    rank_leave(self);
    rank_meet(self);
}

static void use_exchange(test_rank *self) {
    self->options.rendezvous = self->options.secret = NULL;
    self->options.exchange = rank_exchange;
    self->options.exchange_user = self;
}

RANK_TEST(data_takes_the_network_of_the_rendezvous, .placements = {"0012"}, .unjoined = true) {
    static const char *const places[][2] = {{"192.0.2.1:29400", "192.0.2."},
                                            {"192.168.7.1:29400", "192.168.7."},
                                            {"host0:29400", "192.0.2."},
                                            {"[2001:db8::1]:29400", "192.0.2."}};
    add_dead_ends(self);
    add_second_network(self);
    for (int i = 0; i < COUNT(places); i++) {
        self->options.rendezvous = places[i][0];
        expect_job_only_at(self, places[i][1]);
    }
}

RANK_TEST(data_takes_the_network_of_torchs_store, .placements = {"101"}, .unjoined = true) {
    add_dead_ends(self);
    add_second_network(self);
    use_exchange(self);
    setenv("MASTER_ADDR", "host1", 1);
    expect_job_only_at(self, "192.0.2.");
}

RANK_TEST(an_exchange_finds_a_network_that_joins_the_hosts, .placements = {"0112"},
          .unjoined = true) {
    add_dead_ends(self);
    use_exchange(self);
    expect_job_only_at(self, "192.0.2.");
}

RANK_TEST(an_exchange_prefers_a_private_network, .placements = {"0112"}, .unjoined = true) {
    add_dead_ends(self);
    add_second_network(self);
    use_exchange(self);
    expect_job_only_at(self, "192.168.7.");
}

RANK_TEST(hosts_may_have_ipv6_alone_on_a_bridge, .placements = {"01"}, .unjoined = true) {
    EXPECT(network_configure("address flush dev eth0\n"
                             "link add name br0 up type bridge mcast_snooping 0\n"
                             "link set dev eth0 master br0\n"
                             "address add 2001:db8::%d/64 dev br0 nodad\n",
                             own_host(self) + 1));
    add_dead_ends(self);
    use_exchange(self);
    expect_job_only_at(self, "2001:db8::");
}

RANK_TEST(the_users_interface_wins, .placements = {"01"}, .unjoined = true) {
    add_second_network(self);
    setenv("UCX_NET_DEVICES", "eth1", 1);
    expect_job_only_at(self, "192.168.7.");
    unsetenv("UCX_NET_DEVICES");
    self->options.network_interface = self->rank == 0 ? "mlx5_9:1,eth1" : NULL;
    expect_job_only_at(self, "192.168.7.");
}

RANK_TEST(ucx_on_one_host_listens_on_loopback, .placements = {"00"}, .unjoined = true) {
    add_dead_ends(self);
    self->options.transport = GW_TRANSPORT_UCX;
    expect_job_only_at(self, "127.0.0.");
}

/* UCX cannot be shown a device that is not there, so this looks at the list that it is given. */
RANK_TEST(rdma_ports_are_kept_beside_the_interface, .placements = {"0"}, .unjoined = true) {
    static const char *const folders[] = {"infiniband",
                                          "infiniband/mlx5_0",
                                          "infiniband/mlx5_0/ports",
                                          "infiniband/mlx5_0/ports/1",
                                          "infiniband/mlx5_0/ports/2",
                                          "infiniband/rocep4s0",
                                          "infiniband/rocep4s0/ports",
                                          "infiniband/rocep4s0/ports/1"};
    (void)self;
    EXPECT(mount("tmpfs", "/sys/class", "tmpfs", 0, NULL) == 0 && chdir("/sys/class") == 0);
    EXPECT(strcmp(gwi_ucx_devices_with_rdma("eth0").names, "eth0") == 0);
    for (int i = 0; i < COUNT(folders); i++)
        EXPECT(mkdir(folders[i], 0755) == 0);
    EXPECT(strcmp(gwi_ucx_devices_with_rdma("eth0").names, "eth0,mlx5_0:1,mlx5_0:2,rocep4s0:1") ==
           0);
    OK(gwi_ucx_devices_check_present("mlx5_0:2"));
    FAILS(gwi_ucx_devices_check_present("mlx5_0:3"), GW_ERROR_ARGUMENT, "mlx5_0:3");
}

/* Waits until rank 0 listens only at `address` and, for its neighbours, on loopback. */
static void await_rendezvous_only_at(const char *address) {
    for (int tries = 0;; tries++, usleep(1000)) {
        const address_list found = listeners();
        if (strstr(found.text, "<127.0.1.1>") && strstr(found.text, address) &&
            strlen(found.text) == strlen("<127.0.1.1>") + strlen(address))
            return;
        EXPECT_THAT(tries < 10000, "it listens at %s", found.text);
    }
}

/* Rank 0's host resolves its own name to loopback. Rank 1, which is beside it, comes last. */
RANK_TEST(the_rendezvous_keeps_only_the_address_that_is_called, .placements = {"001"},
          .unjoined = true) {
    add_dead_ends(self);
    self->options.rendezvous = "host0:29400";
    if (self->rank == 1)
        await_rendezvous_only_at("<192.0.2.1>");
    rank_join(self);
}

RANK_TEST(the_rendezvous_takes_the_real_address_of_its_name, .placements = {"00"},
          .unjoined = true) {
    add_dead_ends(self);
    EXPECT(network_replace_file("/etc/hosts", "127.0.1.1 host0\n192.0.2.1 host0\n") &&
           network_replace_file("/etc/host.conf", "multi on\n"));
    self->options.rendezvous = "host0:29400";
    if (self->rank == 1)
        await_rendezvous_only_at("<192.0.2.1>");
    rank_join(self);
}
