/* The optimizer steps that gradwire bench times. `output` is the weights, `input` the gradient. */
#include "cli/bench/workload.h"

#include <math.h>
#include <string.h>

static const double learning_rate = 1e-3;
enum { REDUCER = 1, SHARDS = 2 }; /* what a step needs */

/* Every third gradient is negative. Under a constant gradient Adam moves by the rate each step. */
static float direction(int64_t index) {
    return index % 3 ? 1 : -1;
}

static float element(const gw_tensor_info *tensor, int64_t index) {
    if (tensor->dtype == GW_FLOAT32)
        return ((const float *)tensor->data)[index];
    const uint32_t bits = (uint32_t)((const uint16_t *)tensor->data)[index] << 16;
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static void refill(trial *t) {
    enum { BFLOAT_ONE = 0x3f80, BFLOAT_MINUS_ONE = 0xbf80 };
    const gw_tensor_info gradient = describe(t->input);
    for (int64_t i = 0; i < t->elements; i++)
        if (gradient.dtype == GW_FLOAT32)
            ((float *)gradient.data)[i] = direction(i);
        else
            ((uint16_t *)gradient.data)[i] = direction(i) > 0 ? BFLOAT_ONE : BFLOAT_MINUS_ONE;
}

static int64_t count_wrong(const trial *t) {
    const gw_tensor_info weights = describe(t->output);
    const double distance = learning_rate * (double)t->runs;
    int64_t wrong = 0;
    for (int64_t i = 0; i < t->elements; i++)
        wrong += !(fabs(element(&weights, i) + direction(i) * distance) < distance / 100);
    return wrong;
}

static gw_status prepare(trial *t) {
    const gw_dtype dtype = t->work->dtype;
    TRY(gw_tensor_create_shared(t->context, dtype, 1, &t->elements, &t->output));
    TRY(gw_parameters_create(t->world, &t->parameters));
    TRY(gw_parameters_add(t->parameters, "weights", t->output, GW_DENSE, NULL));
    TRY(gw_parameters_commit(t->parameters));
    if (t->work->needs & REDUCER) {
        TRY(gw_reducer_create(t->parameters, NULL, &t->reducer));
        TRY(gw_reducer_buffer(t->reducer, 0, &t->input));
    } else {
        TRY(gw_tensor_create(dtype, 1, &t->elements, &t->input));
        TRY(gw_parameters_set_gradients(t->parameters, 1, NULL, &t->input));
    }
    gw_optimizer_options options;
    TRY(gw_optimizer_options_init(&options, sizeof options));
    options.shard = (t->work->needs & SHARDS) != 0;
    options.max_gradient_norm = dtype == GW_BFLOAT16;
    TRY(gw_optimizer_create(t->parameters, &options, &t->optimizer));
    gw_rule_options rule;
    TRY(gw_rule_options_init(&rule, sizeof rule, GW_ADAMW));
    rule.learning_rate = learning_rate;
    rule.weight_decay = 0;
    return gw_optimizer_add_group(t->optimizer, &rule, 1, NULL, NULL);
}

static gw_status step(trial *t) {
    if (t->reducer) {
        TRY(gw_reducer_submit(t->reducer, 1, NULL, NULL, GW_STREAM_NONE));
        TRY(gw_reducer_finish(t->reducer, GW_STREAM_NONE, NULL));
    }
    return gw_optimizer_step(t->optimizer, GW_STREAM_NONE, NULL);
}

const workload step_workloads[] = {
    {"adamw", "the update alone, on each rank; the size is that of the weights", GW_FLOAT32, 0, 0,
     prepare, refill, step, count_wrong, NULL},
    {"step", "averaging, then AdamW", GW_FLOAT32, 2, REDUCER, prepare, refill, step, count_wrong,
     NULL},
    {"step_sharded", "the same with sharded state", GW_FLOAT32, 2, REDUCER | SHARDS, prepare,
     refill, step, count_wrong, NULL},
    {"step_sharded_bf16", "the same with bf16 weights, a finite check and clipping", GW_BFLOAT16, 2,
     REDUCER | SHARDS, prepare, refill, step, count_wrong, NULL},
    {0},
};
