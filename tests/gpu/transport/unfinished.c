/* Work that is in the communicator's stream while no caller waits for it. This program sees
 * internals. */
#include "core/collective/collective.h"
#include "tests/gpu/transport/ways.h"

typedef struct {
    gwi_collective collective;
    gw_tensor *tensor;
    gwi_stream follower;
} queued_sum;

static gw_status queue_sum(gwi_collective *collective) {
    const queued_sum *self = (queued_sum *)collective;
    const gw_tensor *tensor = self->tensor;
    gwi_stream stream;
    GWI_TRY(gwi_ops_begin(collective->group, tensor->device, NULL, &stream));
    const gwi_operand operand = gwi_operand_of(collective->group, tensor->data, 1, sizeof(float));
    const gwi_op op = {.kind = GWI_ALL_REDUCE,
                       .device = tensor->device,
                       .operands = &operand,
                       .count = 1,
                       .arithmetic = {GW_FLOAT32, GW_SUM, 1}};
    GWI_TRY(gwi_op_run(collective->group, &op));
    return gwi_device_order(tensor->device, stream, self->follower);
}

/* The way's stream then waits for the sum. */
static gw_tensor *start_sum(const test_way *way) {
    static const gwi_phases phases = {NULL, NULL, queue_sum};
    queued_sum self = {.tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), way->card),
                       .follower = way->stream};
    gwi_collective_init(&self.collective, way->group, &phases, "a queued sum", 0, 0);
    OK(gwi_collective_submit(&self.collective, sizeof self, NULL, NULL, NULL));
    return self.tensor;
}

static void dawdle(void) {
    gwi_sleep(0.1);
}

RANK_TEST(releasing_a_group_lets_its_kernels_finish, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!gpu_is_simulated("delay NCCL") || !way_open(self, true, &way))
        return;
    nccl_controls()->before_kernel = dawdle;
    gw_tensor *sum = start_sum(&way);
    RELEASE(way.group);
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
    FAILS(gwi_group_status(way.group), GW_ERROR_TIMEOUT, "waited 1 s for NCCL");
    RELEASE(sum, way.group);
}
