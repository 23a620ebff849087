/* What a channel carries arrives as it was sent, and its gradients come back. */
#include "tests/pipe/support.h"

#include <string.h>

enum { MOST_ENTRIES = 16384, LONGEST_TUPLE = 8 };

/* Stage 0 sends `forward`, and stage 1 answers with `gradients`. Takes over all of them. */
static void there_and_back(gw_channel *channel, int stage, gw_message *forward, int count,
                           gw_tensor **gradients) {
    gw_message *got = message_of(NONE), *wanted = message_of(NONE);
    if (stage == 0) {
        OK(SEND(channel, forward, NULL));
        OK(RECEIVE(channel, got, forward, NULL));
        for (int i = 0; i < count; i++)
            OK(gw_message_add(wanted, gradients[i],
                              gradients[i] ? entry_of(forward, i).flags & GW_PARTITIONED : 0));
        expect_message(got, wanted);
    } else {
        OK(RECEIVE(channel, got, NULL, NULL));
        expect_message(got, forward);
        OK(gw_message_reply(got, count, gradients, got));
        OK(SEND(channel, got, NULL));
    }
    release_all(count, (void **)gradients);
    RELEASE(forward, got, wanted);
}

/* Order number `order` of the 120 in which a tuple of five can come. */
static void pass_mixed_tuple(gw_channel *channel, int stage, int order, gw_entry_flags split) {
    gw_tensor *large = tensor_zeros(GW_INT64, INTS(1));
    *(int64_t *)tensor_data(large) = (INT64_C(1) << 53) + 1;
    test_entry left[] = {{patterned(1, GW_FLOAT16, INTS(3, 7, 11)), GW_NEEDS_GRADIENT | split},
                         {patterned(2, GW_BOOL, INTS(3, 7)), 0},
                         {large, 0},
                         {vector_of(GW_INT16, VALUES(-5)), 0},
                         {patterned(3, GW_FLOAT32, INTS(5)), GW_NEEDS_GRADIENT}},
               entries[COUNT(left)];
    gw_tensor *gradients[COUNT(left)] = {0};
    expect_note("order %d", order);
    for (int i = COUNT(left); i > 0; order /= i--) {
        entries[i - 1] = left[order % i];
        left[order % i] = left[i - 1];
        const gw_tensor_info info = tensor_info(entries[i - 1].tensor);
        if (entries[i - 1].flags)
            gradients[i - 1] = patterned(4, info.dtype, info.dimensions, info.shape);
    }
    there_and_back(channel, stage, message_of(COUNT(left), entries), COUNT(left), gradients);
}

static void shapes_change_from_message_to_message(gw_channel *channel, int stage) {
    const int64_t lengths[] = {3, 5, 1};
    for (int i = 0; i < COUNT(lengths); i++) {
        const int64_t shape[] = {2, lengths[i], 4};
        there_and_back(channel, stage,
                       MESSAGE({patterned(5, GW_FLOAT32, 3, shape), GW_NEEDS_GRADIENT}), 1,
                       (gw_tensor *[]){patterned(6, GW_FLOAT32, 3, shape)});
    }
}

static void only_some_entries_get_a_gradient(gw_channel *channel, int stage) {
    there_and_back(channel, stage,
                   MESSAGE({vector_of(GW_FLOAT32, VALUES(1, 2)), GW_NEEDS_GRADIENT},
                           {vector_of(GW_INT32, VALUES(3)), 0},
                           {vector_of(GW_FLOAT32, VALUES(4)), 0}),
                   3, (gw_tensor *[]){vector_of(GW_FLOAT32, VALUES(5, 6)), NULL, NULL});
    /* The next stage did not use the first, and looked rows up in the last. */
    there_and_back(channel, stage,
                   MESSAGE({vector_of(GW_FLOAT64, VALUES(1)), GW_NEEDS_GRADIENT}, {NULL, 0},
                           {patterned(7, GW_FLOAT32, INTS(4, 2)), GW_NEEDS_GRADIENT}),
                   3, (gw_tensor *[]){NULL, NULL, sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(1, 2))});
}

/* Each kind differs from the one before in one thing: flags, shape, type, then entries. */
static gw_message *message_of_kind(int kind, uint64_t seed) {
    gw_tensor *tensor = patterned(seed, kind < 3 ? GW_FLOAT32 : GW_FLOAT16, 2,
                                  kind < 2 ? (int64_t[]){2, 3} : (int64_t[]){3, 2});
    const test_entry entries[] = {{tensor, kind ? GW_NEEDS_GRADIENT : 0}, {NULL, 0}};
    return message_of(kind < 4 ? 1 : 2, entries);
}

/* A receive that waits expects a message like the last. */
RANK_TEST(a_receive_that_waits_gets_what_comes_and_spoils_nothing, TWO_RANKS) {
    static const int kinds[] = {0, 0, 0, 1, 1, 2, 3, 3, 4, 4, 0};
    gw_channel *channel = channel_to(self->world, !self->rank, "stage", NULL);
    gw_message *kept[COUNT(kinds)];
    for (int i = 0; i < COUNT(kinds); i++) {
        gw_request *request = NULL;
        kept[i] = self->rank ? message_of(NONE) : message_of_kind(kinds[i], (uint64_t)i);
        if (self->rank)
            OK(RECEIVE(channel, kept[i], NULL, &request));
        OK(gw_barrier(self->world, NULL));
        OK(self->rank ? WAIT(request) : SEND(channel, kept[i], NULL));
        OK(gw_release(request));
    }
    for (int i = 0; i < COUNT(kinds); i++) {
        gw_message *wanted = message_of_kind(kinds[i], (uint64_t)i);
        expect_message(kept[i], wanted);
        RELEASE(kept[i], wanted);
    }
    RELEASE(channel);
}

RANK_TEST(tuples_go_forward_and_gradients_come_back, TWO_RANKS) {
    gw_channel *channel = channel_to(self->world, !self->rank, "stage", NULL);
    for (int order = 0; order < 120; order++)
        pass_mixed_tuple(channel, self->rank, order, 0);
    shapes_change_from_message_to_message(channel, self->rank);
    only_some_entries_get_a_gradient(channel, self->rank);
    RELEASE(channel);
}

/* A view, in any order of axes, with gaps, repeats and reversals, of memory that `owner` keeps. */
static gw_tensor *random_view(uint64_t *state, gw_dtype dtype, int dimensions, const int64_t *shape,
                              gw_message *owner) {
    int64_t strides[GW_MAX_DIMENSIONS], span = 1, first = 0;
    const int64_t turn = random_below(state, dimensions + 1);
    for (int i = dimensions - 1; i >= 0; i--) {
        const int64_t axis = (i + turn) % dimensions;
        strides[axis] = span * (int64_t[]){1, 1, 1, 2, 0, -1}[random_below(state, 6)];
        const int64_t reach = (shape[axis] ? shape[axis] - 1 : 0) * strides[axis];
        first -= reach < 0 ? reach : 0;
        span += reach < 0 ? -reach : reach;
    }
    gw_tensor *memory = patterned(*state, dtype, 1, &span), *view = NULL;
    OK(gw_message_add(owner, memory, 0));
    OK(gw_tensor_wrap((char *)tensor_data(memory) + first * (int64_t)dtype_bytes(dtype), dtype,
                      dimensions, shape, strides, NULL, &view));
    RELEASE(memory);
    return view;
}

static gw_tensor *random_sparse(uint64_t *state, gw_dtype dtype, int dimensions, int64_t *shape) {
    gw_tensor *values = patterned(*state, dtype, dimensions, shape), *sparse = NULL;
    gw_tensor *indices = tensor_zeros(GW_INT64, 1, shape);
    for (int64_t i = 0; i < shape[0]; i++)
        ((int64_t *)tensor_data(indices))[i] = random_below(state, 1000000);
    shape[0] = 1000000;
    OK(gw_tensor_create_sparse(dtype, dimensions, shape, &sparse));
    OK(gw_tensor_set_rows(sparse, indices, values));
    RELEASE(indices, values);
    return sparse;
}

static test_entry random_entry(uint64_t *state, gw_entry_flags split, gw_message *owner) {
    const gw_dtype dtype = (gw_dtype)(GW_FLOAT64 + random_below(state, GW_BOOL));
    const int dimensions = (int)random_below(state, 5);
    int64_t shape[4];
    for (int i = 0; i < dimensions; i++)
        shape[i] = random_below(state, 7);
    if (dimensions && random_below(state, 6) == 0)
        shape[random_below(state, dimensions)] =
            random_below(state, 200000 >> (2 * dimensions - 2));
    const gw_entry_flags flags = dtype_is_float(dtype) ? (gw_entry_flags)random_below(state, 2) : 0;
    split *= (gw_entry_flags)random_below(state, 2);
    const int64_t form = random_below(state, 8);
    if (form == 0)
        return (test_entry){0};
    if (form == 1 && dimensions)
        return (test_entry){random_sparse(state, dtype, dimensions, shape), flags};
    if (form < 5)
        return (test_entry){random_view(state, dtype, dimensions, shape, owner), flags | split};
    gw_tensor *plain = patterned(*state, dtype, dimensions, shape);
    OK(gw_message_add(owner, plain, 0));
    return (test_entry){plain, flags | split};
}

static void overwrite(const gw_tensor *tensor) {
    const gw_tensor_info info = tensor_info(tensor);
    if (info.elements)
        memset(info.data, 0x5a, (size_t)info.elements * dtype_bytes(info.dtype));
}

/* Takes over the entries. The memory of dense ones is `owner`'s, and is overwritten at once. */
static void send_transient(gw_channel *channel, int length, test_entry *entries,
                           gw_message *owner) {
    for (int i = 0; i < length; i++)
        if (entries[i].tensor && tensor_info(entries[i].tensor).layout == GW_DENSE)
            entries[i].flags |= GW_TRANSIENT;
    gw_message *message = message_of(length, entries);
    gw_request *request = NULL;
    OK(SEND(channel, message, &request));
    int32_t owned = 0;
    OK(gw_message_count(owner, &owned));
    for (int i = 0; i < owned; i++)
        overwrite(entry_of(owner, i).tensor);
    OK(WAIT(request));
    RELEASE(request, message);
}

static void pass_random_messages(gw_channel *channel, int stage, int count, gw_entry_flags split) {
    for (int seed = 0; seed < count; seed++) {
        uint64_t state = (uint64_t)seed;
        expect_note("seed %d", seed);
        gw_message *owner = message_of(NONE);
        test_entry entries[LONGEST_TUPLE];
        const int length = (int)random_below(&state, LONGEST_TUPLE + 1);
        for (int i = 0; i < length; i++)
            entries[i] = random_entry(&state, split, owner);
        if (seed % 2 == stage && seed % 4 < 2)
            send_transient(channel, length, entries, owner);
        else
            (seed % 2 == stage ? send_one : expect_next)(channel, message_of(length, entries));
        RELEASE(owner);
    }
}

static gw_message *longest_message(void) {
    gw_message *message = message_of(NONE);
    for (int i = 0; i < MOST_ENTRIES; i++) {
        gw_tensor *tensor =
            tensor_zeros(GW_INT32, INTS(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1));
        tensor_fill(tensor, i);
        OK(gw_message_add(message, tensor, 0));
        RELEASE(tensor);
    }
    FAILS(gw_message_add(message, NULL, 0), GW_ERROR_ARGUMENT, "at most 16384 entries");
    /* The count is refused before the array is read. */
    FAILS(gw_message_reply(message, 1000000, (gw_tensor *[]){NULL}, message), GW_ERROR_ARGUMENT,
          "1000000 entries", "16384");
    return message;
}

RANK_TEST(any_types_shapes_strides_and_layouts_arrive, TWO_RANKS) {
    gw_channel *channel = channel_to(self->world, !self->rank, "any", NULL);
    void (*const pass)(gw_channel *, gw_message *) = self->rank ? expect_next : send_one;
    pass_random_messages(channel, self->rank, 150, 0);
    pass(channel, longest_message());
    for (int64_t frames = 1; frames <= 4; frames *= 4)
        for (int64_t less = 63; less <= 65; less++)
            pass(channel, bytes_message((uint64_t)less, (frames << 17) - less));
    RELEASE(channel);
}

RANK_TEST(partitioned_entries_travel_in_slices, .ranks = {2, 4, 6, 12}, .ucx_shm_ranks = 4) {
    const int width = self->ranks / 2, stage = self->rank / width;
    gw_group *partition = NULL;
    OK(gw_group_split(self->world, stage, 0, &partition));
    gw_channel *channel =
        channel_to(self->world, (self->rank + width) % self->ranks, "split", partition);
    for (int order = 0; order < 120; order += 7)
        pass_mixed_tuple(channel, stage, order, GW_PARTITIONED);
    pass_random_messages(channel, stage, 30, GW_PARTITIONED);

    enum { BYTES = 3 << 20, DIGEST = 64 };
    const int64_t before = rank_counters(self).bytes_sent;
    (stage ? expect_next
           : send_one)(channel, MESSAGE({patterned(8, GW_UINT8, INTS(BYTES)), GW_PARTITIONED}));
    EXPECT_NEAR((double)(rank_counters(self).bytes_sent - before),
                stage ? ((double)BYTES / width + DIGEST) * (width - 1) : (double)BYTES / width,
                256);
    RELEASE(channel, partition);
}

TEST(a_refused_call_leaves_a_message_as_it_was) {
    gw_tensor *real = vector_of(GW_FLOAT32, VALUES(1, 2)), *mask = vector_of(GW_BOOL, VALUES(1)),
              *half = vector_of(GW_FLOAT16, VALUES(1, 2)),
              *longer = vector_of(GW_FLOAT32, VALUES(1, 2, 3)),
              *sparse = sparse_of(GW_FLOAT32, 4, INTS(1), VALUES(2)), *got = NULL;
    gw_message *forward = MESSAGE({vector_of(GW_FLOAT32, VALUES(1, 2)), 0},
                                  {vector_of(GW_FLOAT32, VALUES(3, 4)), GW_NEEDS_GRADIENT});
    gw_message *reply = bytes_message(1, 3), *before = bytes_message(1, 3);
    gw_entry_flags flags;
    FAILS(gw_message_add(reply, mask, GW_NEEDS_GRADIENT), GW_ERROR_ARGUMENT, "entry 1", "bool");
    FAILS(gw_message_add(reply, NULL, GW_NEEDS_GRADIENT), GW_ERROR_ARGUMENT, "none");
    FAILS(gw_message_add(reply, NULL, GW_TRANSIENT), GW_ERROR_ARGUMENT, "only a dense tensor");
    FAILS(gw_message_add(reply, real, 4), GW_ERROR_ARGUMENT, "flags 4");
    FAILS(gw_message_add(reply, sparse, GW_PARTITIONED), GW_ERROR_UNSUPPORTED, "sparse");
    FAILS(gw_message_add(reply, (gw_tensor *)forward, 0), GW_ERROR_ARGUMENT, "not message");
    FAILS(gw_message_get(reply, 1, &got, &flags), GW_ERROR_ARGUMENT, "entry 1", "has 1");
    FAILS(gw_message_get(reply, -1, &got, &flags), GW_ERROR_ARGUMENT, "entry -1");
    FAILS(gw_message_reply(forward, 1, &real, reply), GW_ERROR_ARGUMENT, "1 entries", "has 2");
    FAILS(gw_message_reply(forward, 2, (gw_tensor *[]){real, real}, reply), GW_ERROR_ARGUMENT,
          "entry 0 needs no gradient");
    FAILS(gw_message_reply(forward, 2, (gw_tensor *[]){NULL, half}, reply), GW_ERROR_ARGUMENT,
          "entry 1", "float16");
    FAILS(gw_message_reply(forward, 2, (gw_tensor *[]){NULL, longer}, reply), GW_ERROR_ARGUMENT,
          "entry 1", "[2]", "[3]");
    expect_message(reply, before);
    RELEASE(real, mask, half, longer, sparse, forward, reply, before);
}
