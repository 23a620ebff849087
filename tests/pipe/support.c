#include "tests/pipe/support.h"

#include <string.h>

gw_message *message_of(int count, const test_entry *entries) {
    gw_message *message = NULL;
    OK(gw_message_create(&message));
    for (int i = 0; i < count; i++) {
        OK(gw_message_add(message, entries[i].tensor, entries[i].flags));
        RELEASE(entries[i].tensor);
    }
    return message;
}

test_entry entry_of(gw_message *message, int index) {
    test_entry entry;
    OK(gw_message_get(message, index, &entry.tensor, &entry.flags));
    RELEASE(entry.tensor);
    return entry;
}

static void expect_strided(gw_tensor_info got, gw_tensor_info wanted) {
    for (int64_t i = 0; i < got.elements; i++) {
        int64_t offset = 0, rest = i;
        for (int axis = got.dimensions - 1; axis >= 0; rest /= got.shape[axis--])
            offset += rest % got.shape[axis] * wanted.strides[axis];
        EXPECT_THAT(element_bits(got.dtype, got.data, i) ==
                        element_bits(got.dtype,
                                     (char *)wanted.data + offset * (int64_t)dtype_bytes(got.dtype),
                                     0),
                    "element %lld differs", (long long)i);
    }
}

static void expect_tensor(gw_tensor_info got, gw_tensor_info wanted) {
    EXPECT_EQUAL(got.dtype, wanted.dtype);
    EXPECT_EQUAL(got.layout, wanted.layout);
    EXPECT_EQUAL(got.dimensions, wanted.dimensions);
    EXPECT_BITS(GW_INT64, got.shape, wanted.shape, got.dimensions);
    int64_t stored = 1;
    for (int axis = got.dimensions - 1; axis >= 0; axis--) {
        EXPECT_EQUAL(got.strides[axis], stored);
        stored *= axis == 0 && got.layout == GW_SPARSE ? got.rows : got.shape[axis];
    }
    EXPECT_EQUAL(got.rows, wanted.rows);
    EXPECT_BITS(GW_INT64, got.indices, wanted.indices, got.rows);
    if (memcmp(got.strides, wanted.strides, (size_t)got.dimensions * sizeof(int64_t)) == 0)
        EXPECT_BITS(got.dtype, got.data, wanted.data, stored);
    else
        expect_strided(got, wanted);
}

void expect_message(gw_message *got, gw_message *wanted) {
    int32_t count, wanted_count;
    OK(gw_message_count(got, &count));
    OK(gw_message_count(wanted, &wanted_count));
    EXPECT_EQUAL(count, wanted_count);
    for (int i = 0; i < count; i++) {
        const test_entry entry = entry_of(got, i), model = entry_of(wanted, i);
        EXPECT_EQUAL(entry.flags, model.flags);
        EXPECT_EQUAL(!entry.tensor, !model.tensor);
        if (entry.tensor)
            expect_tensor(tensor_info(entry.tensor), tensor_info(model.tensor));
    }
}

gw_tensor *patterned(uint64_t seed, gw_dtype dtype, int dimensions, const int64_t *shape) {
    gw_tensor *tensor = tensor_zeros(dtype, dimensions, shape);
    pattern_fill(dtype, seed, 0, 0, tensor_info(tensor).elements, tensor_data(tensor));
    return tensor;
}

gw_message *bytes_message(uint64_t seed, int64_t bytes) {
    return MESSAGE({patterned(seed, GW_UINT8, 1, &bytes), 0});
}

gw_channel *channel_to(gw_group *group, int peer, const char *name, gw_group *partition) {
    gw_channel_options options;
    gw_channel *channel = NULL;
    OK(gw_channel_options_init(&options, sizeof options));
    options.partition = partition;
    OK(gw_channel_create(group, peer, name, &options, &channel));
    return channel;
}

void send_one(gw_channel *channel, gw_message *message) {
    OK(SEND(channel, message, NULL));
    RELEASE(message);
}

void expect_next(gw_channel *channel, gw_message *wanted) {
    gw_message *got = message_of(NONE);
    OK(RECEIVE(channel, got, NULL, NULL));
    expect_message(got, wanted);
    RELEASE(got, wanted);
}
