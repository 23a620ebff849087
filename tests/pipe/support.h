/* Short ways to make and check messages and channels. */
#pragma once

#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#define TWO_RANKS .ranks = {2}, .ucx_shm_ranks = 2

#define SEND(channel, message, request) gw_channel_send(channel, message, GW_STREAM_NONE, request)
#define RECEIVE(channel, message, forward, request)                                                \
    gw_channel_receive(channel, message, forward, GW_STREAM_NONE, request)
#define WAIT(request) gw_request_wait(request, GW_UNTIL_DONE)

typedef struct {
    gw_tensor *tensor;
    gw_entry_flags flags;
} test_entry;

/* MESSAGE({tensor, flags}, ...) takes over the tensors. */
#define MESSAGE(...) message_of(COUNT(((test_entry[]){__VA_ARGS__})), (test_entry[]){__VA_ARGS__})
gw_message *message_of(int count, const test_entry *entries);
/* The message keeps the tensor alive. */
test_entry entry_of(gw_message *message, int index);
/* `got` has contiguous tensors with the flags, types, shapes and bits of those in `wanted`. */
void expect_message(gw_message *got, gw_message *wanted);

/* A tensor whose elements follow from `seed`. */
gw_tensor *patterned(uint64_t seed, gw_dtype dtype, int dimensions, const int64_t *shape);
gw_message *bytes_message(uint64_t seed, int64_t bytes);

gw_channel *channel_to(gw_group *group, int peer, const char *name, gw_group *partition);
/* Both take over the message. The second receives one and compares. */
void send_one(gw_channel *channel, gw_message *message);
void expect_next(gw_channel *channel, gw_message *wanted);
