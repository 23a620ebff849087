/* Runs the C that the manual shows, on two ranks. extract.sh writes the includes. */
#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, gw_last_error());           \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define MUST(call) EXPECT((call) == GW_OK)

static gw_tensor *wrapped(void *data, gw_dtype dtype) {
    gw_tensor *tensor;
    MUST(gw_tensor_wrap(data, dtype, 1, (int64_t[]){1}, NULL, NULL, &tensor));
    return tensor;
}

/* Returns the norm of the ranks' mean gradient. */
static double step(gw_reducer *reducer, gw_optimizer *optimizer, float gradient) {
    gradient *= 65536;
    gw_tensor *given = wrapped(&gradient, GW_FLOAT32);
    gw_step_report report = {.size = sizeof report};
    MUST(gw_reducer_submit(reducer, 1, NULL, &given, GW_STREAM_NONE));
    MUST(gw_reducer_finish(reducer, GW_STREAM_NONE, NULL));
    MUST(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    MUST(gw_optimizer_report(optimizer, &report));
    return report.gradient_norm;
}

static void train_save_and_load(gw_group *world, int32_t rank) {
    float weight = 1, mean = 5;
    const int32_t count = 1;
    const char *epoch = NULL;
    gw_tensor *running_mean = wrapped(&mean, GW_FLOAT32);
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer = NULL;
    MUST(gw_parameters_create(world, &parameters));
    MUST(gw_parameters_add(parameters, "w", wrapped(&weight, GW_FLOAT32), GW_DENSE, NULL));
    MUST(gw_parameters_commit(parameters));
    MUST(gw_reducer_create(parameters, NULL, &reducer));
#include "optimizers.inc"
    EXPECT(step(reducer, optimizer, rank ? 9 : -1) == 4);
    EXPECT(step(reducer, optimizer, rank ? -3 : 2) == 0.5);
    /* AdamW's weight after gradients of 1 and -0.5. Without the clip it would be 0.99841. */
    const float stepped = weight;
    EXPECT(stepped > 0.998713 && stepped < 0.998715);
#include "checkpoints.inc"
    EXPECT(epoch && strcmp(epoch, "3") == 0);
    weight = mean = 0;
    MUST(gw_checkpoint_load(checkpoint, "run/latest"));
    EXPECT(weight == stepped && mean == 5);
}

static float value_of(gw_tensor *tensor) {
    gw_tensor_info info = {.size = sizeof info};
    MUST(gw_tensor_describe(tensor, &info));
    return *(const float *)info.data;
}

static void pass_a_tuple(gw_group *pipeline, int32_t peer) {
    gw_tensor *hidden = wrapped((float[]){2}, GW_FLOAT32), *mask = wrapped((char[]){1}, GW_BOOL);
    gw_tensor *hidden_gradient = wrapped((float[]){3}, GW_FLOAT32);
    gw_message *output, *gradients, *input, *reply;
    gw_message **messages[] = {&output, &gradients, &input, &reply};
    gw_channel *channel = NULL;
    gw_request *sent = NULL, *received = NULL;
    gw_entry_flags flags = 0;
    for (int i = 0; i < 4; i++)
        MUST(gw_message_create(messages[i]));
#include "pipelines-1.inc"
    if (peer == 1) {
#include "pipelines-2.inc"
        MUST(gw_request_wait(sent, GW_UNTIL_DONE));
        MUST(gw_request_wait(received, GW_UNTIL_DONE));
        MUST(gw_message_get(gradients, 0, &hidden_gradient, &flags));
        EXPECT(value_of(hidden_gradient) == 3);
    } else {
#include "pipelines-3.inc"
        EXPECT(value_of(hidden) == 2 && flags == GW_NEEDS_GRADIENT);
    }
}

int main(void) {
    gw_context *context;
    gw_group *world;
    int32_t rank;
    MUST(gw_context_create(NULL, &context));
    MUST(gw_context_world(context, &world));
    MUST(gw_group_rank(world, &rank));
    train_save_and_load(world, rank);
    pass_a_tuple(world, 1 - rank);
    MUST(gw_context_close(context));
    return 0;
}
