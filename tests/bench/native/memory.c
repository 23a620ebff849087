/* Prints how much a rank's resident memory grows for an optimizer, or for a large all-reduce. */
#include "must.h"

#include <stdbool.h>
#include <string.h>

static const int64_t COUNT = 64 << 20;

static double resident_bytes(const char *kind) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    double bytes = 0;
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, kind, strlen(kind)) == 0)
            bytes = 1024 * strtod(line + strlen(kind), NULL);
    if (status)
        fclose(status);
    return bytes;
}

static gw_tensor *touched(gw_tensor *tensor) {
    const gw_tensor_info info = describe(tensor);
    memset(info.data, 0x3c, (size_t)COUNT * (info.dtype == GW_FLOAT32 ? 4 : 2));
    return tensor;
}

static double staging_mebibytes(gw_group *world) {
    gw_tensor *tensor;
    must(gw_tensor_create(GW_FLOAT32, 1, &COUNT, &tensor));
    touched(tensor);
    const double before = resident_bytes("VmRSS:");
    must(gw_all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, NULL));
    return (resident_bytes("VmRSS:") - before) / (1 << 20);
}

/* Weights and gradients lie in shared memory, so private memory grows by the state alone. */
static double state_bytes_a_weight(gw_context *context, gw_group *world, gw_dtype dtype,
                                   bool shard) {
    gw_tensor *weights, *gradient;
    gw_parameters *list;
    gw_reducer *reducer;
    must(gw_tensor_create_shared(context, dtype, 1, &COUNT, &weights));
    must(gw_parameters_create(world, &list));
    must(gw_parameters_add(list, "weights", touched(weights), GW_DENSE, NULL));
    must(gw_parameters_commit(list));
    must(gw_reducer_create(list, NULL, &reducer));
    must(gw_reducer_buffer(reducer, 0, &gradient));

    const double before = resident_bytes("RssAnon:");
    gw_optimizer *optimizer;
    gw_optimizer_options options;
    gw_rule_options rule;
    must(gw_optimizer_options_init(&options, sizeof options));
    must(gw_rule_options_init(&rule, sizeof rule, GW_ADAMW));
    options.shard = shard;
    must(gw_optimizer_create(list, &options, &optimizer));
    must(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
    for (int step = 0; step < 2; step++) {
        touched(gradient);
        must(gw_reducer_submit(reducer, 1, NULL, NULL, GW_STREAM_NONE));
        must(gw_reducer_finish(reducer, GW_STREAM_NONE, NULL));
        must(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    }
    return (resident_bytes("RssAnon:") - before) / (double)COUNT;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: memory staging|adam_fp32|adam_bf16|adam_bf16_sharded\n");
        return 2;
    }
    gw_context *context;
    gw_group *world;
    int32_t rank;
    must(gw_context_create(NULL, &context));
    must(gw_context_world(context, &world));
    must(gw_group_rank(world, &rank));
    const double grown =
        strcmp(argv[1], "staging") == 0
            ? staging_mebibytes(world)
            : state_bytes_a_weight(context, world,
                                   strstr(argv[1], "bf16") ? GW_BFLOAT16 : GW_FLOAT32,
                                   strstr(argv[1], "sharded"));
    must(gw_context_close(context));
    if (rank == 0)
        printf("resident: %g\n", grown);
    return 0;
}
