/* Messages with device tensors. Those of `LONG` elements do not fit the lanes. */
#include "tests/gpu/transport/ways.h"

enum { SHORT = 37, LONG = 300007 };

/* Entry i goes to the device if bit i of `where` is set. */
static gw_message *placed(const test_way *way, gw_message *model, unsigned where) {
    int32_t count = 0;
    OK(gw_message_count(model, &count));
    gw_message *message = message_of(NONE);
    for (int i = 0; i < count; i++) {
        const test_entry entry = entry_of(model, i);
        gw_tensor *tensor = entry.tensor;
        if (tensor)
            OK(gw_retain(tensor));
        if (tensor && where >> i & 1)
            tensor = i == 0 ? way_take(way, tensor) : gpu_take(tensor, way->card);
        OK(gw_message_add(message, tensor, entry.flags));
        RELEASE(tensor);
    }
    return message;
}

static void expect_placed(const test_way *way, gw_message *got, gw_message *model, unsigned where) {
    int32_t count = 0;
    OK(gw_message_count(got, &count));
    gw_message *fetched = message_of(NONE);
    for (int i = 0; i < count; i++) {
        const test_entry entry = entry_of(got, i);
        gw_tensor *copy = entry.tensor ? host_copy_of(entry.tensor) : NULL;
        if (copy) {
            const gw_tensor_info info = tensor_info(entry.tensor);
            EXPECT_EQUAL(info.device, where >> i & 1 ? GW_DEVICE_CUDA : GW_DEVICE_CPU);
            EXPECT_EQUAL(info.device_index, where >> i & 1 ? way->card : 0);
        }
        OK(gw_message_add(fetched, copy, entry.flags));
        RELEASE(copy);
    }
    expect_message(fetched, model);
    RELEASE(fetched);
}

static void release_tensor(void *tensor) {
    (void)gw_release(tensor);
}

static gw_tensor *transposed(gw_tensor *matrix) {
    const gw_tensor_info info = tensor_info(matrix);
    const gw_wrap_options options = {sizeof options, GW_DEVICE_CPU, 0, 0, release_tensor, matrix};
    gw_tensor *view = NULL;
    OK(gw_tensor_wrap(info.data, info.dtype, INTS(info.shape[1], info.shape[0]),
                      (int64_t[]){1, info.shape[1]}, &options, &view));
    return view;
}

static gw_message *activations(int64_t length, gw_entry_flags split) {
    gw_tensor *number = tensor_zeros(GW_INT64, INTS(1));
    *(int64_t *)tensor_data(number) = (INT64_C(1) << 53) + 1;
    return MESSAGE({patterned(1, GW_FLOAT16, INTS(length)), GW_NEEDS_GRADIENT | split},
                   {patterned(2, GW_BOOL, INTS(3, 5)), 0}, {number, 0},
                   {vector_of(GW_INT16, VALUES(-5)), split},
                   {transposed(patterned(3, GW_FLOAT32, INTS(7, 33))), GW_NEEDS_GRADIENT | split},
                   {NULL, 0}, {sparse_of(GW_FLOAT32, 9, INTS(8, 1, 8), VALUES(1, 2, 3)), 0},
                   {tensor_zeros(GW_FLOAT32, INTS(0, 4)), 0});
}

static void there_and_back(const test_way *way, gw_channel *channel, bool sends, int64_t length,
                           gw_entry_flags split, unsigned where) {
    expect_note("%s, length %d, placement %x", way->nccl ? "NCCL" : "host", (int)length, where);
    gw_message *model = activations(length, split), *reply = message_of(NONE);
    gw_message *gradients =
        MESSAGE({patterned(4, GW_FLOAT16, INTS(length)), split}, {NULL, 0}, {NULL, 0}, {NULL, 0},
                {patterned(5, GW_FLOAT32, INTS(33, 7)), split}, {NULL, 0}, {NULL, 0}, {NULL, 0});
    gw_message *forward = sends ? placed(way, model, where) : message_of(NONE);
    gw_request *request = NULL;
    if (sends) {
        OK(gw_channel_send(channel, forward, way->stream.handle, &request));
        OK(RECEIVE(channel, reply, forward, NULL));
        expect_placed(way, reply, gradients, where);
    } else {
        OK(RECEIVE(channel, forward, NULL, &request));
        OK(WAIT(request));
        expect_placed(way, forward, model, where);
        gw_message *own = placed(way, gradients, where);
        gw_tensor *tensors[8] = {entry_of(own, 0).tensor, [4] = entry_of(own, 4).tensor};
        OK(gw_message_reply(forward, 8, tensors, reply));
        OK(gw_channel_send(channel, reply, way->stream.handle, NULL));
        RELEASE(own);
    }
    OK(WAIT(request));
    RELEASE(request, model, gradients, forward, reply);
}

static void keep_types_order_and_bits(const test_way *way) {
    const int rank = way->self->rank;
    gw_channel *channel = channel_to(way->group, !rank, "stages", NULL);
    static const unsigned placements[] = {0xff, 0x55, 0xaa, 0x80};
    for (int i = 0; i < COUNT(placements); i++) {
        there_and_back(way, channel, rank == 0, SHORT, 0, placements[i]);
        there_and_back(way, channel, rank == i % 2, LONG, 0, placements[i]);
    }
    RELEASE(channel);
}

RANK_TEST(device_messages_keep_types_order_and_bits, .ranks = {2}) {
    each_way(self, keep_types_order_and_bits);
}

static void travel_in_slices(const test_way *way) {
    const int rank = way->self->rank;
    gw_group *stage = NULL;
    OK(gw_group_split(way->group, rank / 2, 0, &stage));
    gw_channel *channel = channel_to(way->group, rank ^ 2, "stages", stage);
    there_and_back(way, channel, rank < 2, SHORT, GW_PARTITIONED, 0xff);
    there_and_back(way, channel, rank < 2, 2 * LONG, GW_PARTITIONED, 0xff);
    there_and_back(way, channel, rank < 2, LONG, GW_PARTITIONED, 0x08);
    rank_meet(way->self);
    RELEASE(channel, stage);
}

RANK_TEST(partitioned_device_tensors_arrive_whole, .ranks = {4}, .shm_only = true) {
    each_way(self, travel_in_slices);
}

static void cross(const test_way *way) {
    const int rank = way->self->rank;
    gw_channel *channel = channel_to(way->group, !rank, "both ways", NULL);
    gw_message *models[3], *got = message_of(NONE);
    gw_request *requests[3] = {0};
    for (int i = 0; i < 3; i++) {
        gw_message *own = bytes_message(2 * i + rank, i ? 2 * LONG : SHORT);
        gw_message *message = placed(way, own, 1);
        models[i] = bytes_message(2 * i + !rank, i ? 2 * LONG : SHORT);
        OK(gw_channel_send(channel, message, way->stream.handle, i ? &requests[i] : NULL));
        RELEASE(own, message);
    }
    for (int i = 0; i < 3; i++) {
        OK(RECEIVE(channel, got, NULL, NULL));
        expect_placed(way, got, models[i], 1);
    }
    OK(WAIT(requests[2]));
    RELEASE(requests[1], requests[2], models[0], models[1], models[2], got, channel);
}

/* The small send blocks. */
RANK_TEST(both_ends_may_send_before_either_receives, .ranks = {2}, .shm_only = true) {
    each_way(self, cross);
}

static gw_status open_on(test_rank *self, const char *name, int64_t card, gw_channel **channel) {
    gw_channel_options options;
    OK(gw_channel_options_init(&options, sizeof options));
    options.device_index = card;
    return gw_channel_create(self->world, !self->rank, name, &options, channel);
}

RANK_TEST(device_index_says_where_tensors_arrive, .ranks = {2}, .shm_only = true) {
    if (!gpu_has_cards(2))
        return;
    gw_channel *chosen = NULL, *bad_rows = channel_to(self->world, !self->rank, "rows", NULL);
    FAILS(open_on(self, "a", -2, &chosen), GW_ERROR_ARGUMENT, "device_index is -2");
    FAILS(open_on(self, "a", 99, &chosen), GW_ERROR_ARGUMENT, "GPU 99 does not exist");
    OK(open_on(self, "a", 1, &chosen));
    gw_message *model = bytes_message(1, SHORT), *got = message_of(NONE);
    gw_message *on[] = {MESSAGE({gpu_copy_of(entry_of(model, 0).tensor, 0), 0}),
                        MESSAGE({gpu_copy_of(entry_of(model, 0).tensor, 1), 0})};
    OK(SEND(chosen, on[0], NULL));
    OK(RECEIVE(chosen, got, NULL, NULL));
    expect_placed(&(test_way){.card = 1}, got, model, 1);

    FAILS(SEND(chosen, on[1], NULL), GW_ERROR_ARGUMENT, "another channel for GPU 1");
    OK(gw_message_add(on[0], entry_of(on[1], 0).tensor, 0));
    FAILS(SEND(chosen, on[0], NULL), GW_ERROR_ARGUMENT, "entry 1", "must be on GPU 0");
    gw_message *rows = MESSAGE({gpu_take(sparse_of(GW_FLOAT32, 4, INTS(4), VALUES(1)), 0), 0});
    FAILS(self->rank ? RECEIVE(bad_rows, got, NULL, NULL) : SEND(bad_rows, rows, NULL),
          GW_ERROR_ARGUMENT, "entry 0", "index 4");
    rank_meet(self);
    RELEASE(chosen, bad_rows, model, got, on[0], on[1], rows);
}

RANK_TEST(a_receiver_that_has_used_no_card_gets_no_guess, .ranks = {2}, .shm_only = true) {
    gw_channel *channel = channel_to(self->world, !self->rank, "first", NULL);
    gw_message *message = message_of(NONE);
    gw_request *request = NULL;
    if (self->rank == 1)
        OK(RECEIVE(channel, message, NULL, &request));
    else
        send_one(channel, MESSAGE({gpu_take(vector_of(GW_FLOAT32, VALUES(3)), 0), 0}));
    if (request && gpu_has_cards(2)) {
        FAILS(WAIT(request), GW_ERROR_ARGUMENT, "set the channel's device_index");
    } else if (request) {
        OK(WAIT(request));
        EXPECT_GPU_DENSE(entry_of(message, 0).tensor, VALUES(3));
    }
    rank_meet(self);
    RELEASE(request, message, channel);
}
