/* Work that is in the communicator's stream while no caller waits for it. */
#include "tests/gpu/transport/ways.h"

#include <unistd.h>

/* The way's stream then waits for the sum. */
static gw_tensor *start_sum(const test_way *way) {
    gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), way->card);
    gw_request *request;
    OK(gw_all_reduce(way->group, tensor, GW_SUM, GW_STREAM_NONE, &request));
    OK(gw_request_wait_stream(request, way->stream.handle));
    RELEASE(request);
    return tensor;
}

static void dawdle(void) {
    usleep(100000);
}

RANK_TEST(releasing_a_group_lets_its_kernels_finish, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!gpu_is_simulated("delay NCCL") || !way_open(self, true, &way))
        return;
    nccl_controls()->before_kernel = dawdle;
    gw_tensor *sum = start_sum(&way);
    RELEASE(way.group);
    gpu_finish(way.stream);
    EXPECT_GPU_DENSE(sum, VALUES(2));
    RELEASE(sum);
}

RANK_TEST(a_stream_behind_a_stalled_rank_is_set_free, .ranks = {2}, .shm_only = true,
          .timeout = 1) {
    test_way way;
    if (!gpu_is_simulated("stall NCCL") || !way_open(self, true, &way))
        return;
    nccl_controls()->stall_kernels = self->rank == 1;
    gw_tensor *sum = start_sum(&way);
    gpu_finish(way.stream);
    FAILS(gw_barrier(way.group, NULL), GW_ERROR_TIMEOUT, "waited 1 s for NCCL");
    RELEASE(sum, way.group);
}
