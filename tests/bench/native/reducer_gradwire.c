#include "reducer.h"

#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>

static gw_context *context;
static gw_group *world;
static gw_tensor *tensor;
static float *own_memory;

static void must(gw_status status) {
    if (status != GW_OK) {
        fprintf(stderr, "%s: %s\n", gw_status_name(status), gw_last_error());
        exit(1);
    }
}

float *reducer_open(int64_t count, bool shared, int *rank, int *ranks) {
    must(gw_context_create(NULL, &context));
    must(gw_context_world(context, &world));
    must(gw_group_rank(world, rank));
    must(gw_group_size(world, ranks));
    if (shared) {
        must(gw_tensor_create_shared(context, GW_FLOAT32, 1, &count, &tensor));
    } else {
        own_memory = malloc((size_t)count * sizeof(float));
        must(gw_tensor_wrap(own_memory, GW_FLOAT32, 1, &count, NULL, NULL, &tensor));
    }
    gw_tensor_info info = {.size = sizeof info};
    must(gw_tensor_describe(tensor, &info));
    return info.data;
}

void reducer_barrier(void) {
    must(gw_barrier(world, NULL));
}

void reducer_sum(void) {
    must(gw_all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, NULL));
}

void reducer_close(void) {
    must(gw_context_close(context));
    must(gw_release(tensor));
    must(gw_release(world));
    must(gw_release(context));
    free(own_memory);
}
