/*
 * Times AdamW on one tensor with two threads, and checks a sample of it in double. In bf16 a step
 * also takes the norm, checks, clips and keeps an fp32 master.
 */
#include "must.h"
#include "support.h"

#include <math.h>
#include <string.h>

/* Exact in `dtype`. */
static float uniform(gw_dtype dtype, int stream, int64_t index) {
    const float value = element(stream, index) / 32768 - 1;
    return dtype == GW_FLOAT32 ? value : roundf(value * 256) / 256;
}

static double clip_to_one(gw_dtype dtype, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)uniform(dtype, 1, i) * uniform(dtype, 1, i);
    return fmin(1, 1 / sqrt(squares));
}

/* Under a constant gradient g, the corrected moments are g and its square. */
static void check(gw_dtype dtype, const float *weights, int64_t count, long steps,
                  const gw_rule_options *rule) {
    const double clip = dtype == GW_FLOAT32 ? 1 : clip_to_one(dtype, count);
    for (int64_t i = 0; i < count; i += 61) {
        double weight = uniform(dtype, 0, i), gradient = clip * uniform(dtype, 1, i);
        for (long step = 0; step < steps; step++)
            weight -= rule->learning_rate *
                      (rule->weight_decay * weight + gradient / (fabs(gradient) + rule->epsilon));
        if (!(fabs(weights[i] - weight) < 1e-6 * (double)steps)) {
            fprintf(stderr, "weight %lld is %g, not %g\n", (long long)i, weights[i], weight);
            exit(1);
        }
    }
}

static gw_tensor *random_tensor(gw_dtype dtype, int stream, int64_t count) {
    gw_tensor *tensor;
    must(gw_tensor_create(dtype, 1, &count, &tensor));
    void *data = describe(tensor).data;
    for (int64_t i = 0; i < count; i++) {
        const union {
            float value;
            uint32_t bits;
        } drawn = {uniform(dtype, stream, i)};
        if (dtype == GW_FLOAT32)
            ((float *)data)[i] = drawn.value;
        else
            ((uint16_t *)data)[i] = (uint16_t)(drawn.bits >> 16);
    }
    return tensor;
}

int main(int argc, char **argv) {
    int64_t count = argc == 4 ? strtoll(argv[2], NULL, 10) : 0;
    long repeats = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    if (count < 1 || repeats < 1) {
        fprintf(stderr, "usage: adamw fp32|bf16 PARAMETERS REPEATS\n");
        return 2;
    }
    const gw_dtype dtype = strcmp(argv[1], "bf16") == 0 ? GW_BFLOAT16 : GW_FLOAT32;
    gw_context_options options;
    gw_optimizer_options step_options;
    gw_rule_options rule;
    gw_context *context;
    gw_group *world;
    gw_parameters *parameters;
    gw_optimizer *optimizer;
    must(gw_context_options_init(&options, sizeof options));
    options.threads = 2;
    must(gw_context_create(&options, &context));
    must(gw_context_world(context, &world));
    gw_tensor *weights = random_tensor(dtype, 0, count), *gradient = random_tensor(dtype, 1, count);
    must(gw_parameters_create(world, &parameters));
    must(gw_parameters_add(parameters, "weights", weights, GW_DENSE, NULL));
    must(gw_parameters_commit(parameters));
    must(gw_parameters_set_gradients(parameters, 1, NULL, &gradient));
    must(gw_rule_options_init(&rule, sizeof rule, GW_ADAMW));
    must(gw_optimizer_options_init(&step_options, sizeof step_options));
    step_options.max_gradient_norm = dtype == GW_BFLOAT16;
    must(gw_optimizer_create(parameters, &step_options, &optimizer));
    must(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));

    double *seconds = zeros(repeats, sizeof *seconds);
    for (long i = -WARM_UP; i < repeats; i++) {
        double start = now();
        must(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
        if (i >= 0)
            seconds[i] = now() - start;
    }
    gw_tensor *master = NULL;
    if (dtype == GW_BFLOAT16)
        must(gw_optimizer_state(optimizer, 0, "master", &master));
    check(dtype, describe(master ? master : weights).data, count, WARM_UP + repeats, &rule);
    print_samples(seconds, repeats);
    free(seconds);
    void *handles[] = {master, optimizer, parameters, gradient, weights, world, context};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
        must(gw_release(handles[i]));
    return 0;
}
