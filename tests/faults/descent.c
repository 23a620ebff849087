#include "tests/faults/descent.h"

#include "tests/support/model.h"

enum { TABLE, HEIGHT = 9, ROW = 4, PERIOD = 7 };

static void add_parameters(test_descent *self, gw_context *context, int64_t length) {
    static const char *const names[] = {"table", "shared", "private"};
    self->weights[0] = tensor_zeros(GW_FLOAT32, INTS(HEIGHT, 1));
    OK(gw_tensor_create_shared(context, GW_FLOAT32, INTS(length), &self->weights[1]));
    self->weights[2] = tensor_zeros(GW_FLOAT32, INTS(length));
    for (int i = 0; i < DESCENT_PARAMETERS; i++) {
        if (i == TABLE)
            OK(gw_tensor_create_sparse(GW_FLOAT32, INTS(HEIGHT, 1), &self->gradients[i]));
        else
            self->gradients[i] = tensor_zeros(GW_FLOAT32, INTS(length));
        OK(gw_parameters_add(self->parameters, names[i], self->weights[i],
                             i == TABLE ? GW_SPARSE : GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(self->parameters));
}

static void add_optimizer(test_descent *self, bool shard) {
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    options.shard = shard;
    options.finite_check = GW_CHECK_ALWAYS;
    rule.learning_rate = 1;
    OK(gw_optimizer_create(self->parameters, &options, &self->optimizer));
    OK(gw_optimizer_add_group(self->optimizer, &rule, DESCENT_PARAMETERS, NULL, NULL));
}

test_descent descent_create(gw_context *context, gw_group *group, int64_t length, bool shard) {
    test_descent self = {.totals = tensor_zeros(GW_INT64, INTS(2))};
    OK(gw_group_rank(group, &self.rank));
    OK(gw_group_size(group, &self.ranks));
    OK(gw_parameters_create(group, &self.parameters));
    add_parameters(&self, context, length);
    gw_reducer_options options = reducer_defaults();
    options.divisor = GW_DIVIDE_BY_ONE;
    options.bucket_bytes = 4 * length;
    OK(gw_reducer_create(self.parameters, &options, &self.reducer));
    add_optimizer(&self, shard);
    OK(gw_checkpoint_create(group, &self.checkpoint));
    OK(gw_checkpoint_add_parameters(self.checkpoint, "", self.parameters));
    OK(gw_checkpoint_add_optimizer(self.checkpoint, "", self.optimizer));
    OK(gw_checkpoint_add_tensor(self.checkpoint, "totals", self.totals));
    return self;
}

void descent_free(test_descent *self) {
    RELEASE(self->checkpoint, self->optimizer, self->reducer, self->parameters, self->totals);
    release_all(DESCENT_PARAMETERS, (void *const *)self->weights);
    release_all(DESCENT_PARAMETERS, (void *const *)self->gradients);
}

/* Rank r's gradient is r + 1 times this. */
static float slope(int parameter, int64_t index) {
    return parameter == TABLE ? (float)(index == ROW) : (float)(1 + (index + parameter) % PERIOD);
}

gw_status descent_step(test_descent *self) {
    static const int64_t row = ROW;
    static float value;
    value = (float)(self->rank + 1);
    OK(gw_tensor_wrap_rows(self->gradients[TABLE], 1, &row, &value));
    for (int i = TABLE + 1; i < DESCENT_PARAMETERS; i++) {
        const gw_tensor_info info = tensor_info(self->gradients[i]);
        for (int64_t at = 0; at < info.elements; at++)
            ((float *)info.data)[at] = value * slope(i, at);
    }
    gw_status status =
        gw_reducer_submit(self->reducer, DESCENT_PARAMETERS, NULL, self->gradients, GW_STREAM_NONE);
    if (status == GW_OK)
        status = gw_reducer_finish(self->reducer, GW_STREAM_NONE, NULL);
    if (status == GW_OK)
        status = gw_optimizer_step(self->optimizer, GW_STREAM_NONE, NULL);
    int64_t *totals = tensor_data(self->totals);
    totals[0] += status == GW_OK;
    totals[1] += status == GW_OK ? self->ranks * (self->ranks + 1) / 2 : 0;
    return status;
}

int64_t descent_steps(const test_descent *self) {
    return *(int64_t *)tensor_data(self->totals);
}

void descent_check(const test_descent *self) {
    const float total = (float)tensor_get(self->totals, 1);
    for (int i = 0; i < DESCENT_PARAMETERS; i++) {
        const gw_tensor_info info = tensor_info(self->weights[i]);
        const float *weights = info.data;
        for (int64_t at = 0; at < info.elements; at++)
            if (weights[at] != -total * slope(i, at))
                EXPECT_EQUAL(weights[at], -total * slope(i, at));
    }
}
