/* Whole pipelines: schedules run over real channels, grids, and tied weights. */
#include "tests/pipe/support.h"

#include <stdio.h>

enum { MICROBATCHES = 5, MOST_STAGES = 8, LONG = 150000 };

/* Stage s multiplies by its weight, s + 2, and the loss is the sum of the last stage's output. */
typedef struct {
    gw_channel *previous, *next;
    struct {
        gw_message *input, *output, *gradient, *reply;
        gw_request *requests[GW_SEND_GRADIENTS + 1];
    } batches[MICROBATCHES];
    double weight_gradient;
} stage;

/* Long ones do not fit the lanes, so they are held back until their receive is posted. */
static int64_t length_of(int microbatch) {
    return microbatch % 2 ? LONG + microbatch : microbatch + 1;
}

static gw_tensor *filled(int microbatch, double value) {
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, 1, (int64_t[]){length_of(microbatch)});
    tensor_fill(tensor, value);
    return tensor;
}

/* The one value that a message holds once it has arrived, or `otherwise` if none is to come. */
static double value_of(gw_request *request, gw_message *message, double otherwise) {
    if (!request)
        return otherwise;
    OK(WAIT(request));
    const gw_tensor *tensor = entry_of(message, 0).tensor;
    EXPECT_EQUAL(tensor_get(tensor, 0), tensor_get(tensor, tensor_info(tensor).elements - 1));
    return tensor_get(tensor, 0);
}

static void execute(stage *self, gw_instruction now) {
    __typeof__(*self->batches) *batch = &self->batches[now.microbatch];
    gw_request **request = &batch->requests[now.action];
    if (now.action == GW_RECEIVE_ACTIVATIONS)
        OK(RECEIVE(self->previous, batch->input = message_of(NONE), NULL, request));
    if (now.action == GW_SEND_ACTIVATIONS)
        OK(SEND(self->next, batch->output, request));
    if (now.action == GW_RECEIVE_GRADIENTS)
        OK(RECEIVE(self->next, batch->gradient = message_of(NONE), batch->output, request));
    if (now.action == GW_SEND_GRADIENTS)
        OK(SEND(self->previous, batch->reply, request));
    if (now.peer >= 0)
        return;
    const double weight = now.stage + 2, input = value_of(batch->requests[GW_RECEIVE_ACTIVATIONS],
                                                          batch->input, now.microbatch + 1);
    if (now.action == GW_FORWARD) {
        batch->output = MESSAGE({filled(now.microbatch, input * weight), GW_NEEDS_GRADIENT});
        return;
    }
    const double gradient = value_of(batch->requests[GW_RECEIVE_GRADIENTS], batch->gradient, 1);
    if (now.action != GW_BACKWARD_WEIGHTS)
        batch->reply = MESSAGE({filled(now.microbatch, gradient * weight), 0});
    if (now.action != GW_BACKWARD_INPUTS)
        self->weight_gradient += gradient * input * (double)length_of(now.microbatch);
}

static gw_channel *boundary(gw_group *pipeline, int peer, int after_stage) {
    char name[32];
    (void)snprintf(name, sizeof name, "after stage %d", after_stage);
    return channel_to(pipeline, peer, name, NULL);
}

static void finish_stage(stage *self, int number, int count) {
    double wanted = 0;
    for (int i = 0; i < MICROBATCHES; i++) {
        __typeof__(*self->batches) *batch = &self->batches[i];
        wanted += (i + 1) * (double)length_of(i);
        for (int action = 0; action < COUNT(batch->requests); action++)
            OK(batch->requests[action] ? WAIT(batch->requests[action]) : GW_OK);
        release_all(COUNT(batch->requests), (void **)batch->requests);
        RELEASE(batch->input, batch->output, batch->gradient, batch->reply);
    }
    for (int other = 0; other < count; other++)
        wanted *= other == number ? 1 : other + 2;
    EXPECT_EQUAL(self->weight_gradient, wanted);
    RELEASE(self->previous, self->next);
}

static void run_step(gw_group *pipeline, gw_schedule_kind kind) {
    int32_t rank, ranks, length;
    OK(gw_group_rank(pipeline, &rank));
    OK(gw_group_size(pipeline, &ranks));
    const int count = kind == GW_SCHEDULE_INTERLEAVED ? 2 * ranks : ranks;
    stage stages[MOST_STAGES] = {0};
    for (int s = rank; s < count; s += ranks) {
        stages[s].previous = s > 0 ? boundary(pipeline, (s - 1) % ranks, s - 1) : NULL;
        stages[s].next = s < count - 1 ? boundary(pipeline, (s + 1) % ranks, s) : NULL;
    }
    gw_schedule *schedule = NULL;
    expect_note("kind %d on %d ranks", kind, ranks);
    OK(gw_schedule_create(kind, rank, ranks, count, MICROBATCHES, &schedule));
    OK(gw_schedule_count(schedule, &length));
    for (int i = 0; i < length; i++) {
        gw_instruction now = {.size = sizeof now};
        OK(gw_schedule_get(schedule, i, &now));
        execute(&stages[now.stage], now);
    }
    for (int s = rank; s < count; s += ranks)
        finish_stage(&stages[s], s, count);
    RELEASE(schedule);
}

static void expect_members(test_rank *self, gw_group *group, int count, int first, int step) {
    gw_tensor *mine = vector_of(GW_INT32, VALUES(self->rank)),
              *all = tensor_zeros(GW_INT32, INTS(count));
    OK(gw_all_gather(group, mine, all, 0, NULL, GW_STREAM_NONE, NULL));
    for (int i = 0; i < count; i++)
        EXPECT_EQUAL(tensor_get(all, i), first + i * step);
    RELEASE(mine, all);
}

RANK_TEST(every_schedule_gives_the_gradients_of_one_process, .ranks = {4}) {
    gw_group *pipeline = NULL, *replicas = NULL;
    FAILS(gw_group_grid(self->world, 3, &pipeline, &replicas), GW_ERROR_ARGUMENT, "depth is 3");
    FAILS(gw_group_grid(self->world, self->rank == 3 ? 4 : 2, &pipeline, &replicas),
          GW_ERROR_MISMATCH, "rank 3 has 4");
    for (int depth = 2; depth <= 4; depth += 2) {
        OK(gw_group_grid(self->world, depth, &pipeline, &replicas));
        expect_members(self, pipeline, depth, self->rank / depth * depth, 1);
        expect_members(self, replicas, 4 / depth, self->rank % depth, depth);
        for (gw_schedule_kind kind = GW_SCHEDULE_GPIPE; kind <= GW_SCHEDULE_ZERO_BUBBLE; kind++)
            run_step(pipeline, kind);
        RELEASE(pipeline, replicas);
    }
}
