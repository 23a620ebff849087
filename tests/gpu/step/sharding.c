/* Optimizers whose state is divided among the ranks' GPUs. */
#include "tests/checkpoint/files.h"
#include "tests/gpu/transport/ways.h"
#include "tests/optimizer/trainer.h"

enum { TABLE_ROWS = 40, TABLE_WIDTH = 6, ON_HOST = -1 };

typedef struct {
    test_model model;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
    int rank, card;
    gw_stream stream;
} replica;

static gw_tensor *placed(const replica *self, gw_tensor *tensor) {
    return self->card == ON_HOST ? tensor : gpu_take(tensor, self->card);
}

static gw_tensor *numbers(gw_dtype dtype, int64_t count, int64_t seed) {
    gw_tensor *tensor = tensor_zeros(dtype, INTS(count));
    void *data = tensor_data(tensor);
    for (int64_t i = 0; i < count && i < PATTERN_PERIOD; i++)
        element_set(dtype, data, i, (double)((i * 7 + seed * 13) % 61 - 30) / 16);
    pattern_repeat(dtype, count, data);
    return tensor;
}

static replica replica_create(gw_group *group, int card, bool shard, int64_t length) {
    static const char *const names[] = {"long", "short", "table"};
    replica self = {.model.count = 3, .card = card};
    self.stream = card == ON_HOST ? GW_STREAM_NONE : gpu_stream(card).handle;
    gw_tensor *weights[] = {numbers(GW_FLOAT64, length, 0), numbers(GW_BFLOAT16, 3001, 1),
                            tensor_zeros(GW_FLOAT16, INTS(TABLE_ROWS, TABLE_WIDTH))};
    OK(gw_group_rank(group, &self.rank));
    OK(gw_parameters_create(group, &self.model.parameters));
    for (int i = 0; i < 3; i++) {
        self.model.weights[i] = placed(&self, weights[i]);
        OK(gw_parameters_add(self.model.parameters, names[i], self.model.weights[i],
                             i == 2 ? GW_SPARSE : GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(self.model.parameters));
    gw_reducer_options summing = reducer_defaults();
    summing.divisor = GW_DIVIDE_BY_ONE;
    OK(gw_reducer_create(self.model.parameters, &summing, &self.model.reducer));
    gw_optimizer_options options = optimizer_defaults();
    options.shard = shard;
    options.max_gradient_norm = 1;
    self.optimizer = optimizer_of(&self.model, options, rule_of(GW_ADAMW, 0.1), 3, NULL);
    OK(gw_checkpoint_create(group, &self.checkpoint));
    OK(gw_checkpoint_add_parameters(self.checkpoint, "", self.model.parameters));
    OK(gw_checkpoint_add_optimizer(self.checkpoint, "", self.optimizer));
    return self;
}

/* Only rank 0 has gradients, so their sum is exact however it travels. */
static void replica_step(replica *self, int64_t step) {
    if (self->rank == 0) {
        gw_tensor *gradients[] = {
            placed(self, numbers(GW_FLOAT64, tensor_info(self->model.weights[0]).elements, step)),
            placed(self, numbers(GW_BFLOAT16, 3001, step + 5)),
            placed(self, sparse_of(GW_FLOAT16, TABLE_ROWS, INTS(39 - step, step),
                                   VALUES(1, 2, 3, 4, 5, 6, -1, -2, -3, -4, -5, -6)))};
        OK(gw_reducer_submit(self->model.reducer, 3, NULL, gradients, self->stream));
        release_all(3, (void *const *)gradients);
    }
    OK(gw_reducer_finish(self->model.reducer, self->stream, NULL));
    OK(gw_optimizer_step(self->optimizer, self->stream, NULL));
}

static void finish_alike(replica *got, replica *wanted) {
    EXPECT_EQUAL(optimizer_report(got->optimizer).gradient_norm,
                 optimizer_report(wanted->optimizer).gradient_norm);
    for (int i = 0; i < 3; i++) {
        gw_tensor *weights = host_copy_of(got->model.weights[i]);
        const gw_tensor_info info = tensor_info(wanted->model.weights[i]);
        EXPECT_BITS(info.dtype, tensor_data(weights), info.data, info.elements);
        RELEASE(weights);
    }
    RELEASE(got->checkpoint, got->optimizer, wanted->checkpoint, wanted->optimizer);
    model_free(&got->model);
    model_free(&wanted->model);
}

static void train_beside_host(const test_way *way, int64_t length, int steps) {
    replica gpu = replica_create(way->group, way->card, true, length),
            host = replica_create(way->group, ON_HOST, false, length);
    for (int step = 0; step < steps; step++) {
        replica_step(&gpu, step);
        replica_step(&host, step);
    }
    gw_tensor *moment = optimizer_state(gpu.optimizer, 0, "exp_avg");
    EXPECT_NEAR((double)tensor_info(moment).elements, (double)length / way->self->ranks, 1024);
    RELEASE(moment);
    finish_alike(&gpu, &host);
}

static void train_briefly(const test_way *way) {
    train_beside_host(way, 9001, 3);
}

RANK_TEST(slices_reach_every_rank_through_nccl_and_through_the_host, .ranks = {2, 3}) {
    each_way(self, train_briefly);
}

RANK_TEST(weights_that_exceed_the_scratch_are_published_in_rounds, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!way_open(self, false, &way))
        return;
    train_beside_host(&way, (17 << 20) / 8, 1);
    RELEASE(way.group);
}

/* An expert that got no tokens has no gradient, so ranks step different numbers of parameters. */
static void train_beside_experts(const test_way *way) {
    for (int offload = 0; offload < 2; offload++) {
        const int rank = way->self->rank;
        test_model model = {.count = 2};
        OK(gw_parameters_create(way->group, &model.parameters));
        model.weights[0] = gpu_take(tensor_zeros(GW_FLOAT32, INTS(5001)), way->card);
        model.weights[1] = gpu_take(tensor_zeros(GW_FLOAT32, INTS(7)), way->card);
        OK(gw_parameters_add(model.parameters, "shared", model.weights[0], GW_DENSE, NULL));
        OK(gw_parameters_add_local(model.parameters, "expert", model.weights[1], GW_DENSE, NULL));
        OK(gw_parameters_commit(model.parameters));
        OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
        gw_optimizer_options options = optimizer_defaults();
        options.shard = 1;
        options.offload = offload;
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 2, NULL);

        gw_tensor *gradients[2];
        for (int32_t i = 0; i < 2; i++) {
            gradients[i] = tensor_zeros(GW_FLOAT32, INTS(i ? 7 : 5001));
            tensor_fill(gradients[i], 2);
            gradients[i] = gpu_take(gradients[i], way->card);
        }
        OK(gw_reducer_submit(model.reducer, 1, NULL, gradients, 0));
        if (rank == 0)
            OK(gw_parameters_set_gradients(model.parameters, 1, &(int32_t){1}, &gradients[1]));
        OK(gw_reducer_finish(model.reducer, 0, NULL));
        OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
        for (int i = 0; i < 2; i++) {
            gw_tensor *weights = host_copy_of(model.weights[i]);
            EXPECT_ALL(weights, i && rank ? 0 : -2, 0);
            RELEASE(weights, gradients[i]);
        }
        RELEASE(optimizer);
        model_free(&model);
    }
}

RANK_TEST(a_local_parameter_may_have_a_gradient_on_some_ranks_only, .ranks = {2}) {
    each_way(self, train_beside_experts);
}

RANK_TEST(a_checkpoint_moves_between_gpus_and_hosts_and_to_other_ranks, .ranks = {3},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    gw_group *pair = first_ranks(self, 2);
    static const struct {
        int saving_card, loading_card;
    } moves[] = {{0, ON_HOST}, {ON_HOST, 0}, {0, 0}};
    for (int i = 0; i < COUNT(moves); i++) {
        replica stopped = replica_create(self->world, moves[i].saving_card, true, 5000),
                beside = replica_create(self->world, ON_HOST, false, 5000);
        replica_step(&stopped, 0);
        replica_step(&beside, 0);
        OK(gw_checkpoint_save(stopped.checkpoint, folder.text));
        finish_alike(&stopped, &beside);
        if (pair) {
            replica resumed = replica_create(pair, moves[i].loading_card, true, 5000),
                    unbroken = replica_create(pair, ON_HOST, false, 5000);
            OK(gw_checkpoint_load(resumed.checkpoint, folder.text));
            replica_step(&unbroken, 0);
            replica_step(&unbroken, 1);
            replica_step(&resumed, 1);
            finish_alike(&resumed, &unbroken);
        }
        rank_meet(self);
    }
    RELEASE(pair);
    folder_remove(self, &folder);
}

RANK_TEST(a_rank_that_dies_before_its_step_is_named, .ranks = {3}, .shm_only = true) {
    test_way way;
    if (!way_open(self, true, &way))
        return;
    replica gpu = replica_create(way.group, way.card, true, 5000);
    replica_step(&gpu, 0);
    rank_meet(self);
    if (self->rank == 2)
        rank_kill(2);
    FAILS(gw_optimizer_step(gpu.optimizer, gpu.stream, NULL), GW_ERROR_PEER, "rank 2");
    RELEASE(gpu.checkpoint, gpu.optimizer, way.group);
    model_free(&gpu.model);
}
