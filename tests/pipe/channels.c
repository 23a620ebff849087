/* Names, order, overlap and back-pressure. */
#include "tests/pipe/support.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void channels_with_other_names_never_cross(test_rank *self) {
    const char *const names[] = {"activations", "gradients"};
    const int64_t shapes[][2] = {{3, 2}, {2, 3}};
    gw_channel *channels[2];
    for (int i = 0; i < 2; i++)
        channels[i ^ self->rank] =
            channel_to(self->world, !self->rank, names[i ^ self->rank], NULL);
    for (int i = 0; i < 2; i++)
        send_one(channels[i],
                 MESSAGE({patterned((uint64_t)(2 * i + self->rank), GW_FLOAT32, 2, shapes[i]), 0}));
    for (int i = 1; i >= 0; i--)
        expect_next(
            channels[i],
            MESSAGE({patterned((uint64_t)(2 * i + !self->rank), GW_FLOAT32, 2, shapes[i]), 0}));
    RELEASE(channels[0], channels[1]);
}

static void a_name_can_be_opened_again_once_released(test_rank *self) {
    for (int opening = 0; opening < 3; opening++) {
        gw_channel *channel = channel_to(self->world, !self->rank, "again", NULL), *twin = NULL;
        FAILS(gw_channel_create(self->world, !self->rank, "again", NULL, &twin), GW_ERROR_STATE,
              "\"again\"", "still open");
        (self->rank ? expect_next : send_one)(channel, bytes_message((uint64_t)opening, 100));
        if (self->rank == 0)
            send_one(channel, bytes_message(99, 5)); /* never received, now or later */
        rank_meet(self);
        RELEASE(channel);
    }
}

static void a_send_takes_the_entries_as_they_are(test_rank *self, gw_channel *channel) {
    if (self->rank == 1) {
        rank_meet(self);
        expect_next(channel, bytes_message(1, 3 << 20));
        expect_next(channel, MESSAGE({sparse_of(GW_FLOAT32, 9, INTS(4), VALUES(7)), 0}));
        return;
    }
    gw_message *large = bytes_message(1, 3 << 20),
               *rows = MESSAGE({sparse_of(GW_FLOAT32, 9, INTS(4), VALUES(7)), 0});
    gw_request *first = NULL, *second = NULL;
    OK(SEND(channel, large, &first));
    OK(SEND(channel, rows, &second));
    OK(gw_message_clear(large));
    OK(gw_tensor_wrap_rows(entry_of(rows, 0).tensor, 0, NULL, NULL));
    RELEASE(large, rows, first);
    rank_meet(self);
    OK(WAIT(second));
    RELEASE(second);
}

static gw_message *two_large_tensors(uint64_t seed, gw_entry_flags flags) {
    return MESSAGE({patterned(seed, GW_FLOAT32, INTS(700001)), flags},
                   {patterned(seed + 1, GW_INT16, INTS(3, 100001)), flags});
}

/* For a late receiver, the first send is part way through on return, and the rest not begun. */
static void transient_entries_may_change_at_once(test_rank *self, gw_channel *channel,
                                                 bool receiver_is_late) {
    enum { SENDS = 4 };
    gw_request *requests[SENDS];
    for (int i = 0; i < SENDS && self->rank == 0; i++) {
        gw_message *message = two_large_tensors((uint64_t)i, GW_TRANSIENT);
        OK(SEND(channel, message, &requests[i]));
        tensor_fill(entry_of(message, 1).tensor, 7);
        tensor_fill(entry_of(message, 0).tensor, 7);
        RELEASE(message);
    }
    if (receiver_is_late)
        rank_meet(self);
    for (int i = 0; i < SENDS && self->rank == 1; i++)
        expect_next(channel, two_large_tensors((uint64_t)i, 0));
    if (self->rank == 0) {
        OK(WAIT(requests[SENDS - 1]));
        release_all(SENDS, (void **)requests);
    }
}

enum { SENDS_PER_THREAD = 200 };

static void *send_transient_messages(void *channel) {
    gw_request *requests[SENDS_PER_THREAD];
    for (int i = 0; i < SENDS_PER_THREAD; i++) {
        gw_message *message = MESSAGE({patterned(9, GW_UINT8, INTS(3000)), GW_TRANSIENT});
        OK(SEND(channel, message, &requests[i]));
        RELEASE(message);
    }
    OK(WAIT(requests[SENDS_PER_THREAD - 1]));
    release_all(SENDS_PER_THREAD, (void **)requests);
    return NULL;
}

static void two_threads_get_room_for_their_copies(test_rank *self, gw_channel *channel) {
    for (int i = 0; i < 2 * SENDS_PER_THREAD && self->rank == 1; i++)
        expect_next(channel, MESSAGE({patterned(9, GW_UINT8, INTS(3000)), 0}));
    if (self->rank == 1)
        return;
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, send_transient_messages, channel) == 0);
    send_transient_messages(channel);
    pthread_join(thread, NULL);
}

/* Neither rank is inside the library while the data moves. */
static void transfers_go_on_while_nobody_waits(test_rank *self, gw_channel *channel) {
    enum { BYTES = 8 << 20 };
    gw_message *wanted = bytes_message(2, BYTES), *got = message_of(NONE);
    gw_request *request = NULL;
    const int64_t before = rank_counters(self).bytes_received;
    if (self->rank == 1) {
        OK(RECEIVE(channel, got, NULL, &request));
        FAILS(gw_message_clear(got), GW_ERROR_STATE, "still being received");
        FAILS(RECEIVE(channel, got, NULL, NULL), GW_ERROR_STATE, "still being received");
    }
    rank_meet(self);
    if (self->rank == 0)
        OK(SEND(channel, wanted, &request));
    while (self->rank == 1 && rank_counters(self).bytes_received - before < BYTES)
        usleep(1000);
    rank_meet(self);
    OK(WAIT(request));
    if (self->rank == 1)
        expect_message(got, wanted);
    RELEASE(request, wanted, got);
}

static void buffers_are_reused_but_never_while_held(test_rank *self, gw_channel *channel) {
    for (int i = 0; i < 10 && self->rank == 0; i++)
        send_one(channel, bytes_message((uint64_t)i, 100000 - i));
    if (self->rank == 0)
        return;
    gw_message *held = message_of(NONE), *got = message_of(NONE),
               *wanted = bytes_message(0, 100000);
    OK(RECEIVE(channel, held, NULL, NULL));
    OK(RECEIVE(channel, got, NULL, NULL));
    const void *buffer = tensor_data(entry_of(got, 0).tensor);
    for (int i = 2; i < 10; i++) {
        OK(RECEIVE(channel, got, NULL, NULL));
        EXPECT(tensor_data(entry_of(got, 0).tensor) == buffer);
    }
    expect_message(held, wanted);
    RELEASE(held, got, wanted);
}

enum { STREAMED = 60 };

static gw_message *streamed(int i) {
    return bytes_message((uint64_t)i, i % 10 ? i : 1 << 20);
}

static void *send_all(void *channel) {
    for (int i = 0; i < STREAMED; i++)
        send_one(channel, streamed(i));
    return NULL;
}

static void one_thread_sends_while_another_polls_receives(gw_channel *channel) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, send_all, channel) == 0);
    gw_message *got[STREAMED];
    gw_request *requests[STREAMED];
    for (int i = 0; i < STREAMED; i++) {
        got[i] = message_of(NONE);
        OK(RECEIVE(channel, got[i], NULL, &requests[i]));
    }
    for (int i = 0; i < STREAMED; i++) {
        while (gw_request_wait(requests[i], i % 2 * 0.001) == GW_PENDING) {
        }
        OK(WAIT(requests[i]));
        gw_message *wanted = streamed(i);
        expect_message(got[i], wanted);
        RELEASE(requests[i], got[i], wanted);
    }
    pthread_join(thread, NULL);
}

static void bad_arguments_are_refused(test_rank *self, gw_channel *channel) {
    gw_channel *made = NULL;
    gw_channel_options options;
    OK(gw_channel_options_init(&options, sizeof options));
    options.max_message_bytes = -1;
    FAILS(gw_channel_create(self->world, self->rank, "x", NULL, &made), GW_ERROR_ARGUMENT,
          "another rank");
    FAILS(gw_channel_create(self->world, 2, "x", NULL, &made), GW_ERROR_ARGUMENT, "peer is 2");
    FAILS(gw_channel_create(self->world, !self->rank, "", NULL, &made), GW_ERROR_ARGUMENT, "name");
    FAILS(gw_channel_create(self->world, !self->rank, "x", &options, &made), GW_ERROR_ARGUMENT,
          "max_message_bytes");
    EXPECT(!made);
    gw_message *split = MESSAGE({NULL, 0}, {vector_of(GW_INT8, VALUES(1)), GW_PARTITIONED}),
               *stray = MESSAGE({sparse_of(GW_FLOAT32, 4, INTS(4), VALUES(1)), 0});
    FAILS(SEND(channel, split, NULL), GW_ERROR_ARGUMENT, "entry 1", "no partition");
    FAILS(SEND(channel, stray, NULL), GW_ERROR_ARGUMENT, "entry 0", "index 4");
    RELEASE(split, stray);
}

RANK_TEST(channels_are_named_ordered_and_asynchronous, TWO_RANKS) {
    channels_with_other_names_never_cross(self);
    a_name_can_be_opened_again_once_released(self);
    gw_channel *channel = channel_to(self->world, !self->rank, "shared", NULL);
    bad_arguments_are_refused(self, channel);
    a_send_takes_the_entries_as_they_are(self, channel);
    transient_entries_may_change_at_once(self, channel, true);
    transient_entries_may_change_at_once(self, channel, false);
    two_threads_get_room_for_their_copies(self, channel);
    transfers_go_on_while_nobody_waits(self, channel);
    buffers_are_reused_but_never_while_held(self, channel);
    one_thread_sends_while_another_polls_receives(channel);
    RELEASE(channel);
}

RANK_TEST(both_ranks_may_post_large_sends_before_any_receive, TWO_RANKS) {
    gw_channel *channel = channel_to(self->world, !self->rank, "large", NULL);
    gw_message *messages[] = {bytes_message(0, 64 << 20), bytes_message(1, 64 << 20)},
               *got = message_of(NONE);
    gw_request *requests[2];
    for (int i = 0; i < 2; i++)
        OK(SEND(channel, messages[i ^ self->rank], &requests[i]));
    rank_meet(self);
    for (int i = 0; i < 2; i++) {
        OK(RECEIVE(channel, got, NULL, NULL));
        expect_message(got, messages[i ^ !self->rank]);
    }
    OK(WAIT(requests[1]));
    OK(gw_request_wait(requests[0], 0));
    RELEASE(requests[0], requests[1], messages[0], messages[1], got, channel);
}

/* How often the threads of this process's queues have gone to sleep. */
static long sleeps_of_queue_threads(void) {
    glob_t threads;
    EXPECT_EQUAL(glob("/proc/self/task/*/status", 0, NULL, &threads), 0);
    long total = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char text[4096] = "";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        EXPECT(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
        const char *line = strstr(text, "\nvoluntary_ctxt_switches:");
        if (line && strstr(text, "gw-queue"))
            total += strtol(strchr(line, ':') + 1, NULL, 10);
    }
    globfree(&threads);
    return total;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

RANK_TEST(transfers_that_wait_are_not_woken_by_other_channels, TWO_RANKS) {
    enum { IDLE = 32, TRIPS = 500, BYTES = 3 << 20 };
    gw_channel *busy = channel_to(self->world, !self->rank, "busy", NULL), *idle[IDLE];
    gw_message *messages[IDLE];
    gw_request *requests[IDLE];
    /* Rank 0 waits to receive on the even channels, and for room to send on the odd ones. */
    for (int i = 0; i < IDLE; i++) {
        idle[i] = channel_to(self->world, !self->rank, (char[]){(char)('A' + i), 0}, NULL);
        messages[i] = i % 2 == self->rank ? message_of(NONE) : bytes_message(7, BYTES);
        if (self->rank == 0)
            OK(i % 2 ? SEND(idle[i], messages[i], &requests[i])
                     : RECEIVE(idle[i], messages[i], NULL, &requests[i]));
    }
    rank_meet(self);
    const long before = sleeps_of_queue_threads();
    const double start = seconds_now();
    for (int turn = 0; turn < 2 * TRIPS; turn++) {
        if (turn % 2 == self->rank)
            send_one(busy, bytes_message(1, 8));
        else
            expect_next(busy, bytes_message(1, 8));
    }
    /* Each settles down first, and then looks for a dead peer once a second. */
    const double allowed = IDLE * (20 + seconds_now() - start);
    const long sleeps = sleeps_of_queue_threads() - before;
    EXPECT_THAT((double)sleeps < allowed, "they slept %ld times", sleeps);
    for (int i = 0; i < IDLE && self->rank == 1; i++)
        OK(i % 2 ? RECEIVE(idle[i], messages[i], NULL, NULL) : SEND(idle[i], messages[i], NULL));
    rank_meet(self);
    for (int i = 0; i < IDLE; i++) {
        if (self->rank == 0) {
            OK(WAIT(requests[i]));
            RELEASE(requests[i]);
        }
        gw_message *wanted = bytes_message(7, BYTES);
        expect_message(messages[i], wanted);
        RELEASE(wanted, messages[i], idle[i]);
    }
    RELEASE(busy);
}

/* Of the library's threads. A sanitizer may start one of its own. */
static size_t thread_count(void) {
    glob_t threads;
    EXPECT_EQUAL(glob("/proc/self/task/*/comm", 0, NULL, &threads), 0);
    size_t count = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char name[4] = "";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        EXPECT(file && fread(name, 1, sizeof name - 1, file) > 0 && fclose(file) == 0);
        count += strcmp(name, "gw-") == 0;
    }
    globfree(&threads);
    return count;
}

/* All transfers move while neither rank is inside the library. */
static void keep_channels_busy(test_rank *self, int count, int64_t bytes) {
    enum { MOST = 140 };
    gw_channel *channels[MOST];
    gw_message *sent = bytes_message(5, bytes), *got[MOST];
    gw_request *sends[MOST], *receives[MOST];
    const size_t threads = thread_count();
    const int64_t before = rank_counters(self).bytes_received;
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%d of %d", i, count);
        channels[i] = channel_to(self->world, !self->rank, name, NULL);
        got[i] = message_of(NONE);
        OK(RECEIVE(channels[i], got[i], NULL, &receives[i]));
    }
    rank_meet(self);
    for (int i = 0; i < count; i++)
        OK(SEND(channels[i], sent, &sends[i]));
    while (rank_counters(self).bytes_received - before < count * bytes)
        usleep(1000);
    EXPECT_THAT(thread_count() <= threads + 1, "%zu threads became %zu", threads, thread_count());
    for (int i = 0; i < count; i++) {
        OK(WAIT(sends[i]));
        OK(WAIT(receives[i]));
        expect_message(got[i], sent);
        RELEASE(sends[i], receives[i], got[i], channels[i]);
    }
    RELEASE(sent);
}

RANK_TEST(busy_channels_add_at_most_one_thread, TWO_RANKS) {
    keep_channels_busy(self, 32, 3 << 20);
}

/* Linux lets a thread sleep on 128 futexes. */
RANK_TEST(the_thread_drives_more_channels_than_it_can_sleep_on, .ranks = {2}, .shm_only = true) {
    keep_channels_busy(self, 140, 600 << 10);
}

/* Eight frames are the most that can be under way: four at each end over UCX. */
RANK_TEST(a_slow_receiver_holds_the_sender_back, TWO_RANKS) {
    enum { SENDS = 40, BYTES = 1 << 20, FRAME = 512 << 10 };
    gw_channel *channel = channel_to(self->world, !self->rank, "slow", NULL);
    gw_message *message = bytes_message(3, BYTES);
    gw_request *requests[SENDS];
    for (int i = 0; i < SENDS && self->rank == 0; i++)
        OK(SEND(channel, message, &requests[i]));
    for (int received = 0; received < SENDS; received += SENDS / 2) {
        if (self->rank == 0) {
            RETURNS(gw_request_wait(requests[received + 2], 0.05), GW_PENDING);
            EXPECT(rank_counters(self).bytes_sent <= received * (BYTES + 64) + 8 * FRAME);
        }
        rank_meet(self);
        for (int i = 0; i < SENDS / 2 && self->rank == 1; i++)
            expect_next(channel, bytes_message(3, BYTES));
        rank_meet(self);
    }
    if (self->rank == 0) {
        OK(WAIT(requests[SENDS - 1]));
        release_all(SENDS, (void **)requests);
    }
    RELEASE(message, channel);
}
