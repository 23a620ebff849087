/* Connections over UCX that cannot be made, or that end at the worst moment. Nobody may crash. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

RANK_TEST(a_rank_may_leave_while_the_others_connect_to_it, .ranks = {3}, .ucx_shm_ranks = 3,
          .placements = {"012"}, .unjoined = true) {
    for (int microseconds = 0; microseconds < 4000; microseconds += 200) {
        rank_join(self);
        if (self->rank == 1)
            usleep((useconds_t)microseconds);
        else
            FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, "rank 1");
        rank_leave(self);
    }
}

#ifdef GW_HAVE_UCX
static struct {
    useconds_t microseconds;
    int64_t bytes;
} race;

static void *die_soon(void *unused) {
    usleep(race.microseconds);
    rank_kill(1);
    return unused;
}

static void gather_until_rank_1_dies(test_rank *self) {
    trial work;
    pthread_t thread;
    trial_prepare(&work, self->context, self->world,
                  (trial_plan){ALL_GATHER, GW_UINT8, .count = race.bytes});
    rank_meet(self);
    if (self->rank == 1)
        EXPECT(pthread_create(&thread, NULL, die_soon, NULL) == 0);
    gw_status status;
    while ((status = trial_start(&work, NULL)) == GW_OK) {
    }
    FAILS(status, GW_ERROR_PEER, "rank 1");
    trial_free(&work);
}

/* About one such job in 40 met one of UCX's assertions. RACES asks for more jobs than CI runs. */
static void run_races(int64_t bytes, uint64_t longest_microseconds) {
    const char *wanted = getenv("RACES");
    race.bytes = bytes;
    for (long job = wanted ? strtol(wanted, NULL, 10) : 15; job > 0; job--) {
        race.microseconds = (useconds_t)(mix(1, (uint64_t)job) % longest_microseconds);
        const char *report =
            job_run(&(test_job){.body = gather_until_rank_1_dies, .ranks = 3, .wire = WIRE_UCX});
        EXPECT_THAT(!report, "%s", report);
    }
}

TEST(a_rank_may_die_while_the_others_connect_to_it) {
    run_races(10, 3000);
}

/* As on a real network, the socket takes only part of a frame at a time. */
TEST(a_rank_may_die_while_a_frame_is_half_sent) {
    setenv("UCX_TCP_SNDBUF", "64k", 1);
    run_races(4 << 20, 60000);
}
#endif

static void *cut_soon(void *user) {
    test_rank *self = user;
    usleep(30000);
    EXPECT(network_cut(self->rank));
    rank_meet(self);
    OK(gw_context_abort(self->context, NULL));
    return NULL;
}

/* Each then closes endpoints with transfers that will never end. */
RANK_TEST(ranks_may_leave_with_frames_on_their_way, .placements = {"0123"}) {
    trial work;
    pthread_t thread;
    trial_prepare(&work, self->context, self->world,
                  (trial_plan){ALL_GATHER, GW_UINT8, .count = 4 << 20});
    OK(trial_start(&work, NULL));
    rank_meet(self);
    EXPECT(pthread_create(&thread, NULL, cut_soon, self) == 0);
    gw_status status;
    while ((status = trial_start(&work, NULL)) == GW_OK) {
    }
    FAILS(status, GW_ERROR_ABORTED, "aborted");
    pthread_join(thread, NULL);
    trial_free(&work);
    rank_leave(self);
    rank_meet(self);
}

RANK_TEST(a_device_that_a_host_lacks_is_named, .placements = {"01"}, .unjoined = true) {
    self->options.network_interface = self->rank == 1 ? "mlx5_0:1" : NULL;
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_ARGUMENT, "rank 1",
          "GRADWIRE_INTERFACE", "'mlx5_0:1' is not available", "'eth0'");
    char names[1000] = "";
    memset(names, ',', sizeof names - 1);
    self->options.network_interface = names;
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_ARGUMENT, "1000 names", "64");
}

/* Rank 1 only receives, so nothing that it sends could show it the cause. */
RANK_TEST(ranks_with_no_transport_in_common_are_told, .placements = {"00", "01"},
          .unjoined = true) {
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    if (self->rank == 1)
        setenv("UCX_TLS", "sm,self", 1);
    self->options.transport = GW_TRANSPORT_UCX;
    rank_join(self);
    OK(gw_message_create(&message));
    OK(gw_channel_create(self->world, !self->rank, "news", NULL, &channel));
    FAILS(self->rank ? gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL)
                     : gw_channel_send(channel, message, GW_STREAM_NONE, NULL),
          GW_ERROR_SYSTEM, "UCX has no way to rank", "UCX_TLS", "no active messages transport");
    rank_meet(self);
    RELEASE(channel, message);
}

static rlim_t limit_descriptors(rlim_t most) {
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, limit.rlim_max}) == 0);
    return limit.rlim_cur;
}

static rlim_t lowest_free_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    EXPECT(descriptor >= 0 && close(descriptor) == 0);
    return (rlim_t)descriptor;
}

RANK_TEST(too_few_descriptors_are_named_on_every_rank, .placements = {"0112"}, .unjoined = true) {
    self->options.exchange = rank_exchange;
    self->options.exchange_user = self;
    gw_status status = GW_ERROR_SYSTEM;
    for (rlim_t spare = 0; status != GW_OK; spare++) {
        expect_note("%d to spare", (int)spare);
        const rlim_t before =
            self->rank == 3 ? limit_descriptors(lowest_free_descriptor() + spare) : 0;
        status = gw_context_create(&self->options, &self->context);
        if (status != GW_OK)
            FAILS(status, GW_ERROR_SYSTEM, "rank 3", "Too many open files");
        if (status == GW_OK) {
            OK(gw_context_world(self->context, &self->world));
            OK(gw_barrier(self->world, NULL));
        }
        if (self->rank == 3)
            limit_descriptors(before);
    }
}

RANK_TEST(descriptors_that_run_out_after_start_up_are_named, .placements = {"01"},
          .unjoined = true) {
    self->options.heartbeat = 2;
    rank_join(self);
    const rlim_t before = self->rank == 1 ? limit_descriptors(lowest_free_descriptor()) : 0;
    rank_meet(self);
    const gw_status status = gw_barrier(self->world, NULL);
    if (self->rank == 1) {
        limit_descriptors(before);
        FAILS(status, GW_ERROR_SYSTEM, "rank 1", "lack of file descriptors", "open files");
    } else {
        FAILS(status, GW_ERROR_PEER, "rank 1", "never answered on eth0", "ulimit -n");
    }
    rank_meet(self);
}
