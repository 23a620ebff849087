/* Times AdamW on one fp32 tensor with two threads, and checks a sample of it in double. */
#include "must.h"
#include "support.h"

#include <math.h>

static float uniform(int stream, int64_t index) {
    return element(stream, index) / 32768 - 1;
}

/* Under a constant gradient g, the corrected moments are g and its square. */
static void check(const float *weights, int64_t count, long steps, const gw_rule_options *rule) {
    for (int64_t i = 0; i < count; i += 61) {
        double weight = uniform(0, i), gradient = uniform(1, i);
        for (long step = 0; step < steps; step++)
            weight -= rule->learning_rate *
                      (rule->weight_decay * weight + gradient / (fabs(gradient) + rule->epsilon));
        if (!(fabs(weights[i] - weight) < 1e-6 * (double)steps)) {
            fprintf(stderr, "weight %lld is %g, not %g\n", (long long)i, weights[i], weight);
            exit(1);
        }
    }
}

static gw_tensor *random_tensor(int stream, int64_t count) {
    gw_tensor *tensor;
    must(gw_tensor_create(GW_FLOAT32, 1, &count, &tensor));
    float *data = describe(tensor).data;
    for (int64_t i = 0; i < count; i++)
        data[i] = uniform(stream, i);
    return tensor;
}

int main(int argc, char **argv) {
    int64_t count = argc == 3 ? strtoll(argv[1], NULL, 10) : 0;
    long repeats = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || repeats < 1) {
        fprintf(stderr, "usage: adamw PARAMETERS REPEATS\n");
        return 2;
    }
    gw_context_options options;
    gw_rule_options rule;
    gw_context *context;
    gw_group *world;
    gw_parameters *parameters;
    gw_optimizer *optimizer;
    must(gw_context_options_init(&options, sizeof options));
    options.threads = 2;
    must(gw_context_create(&options, &context));
    must(gw_context_world(context, &world));
    gw_tensor *weights = random_tensor(0, count), *gradient = random_tensor(1, count);
    must(gw_parameters_create(world, &parameters));
    must(gw_parameters_add(parameters, "weights", weights, GW_DENSE, NULL));
    must(gw_parameters_commit(parameters));
    must(gw_parameters_set_gradients(parameters, 1, NULL, &gradient));
    must(gw_rule_options_init(&rule, sizeof rule, GW_ADAMW));
    must(gw_optimizer_create(parameters, NULL, &optimizer));
    must(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));

    double *seconds = zeros(repeats, sizeof *seconds);
    for (long i = -WARM_UP; i < repeats; i++) {
        double start = now();
        must(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
        if (i >= 0)
            seconds[i] = now() - start;
    }
    check(describe(weights).data, count, WARM_UP + repeats, &rule);
    print_samples(seconds, repeats);
    free(seconds);
    void *handles[] = {optimizer, parameters, gradient, weights, world, context};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
        must(gw_release(handles[i]));
    return 0;
}
