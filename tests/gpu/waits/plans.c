/*
 * Through NCCL a reducer launches by a plan, which any window may prove wrong. Seeded windows drop
 * gradients, change them after they were expected, lose ranks and swap optimizers, and plain
 * arithmetic says what the weights must be. All values are exact in float32.
 */
#include "tests/gpu/waits/support.h"

#include <stdlib.h>

static const int64_t lengths[] = {3000, 1, 4096, 70000, 0, 2049, 513};
enum { LAYERS = COUNT(lengths), WINDOWS = 40, KEPT = 77 };

typedef struct {
    const test_way *way;
    test_model model;
    gw_tensor *buffers[LAYERS];
    gw_optimizer *optimizer;
    bool is_sharded;
    uint64_t random; /* alike on all ranks */
    double weights[LAYERS];
} job;

/* What each rank does in a window. */
typedef struct {
    bool joins[MOST_RANKS], gives[MOST_RANKS][LAYERS], misleads[MOST_RANKS][LAYERS];
    bool expects;
    int number;
} window;

static bool one_in(job *self, int chances) {
    return random_below(&self->random, chances) == 0;
}

/* Most windows are like the last, so that there is a plan to get wrong. */
static void draw(job *self, window *next) {
    const bool is_odd = one_in(self, 3);
    const int unused = (int)random_below(&self->random, 3 * LAYERS);
    next->expects = next->number / 10 % 2;
    for (int rank = 0; rank < self->way->self->ranks; rank++) {
        next->joins[rank] = is_odd && one_in(self, 4);
        for (int i = 0; i < LAYERS; i++) {
            next->gives[rank][i] =
                !next->joins[rank] && !(is_odd && (i == unused || one_in(self, 3)));
            next->misleads[rank][i] = is_odd && one_in(self, 5);
        }
    }
}

static double value_of(const window *now, int rank, int layer) {
    return 12.0 * (1 + (now->number + 3 * rank + layer) % 7);
}

static void write_buffer(const job *self, int layer, double value) {
    gw_tensor *values = host_constant(GW_FLOAT32, lengths[layer], 0, value);
    OK(gw_tensor_copy(values, self->buffers[layer], self->way->stream.handle));
    RELEASE(values);
}

static void give(const job *self, const window *now) {
    const int rank = self->way->self->rank;
    const gw_stream stream = self->way->stream.handle;
    gw_reducer *reducer = self->model.reducer;
    for (int32_t i = LAYERS - 1; i >= 0; i--) {
        const bool gives = now->gives[rank][i], misleads = now->expects && now->misleads[rank][i];
        write_buffer(self, i, gives && !misleads ? value_of(now, rank, i) : KEPT);
        if (now->expects && (gives || misleads))
            OK(gw_reducer_expect(reducer, 1, &i, 0, stream));
        else if (gives)
            OK(gw_reducer_submit(reducer, 1, &i, NULL, stream));
    }
    if (!now->expects)
        return;
    OK(gw_reducer_expect(reducer, 0, NULL, 1, stream));
    for (int32_t i = 0; i < LAYERS; i++) {
        if (now->gives[rank][i] && now->misleads[rank][i]) {
            write_buffer(self, i, value_of(now, rank, i));
            OK(gw_reducer_expect(reducer, 1, &i, 0, stream));
        }
        if (now->gives[rank][i])
            OK(gw_reducer_accumulate(reducer, 1, &i, NULL, stream));
    }
}

static void check(job *self, const window *now) {
    const int ranks = self->way->self->ranks;
    int32_t active = 0, found = -1;
    uint8_t used[LAYERS];
    for (int rank = 0; rank < ranks; rank++)
        active += !now->joins[rank];
    OK(gw_reducer_active(self->model.reducer, &found));
    OK(gw_reducer_used(self->model.reducer, LAYERS, used));
    EXPECT_EQUAL(found, active);
    gpu_finish(self->way->stream);
    for (int i = 0; i < LAYERS; i++) {
        double sum = 0;
        for (int rank = 0; rank < ranks; rank++)
            sum += now->gives[rank][i] ? value_of(now, rank, i) : 0;
        expect_note("window %d, layer %d, sharded %d", now->number, i, self->is_sharded);
        EXPECT_EQUAL(used[i], sum != 0);
        self->weights[i] -= sum != 0 ? sum / active : 0;
        EXPECT_GPU_ALL(self->model.weights[i], self->weights[i], 1e-3);
        if (sum == 0 && !now->joins[self->way->self->rank])
            EXPECT_GPU_ALL(self->buffers[i], KEPT, 0);
    }
}

static void swap_optimizer(job *self) {
    gw_optimizer_options options = optimizer_defaults();
    options.shard = self->is_sharded = !one_in(self, 3);
    options.offload = one_in(self, 3);
    options.finite_check = one_in(self, 2) ? GW_CHECK_ALWAYS : GW_CHECK_NEVER;
    RELEASE(self->optimizer);
    self->optimizer = optimizer_of(&self->model, options, rule_of(GW_SGD, 1), LAYERS, NULL);
}

static void run_windows(const test_way *way, uint64_t seed) {
    gw_reducer_options options = reducer_defaults();
    options.bucket_bytes = 20 << 10;
    options.divisor = GW_DIVIDE_BY_ACTIVE;
    job self = {way, way_model(way, &options, seed % 2, LAYERS, lengths), .random = seed};
    for (int i = 0; i < LAYERS; i++)
        OK(gw_reducer_buffer(self.model.reducer, i, &self.buffers[i]));
    for (window now = {.number = 0}; now.number < WINDOWS; now.number++) {
        if (now.number % 8 == 0)
            swap_optimizer(&self);
        draw(&self, &now);
        if (now.joins[way->self->rank]) {
            OK(gw_reducer_join(self.model.reducer, way->stream.handle, NULL));
        } else {
            give(&self, &now);
            finish_in_stream(way, &self.model);
        }
        OK(gw_optimizer_step(self.optimizer, way->stream.handle, NULL));
        check(&self, &now);
    }
    release_all(LAYERS, (void *const *)self.buffers);
    RELEASE(self.optimizer);
    model_free(&self.model);
}

RANK_TEST(a_plan_that_is_wrong_changes_no_result, .ranks = {2, 3}, .shm_only = true) {
    test_way way;
    if (!way_open(self, true, &way))
        return;
    const char *first = getenv("TEST_DEVICE_SEED");
    for (uint64_t seed = 0; seed < 4; seed++)
        run_windows(&way, seed + 4 * (first ? strtoull(first, NULL, 10) : 1) +
                              1000 * (uint64_t)self->ranks);
    RELEASE(way.group);
}

/* With nothing to scale and even shards, a rank that has the gradient could do without packing. */
RANK_TEST(ranks_with_and_without_a_gradient_make_the_same_call, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!way_open(self, true, &way))
        return;
    gw_reducer_options options = reducer_defaults();
    options.divisor = GW_DIVIDE_BY_ONE;
    test_model model = way_model(&way, &options, false, 1, (int64_t[]){30});
    gw_optimizer *optimizer =
        optimizer_of(&model, sharded_options(), rule_of(GW_ROWWISE_ADAGRAD, 1), 1, NULL);
    gw_tensor *gradient = way_constant(&way, 30, 2);
    if (self->rank == 0)
        OK(model_submit(&model, 0, gradient));
    OK(model_finish(&model));
    OK(optimizer_step(optimizer));
    EXPECT_GPU_ALL(model.weights[0], -1, 1e-6);
    RELEASE(optimizer, gradient, way.group);
    model_free(&model);
}
