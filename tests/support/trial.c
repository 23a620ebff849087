#include "tests/support/trial.h"

#include "tests/support/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 128, GUARD = 0xa5, UNWRITTEN = 0x5a };

trial_plan trial_random(uint64_t seed, int64_t most) {
    trial_plan plan = {.seed = seed};
    plan.operation = (trial_operation)random_below(&seed, OPERATIONS);
    plan.dtype = GW_FLOAT64 + (gw_dtype)random_below(&seed, GW_BOOL);
    plan.reduction = GW_SUM + (gw_reduction)random_below(&seed, GW_MAX);
    if (plan.reduction == GW_MEAN && !dtype_is_float(plan.dtype))
        plan.dtype = GW_FLOAT32;
    const int64_t scale = most >> 2 * random_below(&seed, 6);
    plan.count = random_below(&seed, scale + 1);
    plan.uneven = random_below(&seed, 2);
    plan.in_place = random_below(&seed, 2);
    plan.memory = (trial_memory)random_below(&seed, MEMORIES);
    return plan;
}

static void note(const trial *self) {
    static const char *const names[] = {"all-reduce", "reduce-scatter", "all-gather", "all-to-all",
                                        "broadcast"};
    const trial_plan *plan = &self->plan;
    expect_note("%s, dtype %d, reduction %d, count %" PRId64 "%s%s, memory %d, seed %" PRIu64,
                names[plan->operation], plan->dtype, plan->reduction, plan->count,
                plan->uneven ? ", uneven" : "", plan->in_place ? ", in place" : "", plan->memory,
                plan->seed);
}

static size_t bytes_of(const trial *self, int64_t count) {
    return (size_t)count * dtype_bytes(self->plan.dtype);
}

/* How many elements go from one rank to another. */
static int64_t part(const trial *self, int from, int to) {
    const trial_plan *plan = &self->plan;
    if (!plan->uneven)
        return plan->count;
    uint64_t state = mix(plan->seed, (uint64_t)(plan->operation == REDUCE_SCATTER ? 0 : from));
    state = mix(state, (uint64_t)(plan->operation == ALL_GATHER ? 0 : to));
    return random_below(&state, 3) ? random_below(&state, plan->count + 1) : 0;
}

static int64_t sum_of(const int64_t *counts, int ranks) {
    int64_t sum = 0;
    for (int i = 0; i < ranks; i++)
        sum += counts[i];
    return sum;
}

static int root_of(const trial *self) {
    return (int)(self->plan.seed % (uint64_t)self->ranks);
}

static trial_buffer wrap(const trial *self, char *data, int64_t count) {
    trial_buffer buffer = {.data = data, .count = count};
    OK(gw_tensor_wrap(data, self->plan.dtype, 1, &count, NULL, NULL, &buffer.tensor));
    return buffer;
}

static trial_buffer allocate(const trial *self, gw_context *context, int64_t count) {
    trial_memory memory = self->plan.memory;
    if (memory == MEMORY_MIXED)
        memory = (trial_memory)((self->plan.seed + (uint64_t)self->rank) % MEMORY_MIXED);
    trial_buffer buffer = {.count = count};
    if (memory == MEMORY_WRAPPED) {
        const size_t bytes = bytes_of(self, count + 1) + GUARD_BYTES + GUARD_BYTES;
        char *guarded = memset(test_allocate(1, bytes), GUARD, bytes);
        buffer = wrap(self, guarded + GUARD_BYTES + bytes_of(self, 1), count);
        buffer.guarded = guarded;
    } else {
        OK(memory == MEMORY_SHARED
               ? gw_tensor_create_shared(context, self->plan.dtype, 1, &count, &buffer.tensor)
               : gw_tensor_create(self->plan.dtype, 1, &count, &buffer.tensor));
        buffer.data = tensor_data(buffer.tensor);
    }
    if (count)
        memset(buffer.data, UNWRITTEN, bytes_of(self, count));
    return buffer;
}

/* This rank's part of `whole`, or as much memory elsewhere. */
static trial_buffer own_part(const trial *self, gw_context *context, const trial_buffer *whole,
                             const int64_t *counts) {
    if (!self->plan.in_place || !whole->data)
        return allocate(self, context, counts[self->rank]);
    return wrap(self, whole->data + bytes_of(self, sum_of(counts, self->rank)), counts[self->rank]);
}

void trial_prepare(trial *self, gw_context *context, gw_group *group, trial_plan plan) {
    *self = (trial){.plan = plan, .group = group};
    note(self);
    OK(gw_group_rank(group, &self->rank));
    OK(gw_group_size(group, &self->ranks));
    for (int other = 0; other < self->ranks; other++) {
        self->input_counts[other] = part(self, self->rank, other);
        self->output_counts[other] = part(self, other, self->rank);
    }
    const int64_t sent = sum_of(self->input_counts, self->ranks);
    const int64_t received = sum_of(self->output_counts, self->ranks);
    switch (plan.operation) {
    case REDUCE_SCATTER:
        self->input = allocate(self, context, sent);
        self->output = own_part(self, context, &self->input, self->input_counts);
        break;
    case ALL_GATHER:
        self->output = allocate(self, context, received);
        self->input = own_part(self, context, &self->output, self->output_counts);
        break;
    case ALL_TO_ALL:
        self->input = allocate(self, context, sent);
        self->output = allocate(self, context, received);
        break;
    default:
        self->output = allocate(self, context, plan.count);
    }
    const trial_buffer *source = self->input.tensor ? &self->input : &self->output;
    pattern_fill(plan.dtype, plan.seed, self->rank, 0, source->count, source->data);
}

gw_status trial_start(trial *self, gw_request **request) {
    const trial_plan *plan = &self->plan;
    gw_tensor *input = self->input.tensor, *output = self->output.tensor;
    const int32_t ranks = plan->uneven ? self->ranks : 0;
    const int64_t *sent = ranks ? self->input_counts : NULL;
    const int64_t *received = ranks ? self->output_counts : NULL;
    note(self);
    switch (plan->operation) {
    case ALL_REDUCE:
        return gw_all_reduce(self->group, output, plan->reduction, GW_STREAM_NONE, request);
    case REDUCE_SCATTER:
        return gw_reduce_scatter(self->group, input, output, plan->reduction, ranks, sent,
                                 GW_STREAM_NONE, request);
    case ALL_GATHER:
        return gw_all_gather(self->group, input, output, ranks, received, GW_STREAM_NONE, request);
    case ALL_TO_ALL:
        return gw_all_to_all(self->group, input, output, ranks, sent, received, GW_STREAM_NONE,
                             request);
    default:
        return gw_broadcast(self->group, output, root_of(self), GW_STREAM_NONE, request);
    }
}

static void work_out_output(const trial *self, char *out) {
    const trial_plan *plan = &self->plan;
    if (plan->operation == BROADCAST) {
        pattern_fill(plan->dtype, plan->seed, root_of(self), 0, plan->count, out);
    } else if (plan->operation == ALL_REDUCE || plan->operation == REDUCE_SCATTER) {
        const int before = plan->operation == REDUCE_SCATTER ? self->rank : 0;
        pattern_reduce(plan->dtype, plan->seed, self->ranks, plan->reduction,
                       sum_of(self->input_counts, before), self->output.count, out);
    } else {
        for (int from = 0; from < self->ranks; from++) {
            int64_t first = 0;
            for (int to = 0; plan->operation == ALL_TO_ALL && to < self->rank; to++)
                first += part(self, from, to);
            pattern_fill(plan->dtype, plan->seed, from, first, self->output_counts[from], out);
            out += bytes_of(self, self->output_counts[from]);
        }
    }
}

void trial_check(trial *self) {
    const trial_plan *plan = &self->plan;
    note(self);
    char *wanted = test_allocate(self->input.count + self->output.count, bytes_of(self, 1));
    work_out_output(self, wanted);
    EXPECT_BITS(plan->dtype, self->output.data, wanted, self->output.count);
    if (!(plan->in_place && plan->operation == REDUCE_SCATTER)) {
        pattern_fill(plan->dtype, plan->seed, self->rank, 0, self->input.count, wanted);
        EXPECT_BITS(plan->dtype, self->input.data, wanted, self->input.count);
    }
    free(wanted);
    trial_free(self);
}

static void free_buffer(const trial *self, const trial_buffer *buffer) {
    OK(gw_release(buffer->tensor));
    if (!buffer->guarded)
        return;
    char guard[GUARD_BYTES];
    memset(guard, GUARD, sizeof guard);
    EXPECT_BITS(GW_UINT8, buffer->data - GUARD_BYTES, guard, GUARD_BYTES);
    EXPECT_BITS(GW_UINT8, buffer->data + bytes_of(self, buffer->count), guard, GUARD_BYTES);
    free(buffer->guarded);
}

void trial_free(trial *self) {
    free_buffer(self, &self->input);
    free_buffer(self, &self->output);
}

void trial_run(gw_context *context, gw_group *group, trial_plan plan) {
    trial self;
    trial_prepare(&self, context, group, plan);
    OK(trial_start(&self, NULL));
    trial_check(&self);
}
