/* Counters and the trace. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Its second step overflows. */
static const test_recipe scaled = {GW_ADAMW, GW_FLOAT16, .scaled = true};

RANK_TEST(counters_name_the_slowest_rank_and_count_skips, .ranks = {3}) {
    EXPECT_EQUAL(rank_counters(self).slowest_rank, -1);
    EXPECT_EQUAL(rank_counters(self).wait_seconds, 0);
    gw_group *backwards = NULL;
    OK(gw_group_split(self->world, 0, -self->rank, &backwards));
    /* However long the machine made the split take, rank 2 comes later by more. */
    double waited[MOST_RANKS];
    rank_exchange(self, &(double){rank_counters(self).wait_seconds}, sizeof(double), waited);
    gw_request *request = NULL;
    if (self->rank != 2) {
        OK(gw_barrier(backwards, &request));
        RETURNS(gw_request_wait(request, 0.05), GW_PENDING);
    }
    rank_meet(self);
    if (self->rank == 2) {
        usleep((useconds_t)(1e6 * (0.2 + waited[0] + waited[1])));
        OK(gw_barrier(backwards, NULL));
    } else {
        OK(gw_request_wait(request, GW_UNTIL_DONE));
        const gw_counters counters = rank_counters(self);
        EXPECT_EQUAL(counters.slowest_rank, 2);
        EXPECT(counters.slowest_rank_seconds >= 0.2);
        EXPECT(counters.wait_seconds >= counters.slowest_rank_seconds);
    }
    test_trainer trainer = trainer_create(self->world, scaled);
    trainer_run(&trainer, 3);
    EXPECT_EQUAL(rank_counters(self).skipped_steps, 1);
    trainer_free(&trainer);
    RELEASE(request, backwards);
}

RANK_TEST(the_last_rank_to_arrive_has_waited_for_nobody, .ranks = {2}, .shm_only = true) {
    gw_request *request = NULL;
    if (self->rank == 0)
        OK(gw_barrier(self->world, &request));
    rank_meet(self);
    OK(request ? gw_request_wait(request, GW_UNTIL_DONE) : gw_barrier(self->world, NULL));
    EXPECT(self->rank == 0 || rank_counters(self).wait_seconds == 0);
    RELEASE(request);
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double number_at(const json_t *object, const char *key) {
    EXPECT(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

/* How many spans of a rank have a name that starts so, and that outcome. */
static int count_spans(const json_t *events, const char *rank, const char *name,
                       const char *outcome) {
    double process = -1;
    int count = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i), *args = json_object_get(event, "args");
        if (strcmp(text_at(args, "name"), rank) == 0)
            process = number_at(event, "pid");
        count += number_at(event, "pid") == process && strcmp(text_at(event, "ph"), "X") == 0 &&
                 strncmp(text_at(event, "name"), name, strlen(name)) == 0 &&
                 strcmp(text_at(args, "outcome"), outcome) == 0;
    }
    return count;
}

/* Viewers drop a span that overlaps the one before it in its row. */
static void expect_rows_in_order(const json_t *events) {
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        for (size_t j = i; json_object_get(event, "dur") && j--;) {
            const json_t *before = json_array_get(events, j);
            if (number_at(before, "pid") != number_at(event, "pid") ||
                number_at(before, "tid") != number_at(event, "tid"))
                continue;
            EXPECT(!json_object_get(before, "dur") ||
                   number_at(before, "ts") + number_at(before, "dur") <= number_at(event, "ts"));
            break;
        }
    }
}

static void pass_message(test_rank *self, const char *name) {
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    OK(gw_message_create(&message));
    OK(gw_channel_create(self->world, !self->rank, name, NULL, &channel));
    OK(self->rank ? gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL)
                  : gw_channel_send(channel, message, GW_STREAM_NONE, NULL));
    rank_meet(self);
    RELEASE(channel, message);
}

#define AWKWARD "\"}],\\\n\té %s"
enum { BARRIERS = 1500 /* more than fit the buffer */ };

static void do_traced_work(test_rank *self) {
    test_trainer trainer = trainer_create(self->world, scaled);
    trainer_run(&trainer, 3);
    trainer_free(&trainer);
    pass_message(self, AWKWARD);
    pass_message(self, "not \xff text");
    for (int i = 0; i < BARRIERS; i++)
        OK(gw_barrier(self->world, NULL));
}

RANK_TEST(all_ranks_trace_into_one_file, .ranks = {2}, .shm_only = true, .unjoined = true) {
    const test_path folder = folder_create(self), file = path_in(&folder, "trace.json");
    if (self->rank == 0)
        file_write(&file, "an older run's", 14);
    rank_meet(self);
    setenv("GRADWIRE_TRACE", file.text, 1);
    rank_join(self);
    do_traced_work(self);
    if (self->rank == 1)
        exit(0); /* with its context still open */
    FAILS(gw_group_close(self->world), GW_ERROR_PEER, "rank 1");
    char *cause = strdup(gw_last_error());

    json_error_t error;
    json_t *events = json_load_file(file.text, 0, &error);
    EXPECT_THAT(json_is_array(events), "line %d: %s", error.line, error.text);
    for (int i = 0; i < 2; i++) {
        const char *rank = i ? "rank 1" : "rank 0";
        EXPECT_EQUAL(count_spans(events, rank, "barrier", ""), BARRIERS);
        EXPECT_EQUAL(count_spans(events, rank, "step", ""), 2);
        EXPECT_EQUAL(count_spans(events, rank, "step", "skipped"), 1);
        EXPECT_EQUAL(count_spans(events, rank, "the reducer's bucket", ""), 3);
    }
    EXPECT_EQUAL(count_spans(events, "rank 0", "send on channel \"" AWKWARD "\"", ""), 1);
    EXPECT_EQUAL(count_spans(events, "rank 1", "receive on channel \"not ? text\"", ""), 1);
    EXPECT_EQUAL(count_spans(events, "rank 0", "close", cause), 1);
    expect_rows_in_order(events);
    json_decref(events);
    free(cause);
    folder_remove(NULL, &folder);
}

RANK_TEST(a_trace_that_cannot_be_written_is_an_error, .ranks = {2}, .shm_only = true,
          .unjoined = true) {
    const test_path folder = folder_create(self), file = path_in(&folder, "absent/trace.json");
    if (self->rank == 1)
        setenv("GRADWIRE_TRACE", file.text, 1);
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_SYSTEM, "rank 1",
          "GRADWIRE_TRACE", "absent/trace.json");
    folder_remove(self, &folder);
}
