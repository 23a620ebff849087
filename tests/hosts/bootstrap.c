/* Ranks of several hosts meet over TCP, and all hear of what goes wrong. */
#include "tests/support/suite.h"
#include "tests/support/trial.h"
#include "transport/rendezvous/address.h"

#include "core/base/eventcount.h"
#include "transport/rendezvous/socket.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gw_status try_to_join(test_rank *self) {
    return gw_context_create(&self->options, &self->context);
}

static void join_and_reduce(test_rank *self) {
    rank_join(self);
    trial_run(self->context, self->world, (trial_plan){ALL_REDUCE, GW_INT32, GW_SUM, .count = 5});
    OK(gw_context_close(self->context));
    rank_leave(self);
}

RANK_TEST(ranks_meet_by_ipv4_ipv6_or_name, .placements = {"001"}, .unjoined = true) {
    const char *const places[] = {"192.0.2.1:29400", "[2001:db8::1]:29400", "host0:29400",
                                  self->rank ? "192.0.2.1:29400" : "[::]:29400"};
    for (int i = 0; i < COUNT(places); i++) {
        expect_note("%s", places[i]);
        self->options.rendezvous = places[i];
        join_and_reduce(self);
    }
}

RANK_TEST(variables_describe_a_job_of_several_hosts, .placements = {"01"}, .unjoined = true) {
    setenv("RANK", self->rank ? "1" : "0", 1);
    setenv("WORLD_SIZE", "2", 1);
    setenv("LOCAL_WORLD_SIZE", "1", 1);
    OK(gw_context_options_init(&self->options, sizeof self->options));
    FAILS(try_to_join(self), GW_ERROR_ARGUMENT, "GRADWIRE_RENDEZVOUS");
    setenv("GRADWIRE_RENDEZVOUS", "host0:29400", 1);
    FAILS(try_to_join(self), GW_ERROR_ARGUMENT, "GRADWIRE_SECRET");
    setenv("GRADWIRE_SECRET", "fifteen bytes..", 1);
    FAILS(try_to_join(self), GW_ERROR_ARGUMENT, "GRADWIRE_SECRET", "16");
    setenv("GRADWIRE_SECRET", "sixteen bytes...", 1);
    setenv("GRADWIRE_INTERFACE", self->rank ? "eth7" : "eth0", 1);
    FAILS(try_to_join(self), GW_ERROR_ARGUMENT, "rank 1", "GRADWIRE_INTERFACE", "eth7");
    setenv("GRADWIRE_INTERFACE", "eth0", 1);
    join_and_reduce(self);
}

RANK_TEST(sruns_variables_serve_across_hosts, .placements = {"01"}, .unjoined = true) {
    setenv("SLURM_PROCID", self->rank ? "1" : "0", 1);
    setenv("SLURM_STEP_NUM_TASKS", "2", 1);
    self->options.rank = self->options.ranks = -1;
    rank_join(self);
    gw_context_info info = {.size = sizeof info};
    OK(gw_context_describe(self->context, &info));
    EXPECT(info.rank == self->rank && info.hosts == 2);
}

RANK_TEST(the_callers_exchange_needs_no_rendezvous, .placements = {"011"}, .unjoined = true) {
    self->options.rendezvous = self->options.secret = NULL;
    self->options.exchange = rank_exchange;
    self->options.exchange_user = self;
    join_and_reduce(self);
}

static int64_t rounds, exchanged_bytes;

static int32_t counting_exchange(void *user, const void *mine, int64_t bytes, void *all) {
    rounds++;
    exchanged_bytes += bytes;
    return rank_exchange(user, mine, bytes, all);
}

static int count_connections(void) {
    FILE *sockets = fopen("/proc/net/tcp", "re");
    EXPECT(sockets);
    int count = 0;
    for (char line[256], state[4]; fgets(line, sizeof line, sockets);)
        count += sscanf(line, "%*s %*s %*s %3s", state) == 1 && strcmp(state, "01") == 0;
    (void)fclose(sockets);
    return count;
}

RANK_TEST(start_up_does_not_grow_with_the_ranks_and_connects_nobody,
          .placements = {"01", "000011112222"}, .unjoined = true) {
    self->options.exchange = counting_exchange;
    self->options.exchange_user = self;
    rank_join(self);
    EXPECT_THAT(rounds <= 12 && exchanged_bytes <= 1024, "%d rounds of %d bytes in all",
                (int)rounds, (int)exchanged_bytes);
    rank_meet(self);
    EXPECT_EQUAL(count_connections(), 0);
    rank_meet(self);
    OK(gw_barrier(self->world, NULL));
    EXPECT(count_connections() > 0);
    rank_meet(self);
}

RANK_TEST(a_bad_rendezvous_is_named, .placements = {"0"}, .unjoined = true, .timeout = 0.1) {
    static const char *const bad[] = {
        "",         "host0",       "host0:",    ":29400",    "host0:0",           "host0:65536",
        "host0:-1", "host0:2940x", "host 0:80", "[::1]",     "2001:db8::1:29400", "[::1:29400",
        "[]:80",    "host0:1:2",   "absent:80", "host0: 80", "host0:4294967376"};
    self->options.ranks = 2;
    for (int i = 0; i < COUNT(bad); i++) {
        self->options.rendezvous = bad[i];
        FAILS(try_to_join(self), GW_ERROR_ARGUMENT, "rendezvous", bad[i]);
    }
    char long_name[300];
    (void)snprintf(long_name, sizeof long_name, "%0256d:80", 0);
    self->options.rendezvous = long_name;
    FAILS(try_to_join(self), GW_ERROR_ARGUMENT, "255");
    self->options.rendezvous = "192.0.2.9:29400";
    FAILS(try_to_join(self), GW_ERROR_SYSTEM, "rank 0 cannot listen at 192.0.2.9:29400");
}

RANK_TEST(every_host_hears_who_never_joined, .placements = {"0112"}, .unjoined = true,
          .timeout = 1) {
    if (self->rank != 2)
        FAILS(try_to_join(self), GW_ERROR_TIMEOUT, "rank 2 did not join", "192.0.2.1:29400");
}

RANK_TEST(a_silent_first_host_is_named, .placements = {"01"}, .unjoined = true, .timeout = 0.2) {
    if (self->rank == 1)
        FAILS(try_to_join(self), GW_ERROR_TIMEOUT, "rank 0 did not join", "refused");
}

RANK_TEST(a_duplicate_rank_is_named_even_to_latecomers, .placements = {"0121"}, .unjoined = true) {
    if (self->rank == 2)
        self->options.rank = 1;
    if (self->rank == 3)
        usleep(100000);
    FAILS(try_to_join(self), GW_ERROR_MISMATCH, "two processes claim rank 1");
}

RANK_TEST(a_second_rank_0_is_named, .placements = {"001", "011"}, .unjoined = true) {
    self->options.ranks = 2;
    self->options.rank = self->rank / 2;
    /* Once rank 1 had joined, the job would start without the second rank 0. */
    while (self->rank == 2 && !rank_has_exited(0) && !rank_has_exited(1))
        usleep(1000);
    FAILS(try_to_join(self), GW_ERROR_MISMATCH, "two processes claim rank 0");
}

RANK_TEST(a_second_job_with_the_same_secret_is_refused, .placements = {"010"}, .unjoined = true) {
    self->options.ranks = 2;
    self->options.rank = self->rank % 2;
    if (self->rank < 2)
        rank_join(self);
    rank_meet(self);
    self->options.timeout = 0.2;
    if (self->rank == 2)
        FAILS(try_to_join(self), GW_ERROR_MISMATCH, "another job", "GRADWIRE_SECRET");
    rank_meet(self);
}

RANK_TEST(another_version_is_named_on_every_rank, .placements = {"012"}, .unjoined = true) {
    if (self->rank != 1) {
        FAILS(try_to_join(self), GW_ERROR_MISMATCH, PACKAGE_VERSION, "rank 1 runs 9.8.7");
        return;
    }
    const double deadline = gwi_now() + JOB_SECONDS;
    gwi_address address = {0};
    int connection;
    gwi_error verdict;
    OK(gwi_address_open_tcp(&address, self->options.rendezvous, self->options.secret, deadline));
    OK(gwi_address_connect(&address, (gwi_hello){.version = "9.8.7", .rank = 1, .ranks = 3},
                           deadline, deadline, &connection));
    OK(gwi_socket_read(connection, &verdict, sizeof verdict, deadline));
    FAILS(gwi_error_raise(&verdict), GW_ERROR_MISMATCH, PACKAGE_VERSION, "rank 1 runs 9.8.7");
    gwi_socket_close(&connection);
    gwi_address_close(&address);
}

RANK_TEST(a_wrong_secret_is_named_on_both_sides, .placements = {"01"}, .unjoined = true,
          .timeout = 1) {
    if (self->rank == 0) {
        FAILS(try_to_join(self), GW_ERROR_TIMEOUT, "rank 1", "1 caller(s) had another secret");
        return;
    }
    self->options.secret = "known to another job's ranks";
    FAILS(try_to_join(self), GW_ERROR_MISMATCH, "GRADWIRE_SECRET");
}
