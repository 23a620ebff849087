/* The notice of a stall, its mark in the trace, and the names that messages give to calls. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"
#include "tests/support/sharded.h"

#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    test_path folder, trace;
    int ranks;
} watched_job;

static test_path stderr_of(const watched_job *job, int rank) {
    char name[32];
    (void)snprintf(name, sizeof name, "stderr %d", rank);
    return path_in(&job->folder, name);
}

static watched_job watch(test_rank *self, const char *notice) {
    watched_job job = {.folder = folder_create(self), .ranks = self->ranks};
    job.trace = path_in(&job.folder, "trace.json");
    const test_path own = stderr_of(&job, self->rank);
    stderr_to(&own);
    setenv("GRADWIRE_TRACE", job.trace.text, 1);
    setenv("GRADWIRE_STALL_NOTICE", notice, 1);
    rank_meet(self);
    return job;
}

/* Of all ranks' notices, those that have both texts. */
static int count_notices(const watched_job *job, const char *one, const char *other) {
    int count = 0;
    for (int rank = 0; rank < job->ranks; rank++) {
        const test_path file = stderr_of(job, rank);
        char *text = file_read(&file, &(size_t){0}), *rest = text;
        for (const char *line; (line = strsep(&rest, "\n"));)
            count += strstr(line, "has waited") && strstr(line, one) && strstr(line, other);
        free(text);
    }
    return count;
}

/* Another rank may be in the middle of a write. */
static json_t *read_trace(const watched_job *job) {
    json_t *events;
    while (!(events = json_load_file(job->trace.text, 0, NULL)))
        usleep(1000);
    return events;
}

static const json_t *argument(const json_t *event, const char *key) {
    return json_object_get(json_object_get(event, "args"), key);
}

static bool has_text(const json_t *value, const char *text) {
    return json_is_string(value) && strstr(json_string_value(value), text);
}

static int count_stalls(const watched_job *job, int stuck, const char *call, const char *last) {
    json_t *events = read_trace(job);
    int count = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        count += has_text(json_object_get(event, "ph"), "i") &&
                 has_text(json_object_get(event, "name"), "stall") &&
                 json_number_value(argument(event, "waited")) >= 1 &&
                 json_integer_value(argument(event, "waited_for")) == stuck &&
                 has_text(argument(event, "call"), call) && has_text(argument(event, "last"), last);
    }
    json_decref(events);
    return count;
}

/* Stays away until so many waits for this rank have stalled, and so many notices have named it. */
static void be_stuck(const watched_job *job, int rank, int stalls, int notices) {
    char whom[32];
    (void)snprintf(whom, sizeof whom, "for rank %d, which", rank);
    while (count_stalls(job, rank, "", "") < stalls || count_notices(job, whom, "") < notices)
        usleep(20000);
    usleep(150000); /* time for a rank that would speak out of turn */
}

static void end_watch(test_rank *self, const watched_job *job, int notices) {
    rank_meet(self);
    EXPECT_EQUAL(count_notices(job, "", ""), notices);
    folder_remove(self, &job->folder);
}

static void receive_from(test_rank *self, int peer) {
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    OK(gw_message_create(&message));
    OK(gw_channel_create(self->world, peer, "labels", NULL, &channel));
    OK(gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL));
    OK(gw_barrier(self->world, NULL));
    RELEASE(channel, message);
}

static void send_to(test_rank *self, int peer) {
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    OK(gw_message_create(&message));
    OK(gw_channel_create(self->world, peer, "labels", NULL, &channel));
    OK(gw_channel_send(channel, message, GW_STREAM_NONE, NULL));
    OK(gw_barrier(self->world, NULL));
    RELEASE(channel, message);
}

#define AWKWARD "load(\"%s\\\")"

/* The last rank waits for rank 0 in a channel, and the others for both. The hosts relay headers. */
RANK_TEST(one_rank_tells_of_each_stall, .ranks = {4}, .shm_only = true, .placements = {"001122"},
          .unjoined = true) {
    const watched_job job = watch(self, "1");
    rank_join(self);
    const int last = self->ranks - 1;
    for (int stalls = 1; stalls <= 2; stalls++) {
        OK(gw_set_call_name(AWKWARD));
        OK(gw_barrier(self->world, NULL));
        OK(gw_set_call_name(NULL));
        if (self->rank == 0) {
            be_stuck(&job, 0, stalls * last, stalls);
            send_to(self, last);
        } else if (self->rank == last) {
            receive_from(self, 0);
        } else {
            OK(gw_barrier(self->world, NULL));
        }
    }
    rank_meet(self);
    EXPECT_EQUAL(count_notices(&job, "for rank 0, which last began " AWKWARD, ""), 2);
    EXPECT_EQUAL(count_stalls(&job, 0, "receive on channel \"labels\"", AWKWARD), 2);
    EXPECT_EQUAL(count_stalls(&job, 0, "barrier", AWKWARD), 2 * (last - 1));
    end_watch(self, &job, 2);
}

/* Pairs of ranks stall side by side, each in another call. Only across hosts is a gather one. */
enum { STEP, REDUCER, SAVE, ACCUMULATOR, GATHER, PAIRS };

static void stall_in_training(const watched_job *job, gw_group *pair, int rank) {
    test_trainer trainer = trainer_create(pair, (test_recipe){GW_ADAMW, GW_FLOAT32, .shard = true});
    trainer_run(&trainer, 1);
    if (rank % 2 == 0)
        be_stuck(job, rank, 1, 1);
    const test_path saved = path_in(&job->folder, "saved");
    if (rank / 2 == SAVE)
        OK(gw_checkpoint_save(trainer.checkpoint, saved.text));
    else if (rank / 2 == REDUCER)
        OK(gw_reducer_finish(trainer.reducer, GW_STREAM_NONE, NULL));
    else
        OK(gw_optimizer_step(trainer.optimizer, GW_STREAM_NONE, NULL));
    trainer_free(&trainer);
}

static void stall_in_sharding(const watched_job *job, gw_group *pair, int rank) {
    sharded_model model = sharded_create(pair, sharding_defaults(), false, GW_STREAM_NONE);
    gw_tensor *gradient = sharded_values(&model, 0, 1);
    if (rank % 2 == 0)
        be_stuck(job, rank, 1, 1);
    if (rank / 2 == GATHER) {
        sharded_expect_unit(&model, 0);
    } else {
        OK(gw_accumulator_add(model.accumulator, 0, gradient));
        OK(gw_accumulator_finish(model.accumulator, GW_STREAM_NONE));
    }
    RELEASE(gradient);
    sharded_free(&model);
}

RANK_TEST(a_notice_names_the_call_that_was_made, .ranks = {2 * GATHER}, .shm_only = true,
          .placements = {"0101010101"}, .unjoined = true) {
    const watched_job job = watch(self, "1");
    rank_join(self);
    gw_group *pair = NULL;
    OK(gw_group_split(self->world, self->rank / 2, 0, &pair));
    (self->rank / 2 < ACCUMULATOR ? stall_in_training : stall_in_sharding)(&job, pair, self->rank);
    rank_meet(self);
    static const char *const expected[PAIRS][2] = {
        {"rank 1 has", "in optimizer_step for rank 0, which last began optimizer_step."},
        {"rank 3 has", "in reducer_finish for rank 2, which last began optimizer_step."},
        {"rank 5 has", "in checkpoint_save for rank 4, which last began optimizer_step."},
        {"rank 7 has", "in accumulator_finish"},
        {"rank 9 has", "in sharding_gather (gather for \"layer 0\") for rank 8,"}};
    for (int i = 0; i < self->ranks / 2; i++)
        EXPECT_THAT(count_notices(&job, expected[i][0], expected[i][1]) == 1, "%s", expected[i][1]);
    RELEASE(pair);
    end_watch(self, &job, self->ranks / 2);
}

/*
 * Ranks 0 and 1 wait for each other, and rank 2 for them. Rank 3 is stopped in a wait for rank 4,
 * which then waits for it. Rank 5 has only posted a receive.
 */
RANK_TEST(a_deadlock_and_a_stopped_rank_are_told_apart, .ranks = {6}, .shm_only = true,
          .placements = {"012012"}, .unjoined = true) {
    const watched_job job = watch(self, "1");
    rank_join(self);
    pid_t processes[MOST_RANKS];
    rank_exchange(self, &(pid_t){getpid()}, sizeof(pid_t), processes);
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    gw_request *request = NULL;
    OK(gw_message_create(&message));
    OK(gw_channel_create(self->world, (int[]){1, 0, 0, 4, 3, 2}[self->rank], "x", NULL, &channel));
    OK(gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, &request));
    for (int i = 0; self->rank == 3 && i < 3; i++)
        RETURNS(gw_request_wait(request, 0.1), GW_PENDING);
    rank_meet(self);
    if (self->rank == 3)
        (void)raise(SIGSTOP);
    while (count_notices(&job, "", "") < 2 || count_stalls(&job, 0, "", "") < 1 ||
           count_stalls(&job, 1, "", "") < 2)
        if (self->rank == 5)
            usleep(20000);
        else
            RETURNS(gw_request_wait(request, 0.05), GW_PENDING);
    if (self->rank == 4)
        EXPECT(kill(processes[3], SIGCONT) == 0);
    rank_meet(self);
    EXPECT_EQUAL(count_notices(&job, "in channel \"x\": a deadlock", ""), 1);
    EXPECT_EQUAL(count_notices(&job, "rank 4 has", "for rank 3, which last began channel"), 1);
    end_watch(self, &job, 2);
    OK(gw_context_abort(self->context, NULL));
    FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_ABORTED, "aborted");
    RELEASE(request, channel, message);
}

/* As when one rank is in torch.distributed.barrier(), and the other in a model's backward pass. */
RANK_TEST(a_deadlock_across_two_contexts_is_one_stall, .ranks = {2}, .shm_only = true,
          .unjoined = true) {
    const watched_job job = watch(self, "1");
    rank_join(self);
    test_rank second = *self;
    rank_join(&second);
    gw_request *request = NULL;
    OK(gw_named_barrier(self->rank ? second.world : self->world, self->rank ? "second" : "first",
                        NULL, &request));
    while (!count_notices(&job, "", "") || !count_stalls(&job, 0, "second", "first") ||
           !count_stalls(&job, 1, "first", "second"))
        RETURNS(gw_request_wait(request, 0.05), GW_PENDING);
    EXPECT_EQUAL(count_notices(&job, "a deadlock", ""), 1);
    end_watch(self, &job, 1);
    OK(gw_context_abort(self->context, NULL));
    OK(gw_context_abort(second.context, NULL));
    FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_ABORTED, "aborted");
    RELEASE(request);
    rank_leave(&second);
}

RANK_TEST(a_rank_that_is_late_to_join_is_named, .ranks = {3}, .shm_only = true, .unjoined = true) {
    const watched_job job = watch(self, "0.5");
    for (int late = 0; late < 2; late++) {
        const char *whom = late ? "rank 1 to join" : "for rank 0 to join";
        while (self->rank == late && !count_notices(&job, "in context_create", whom))
            usleep(20000);
        rank_join(self);
        rank_leave(self);
        rank_meet(self);
        EXPECT_EQUAL(count_notices(&job, late ? "rank 0 has" : "rank 1 has", whom), 1);
    }
    folder_remove(self, &job.folder);
}

RANK_TEST(the_notice_can_be_turned_off, .ranks = {2}, .shm_only = true, .unjoined = true) {
    const watched_job job = watch(self, "soon");
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_ARGUMENT,
          "GRADWIRE_STALL_NOTICE", "soon");
    setenv("GRADWIRE_STALL_NOTICE", "0", 1);
    rank_join(self);
    if (self->rank == 0)
        usleep(200000);
    OK(gw_barrier(self->world, NULL));
    end_watch(self, &job, 0);
}

typedef struct {
    int count;
    double waited, start, end; /* of those that waited for rank 1 */
} span_sums;

static span_sums sum_spans(const watched_job *job, const char *name) {
    json_t *events = read_trace(job);
    span_sums sums = {.start = INFINITY};
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (!has_text(json_object_get(event, "name"), name))
            continue;
        sums.count++;
        if (json_integer_value(argument(event, "waited_for")) != 1)
            continue;
        const double start = 1e-6 * json_number_value(json_object_get(event, "ts")),
                     end = start + 1e-6 * json_number_value(json_object_get(event, "dur"));
        sums.waited += json_number_value(argument(event, "waited"));
        sums.start = start < sums.start ? start : sums.start;
        sums.end = end > sums.end ? end : sums.end;
    }
    json_decref(events);
    return sums;
}

RANK_TEST(waits_that_overlap_count_once, .ranks = {2}, .shm_only = true, .unjoined = true) {
    const watched_job job = watch(self, "off");
    rank_join(self);
    gw_group *groups[] = {rank_new_group(self), rank_new_group(self), rank_new_group(self)};
    gw_request *requests[COUNT(groups)];
    const double before = rank_counters(self).wait_seconds;
    for (int i = 0; self->rank == 0 && i < COUNT(groups); i++) {
        OK(gw_named_barrier(groups[i], "overlap", NULL, &requests[i]));
        RETURNS(gw_request_wait(requests[i], 0.1), GW_PENDING);
    }
    rank_meet(self);
    for (int i = 0; i < COUNT(groups); i++)
        OK(self->rank ? gw_named_barrier(groups[i], "overlap", NULL, NULL)
                      : gw_request_wait(requests[i], GW_UNTIL_DONE));

    /* Neither rank calls the library again until both ranks' spans are in the file. */
    span_sums sums;
    while ((sums = sum_spans(&job, "overlap")).count < 2 * COUNT(groups))
        usleep(20000);
    if (self->rank == 0) {
        const double counted = rank_counters(self).wait_seconds - before;
        EXPECT_THAT(counted > 0 && counted <= sums.end - sums.start, "%g s", counted);
        EXPECT_THAT(fabs(sums.waited - counted) < 1e-6, "the trace has %g s", sums.waited);
    }
    end_watch(self, &job, 0);
    for (int i = 0; i < COUNT(groups); i++)
        RELEASE(groups[i], self->rank ? NULL : requests[i]);
}

static gw_status named_call(test_rank *self, const char *name, int64_t elements) {
    gw_group *group = rank_new_group(self);
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(elements));
    OK(gw_set_call_name(name));
    const gw_status status = elements ? gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, NULL)
                                      : gw_barrier(group, NULL);
    OK(gw_set_call_name(""));
    rank_meet(self);
    RELEASE(tensor, group);
    return status;
}

RANK_TEST(a_calls_name_is_shown_but_not_compared, .ranks = {2}, .placements = {"01234"}) {
    const bool odd = self->rank == 1;
    OK(named_call(self, odd ? "save()" : NULL, 4));
    FAILS(named_call(self, odd ? "save()" : "step()", odd ? 4 : 0), GW_ERROR_MISMATCH,
          "rank 1 calls save()", "calls step()");
    FAILS(named_call(self, "step()", odd ? 4 : 8), GW_ERROR_MISMATCH,
          "rank 1 calls step() (sum) of 4 float32", "calls step() (sum) of 8 float32");
    FAILS(named_call(self, "step()", odd ? 4 : 0), GW_ERROR_MISMATCH, "is elsewhere in it");
    FAILS(gw_set_call_name("a name of more than thirty-one bytes"), GW_ERROR_ARGUMENT, "31 bytes");
}
