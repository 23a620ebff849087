/* What a steady dense step costs the host, with clipping and a dynamic loss scale. */
#include "tests/gpu/waits/support.h"

#include <math.h>

/* From the last: three small ones and a large one, then two more buckets. */
static const int64_t lengths[] = {300007, 6 << 14, 6 << 14, 700, 5000, 3};
enum { LAYERS = COUNT(lengths), BUCKETS = 3, BUCKET_BYTES = 500 << 10, STEPS = 4 };

typedef struct {
    const test_way *way;
    test_model model;
    gw_optimizer *optimizer;
    gw_tensor *values[2][LAYERS], *gradients[LAYERS]; /* the second values overflow on one rank */
    int in_backward;                                  /* launches, in the last step */
} trainer;

static trainer trainer_create(const test_way *way, bool shard, bool offload) {
    gw_reducer_options reducing = reducer_defaults();
    reducing.bucket_bytes = BUCKET_BYTES;
    trainer self = {way, way_model(way, &reducing, false, LAYERS, lengths), .optimizer = NULL};
    gw_optimizer_options options = optimizer_defaults();
    options.shard = shard;
    options.offload = offload;
    options.max_gradient_norm = 1;
    options.dynamic_loss_scale = 1;
    options.loss_scale = 1024;
    self.optimizer = optimizer_of(&self.model, options, rule_of(GW_SGD, 1), LAYERS, NULL);
    for (int i = 0; i < LAYERS; i++) {
        const double value = 1024.0 * (way->self->rank + 1);
        self.values[0][i] = way_constant(way, lengths[i], value);
        self.values[1][i] =
            way_constant(way, lengths[i], i == 3 && way->self->rank == 1 ? INFINITY : value);
        OK(gw_reducer_buffer(self.model.reducer, i, &self.gradients[i]));
    }
    return self;
}

static void backward(trainer *self, bool overflows) {
    const gwi_stream stream = self->way->stream;
    const int before = nccl_controls()->kernels;
    for (int32_t i = LAYERS - 1; i >= 0; i--) {
        gpu_queue_copy(stream, self->gradients[i], self->values[overflows][i]);
        OK(gw_reducer_submit(self->model.reducer, 1, &i, NULL, stream.handle));
    }
    self->in_backward = nccl_controls()->kernels - before;
    finish_in_stream(self->way, &self->model);
}

static void step(trainer *self, bool overflows) {
    backward(self, overflows);
    OK(gw_optimizer_step(self->optimizer, self->way->stream.handle, NULL));
}

static double elements(void) {
    double count = 0;
    for (int i = 0; i < LAYERS; i++)
        count += (double)lengths[i];
    return count;
}

static void expect_nan_or(gw_tensor *tensor, double wanted) {
    gw_tensor *values = host_copy_of(tensor);
    const float *each = tensor_data(values);
    for (int64_t left = tensor_info(values).elements; left; left--, each++)
        if (!isnan(*each))
            EXPECT_NEAR(*each, wanted, 1e-6);
    RELEASE(values);
}

/* All elements' gradients are equal, so a clipped step moves each by one over the root of their
 * number. */
static void trainer_finish(trainer *self, int steps) {
    gpu_finish(self->way->stream);
    for (int i = 0; i < LAYERS; i++) {
        if (steps >= 0)
            EXPECT_GPU_ALL(self->model.weights[i], -steps / sqrt(elements()), 1e-6);
        RELEASE(self->values[0][i], self->values[1][i], self->gradients[i]);
    }
    RELEASE(self->optimizer);
    model_free(&self->model);
}

static void count_steady_steps(const test_way *way, bool shard) {
    trainer self = trainer_create(way, shard, false);
    step(&self, false);
    gpu_finish(way->stream);
    test_gate gate;
    gate_close(&gate, way->stream, JOB_SECONDS / 4.0);
    const test_device_counts before = gpu_controls()->counts();
    const int kernels = nccl_controls()->kernels, threads = threads_started();
    for (int number = 0; number < STEPS; number++) {
        step(&self, number == STEPS - 1);
        EXPECT_EQUAL(self.in_backward, BUCKETS);
    }
    const test_device_counts after = gpu_controls()->counts();
    EXPECT_EQUAL(after.host_waits, before.host_waits);
    EXPECT_EQUAL(after.allocations, before.allocations);
    EXPECT_EQUAL(threads_started(), threads);
    /* One call for each bucket, one for the norm, and one for all new weights. */
    EXPECT_EQUAL(nccl_controls()->kernels - kernels, STEPS * (BUCKETS + 1 + shard));
    EXPECT_EQUAL(after.copies - before.copies, STEPS * LAYERS); /* the test's own */
    EXPECT_EQUAL(nccl_controls()->on_library_threads, 0);
    gate_open(&gate);

    const gw_step_report report = optimizer_report(self.optimizer);
    EXPECT(report.skipped && report.non_finite == 3 && report.loss_scale == 512);
    trainer_finish(&self, STEPS);
}

RANK_TEST(a_steady_step_only_queues_work, .ranks = {2, 3}) {
    test_way way;
    const int threads = threads_started();
    if (!double_open(self, &way))
        return;
    EXPECT(threads_started() > threads); /* so the count does see the streams' */
    count_steady_steps(&way, false);
    count_steady_steps(&way, true);
    RELEASE(way.group);
}

RANK_TEST(a_sharded_bucket_of_25_mib_is_one_call_in_the_backward_pass, .ranks = {2},
          .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    const int64_t sizes[] = {3 << 20, (3 << 20) - 5, 1 << 18};
    test_model model = way_model(&way, NULL, false, 3, sizes);
    gw_optimizer *optimizer = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 3, NULL);
    for (int window = 0; window < 2; window++) {
        const int64_t kernels = nccl_controls()->kernels, copies = gpu_controls()->counts().copies;
        OK(gw_reducer_submit(model.reducer, 3, NULL, NULL, way.stream.handle));
        EXPECT_EQUAL(nccl_controls()->kernels - kernels, window);
        finish_in_stream(&way, &model);
        EXPECT_EQUAL(nccl_controls()->kernels - kernels, 1);
        EXPECT_EQUAL(gpu_controls()->counts().copies, copies);
    }
    RELEASE(optimizer, way.group);
    model_free(&model);
}

RANK_TEST(offloaded_gradients_come_down_behind_their_buckets, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    for (int shard = 0; shard < 2; shard++) {
        trainer offloaded = trainer_create(&way, shard, true);
        step(&offloaded, false);
        gpu_finish(way.stream);
        const test_device_counts start = gpu_controls()->counts();
        backward(&offloaded, false);
        const test_device_counts reduced = gpu_controls()->counts();
        OK(gw_optimizer_step(offloaded.optimizer, way.stream.handle, NULL));
        const double all = 4 * elements(), own = shard ? all / 2 : all;
        EXPECT_EQUAL(reduced.host_waits, start.host_waits);
        EXPECT_NEAR((double)(reduced.copied_bytes - start.copied_bytes), all + own, 16 << 10);
        /* Only the weights are left, down and up. */
        EXPECT_NEAR((double)(gpu_controls()->counts().copied_bytes - reduced.copied_bytes), 2 * own,
                    32 << 10);
        trainer_finish(&offloaded, 2);
    }
    RELEASE(way.group);
}

/* The GPU runs on after an abort, with whatever is in the buckets. */
RANK_TEST(a_queued_step_is_skipped_if_its_reduction_is_aborted, .ranks = {2}, .shm_only = true,
          .timeout = 1) {
    for (int shard = 0; shard < 2; shard++) {
        test_way way;
        if (!double_open(self, &way))
            return;
        trainer victim = trainer_create(&way, shard, false);
        step(&victim, false);
        step(&victim, false);
        gpu_finish(way.stream);
        rank_meet(self);
        nccl_controls()->stall_kernels = self->rank == 1;
        step(&victim, false);
        gpu_finish(way.stream);
        FAILS(gw_reducer_submit(victim.model.reducer, 1, NULL, NULL, 0), GW_ERROR_TIMEOUT,
              "waited 1 s for NCCL");
        FAILS(optimizer_step(victim.optimizer), GW_ERROR_TIMEOUT, "waited 1 s for NCCL");
        gw_step_report report = {.size = sizeof report};
        FAILS(gw_optimizer_report(victim.optimizer, &report), GW_ERROR_TIMEOUT, "for NCCL");
        nccl_controls()->stall_kernels = false;
        /* Weights are gathered in place, so an abort may spoil those too. It must then show. */
        for (int i = 0; shard && i < LAYERS; i++)
            expect_nan_or(victim.model.weights[i], -2 / sqrt(elements()));
        trainer_finish(&victim, shard ? -1 : 2);
        RELEASE(way.group);
    }
}
