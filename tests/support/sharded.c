#include "tests/support/sharded.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    gw_dtype dtype;
    int64_t shape[2];
    bool transposed;
} form;

/* Even and uneven shards, ranks with none, and tensors on either side of each size threshold. */
static const form forms[SHARDED_TENSORS] = {
    {GW_FLOAT32, {384, 256}, false}, {GW_FLOAT32, {1, 5}, false},    {GW_BFLOAT16, {301, 67}, true},
    {GW_FLOAT64, {0, 3}, false},     {GW_FLOAT64, {9001, 1}, false}, {GW_FLOAT16, {70, 128}, false},
    {GW_FLOAT32, {131, 1001}, true}, {GW_BFLOAT16, {1, 1}, false},   {GW_FLOAT32, {3000, 1}, false},
    {GW_FLOAT32, {7, 3}, false}};

static int64_t elements_of(int index) {
    return forms[index].shape[0] * forms[index].shape[1];
}

static const int64_t *strides_of(int index, int64_t *strides) {
    strides[0] = 1;
    strides[1] = forms[index].shape[0];
    return forms[index].transposed ? strides : NULL;
}

/* A power of two or its negative, so products stay exact. It has no period that a shard has. */
static double pattern(int64_t i) {
    return (i % 7 < 3 ? -1 : 1) * (i % 1009 < 500 ? 1 : 2);
}

gw_sharding_options sharding_defaults(void) {
    gw_sharding_options options;
    OK(gw_sharding_options_init(&options, sizeof options));
    return options;
}

static void add_optimizer(sharded_model *self, bool offloads_state) {
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    options.shard = 1;
    options.offload = offloads_state;
    rule.learning_rate = 1;
    OK(gw_optimizer_create(self->list, &options, &self->optimizer));
    OK(gw_optimizer_add_group(self->optimizer, &rule, SHARDED_TENSORS, NULL, NULL));
}

sharded_model sharded_create(gw_group *group, gw_sharding_options options, bool offloads_state,
                             gw_stream stream) {
    sharded_model self = {.group = group, .options = options, .stream = stream};
    char name[32];
    OK(gw_group_rank(group, &self.rank));
    OK(gw_group_size(group, &self.ranks));
    OK(gw_sharding_create(group, &options, &self.sharding));
    for (int i = 0; i < SHARDED_TENSORS; i++) {
        snprintf(name, sizeof name, "layer %d", i / 2);
        if (i % 2 == 0)
            OK(gw_sharding_add_unit(self.sharding, name, NULL));
        OK(gw_sharding_add_tensor(self.sharding, forms[i].dtype, 2, forms[i].shape,
                                  strides_of(i, (int64_t[2]){0}), NULL));
    }
    OK(gw_sharding_commit(self.sharding));
    OK(gw_parameters_create(group, &self.list));
    for (int i = 0; i < SHARDED_TENSORS; i++) {
        snprintf(name, sizeof name, "tensor %d", i);
        OK(gw_parameters_add_sharded(self.list, name, self.sharding, i, GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(self.list));
    OK(gw_accumulator_create(self.list, SHARDED_TENSORS, NULL, &self.accumulator));
    add_optimizer(&self, offloads_state);
    return self;
}

void sharded_free(sharded_model *self) {
    RELEASE(self->optimizer, self->accumulator, self->list, self->sharding);
}

static void release_owner(void *owner) {
    RELEASE(owner);
}

/* A view of `owner`'s memory, which then lives as long as the view. */
static gw_tensor *view_of(gw_tensor *owner, int dimensions, const int64_t *shape,
                          const int64_t *strides) {
    const gw_tensor_info info = tensor_info(owner);
    gw_wrap_options options;
    gw_tensor *view;
    OK(gw_wrap_options_init(&options, sizeof options));
    options.device = info.device;
    options.device_index = info.device_index;
    options.deleter = release_owner;
    options.deleter_user = owner;
    OK(gw_tensor_wrap(info.data, info.dtype, dimensions, shape, strides, &options, &view));
    return view;
}

/* In storage order. */
static gw_tensor *flat_values(const sharded_model *self, int index, double value) {
    const int64_t elements = elements_of(index);
    gw_tensor *values = tensor_zeros(forms[index].dtype, INTS(elements)), *placed;
    void *data = tensor_data(values);
    for (int64_t i = 0; i < elements; i++)
        element_set(forms[index].dtype, data, i, value * pattern(i));
    if (self->options.device == GW_DEVICE_CPU)
        return values;
    OK(gw_tensor_create_on(GW_DEVICE_CUDA, self->options.device_index, GW_DENSE, forms[index].dtype,
                           INTS(elements), &placed));
    OK(gw_tensor_copy(values, placed, GW_STREAM_NONE));
    RELEASE(values);
    return placed;
}

gw_tensor *sharded_values(const sharded_model *self, int index, double value) {
    return view_of(flat_values(self, index, value), 2, forms[index].shape,
                   strides_of(index, (int64_t[2]){0}));
}

static gw_tensor *flat_weights(sharded_model *self, int index) {
    gw_tensor *weights;
    OK(gw_sharding_weights(self->sharding, index, &weights));
    return view_of(weights, INTS(elements_of(index)), NULL);
}

void sharded_expect_unit(sharded_model *self, int unit) {
    OK(gw_sharding_gather(self->sharding, unit, self->stream));
    for (int index = 2 * unit; index < 2 * unit + 2; index++) {
        gw_tensor *weights = flat_weights(self, index),
                  *copy = tensor_zeros(forms[index].dtype, INTS(elements_of(index)));
        OK(gw_tensor_copy(weights, copy, self->stream));
        const void *data = tensor_data(copy);
        int64_t same = 0;
        for (int64_t i = 0; i < elements_of(index); i++)
            same += element_get(forms[index].dtype, data, i) == self->weights[index] * pattern(i);
        EXPECT_THAT(same == elements_of(index), "only %ld elements of tensor %d are right",
                    (long)same, index);
        RELEASE(weights, copy);
    }
    OK(gw_sharding_drop(self->sharding, unit, self->stream));
}

void sharded_write(sharded_model *self, int32_t index, int root, double value) {
    OK(gw_sharding_gather(self->sharding, index / 2, self->stream));
    gw_tensor *weights = flat_weights(self, index),
              *values = flat_values(self, index, self->rank == root ? value : 99);
    OK(gw_tensor_copy(values, weights, self->stream));
    OK(gw_sharding_commit_writes(self->sharding, 1, &index, root, self->stream));
    OK(gw_sharding_drop(self->sharding, index / 2, self->stream));
    RELEASE(weights, values);
    if (root >= 0)
        self->weights[index] = value;
}

void sharded_step(sharded_model *self) {
    gw_step_report report = {.size = sizeof report};
    OK(gw_accumulator_finish(self->accumulator, self->stream));
    OK(gw_optimizer_step(self->optimizer, self->stream, NULL));
    OK(gw_optimizer_report(self->optimizer, &report));
    double squares = 0;
    for (int index = 0; index < SHARDED_TENSORS; index++) {
        self->weights[index] -= self->gradients[index];
        for (int64_t i = 0; i < elements_of(index); i++)
            squares += self->gradients[index] * pattern(i) * self->gradients[index] * pattern(i);
    }
    EXPECT_NEAR(report.gradient_norm, sqrt(squares), 1e-6 * sqrt(squares));
}

/* Every rank draws every rank's terms. They are multiples of the ranks, so averages are exact. */
static void make_pass(sharded_model *self, uint64_t *state) {
    for (int unit = 0; unit < SHARDED_UNITS; unit++)
        sharded_expect_unit(self, unit);
    for (int index = SHARDED_TENSORS - 1; index >= 0; index--) {
        if (index % 2)
            sharded_expect_unit(self, index / 2);
        for (int rank = 0; rank < self->ranks; rank++) {
            const double term = (double)random_below(state, 3) - 1;
            if (random_below(state, 2))
                continue;
            self->gradients[index] += term;
            if (rank != self->rank)
                continue;
            gw_tensor *gradient = sharded_values(self, index, term * self->ranks);
            OK(gw_accumulator_add(self->accumulator, index, gradient));
            RELEASE(gradient);
        }
        if (index % 2 == 0 && random_below(state, 4))
            OK(gw_accumulator_flush(self->accumulator, self->stream));
    }
    OK(gw_accumulator_end_pass(self->accumulator, self->stream));
}

void sharded_train(sharded_model *self, uint64_t seed, int windows) {
    for (int window = 0; window < windows; window++) {
        expect_note("window %d", window);
        for (int32_t index = 0; index < SHARDED_TENSORS; index++) {
            if (random_below(&seed, 4) == 0)
                continue;
            OK(gw_accumulator_clear(self->accumulator, 1, &index));
            self->gradients[index] = 0;
        }
        for (uint64_t passes = 1 + random_below(&seed, 2); passes; passes--) {
            make_pass(self, &seed);
            if (random_below(&seed, 3) == 0)
                OK(gw_accumulator_finish(self->accumulator, self->stream));
        }
        sharded_step(self);
        const int32_t index = (int32_t)random_below(&seed, SHARDED_TENSORS);
        const int root = (int)random_below(&seed, self->ranks + 1) - 1;
        sharded_write(self, index, root, window);
    }
    for (int unit = 0; unit < SHARDED_UNITS; unit++)
        sharded_expect_unit(self, unit);
}
