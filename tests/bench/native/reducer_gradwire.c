#include "must.h"
#include "reducer.h"

static gw_context *context;
static gw_group *world;
static gw_tensor *tensor;
static float *own_memory;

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
    return describe(tensor).data;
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
