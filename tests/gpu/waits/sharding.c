/* Fully sharded weights and gradients on GPUs. */
#include "tests/gpu/waits/support.h"
#include "tests/support/sharded.h"

static sharded_model model_on(const test_way *way, int ranks, bool weights_off, bool state_off) {
    gw_sharding_options options = sharding_defaults();
    options.device = GW_DEVICE_CUDA;
    options.device_index = way->card;
    options.ranks = ranks;
    options.offload = weights_off;
    return sharded_create(way->group, options, state_off, way->stream.handle);
}

static void train_each_layout(const test_way *way) {
    for (int offloaded = 0; offloaded < 3; offloaded++) {
        const int ranks = way->self->ranks == 4 ? 2 : 0;
        sharded_model model = model_on(way, ranks, offloaded == 1, offloaded == 2);
        sharded_train(&model, 11 + (uint64_t)offloaded, 3);
        sharded_free(&model);
    }
}

RANK_TEST(fully_sharded_weights_follow_one_process, .ranks = {1, 2, 3, 4}, .shm_only = true) {
    each_way(self, train_each_layout);
}

static void part_ways(const test_way *way) {
    sharded_model model = model_on(way, 0, false, false);
    FAILS(gw_sharding_gather(model.sharding, way->self->rank, model.stream), GW_ERROR_MISMATCH,
          "for \"layer 0\"", "for \"layer 1\"");
    sharded_free(&model);
}

RANK_TEST(gpus_that_gather_different_units_launch_nothing, .ranks = {2}, .shm_only = true) {
    each_way(self, part_ways);
}

/* It reads nothing, so only the library could make the host wait. */
static void step_blindly(sharded_model *model, gw_tensor *const *gradients) {
    for (int at = 0; at < 2 * SHARDED_UNITS; at++) {
        const int unit = at < SHARDED_UNITS ? at : 2 * SHARDED_UNITS - 1 - at;
        OK(gw_sharding_gather(model->sharding, unit, model->stream));
        OK(gw_sharding_drop(model->sharding, unit, model->stream));
        if (at < SHARDED_UNITS)
            continue;
        OK(gw_accumulator_add(model->accumulator, 2 * unit, gradients[unit]));
        OK(gw_accumulator_flush(model->accumulator, model->stream));
        model->weights[2L * unit] -= 1;
    }
    OK(gw_accumulator_end_pass(model->accumulator, model->stream));
    OK(gw_accumulator_finish(model->accumulator, model->stream));
    OK(gw_optimizer_step(model->optimizer, model->stream, NULL));
    OK(gw_accumulator_clear(model->accumulator, SHARDED_TENSORS, NULL));
}

RANK_TEST(a_steady_fully_sharded_step_only_queues_work, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    sharded_model model = model_on(&way, 0, false, false);
    gw_tensor *gradients[SHARDED_UNITS];
    for (int unit = 0; unit < SHARDED_UNITS; unit++)
        gradients[unit] = sharded_values(&model, 2 * unit, 1);
    for (int step = 0; step < 3; step++)
        step_blindly(&model, gradients);
    gpu_finish(way.stream);
    const test_device_counts before = gpu_controls()->counts();
    const int threads = threads_started(), kernels = nccl_controls()->kernels;
    gpu_delay(way.stream, 0.2);
    step_blindly(&model, gradients);
    const test_device_counts after = gpu_controls()->counts();
    EXPECT_EQUAL(after.host_waits - before.host_waits, 0);
    EXPECT_EQUAL(after.allocations - before.allocations, 0);
    EXPECT_EQUAL(threads_started(), threads);
    /* At most one for each gather, one for each unit's gradients, and one for the norm. */
    EXPECT(nccl_controls()->kernels - kernels <= (2 * SHARDED_UNITS - 1) + SHARDED_UNITS + 1);
    EXPECT_EQUAL(nccl_controls()->on_library_threads, 0);
    for (int unit = 0; unit < SHARDED_UNITS; unit++) {
        sharded_expect_unit(&model, unit);
        RELEASE(gradients[unit]);
    }
    sharded_free(&model);
    RELEASE(way.group);
}
